"""PTX text, and positions in it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxemu.base.analysed import Analysed
from ptxemu.base.demangling import listed_types, signature_of
from ptxemu.base.forks import lazy

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot drive a terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def file_name(written: str) -> str:
    """In a `.file`, compilers double a backslash and write what is not ASCII as octal bytes."""
    escapes = re.compile(rb"\\([0-3][0-7]{2})|\\([\\\"])")
    name = escapes.sub(lambda match: match[2] or bytes([int(match[1], 8)]), written.encode(errors="replace"))
    return name.decode(errors="replace")


MANAGED_MARK = "// The compiler alone manages this kernel's shared memory."
"""It is in the text, so that a captured launch has it too."""


class Position(NamedTuple):
    """Lines and columns count from 1."""

    line: int
    column: int


class KernelNames(NamedTuple):
    """A compiled kernel as its author knows it. `symbol` is its name in the PTX; `parameters` is empty if unknown."""

    symbol: str
    name: str
    parameters: tuple[str, ...]


@dataclass(frozen=True)
class Source(Analysed):
    """A module's text, with "\\n" line ends, and what to call it in messages.

    If ptxemu had it compiled, `original` is the user's file, and `entries` are the names that were used there.
    """

    name: str
    text: str
    warnings: tuple[str, ...] = ()
    original: Source | None = None
    entries: tuple[KernelNames, ...] = ()
    is_embedded: bool = False
    """A compiler made it for a whole program."""
    quoted: tuple[Source, ...] | None = None
    """The files that it was compiled from, if it has brought them along. Then this computer's are not looked at."""

    @property
    def is_managed(self) -> bool:
        """Whether only its compiler decides about shared memory and asynchronous work, as Triton's does."""
        return self.is_generated and MANAGED_MARK in self.text

    @property
    def is_generated(self) -> bool:
        """Whether the user has the code that it was compiled from before them, and not this text."""
        return self.is_embedded or self.original is not None

    @property
    def written(self) -> Source:
        """The user's own file."""
        return self.original or self

    def for_architecture(self, architecture: int) -> Source:
        """The module as it is compiled for a chip. PTX that was given as PTX is the same for all."""
        return self

    def for_linking(self) -> Sequence[Source]:
        """Its units, each compiled so that it can share names with others."""
        return [self]

    def parameter_types(self, symbol: str) -> tuple[str, ...]:
        """The C++ type of each parameter of a kernel, or none if they are not known."""
        return listed_types(signature_of(symbol).types)

    def find_kernel(self, name: str) -> tuple[Source, str] | None:
        """For a language with several ways to spell a kernel: the PTX that holds it, and its symbol."""
        return None

    @lazy
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 1 <= number <= len(self.lines) else ""

    def excerpt(self, at: Position) -> str:
        return excerpt(self.line(at.line), at)


def excerpt(text: str, at: Position) -> str:
    """A line's text, with a caret under the position's column."""
    margin, before, after = " " * len(str(at.line)), text[: at.column - 1], text[at.column - 1 :]
    before = printable(before if len(before) <= 80 else "..." + before[-60:]).expandtabs(4)
    after = printable(after if len(after) <= 120 else after[:117] + "...").replace("\t", " ").rstrip()
    return f"{margin} |\n{at.line} | {before}{after}\n{margin} | {' ' * len(before)}^"
