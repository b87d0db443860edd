"""Which instructions to stop at, for going by source line."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from ptxemu.base.places import SourceLine
from ptxemu.base.source_files import is_library_file
from ptxemu.debugger.variables.debug_info import DebugInfo, SourceFrame
from ptxemu.model.program import Flow


class LineSpot(NamedTuple):
    """A function's index, and then its line and that of each inlined call there, as far as they are the user's."""

    function: int
    lines: tuple[SourceLine, ...]

    def holds(self, other: LineSpot) -> bool:
        return self.function == other.function and other.lines[: len(self.lines)] == self.lines

    def outermost(self, count: int) -> LineSpot:
        return LineSpot(self.function, self.lines[:count])


class SourceSteps:
    """`spots` has the instructions that are worth a stop: not a library's, nor those that belong to no line."""

    def __init__(self, info: DebugInfo) -> None:
        self._info, program = info, info.program
        self.spots: dict[int, LineSpot] = {}
        self.entries: set[int] = set()
        for function in (each for each in program.functions if not each.supplied):
            body = range(info.body_start(function), function.pcs.stop)
            placed = (pc for pc in body if not program.instructions[pc].hidden and info.frames_at(pc)[0].place)
            spots = {pc: spot for pc in placed if (spot := self._spot_at(pc)).lines}
            self.spots |= self._without_strays(spots)
            self.entries |= set(list(spots)[:1])

    def spot_of(self, frame: SourceFrame) -> LineSpot:
        """Between two lines, an instruction counts as the earlier one's."""
        function = self._info.program.function_at(frame.pc)
        earlier = (self.spots[pc] for pc in range(frame.pc, function.pcs.start - 1, -1) if pc in self.spots)
        spot = next(earlier, LineSpot(function.index, (SourceLine("", 0),)))
        return spot.outermost(frame.inlining + 1)

    def leaving(self, spot: LineSpot, *, over_calls: bool) -> list[int]:
        """A function that calls itself on its one line is seen to do so."""
        return [
            pc
            for pc, each in self.spots.items()
            if not (spot.holds(each) if over_calls else spot == each) or (pc in self.entries and not over_calls)
        ]

    def starts_of(self, file: str, line: int) -> list[int]:
        """The first of each run of a line's instructions. What is inlined there is a part of the run."""

        def call_site(pc: int) -> LineSpot | None:
            spot = self.spots[pc]
            counts = (count for count, each in enumerate(spot.lines, 1) if each.line == line and each.is_in(file))
            return next((spot.outermost(count) for count in counts), None)

        starts = [next(pcs) for site, pcs in itertools.groupby(self.spots, call_site) if site]
        # A function's heading has only the instructions before its body.
        headings = (each for each in self._info.program.functions if not each.supplied)
        own = set(self._info.source_map.pcs_at(file, line))
        return starts or [pc for each in headings if each.pcs.start in own for pc in self.entries if pc in each.pcs]

    def _spot_at(self, pc: int) -> LineSpot:
        lines = (SourceLine(each.file, each.line) for each in reversed(self._info.source_map.chain_at(pc)))
        function = self._info.program.function_at(pc).index
        return LineSpot(function, tuple(each for each in lines if not is_library_file(each.file)))

    def _without_strays(self, spots: dict[int, LineSpot]) -> dict[int, LineSpot]:
        """Compilers charge the loading of a constant to the first line that used it, wherever it is loaded again."""
        kept: dict[int, LineSpot] = {}
        seen: set[LineSpot] = set()
        for spot, group in itertools.groupby(spots, spots.__getitem__):
            pcs = list(group)
            if not (spot in seen and self._only_load_constants(pcs)):
                kept |= dict.fromkeys(pcs, spot)
            seen.add(spot)
        return kept

    def _only_load_constants(self, pcs: Iterable[int]) -> bool:
        instructions = (self._info.program.instructions[pc] for pc in pcs)
        return all(each.form.flow is Flow.NEXT and each.writes and not each.reads for each in instructions)
