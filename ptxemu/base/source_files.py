"""The files that a `.file` directive names: whose they are, and what they say."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path

from ptxemu.base.source import Source

# PTX can name any file, and reports get passed around: so only what looks like source code is ever read.
_SOURCE_SUFFIXES = re.compile(r"\.(c|cc|cl|cpp|cu|cuh|cxx|f90|h|hh|hpp|hxx|inc|inl|jl|py|rs)")
_LARGEST_SOURCE = 16 << 20
_NETWORK_PATH = re.compile(r"\\(\\|\?\?)")

_LIBRARIES = re.compile(
    r"""
    -packages/nvidia/\w+/include/ | /targets/\w+-linux/include/ | /CUDA/v[\d.]+/include/
    | (^/(usr|opt)/(.*/)?cuda | /cuda-[\d.]+) /include/
    | ^/usr/(lib/gcc|include)/ | /include/(c\+\+|cccl)/ | __nv_nvrtc_builtin | /ptxemu_prelude\.h$
    | /triton/(language|tools|experimental)/ | /torch/_inductor/runtime/
    """,
    re.VERBOSE,
)


@functools.lru_cache(1024)
def is_library_file(file: str) -> bool:
    """Whether it came with the compiler, as `mma.h` and Triton's `standard.py` do."""
    return bool(_LIBRARIES.search(os.path.normpath(file).replace("\\", "/")))


def shown_name(source: Source, file: str) -> str:
    """Compilers give whole paths, but the user's own file and those beside it are named as that one was loaded."""
    written = source.written.name
    folder = os.path.join(os.path.dirname(os.path.abspath(written)), "")
    if source.original and file.startswith(folder) and not is_library_file(file):
        return os.path.join(os.path.dirname(written), file.removeprefix(folder))
    return file


def read_lines(source: Source, file: str) -> list[str]:
    """None at all if it is not at hand. It may lie beside the PTX."""
    if source.quoted is not None:
        return next((each.lines for each in source.quoted if each.name == file), [])
    if source.original and source.original.text and file == source.original.name:
        return source.original.lines
    return source.derived(_reader)(file)


def _reader(source: Source) -> Callable[[str], list[str]]:
    return functools.cache(functools.partial(_read, source))


def _read(source: Source, file: str) -> list[str]:
    folder = Path(source.name).parent
    paths = [Path(file)] if source.original else [folder / file, Path(file), folder / Path(file).name]
    for path in paths:
        # Windows would log in to any server that a path names.
        if not source.original and path.drive != folder.absolute().drive and _NETWORK_PATH.match(str(path)):
            continue
        try:
            is_source = _SOURCE_SUFFIXES.fullmatch(path.resolve().suffix) and path.is_file()
            if is_source and path.stat().st_size <= _LARGEST_SOURCE:
                return path.read_text("utf-8-sig", "replace").split("\n")
        except (OSError, ValueError, RuntimeError):
            continue
    return []
