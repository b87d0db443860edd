"""For each instruction of a function, the place that it was written at and the calls that it was inlined through."""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Mapping, Sequence

from ptxemu.base.demangling import plain_name
from ptxemu.base.dwarf import InlinedCall, debug_sections
from ptxemu.base.places import Loc, SourcePlace, users_place
from ptxemu.base.source import Source, file_name
from ptxemu.base.source_files import is_library_file, read_lines, shown_name

_DEBUG_TARGET = re.compile(r"^\s*\.target\b.*\bdebug\b", re.MULTILINE)
_FILE = re.compile(r'^\s*\.file\s+(\d{1,9})\s+"(.*?)"', re.MULTILINE)
_PLACE = r"(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})"
_LOC_OR_FUNCTION = re.compile(rf"\.loc\s+{_PLACE}(?:.*?\binlined_at\s+{_PLACE})?|\.(?:entry|func)\b")
_DEEPEST_INLINING = 100

Chain = tuple[SourcePlace, ...]
"""Innermost first, with the libraries' places too."""


class ChainReader:
    """For the function with this `symbol`. `files` are the names that `.file` has given to numbers."""

    def __init__(self, source: Source, files: Mapping[int, str], symbol: str | None) -> None:
        self._source, self._files, self._symbol = source, files, symbol

    def chains(self, locs: Sequence[Loc | None], labels: Mapping[str, int]) -> list[Chain]:
        """Each instruction has one of `locs`, which `labels` index. With `-G`, only the DWARF tells of inlining."""
        calls: list[tuple[InlinedCall, ...]] = [()] * len(locs)
        for call in self._source.derived(_debug_calls):
            if call.start in labels and call.stop in labels:
                for index in range(labels[call.start], labels[call.stop]):
                    calls[index] = (call, *calls[index])
        chain = functools.cache(self._chain)
        return list(map(chain, locs, calls))

    def _chain(self, loc: Loc | None, calls: tuple[InlinedCall, ...]) -> Chain:
        if loc is None:
            return ()
        return self._from_dwarf(loc, calls) if calls and not loc.caller else self._from_loc(loc)

    def _from_loc(self, loc: Loc) -> Chain:
        locs = [loc]
        while locs[-1].caller and len(locs) < _DEEPEST_INLINING:
            locs.append(locs[-1].caller)
        places = []
        for each in (each for each in locs if each.line):
            symbol = debug_sections(self._source).string(each.function) if each.function else self._symbol
            # Triton gives all that it inlines the kernel's name.
            is_true = not (each.caller and symbol == self._symbol)
            places.append(self._place(each.file, each.line, each.column, symbol if is_true else None))
        return tuple(places)

    def _from_dwarf(self, loc: Loc, calls: Sequence[InlinedCall]) -> Chain:
        """A call's line lies in the function that the next call is to."""
        places = [self._place(loc.file, loc.line, loc.column, calls[0].function)] if loc.line else []
        for call, symbol in zip(calls, [*(each.function for each in calls[1:]), self._symbol], strict=True):
            places.append(self._place(call.file, call.line, 0, symbol))
        return tuple(places)

    def _place(self, file: int, line: int, column: int, symbol: str | None) -> SourcePlace:
        name = shown_name(self._source, self._files.get(file, f"file {file}"))
        text = "".join(read_lines(self._source, name)[line - 1 : line])
        # A library's places are seldom shown, and its names are many and long.
        function = plain_name(symbol) if symbol and not is_library_file(name) else None
        return SourcePlace(name, line, column or None, function, text.rstrip())


def numbered_files(text: str) -> dict[int, str]:
    """The names that `.file` gives to numbers, in PTX that need not be valid."""
    return {int(number): file_name(name) for number, name in _FILE.findall(text)}


def place_of_line(source: Source, line: int) -> SourcePlace | None:
    """Where a line of a compiler's PTX came from. This goes by the text alone, since that may not assemble."""
    lines, chains = source.derived(_chains_by_line)
    return users_place(chains[index - 1]) if (index := bisect.bisect_right(lines, line)) else None


def _chains_by_line(source: Source) -> tuple[list[int], list[Chain]]:
    """Each line at which the place changes, and what it changes to."""
    locs: dict[int, Loc | None] = {}
    earlier: dict[tuple[int, ...], Loc] = {}
    for line, text in enumerate(source.lines, 1):
        if match := _LOC_OR_FUNCTION.search(text):
            numbers, locs[line] = tuple(int(each) for each in match.groups() if each), None
            if numbers:
                loc = Loc(numbers[0], numbers[1], numbers[2], caller=earlier.get(numbers[3:]))
                locs[line] = earlier[numbers[:3]] = loc
    return list(locs), ChainReader(source, numbered_files(source.text), None).chains(list(locs.values()), {})


def _debug_calls(source: Source) -> list[InlinedCall]:
    return debug_sections(source).inlined_calls if _DEBUG_TARGET.search(source.text) else []
