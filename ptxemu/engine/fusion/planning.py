"""Cuts functions into segments, and chooses the ones that make up a region."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from ptxemu.base.limits import MAX_LOCAL_BYTES
from ptxemu.engine.fusion import regularity
from ptxemu.engine.fusion.context import Formation, Premises
from ptxemu.engine.fusion.gates import PARTIAL, WHOLE
from ptxemu.engine.fusion.registers import IsLive
from ptxemu.engine.fusion.regularity import Hunches, Regular
from ptxemu.engine.tables import Tables
from ptxemu.machine.warp import InlinedCallee
from ptxemu.model.flow import FlowGraph, postorder
from ptxemu.model.program import Flow, Function, Instruction, Program, Register, Style
from ptxemu.model.spaces import FUNCTION_SPACING
from ptxemu.model.traits import Trait

# LLVM's time grows faster than a function's length.
_LONGEST_SEGMENT = 400
_LONGEST_CALLEE = 500
_LONGEST_REGION = 1000


@dataclass
class Lessons:
    """What running has shown: the segments that each version of a path has come to, and where guesses keep failing."""

    visited: set[tuple[int, int]] | None = field(default_factory=set)
    """None if nobody has counted, so that anything may run."""
    let_downs: set[int] = field(default_factory=set)
    pitches: dict[int, int] = field(default_factory=dict)
    """What each of `pitches.pitch_loads` has always loaded."""

    def has_run(self, start: int, version: int) -> bool:
        return self.visited is None or (start, version) in self.visited


class RegionPlan(NamedTuple):
    """Emitting takes no more of its segments once it has made `room` values and blocks."""

    entry: int
    version: int
    segments: frozenset[int]
    room: int


class Planner:
    """Knows a program, as blocks and clusters of one shape run it."""

    def __init__(self, program: Program, tables: Tables, formation: Formation, lessons: Lessons) -> None:
        self.program, self.tables, self.lessons, self._formation = program, tables, lessons, formation
        self._outlines: dict[int, Outline] = {}
        self._predictions: dict[object, dict[Register, Regular]] = {}

    def outline(self, pc: int) -> Outline:
        function = self.program.function_at(pc)
        if function.pcs.start not in self._outlines:
            self._outlines[function.pcs.start] = Outline(self.program, function, self.tables)
        return self._outlines[function.pcs.start]

    def premises(self, pc: int) -> Premises:
        """For a region that starts there, and so cannot know who has called."""
        function, is_interleaved = self.program.function_at(pc), self.tables.interleaves_locals
        base = 0 if function is self.program.functions[0] else None
        return Premises(self.program, function, self._formation, is_interleaved, base)

    def predictions(self, premises: Premises, arguments: Mapping[int, Regular]) -> dict[Register, Regular]:
        """`arguments` are the forms of those that are known, by their local addresses."""
        key = premises.function.pcs, premises.base, *arguments.items()
        if key not in self._predictions:
            hunches = Hunches(self.lessons.let_downs, self.has_parted, self.lessons.pitches, arguments)
            self._predictions[key] = regularity.predict(
                self.outline(premises.function.pcs.start).graph, premises, hunches
            )
        return self._predictions[key]

    def think_again(self) -> None:
        """There are new lessons."""
        self._predictions.clear()

    def has_parted(self, pc: int) -> bool:
        """Whether lanes may have gone different ways at a branch."""
        branch = self.program.instructions[pc]
        sides = (side for side in (pc + 1, *branch.targets) if side != branch.join)
        return pc in self.lessons.let_downs or all(self.lessons.has_run(side, PARTIAL) for side in sides)

    def region(self, entry: int, version: int) -> frozenset[int]:
        """The segments that follow from an entry, nearest first until it is full, with those of its callees."""
        instructions, lessons = self.program.instructions, self.lessons
        chosen, size, joins = {entry}, 0, set[int | None]()
        for start in (queue := [entry]):
            outline = self.outline(start)
            last, size = outline.segments[start][-1], size + len(outline.segments[start])
            joins.add(instructions[last].join)
            callee = outline.callee(last)
            for following in outline.successors(start) + ([callee.function.pcs.start] if callee else []):
                if version == WHOLE:
                    is_wanted = lessons.has_run(following, WHOLE) or lessons.has_run(following, PARTIAL)
                else:
                    # At the join of an earlier branch, the path probably waits for the rest of its warp.
                    may_wait = instructions[following].form.flow is Flow.JOIN and following not in joins
                    is_wanted = lessons.has_run(following, PARTIAL) and not may_wait
                if is_wanted and following not in chosen and size < _LONGEST_REGION:
                    chosen.add(following)
                    queue.append(following)
        return frozenset(chosen)


class Outline:
    """One function. A segment is straight-line code, named by its first pc. A region can start at any of them."""

    def __init__(self, program: Program, function: Function, tables: Tables) -> None:
        self.instructions, self._program, self._tables = program.instructions, program, tables
        self.graph = FlowGraph(program.instructions[function.pcs.start : function.pcs.stop], function.pcs.start)
        starts = {pc for block in self.graph.blocks for pc in block[::_LONGEST_SEGMENT]}
        starts |= {pc + 1 for pc in function.pcs if self.stops(pc) or self.instructions[pc].form.flow is Flow.JOIN}
        self.segments = {first: range(first, stop) for first, stop in pairwise(sorted({*starts, function.pcs.stop}))}
        self._live: dict[int, int] = {}

    def stops(self, pc: int) -> bool:
        """Whether a path needs the scheduler where this instruction runs, or goes to another function."""
        instruction = self.instructions[pc]
        if instruction.form.flow in (Flow.NEXT, Flow.JOIN):
            return Trait.SCHEDULES in self._tables.handlers[pc].traits
        return not is_jump(instruction)

    def callee(self, pc: int) -> InlinedCallee | None:
        """The function that a region can follow this instruction into."""
        call, program = self.instructions[pc], self._program
        if call.form.flow is not Flow.CALL or not program.derived(_stack_always_suffices):
            return None
        if (function := program.callee_of(call)) is None or len(function.pcs) > _LONGEST_CALLEE:
            return None
        return InlinedCallee(function, (call.operands[0].number - self._tables.first_callee) // FUNCTION_SPACING)

    def successors(self, start: int) -> list[int]:
        pc = self.segments[start][-1]
        last = self.instructions[pc]
        goes_on = last.guard or self.callee(pc) or not (self.stops(pc) or is_jump(last))
        targets = last.targets if is_jump(last) else []
        return [pc + 1, *targets] if goes_on else targets

    def order(self, entries: Iterable[int], allowed: Collection[int]) -> list[int]:
        """The segments that follow from some, each after those that lead to it, loops apart."""
        starts = [*sorted(entries), *(start for start in allowed if start in self.segments)]
        numbers = {start: number for number, start in enumerate(dict.fromkeys(starts), 1)}
        edges = [[numbers[start] for start in sorted(entries)]]
        edges += ([numbers[each] for each in reversed(self.successors(start)) if each in numbers] for start in numbers)
        starts = list(numbers)
        return [starts[number - 1] for number in postorder(0, edges, {0}) if number][::-1]

    def loops(self, order: Sequence[int]) -> dict[int, list[Instruction]]:
        """For each segment that a later one leads back to, the instructions that lie on a way round."""
        positions = {start: position for position, start in enumerate(order)}
        predecessors: dict[int, list[int]] = {start: [] for start in order}
        for start in order:
            for following in self.successors(start):
                predecessors.get(following, []).append(start)
        loops = {}
        for head in order:
            body, pending = set[int](), [head]
            while pending:
                found = {each for each in predecessors[pending.pop()] if positions[each] >= positions[head]} - body
                body |= found
                pending += found
            if body:
                loops[head] = [self.instructions[pc] for start in sorted(body) for pc in self.segments[start]]
        return loops

    def live_before(self, pc: int) -> IsLive:
        graph, bits = self.graph, self.graph.register_bits
        if pc not in self._live:
            self._live.update(graph.live_within(graph.block_of(pc)))
        found = self._live[pc]
        return lambda register: bool((found >> bits[register]) & 1)


def is_jump(instruction: Instruction) -> bool:
    """A branch with one target."""
    form = instruction.form
    return form.flow is Flow.BRANCH and form.inputs[-1].style is Style.VALUE


def _stack_always_suffices(program: Program) -> bool:
    """So it is if nothing recurses or uses `alloca`, and all the functions' variables fit at once."""
    return not program.has_growing_stack and program.stack_limit < MAX_LOCAL_BYTES
