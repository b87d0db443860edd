"""nvcc from NVIDIA's wheel, with the system's g++, for files that have host code. Compiling runs none of that code.

nvcc pastes its arguments into shell commands, and splits them at commas. So it is given fixed words only, in a folder
of its own. The user's text is in a file there, and the user's names are in a response file, which only g++ reads.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ptxemu.base.errors import AssemblyError, LaunchError
from ptxemu.base.files import reason_for
from ptxemu.launch.cuda import wheels
from ptxemu.launch.cuda.headers import refuse_doubtful_headers, relocated
from ptxemu.launch.cuda.job import CompileJob, CompilerOutput, virtual_target

# Any other variable, such as NVCC_APPEND_FLAGS or CPATH, could change the output behind the cache's back.
_INHERITED = "PATH", "HOME", "LD_LIBRARY_PATH", "NVCC_CCBIN"
_LIBRARIES = "cublas", "cufft", "curand", "cusolver", "cusparse", "npp", "nvjpeg"
_UNIT, _RESPONSES, _DEPENDENCIES = "ptxemu_unit.cu", "ptxemu_options", "ptxemu_dependencies"
_FLAGS = [
    "--extended-lambda",
    "--expt-relaxed-constexpr",
    "--allow-unsupported-compiler",
    wheels.MIXED_RELEASES,
    f"--compiler-options=@{_RESPONSES}",
]

# Private names carry two checksums: of the temporary folder, and of the first public function's name.
_FIRST_FUNCTION = 'extern "C" void ptxemu_first() {}'
_FOLDER_CHECKSUM = re.compile(r"[0-9a-f]{8}(?=_\d+_ptxemu_unit_cu_)")
_STATIC_PREFIX = re.compile(r"__nv_static_\d+__[0-9a-f]{8}_\d+_ptxemu_unit_cu_[0-9a-f]{8}_")
_INSTANCE = re.compile(r"^.*\bptxemu_instance_(\d+) = ([\w$]+);\n", re.MULTILINE)


def host_compiler() -> str:
    chosen = os.environ.get("NVCC_CCBIN") or "g++"
    if found := shutil.which(os.path.join(chosen, "g++") if os.path.isdir(chosen) else chosen):
        return found
    hint = "install it, as with `apt install g++`, or name another in NVCC_CCBIN"
    raise LaunchError(f"nvcc needs a C++ compiler for the host, and `{chosen}` was not found", hint=hint)


def identity() -> object:
    """All that its output depends on, besides a job and the files that it read."""
    if sys.platform != "linux":
        hint = "use WSL, or put the kernels in a file of their own"
        raise LaunchError("ptxemu runs nvcc only on Linux", hint=hint)
    versions = [wheels.wheel(name).version for name in (wheels.NVCC, "nvidia-nvvm", *wheels.HEADERS)]
    return versions, _FLAGS, os.path.realpath(host_compiler()), os.stat(host_compiler()).st_mtime_ns


def compile_ptx(job: CompileJob) -> CompilerOutput:
    with workshop(job, _FIRST_FUNCTION) as folder:
        log = run(job, folder, ["--ptx", "--output-file=ptxemu.ptx"])
        ptx, files = (folder / "ptxemu.ptx").read_text("utf-8", "replace"), files_read(folder)
    # Each variant of a module must call its kernels and variables the same.
    ptx = _FOLDER_CHECKSUM.sub(f"{zlib.crc32(os.fsencode(job.path)):08x}", _STATIC_PREFIX.sub("", ptx))
    symbols = dict(_INSTANCE.findall(ptx))
    in_order = [symbols.get(str(number), "") for number in range(len(job.instances))]
    return CompilerOutput(_INSTANCE.sub("", ptx), log, in_order, by_nvcc=True, files=files)


@contextlib.contextmanager
def workshop(job: CompileJob, prologue: str = "") -> Iterator[Path]:
    """A private folder that holds the job, for `run`."""
    try:
        with tempfile.TemporaryDirectory(prefix="ptxemu-", ignore_cleanup_errors=True) as top:
            # It is as deep as the user's, so that `#include "../x.h"` finds nothing around it.
            folder = Path(top, *"_" * len(job.path.resolve().parts))
            folder.mkdir(parents=True)
            (folder / _UNIT).write_text(f"{prologue}\n{_unit(job)}", "utf-8", "surrogateescape")
            (folder / _DEPENDENCIES).touch()
            (folder / _RESPONSES).write_bytes(_responses(job))
            yield folder
    except OSError as error:
        raise LaunchError(f"nvcc could not be run: {reason_for(error)}") from None


def run(job: CompileJob, folder: Path, flags: Sequence[str]) -> str:
    """Returns the warnings. `flags` must hold no text of the user's."""
    status, log = _attempt(command := _command(job, flags), "c++20", folder)
    # A file with launches from the device cannot be compiled in any other way.
    if status and "requires separate compilation mode" in log:
        status, log = _attempt(command := _command(replace(job, relocatable=True), flags), "c++20", folder)
    # C++17 is nvcc's default, and allows a few things that its successor does not.
    if status and (older := _attempt(command, "c++17", folder))[0] == 0:
        status, log = older
    log = str(job.path).join(re.split(rf"\b{_UNIT}\b", log))
    if status:
        raise AssemblyError(f"nvcc could not compile it:\n{log or f'it ended with status {status}'}", hint=_hint(log))
    if relocated(job).needs_its_folder:
        refuse_doubtful_headers(job, files_read(folder))
    return log


def files_read(folder: Path) -> tuple[str, ...]:
    """The headers that `run` read, from the rules that g++ wrote for `make`."""
    words = re.findall(r"(?:\\[ #]|\S)+", os.fsdecode((folder / _DEPENDENCIES).read_bytes()))
    names = (re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words)
    return tuple(name for name in dict.fromkeys(names) if os.path.isabs(name) and os.path.isfile(name))


def _hint(log: str) -> str | None:
    for library in _LIBRARIES:
        if re.search(rf"fatal error: {library}\w*\.h", log):
            return f"`pip install nvidia-{library}` brings that header"
    if re.search(r'identifier "(cublas|CUBLAS)\w+" is undefined', log):
        return "ptxemu declares only the part of cuBLAS that it runs; `pip install nvidia-cublas` brings all of it"
    return "`-I FOLDER` says where else to look for headers" if "No such file" in log else None


def _command(job: CompileJob, flags: Sequence[str]) -> list[str]:
    target = virtual_target(job.architecture)
    command = [str(wheels.nvcc_executable()), *_FLAGS, *flags, _UNIT, f"--generate-code=arch={target},code={target}"]
    command.append("--device-debug" if job.options.debug else "--generate-line-info")
    command.append(f"--relocatable-device-code={str(job.relocatable).lower()}")
    if job.relocatable and "--ptx" not in flags:
        # A program's units are tied together only where there is machine code to link.
        return [*command, f"--generate-code=arch={target},code={target.replace('compute', 'sm')}"]
    # Asking for its version stops ptxas from checking the PTX. The assembler does that, and names the user's line.
    return [*command, "--no-device-link", "--ptxas-options=--version"]


def _attempt(command: Sequence[str], standard: str, folder: Path) -> tuple[int, str]:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # With this, each run of g++ adds the headers that it reads to a file.
    environment |= {"TMPDIR": ".", "SUNPRO_DEPENDENCIES": _DEPENDENCIES}
    command = [*command, f"--std={standard}"]
    done = subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    return done.returncode, done.stderr.decode(errors="replace").strip()


def _unit(job: CompileJob) -> str:
    """The user's text under the user's name. Taking an instance's address makes it, and shows its symbol."""
    name = "".join(f"\\{byte:03o}" for byte in os.fsencode(job.path))
    instances = (f"__device__ auto* ptxemu_instance_{number} = {each};\n" for number, each in enumerate(job.instances))
    return f'#line 1 "{name}"\n{relocated(job).text}\n\n{"".join(instances)}'


def _responses(job: CompileJob) -> bytes:
    """Each word begins with its option, so none can be taken for another. A backslash makes any byte plain."""
    words = [f"-isystem{wheels.OWN_HEADERS}"]
    if relocated(job).needs_its_folder:
        words.append(f"-iquote{job.path.parent}")
    words += [f"-I{each}" for each in job.options.include] + [f"-D{each}" for each in job.options.defines]
    return b"\n".join(re.sub(rb"\W", rb"\\\g<0>", os.fsencode(word)) for word in words)
