"""The report's listings: the PTX and the user's source code, with each line's counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from ptxemu.base.source import Source, printable
from ptxemu.model.program import Program, PtxLine
from ptxemu.model.source_map import source_map
from ptxemu.observers.profile.table import LineProfile, Profile, added_up, key_of

_WHOLE_FILE_UP_TO = 2000
_LINES_AROUND = 3
_LONGEST_LINE = 400


class ListedLine(NamedTuple):
    """`heat` is its executions, from 0 to 1 for the most. `origin` is given where it changes.

    `figure` is the anchor of its worst conflict's picture.
    """

    number: int
    anchor: str
    text: str
    counts: LineProfile | None
    heat: float
    origin: str | None
    follows_gap: bool
    figure: str | None


Listings = list[tuple[str, list[ListedLine]]]


def of_ptx(program: Program, profile: Profile) -> Listings:
    return [(printable(each.name), list(_ptx_lines(program, each, profile))) for each in program.sources]


def of_source(program: Program, by_source: Profile) -> Listings:
    """A line with a call counts all that is inlined there. Only what ran is shown, as a file may hold anything else."""
    rows: dict[str, dict[int, list[LineProfile]]] = defaultdict(lambda: defaultdict(list))
    for row in by_source.values():
        for file, line in dict.fromkeys(reversed(row.place.site) if row.place else ()):
            rows[file][line].append(row)
    most = max(sum(each.executions for each in line) for lines in rows.values() for line in lines.values())
    texts = source_map(program).lines_of
    return [(printable(file), list(_source_lines(file, texts(file), rows[file], most))) for file in rows]


def anchor_of(counts: LineProfile) -> str:
    """Of the line that a row of the profile is about."""
    return _anchor(f"{counts.file}:{counts.line}" if counts.label else key_of(counts))


def figure_of(counts: LineProfile) -> str:
    return _anchor(key_of(counts))


def link_to(line: PtxLine, profile: Profile) -> tuple[str, str]:
    """The name and the anchor of a line of PTX, or of what the user wrote for it."""
    counts = profile.get(line.key)
    if counts and counts.place and profile.as_written is not profile:
        return str(counts.place), _anchor(f"{counts.place.file}:{counts.place.line}")
    return f"line {line}", _anchor(line.key)


def _ptx_lines(program: Program, source: Source, profile: Profile) -> Iterator[ListedLine]:
    length = len(source.text.rstrip().split("\n"))
    ran = [each.line for each in profile.values() if key_of(each) == program.line_in(source, each.line).key]
    most = max((line.executions for line in profile.values()), default=1)
    previous, last_origin = 0, None
    for number in range(1, length + 1) if length <= _WHOLE_FILE_UP_TO else _near(ran, length):
        key = program.line_in(source, number).key
        counts, text = profile.get(key), _shown(source.line(number))
        origin = counts.source if counts and counts.source != last_origin else None
        heat = counts.executions / most if counts else 0
        figure = figure_of(counts) if counts and counts.conflict and profile.as_written is profile else None
        yield ListedLine(number, _anchor(key), text, counts, heat, origin, number > previous + 1, figure)
        previous, last_origin = number, origin or last_origin


def _source_lines(file: str, texts: list[str], rows: dict[int, list[LineProfile]], most: int) -> Iterator[ListedLine]:
    previous = 0
    for number in sorted({*_near(rows, len(texts)), *rows}):
        counts, text = added_up(rows[number]) if number in rows else None, _shown("".join(texts[number - 1 : number]))
        heat = counts.executions / most if counts else 0
        figure = next((figure_of(each) for each in rows.get(number, ()) if each.conflict), None)
        yield ListedLine(number, _anchor(f"{file}:{number}"), text, counts, heat, None, number > previous + 1, figure)
        previous = number


def _near(lines: Iterable[int], length: int) -> list[int]:
    near = {line + offset for line in lines for offset in range(-_LINES_AROUND, _LINES_AROUND + 1)}
    return sorted(line for line in near if 1 <= line <= length)


def _shown(text: str) -> str:
    return printable(text.rstrip() if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "...").expandtabs(4)


def _anchor(key: int | str) -> str:
    return quote(printable(str(key)), safe="").replace("%", "-")
