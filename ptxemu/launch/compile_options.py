"""What a user may tell the compiler of CUDA C++. Each is checked data, and never a compiler's option as text."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from ptxemu.base.errors import LaunchError
from ptxemu.base.options import check_type
from ptxemu.base.source import Source

Defines = Mapping[str, str | float | None]
Folders = Iterable[str | os.PathLike[str]]
NO_DEFINES: Defines = MappingProxyType({})

_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w ,.]*\))?", re.ASCII)


def is_cuda(name: str | os.PathLike[str]) -> bool:
    return os.fsdecode(name).lower().endswith((".cu", ".cuh"))


@dataclass(frozen=True)
class CompileOptions:
    """`defines` are each `NAME=TEXT`, and the folders of `include` are absolute."""

    defines: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    debug: bool = False

    @classmethod
    def of(cls, defines: Defines, include: Folders, debug: bool) -> CompileOptions:
        check_type("defines", defines, Mapping, 'a dict, such as `{"TILE": 16}`')
        if isinstance(include, str | bytes) or not isinstance(include, Iterable):
            raise LaunchError("`include` takes a list of folders", limit="include", hint='as in `include=["src"]`')
        check_type("debug", debug, bool, "True or False")
        return cls(tuple(_definition(*each) for each in defines.items()), tuple(map(_folder, include)), debug)

    def check_use(self, files: Iterable[str | os.PathLike[str]]) -> None:
        """Options that reach no file would be ignored in silence."""
        if self != NO_OPTIONS and not any(map(is_cuda, files)):
            raise LaunchError("defines, folders to include and debugging code are for `.cu` files, and not for PTX")


NO_OPTIONS = CompileOptions()


@dataclass(frozen=True, kw_only=True)
class CompiledSource(Source):
    options: CompileOptions


def _definition(name: str, value: object) -> str:
    if not isinstance(name, str) or not _MACRO.fullmatch(name):
        raise LaunchError(f"`{name}` cannot be the name of a macro", limit="defines")
    check_type(f"defines[{name!r}]", value, str | numbers.Real | None, "text, a number or None")
    text = "1" if value is None else str(int(value) if isinstance(value, bool) else value)
    if re.search(r"[\0\r\n]|\\\s*$", text):
        raise LaunchError(f"the definition of `{name}` must be one line", limit="defines")
    return f"{name}={text}"


def _folder(path: str | os.PathLike[str]) -> str:
    """One that does not exist is skipped by the compiler, as builds expect."""
    check_type("include", path, str | os.PathLike, "a list of folders")
    if re.search(r"[\0\r\n]", name := os.fsdecode(path)):
        raise LaunchError(f"{name!r} cannot be a folder to include", limit="include")
    return os.path.realpath(name)
