"""Cuts a function into segments, and chooses the ones that make up a region."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from ptxemu.base.forks import lazy
from ptxemu.engine.fusion import regularity
from ptxemu.engine.fusion.context import row_length
from ptxemu.engine.fusion.registers import IsLive
from ptxemu.engine.tables import Tables
from ptxemu.model.flow import FlowGraph, postorder
from ptxemu.model.program import Flow, Function, Instruction, Program, Register, Style
from ptxemu.model.state import Shape
from ptxemu.model.traits import Trait

# LLVM's time grows faster than a function's length.
_LONGEST_SEGMENT = 400
_LONGEST_REGION = 1000
_LONGEST_DETOUR = 120


class Outline:
    """A segment is straight-line code, named by its first pc. A region can start at any of them."""

    def __init__(self, program: Program, function: Function, tables: Tables, block: Shape) -> None:
        self.instructions, self.row, self._function = program.instructions, row_length(block), function
        self._handlers, self.hooks_at = tables.handlers, tables.hooks_at
        self._graph = FlowGraph(program.instructions[function.pcs.start : function.pcs.stop], function.pcs.start)
        starts = {pc for block in self._graph.blocks for pc in block[::_LONGEST_SEGMENT]}
        starts |= {pc + 1 for pc in function.pcs if self.stops(pc) or self.instructions[pc].form.flow is Flow.JOIN}
        self.segments = {first: range(first, stop) for first, stop in pairwise(sorted({*starts, function.pcs.stop}))}
        self._live: dict[int, int] = {}

    @lazy
    def predictions(self) -> dict[Register, regularity.Regular]:
        return regularity.predict(self._graph, self.row)

    @lazy
    def _meeting_points(self) -> set[int | None]:
        """Joins where paths are likely to wait for each other. Regions end there, so that they overlap little."""

        def may_part(pc: int) -> bool:
            forms = (self.predictions.get(register) for register in self.instructions[pc].reads)
            return not all(form and form.is_uniform for form in forms) and self.detour(pc) is None

        return {self.instructions[pc].join for pc in self._function.pcs if self.instructions[pc].join and may_part(pc)}

    def stops(self, pc: int) -> bool:
        """Whether a region ends where this instruction runs."""
        instruction = self.instructions[pc]
        if instruction.form.flow in (Flow.NEXT, Flow.JOIN):
            return Trait.SCHEDULES in self._handlers[pc].traits
        return not is_jump(instruction)

    def successors(self, start: int) -> list[int]:
        pc = self.segments[start][-1]
        last = self.instructions[pc]
        goes_on = last.guard or not (self.stops(pc) or is_jump(last))
        targets = last.targets if is_jump(last) else []
        return [pc + 1, *targets] if goes_on else targets

    def region(self, entry: int, has_run: Callable[[int], bool]) -> list[int]:
        """The segments that follow from an entry, each after those that lead to it, loops apart."""
        chosen, size = {entry: 0}, len(self.segments[entry])
        for start in (queue := [entry]):
            for following in self.successors(start):
                fits = size + len(self.segments[following]) <= _LONGEST_REGION
                if following not in chosen and fits and has_run(following) and following not in self._meeting_points:
                    chosen[following] = len(chosen)
                    size += len(self.segments[following])
                    queue.append(following)
        edges = [[chosen[each] for each in reversed(self.successors(start)) if each in chosen] for start in queue]
        return [queue[index] for index in postorder(0, edges, {0})][::-1]

    def detour(self, pc: int) -> range | None:
        """The code between a branch and its join, if lanes can simply be masked off through it, in order."""
        join, target = self.instructions[pc].join, max(self.instructions[pc].targets, default=pc)
        if join is None and self.instructions[target].form.flow is Flow.EXIT and not self.instructions[target].guard:
            join = target
        if join is None or not pc < join <= pc + _LONGEST_DETOUR:
            return None
        for each in range(pc, join):
            is_plain = self.instructions[each].form.flow is Flow.NEXT
            if self.stops(each) or (is_plain and Trait.MAY_WAIT in self._handlers[each].traits):
                return None
        return range(pc + 1, join) if self._is_nested(range(pc, join), join) else None

    def _is_nested(self, pcs: range, end: int) -> bool:
        """Whether code that leads to `end` is only `if` and `else`, which the scheduler runs in the order written."""
        pc = pcs.start
        while pc < pcs.stop:
            branch = self.instructions[pc]
            if branch.targets in ([], [end]):
                pc += 1
                continue
            (target,), join = branch.targets, branch.join
            if join is None or not pc < target <= join or (join > pcs.stop and join != end) or target > pcs.stop:
                return False
            last = self.instructions[target - 1]
            if target < join and (last.guard or last.targets != [join]):
                return False
            arms = range(pc + 1, target), range(target, min(join, pcs.stop))
            if not all(self._is_nested(arm, join) for arm in arms):
                return False
            pc = join
        return True

    def polls(self, pcs: range) -> int:
        return sum(Trait.POLLS in self._handlers[pc].traits for pc in pcs)

    def live_before(self, pc: int) -> IsLive:
        graph, bits = self._graph, self._graph.register_bits
        if pc not in self._live:
            live, block = 0, graph.block_of(pc)
            for successor in graph.successors[block]:
                live |= graph.live_in[successor]
            for each in reversed(graph.blocks[block]):
                instruction = self.instructions[each]
                for register in () if instruction.guard else instruction.writes:
                    live &= ~(1 << bits[register])
                for register in instruction.reads:
                    live |= 1 << bits[register]
                self._live[each] = live
        found = self._live[pc]
        return lambda register: bool((found >> bits[register]) & 1)

    def loop(self, head: int, region: Sequence[int]) -> Iterator[Instruction]:
        """The instructions of a region that lie on a way from `head` back to it."""
        later = region[region.index(head) :]
        body, grew = set[int](), True
        while grew:
            found = {
                start
                for start in later
                if any(each == head or each in body - {head} for each in self.successors(start))
            }
            body, grew = found, found != body
        return (self.instructions[pc] for start in later if start in body for pc in self.segments[start])


def is_jump(instruction: Instruction) -> bool:
    """A branch with one target."""
    form = instruction.form
    return form.flow is Flow.BRANCH and form.inputs[-1].style is Style.VALUE
