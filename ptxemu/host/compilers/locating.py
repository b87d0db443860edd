"""Finds the library that a program would have loaded, had ptxemu's not been there first."""

import contextlib
import os
import re
import shutil
import site
from collections.abc import Iterator
from pathlib import Path

from ptxemu.host.core import containers
from ptxemu.host.core.call import Call
from ptxemu.host.core.process import Process
from ptxemu.host.libraries import forwarder
from ptxemu.host.status import Refusal

_IN_WHEELS = "nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/nvjitlink/lib"
_IN_A_PREFIX = "lib64", "lib", "lib/x86_64-linux-gnu"
_WHEELS = {"nvrtc": "nvidia-cuda-nvrtc", "nvJitLink": "nvidia-nvjitlink"}
_VERSIONS = 13, 12
_PACKAGES = re.compile(r".*/(site|dist)-packages(?=/)")


class RealCompilers:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._paths: dict[str, str | None] = {}

    def path(self, call: Call) -> str | None:
        """Of the library that was called. Python's bindings take any version that is loaded, so either will do."""
        stem = call.library.stem
        if stem not in self._paths:
            names = [f"lib{stem}.so.{version}" for version in (call.library.version, *_VERSIONS)]
            folders = (each for each in self._folders(call) if not os.path.exists(each / forwarder.SONAME))
            found = next((each / name for each in folders for name in names if os.path.isfile(each / name)), None)
            # NVRTC loads this by its name alone.
            for companion in found.parent.glob(f"lib{stem}-builtins.so.*.*") if found else ():
                with self._process.client.unlocked():
                    call.caller.call("dlopen", os.fsencode(companion), os.RTLD_NOW)
            self._paths[stem] = str(found) if found else None
        return self._paths[stem]

    def _folders(self, call: Call) -> Iterator[Path]:
        """The program's own Python packages, then where the loader and CUDA's tools look, and last ptxemu's own."""
        pid = self._process.client.pid

        def variable(name: str) -> list[Path]:
            address = call.caller.call("getenv", name.encode())
            value = os.fsdecode(call.memory.string(address)) if address else ""
            return [Path(f"/proc/{pid}/cwd", each).resolve() for each in value.split(":") if each]

        files = self._process.client.files()
        packages = {Path(match[0]) for each in files if (match := _PACKAGES.match(each.path))}
        program = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0])
        for prefix in Path(f"/proc/{pid}/cwd", program).parent.parent.resolve(), *variable("VIRTUAL_ENV"):
            packages.update(prefix.glob("lib/python*/site-packages"))
        yield from (folder / each for folder in sorted(packages) for each in _IN_WHEELS)
        yield from variable("LD_LIBRARY_PATH")
        with contextlib.suppress(OSError):
            yield from _run_paths(Path(os.readlink(f"/proc/{pid}/exe")))
        compilers = (Path(each).resolve() for each in [shutil.which("nvcc")] if each)
        prefixes = [*variable("CUDA_HOME"), *variable("CUDA_PATH"), *variable("CONDA_PREFIX")]
        prefixes += [*(each.parent.parent for each in compilers), Path("/usr/local/cuda"), Path("/usr")]
        yield from (prefix / each for prefix in prefixes for each in _IN_A_PREFIX)
        yield from (Path(folder, each) for folder in site.getsitepackages() for each in _IN_WHEELS)


def _run_paths(program: Path) -> Iterator[Path]:
    for folder in containers.run_paths(containers.reader_of(program.read_bytes())):
        yield Path(re.sub(r"\$\{?ORIGIN\}?", lambda _: str(program.parent), folder))


def call_real(call: Call, name: str, *arguments: int | bytes) -> int:
    """Its result has all of a register's bits."""
    if not (path := call.process.part(RealCompilers).path(call)):
        hint = f"install `{_WHEELS[call.library.stem]}`, or add its folder to LD_LIBRARY_PATH"
        raise Refusal(f"this without NVIDIA's own {call.library.soname}", hint=hint)
    if not (function := call.caller.symbol(name, path)):
        raise Refusal(f"this with {path}, which cannot be loaded or lacks it")
    with call.process.client.unlocked():
        return call.caller.call(function, *arguments)


def status_of_real(call: Call, name: str, *arguments: int | bytes) -> int:
    return call_real(call, name, *arguments) & 0xFFFF_FFFF
