"""What makes a build under `exec` need no change. `build_tools.py` does the work, and this puts it in the way."""

import contextlib
import os
import shlex
import shutil
import sys
from pathlib import Path

from ptxemu.base.errors import LaunchError
from ptxemu.host.libraries.elf import SharedObject
from ptxemu.host.libraries.forwarder import assembled
from ptxemu.launch.cuda.wheels import MIXED_RELEASES, OWN_HEADERS, nvcc_executable, nvcc_libraries

DETOUR = "libptxemu-nvcc-detour.so"

_IMPORTS = "basename", "execv", "getauxval", "getenv", "setenv", "strcmp"
_BEFORE_NVCC = "before-nvcc"
_LINKERS = "ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"


def detour() -> bytes:
    code = assembled(Path(__file__).with_name("nvcc_detour.s"), _IMPORTS)
    return SharedObject(DETOUR, code, {}, _IMPORTS, ["libc.so.6"], on_load=0).image()


def files() -> dict[str, bytes]:
    python = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("build_tools.py"))])
    script = os.fsencode(f'#!/bin/sh\nexec {python} "$0" "$@"\n')
    # CMake looks for the static runtime beside the shared one. An empty archive will do, since it is never linked.
    return dict.fromkeys([_BEFORE_NVCC, *_LINKERS], script) | {"libcudart_static.a": b"!<arch>\n"}


def extended(name: str, *, first: object = "", last: object = "") -> dict[str, str]:
    """A variable of the environment that holds a list, with more at its ends."""
    return {name: ":".join(filter(None, [str(first), os.environ.get(name), str(last)]))}


def variables(folder: Path) -> dict[str, str]:
    """`folder` has those files and the libraries."""
    changes = {"PTXEMU_NVCC_DETOUR": str(folder / _BEFORE_NVCC)}
    # gcc and clang look here for their linker. The others come after what a build names itself.
    changes |= extended("COMPILER_PATH", first=folder)
    changes |= extended("LIBRARY_PATH", last=folder) | extended("CMAKE_LIBRARY_PATH", last=folder)
    changes |= extended("C_INCLUDE_PATH", last=OWN_HEADERS) | extended("CPLUS_INCLUDE_PATH", last=OWN_HEADERS)
    if not shutil.which("nvcc"):
        with contextlib.suppress(LaunchError):
            changes["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{nvcc_executable().parent}"
            changes["NVCC_APPEND_FLAGS"] = f"{os.environ.get('NVCC_APPEND_FLAGS', '')} {MIXED_RELEASES}".lstrip()
    with contextlib.suppress(LaunchError):
        changes["LIBRARY_PATH"] += f":{nvcc_libraries()}"
    return changes
