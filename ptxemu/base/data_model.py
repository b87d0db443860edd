"""How wide C++'s `long` is: 32 bits on Windows, in device code too, and 64 everywhere else."""

import ctypes
import re

from ptxemu.base.inlining import numbered_files
from ptxemu.base.source import Source

HOST_LONG_BITS = 8 * ctypes.sizeof(ctypes.c_long)
"""In what is compiled on this computer."""

_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")
_LONG = re.compile(r"(?<!long )\b(u?)long([1-4]?)\b(?! long| double)(?: int\b)?")


def long_bits(source: Source) -> int:
    """PTX does not say, but the paths of its `.file`s show where it was compiled. So it means the same everywhere."""
    return source.derived(_long_bits)


def as_on_linux(spelling: str, source: Source) -> str:
    """A type of this source, with `int` for a `long` of 32 bits."""
    return _LONG.sub(r"\1int\2", spelling) if "long" in spelling and long_bits(source) == 32 else spelling


def _long_bits(source: Source) -> int:
    return 32 if any(map(_WINDOWS_PATH.match, numbered_files(source.text).values())) else 64
