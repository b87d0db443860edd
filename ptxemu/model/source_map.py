"""Which place in the user's CUDA C++ or Python each instruction came from, and which instructions a line became."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from ptxemu.base.demangling import plain_name
from ptxemu.base.dwarf import InlinedCall, debug_sections
from ptxemu.base.forks import lazy
from ptxemu.base.places import SourceLine, SourcePlace
from ptxemu.base.source import Source
from ptxemu.base.source_files import is_library_file, read_lines, shown_name
from ptxemu.model.program import Function, Loc, Program

_DEBUG_TARGET = re.compile(r"^\s*\.target\b.*\bdebug\b", re.MULTILINE)
_DEEPEST_INLINING = 100

_Chain = tuple[SourcePlace, ...]


def source_map(program: Program) -> SourceMap:
    return program.derived(SourceMap)


class SourceMap:
    """Code from the compiler's own library, such as `mma.h` or `tl.sum`, is charged to the line that called it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._chains: dict[tuple[Loc | None, tuple[InlinedCall, ...]], _Chain] = {}
        self._lines: dict[str, list[str]] = {}
        self._debug_calls: dict[int, dict[int, tuple[InlinedCall, ...]]] = {}

    @property
    def leads(self) -> bool:
        """Whether its author knows it as source code, and not as PTX."""
        return any(source.is_generated for source in self._program.sources)

    def place_at(self, pc: int) -> SourcePlace | None:
        """The innermost that is the user's own, with the inlined calls that led there."""
        return self.place_of([pc])

    def place_of(self, stack: Sequence[int]) -> SourcePlace | None:
        """For a pc and those of the calls that led to it. A kernel that is all a library's keeps that one's places."""
        places = [place for pc in stack for place in self._chain_at(pc)]
        places = [place for place in places if not is_library_file(place.file)] or places
        return places[0]._replace(calls=tuple(places[1:])) if places else None

    def is_library(self, pc: int) -> bool:
        """Whether no line of the user's has a part in it, as for a function that has no `.loc` at all."""
        return all(is_library_file(place.file) for place in self._chain_at(pc))

    def pcs_at(self, file: str, line: int) -> list[int]:
        """The instructions of a line, and those of all that is inlined there."""
        found = (pcs for each, pcs in self._pcs_by_line.items() if each.line == line and each.is_in(file))
        return sorted({pc for pcs in found for pc in pcs})

    def pcs_named(self, key: int | str) -> list[int]:
        """What a user means by `12`, `"lib.ptx:12"` or `"kernel.cu:12"`. A bare number counts lines of PTX."""
        program = self._program
        if lines := program.lines_named(key):
            return [pc for pc in range(len(program.instructions)) if program.line_at(pc) in lines]
        file, _, number = str(key).rpartition(":")
        return self.pcs_at(file, int(number))

    def lines_of(self, file: str, source: Source | None = None) -> list[str]:
        """The text of a place's file, which is empty if that is not at hand."""
        if file not in self._lines:
            self._lines[file] = read_lines(source or self._program.source, file)
        return self._lines[file]

    @lazy
    def _pcs_by_line(self) -> dict[SourceLine, list[int]]:
        pcs = defaultdict(list)
        for pc in range(len(self._program.instructions)):
            for place in self._chain_at(pc):
                pcs[SourceLine(place.file, place.line)].append(pc)
        return pcs

    def _chain_at(self, pc: int) -> _Chain:
        """Innermost first, with the libraries' places."""
        loc, function = self._program.instructions[pc].origin, self._program.function_at(pc)
        if loc is None:
            return ()
        calls = () if loc.caller else self._calls_in(function).get(pc, ())
        if (loc, calls) not in self._chains:
            self._chains[loc, calls] = self._from_dwarf(function, loc, calls) or self._from_loc(function, loc)
        return self._chains[loc, calls]

    def _from_loc(self, function: Function, loc: Loc) -> _Chain:
        locs = [loc]
        while locs[-1].caller and len(locs) < _DEEPEST_INLINING:
            locs.append(locs[-1].caller)
        places = []
        for each in (each for each in locs if each.line):
            symbol = debug_sections(function.source).string(each.function) if each.function else function.name
            # Triton gives all that it inlines the kernel's name.
            is_true = not (each.caller and symbol == function.name)
            places.append(self._place(function, each.file, each.line, each.column, symbol if is_true else None))
        return tuple(places)

    def _from_dwarf(self, function: Function, loc: Loc, calls: Sequence[InlinedCall]) -> _Chain:
        """A call's line lies in the function that the next call is to."""
        if not calls:
            return ()
        places = [self._place(function, loc.file, loc.line, loc.column, calls[0].function)] if loc.line else []
        for call, symbol in zip(calls, [*(each.function for each in calls[1:]), function.name], strict=True):
            places.append(self._place(function, call.file, call.line, 0, symbol))
        return tuple(places)

    def _place(self, function: Function, file: int, line: int, column: int, symbol: str | None) -> SourcePlace:
        name = shown_name(function.source, function.files.get(file, f"file {file}"))
        text = "".join(self.lines_of(name, function.source)[line - 1 : line])
        return SourcePlace(name, line, column or None, symbol and plain_name(symbol), text.rstrip())

    def _calls_in(self, function: Function) -> dict[int, tuple[InlinedCall, ...]]:
        """With `-G`, only the DWARF says what is inlined where. Each pc's calls come innermost first."""
        if function.index not in self._debug_calls:
            calls: dict[int, tuple[InlinedCall, ...]] = {}
            for call in function.source.derived(_debug_calls):
                if call.start in function.labels and call.stop in function.labels:
                    for pc in range(function.labels[call.start], function.labels[call.stop]):
                        calls[pc] = (call, *calls.get(pc, ()))
            self._debug_calls[function.index] = calls
        return self._debug_calls[function.index]


def _debug_calls(source: Source) -> list[InlinedCall]:
    return debug_sections(source).inlined_calls if _DEBUG_TARGET.search(source.text) else []
