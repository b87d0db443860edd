"""NVIDIA's run-time compiler. It takes device code alone, and so needs no compiler for the host."""

import ctypes
import os
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ptxemu.base.errors import AssemblyError, LaunchError
from ptxemu.launch.cuda import wheels
from ptxemu.launch.cuda.headers import local_headers
from ptxemu.launch.cuda.job import CompileJob, CompilerOutput, virtual_target
from ptxemu.launch.cuda.narrow_paths import NarrowPaths, needs_alias
from ptxemu.launch.cuda.stand_ins import PRELUDE, STAND_INS

_COMPILER = "nvidia-cuda-nvrtc"
_LIBRARY_VARIABLE = re.compile(r"^[.\w ]*\.global [.\w ]* (_ZN\w*?4cuda\w+).*;\n", re.MULTILINE)

# libcu++ defines some of the prelude's macros again, with the same values.
_NOISE = re.compile(rf"^.*\bcuda/std/.*warning #47-D.*{PRELUDE}\)\n(.+\n)*\n(Remark: .*\n\n)?", re.MULTILINE)


def identity() -> object:
    """All that its output depends on, besides a job and the user's headers."""
    needed = _COMPILER, *wheels.HEADERS, "cuda-bindings", "pycxxfilt"
    return [wheels.wheel(name).version for name in needed], STAND_INS


def compile_ptx(job: CompileJob, *, with_prelude: bool = True) -> CompilerOutput:
    paths = NarrowPaths()
    options = _encoded(_options(job) + [f"--pre-include={PRELUDE}"] * with_prelude)
    options += [b"--include-path=" + paths.folder(each) for each in _folders(job)]
    _load_compiler()
    from cuda.bindings import nvrtc

    # A stand-in would hide the user's own header of that name.
    folders = job.path.parent, *map(Path, job.options.include)
    hidden = {name for name in STAND_INS for folder in folders if name.endswith(".h") and os.path.isfile(folder / name)}
    headers = {name: text for name, text in STAND_INS.items() if name not in hidden}
    names, contents = _encoded(list(headers)), _encoded(list(headers.values()))
    program = _checked(nvrtc.nvrtcCreateProgram(job.text.encode(), paths.file(job.path), len(names), contents, names))
    try:
        for instance in _encoded(job.instances):
            _checked(nvrtc.nvrtcAddNameExpression(program, instance))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _NOISE.sub("", _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        log = paths.restored(log).strip()
        if status:
            raise AssemblyError(f"NVRTC could not compile it:\n{log or status.name}")
        symbols = [_checked(nvrtc.nvrtcGetLoweredName(program, each)).decode() for each in _encoded(job.instances)]
        ptx = paths.restored_ptx(_fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX))
        return CompilerOutput(_without_unused_constants(ptx), log, symbols)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _options(job: CompileJob) -> list[str]:
    return [
        f"--gpu-architecture={virtual_target(job.architecture)}",
        "--device-debug" if job.options.debug else "--generate-line-info",
        f"--relocatable-device-code={str(job.relocatable).lower()}",
        "--std=c++20",
        "--device-int128",
        *["--fdevice-syntax-only"] * (not job.needs_code),
        # Private names would otherwise differ between the variants of a module.
        f"--frandom-seed={zlib.crc32(os.fsencode(job.path))}",
        *(f"--define-macro={each}" for each in job.options.defines),
    ]


def _folders(job: CompileJob) -> list[Path]:
    beside = [job.path.parent] if needs_alias(job.path) and local_headers(job) != {} else []
    roots = dict.fromkeys(map(wheels.root_of, wheels.HEADERS))
    own = [root / each for root in roots for each in ("include", "include/cccl")]
    return [*beside, *map(Path, job.options.include), *own]


def _load_compiler() -> None:
    """The bindings take a library that is already loaded, and would otherwise search the machine.

    So does NVRTC 13.0, for its built-in functions.
    """
    for file in wheels.wheel(_COMPILER).files or ():
        if re.fullmatch(r"libnvrtc(-builtins)?\.so[.\d]+|nvrtc(-builtins)?64[_\d]+\.dll", file.name):
            try:
                ctypes.CDLL(str(file.locate()))
            except OSError as error:
                raise LaunchError(f"NVRTC could not be loaded: {error}") from None


def _without_unused_constants(ptx: str) -> str:
    """NVRTC keeps libcu++'s hundreds of `constexpr` members as variables, and each would cost every launch time."""
    uses = Counter(re.findall(r"\b_ZN\w+", ptx))
    return _LIBRARY_VARIABLE.sub(lambda match: match[0] if uses[match[1]] > 1 else "", ptx)


def _fetch(program: Any, get_size: Any, get: Any) -> str:
    buffer = bytearray(_checked(get_size(program)))
    _checked(get(program, buffer))
    return buffer.rstrip(b"\0").decode(errors="replace")


def _checked(answer: Sequence[Any]) -> Any:
    """Every call returns a status, and then its result if it has one."""
    if answer[0]:
        raise LaunchError(f"NVRTC failed with {answer[0].name}")
    return answer[-1]


def _encoded(words: Sequence[str]) -> list[bytes]:
    return [os.fsencode(word) for word in words]
