"""Which place in the user's CUDA C++ or Python each instruction came from, and which instructions a line became."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ptxemu.base.forks import lazy
from ptxemu.base.places import SourceLine, SourcePlace
from ptxemu.base.source_files import is_library_file, read_lines
from ptxemu.model.inlining import Chain, ChainReader
from ptxemu.model.program import Program


def source_map(program: Program) -> SourceMap:
    return program.derived(SourceMap)


class SourceMap:
    """Code from the compiler's own library, such as `mma.h` or `tl.sum`, is charged to the line that called it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._chains: dict[int, list[Chain]] = {}  # by a function's first pc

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

    def lines_of(self, file: str) -> list[str]:
        """The text of a place's file, which is empty if that is not at hand."""
        sources = self._program.sources
        return read_lines(next((each for each in sources if each.written.name == file), sources[0]), file)

    @lazy
    def _pcs_by_line(self) -> dict[SourceLine, list[int]]:
        pcs = defaultdict(list)
        for pc in range(len(self._program.instructions)):
            for place in self._chain_at(pc):
                pcs[SourceLine(place.file, place.line)].append(pc)
        return pcs

    def _chain_at(self, pc: int) -> Chain:
        function = self._program.function_at(pc)
        start, stop = function.pcs.start, function.pcs.stop
        if start not in self._chains:
            labels = {name: at - start for name, at in function.labels.items()}
            reader = ChainReader(function.source, function.files, function.name)
            self._chains[start] = reader.chains(self._program.instructions[start:stop], labels)
        return self._chains[start][pc - start]
