"""Places in the CUDA C++ or Python that PTX was compiled from."""

from __future__ import annotations

import os
from typing import NamedTuple

from ptxemu.base.source import printable


class SourceLine(NamedTuple):
    """A line of a file that is not PTX."""

    file: str
    line: int

    def is_in(self, name: str) -> bool:
        return names_file(name, self.file)


class SourcePlace(NamedTuple):
    """Where the user wrote an instruction. `calls` are the places of the calls that led there, innermost first.

    `text` is the whole line, or empty if the file is not at hand. `column` and `function` are None if unknown.
    """

    file: str
    line: int
    column: int | None = None
    function: str | None = None
    text: str = ""
    calls: tuple[SourcePlace, ...] = ()

    @property
    def chain(self) -> tuple[SourcePlace, ...]:
        return (self, *self.calls)

    @property
    def site(self) -> tuple[SourceLine, ...]:
        """What the instructions of one line, reached by the same calls, have in common."""
        return tuple(SourceLine(each.file, each.line) for each in self.chain)

    @property
    def code(self) -> str:
        """The line's text without its layout, safe to print."""
        return printable(" ".join(self.text.split()))

    @property
    def quoted(self) -> str:
        return f"{self}: {self.code}" if self.code else str(self)

    def __str__(self) -> str:
        return printable(f"{os.path.basename(self.file)}:{self.line}".replace("\n", " "))


def names_file(name: str, file: str) -> bool:
    """A user names a file by its path, or by the last parts of that."""
    wanted, path = os.path.normpath(name), os.path.abspath(file)
    return path.endswith(os.sep + wanted) or path == os.path.abspath(wanted)
