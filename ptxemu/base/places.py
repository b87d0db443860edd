"""Places in the CUDA C++ or Python that PTX was compiled from."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ptxemu.base.source import printable
from ptxemu.base.source_files import is_library_file

_CALLS_SHOWN = 8


@dataclass(eq=False, slots=True)
class Loc:
    """What a `.loc` says. Inlined code has a `caller`, and the label of its `function`'s name."""

    file: int
    line: int
    column: int
    function: str | None = None
    caller: Loc | None = None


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


def users_place(chain: Iterable[SourcePlace]) -> SourcePlace | None:
    """Code from the compiler's own library is charged to its caller, unless no line of the user's called it."""
    places = list(chain)
    places = [place for place in places if not is_library_file(place.file)] or places
    return places[0]._replace(calls=tuple(places[1:])) if places else None


def call_notes(place: SourcePlace) -> list[str]:
    """A line for each call that led there. Of a long chain, both ends are kept."""
    notes = [f"called from {each.quoted}" for each in place.calls]
    if (excess := len(notes) - _CALLS_SHOWN) > 1:
        notes[_CALLS_SHOWN // 2 : -_CALLS_SHOWN // 2] = [f"and {excess} more calls"]
    return notes


def names_file(name: str, file: str) -> bool:
    """A user names a file by its path, or by the last parts of that."""
    wanted, path = os.path.normcase(os.path.normpath(name)), os.path.normcase(os.path.abspath(file))
    return path.endswith(os.sep + wanted) or path == os.path.normcase(os.path.abspath(wanted))
