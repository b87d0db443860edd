"""Which place in the user's CUDA C++ or Python each instruction came from, and which instructions a line became."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ptxemu.base.forks import lazy
from ptxemu.base.inlining import Chain, ChainReader
from ptxemu.base.places import SourceLine, SourcePlace, users_place
from ptxemu.base.source_files import read_lines
from ptxemu.model.program import Flow, Function, Program


class Language(enum.Enum):
    """What the user wrote a kernel in."""

    PTX = enum.auto()
    CUDA = enum.auto()
    TRITON = enum.auto()


def source_map(program: Program) -> SourceMap:
    return program.derived(SourceMap)


class SourceMap:
    """Code from the compiler's own library, such as `mma.h` or `tl.sum`, is charged to the line that called it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._chains: dict[int, list[Chain]] = {}  # by a function's first pc

    @lazy
    def language(self) -> Language:
        if not any(source.is_generated for source in self._program.sources):
            return Language.PTX
        kernel = self._program.functions[0]
        is_python = any(name.endswith(".py") for name in (kernel.source.written.name, *kernel.files.values()))
        return Language.TRITON if is_python else Language.CUDA

    @lazy
    def is_managed(self) -> bool:
        return self._program.functions[0].source.is_managed

    @property
    def leads(self) -> bool:
        """Whether its author knows it as source code, and not as PTX."""
        return self.language is not Language.PTX

    def place_at(self, pc: int) -> SourcePlace | None:
        """The innermost that is the user's own, with the inlined calls that led there."""
        return self.place_of([pc])

    def place_of(self, stack: Sequence[int]) -> SourcePlace | None:
        """For a pc and those of the calls that led to it."""
        return users_place(place for pc in stack for place in self.chain_at(pc))

    def stack_at(self, pc: int) -> list[int]:
        """A pc and the calls that must have led to it, as far as each function is called from only one place."""
        stack = [pc]
        while len(calls := self.calls_of(self._program.function_at(stack[-1]))) == 1 and calls[0] not in stack:
            stack += calls
        return stack

    def calls_of(self, function: Function) -> list[int]:
        """The pcs that may call it."""
        calls = self._calls_by_target
        return [] if function is self._program.functions[0] else calls.get(function.index, []) + calls.get(None, [])

    def pcs_at(self, file: str, line: int | range) -> list[int]:
        """The instructions of a line, and those of all that is inlined there."""
        span = line if isinstance(line, range) else [line]
        found = (pcs for each, pcs in self._pcs_by_line.items() if each.line in span and each.is_in(file))
        return sorted({pc for pcs in found for pc in pcs})

    def with_callees(self, pcs: Iterable[int]) -> set[int]:
        """These instructions, and those of each function that only they can call."""
        found, size = set(pcs), 0
        while size < len(found):
            size = len(found)
            for function in self._program.functions[1:]:
                if found.issuperset(self.calls_of(function)):
                    found.update(function.pcs)
        return found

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
    def _calls_by_target(self) -> dict[int | None, list[int]]:
        """By a function's index. Those through a pointer are under None."""
        calls: dict[int | None, list[int]] = {}
        for pc, each in enumerate(self._program.instructions):
            if each.form.flow is Flow.CALL:
                callee = self._program.callee_of(each)
                calls.setdefault(callee.index if callee else None, []).append(pc)
        return calls

    @lazy
    def _pcs_by_line(self) -> dict[SourceLine, list[int]]:
        pcs = defaultdict(list)
        for pc in range(len(self._program.instructions)):
            for place in self.chain_at(pc):
                pcs[SourceLine(place.file, place.line)].append(pc)
        return pcs

    def chain_at(self, pc: int) -> Chain:
        function = self._program.function_at(pc)
        start, stop = function.pcs.start, function.pcs.stop
        if start not in self._chains:
            labels = {name: at - start for name, at in function.labels.items()}
            locs = [each.origin for each in self._program.instructions[start:stop]]
            self._chains[start] = ChainReader(function.source, function.files, function.name).chains(locs, labels)
        return self._chains[start][pc - start]
