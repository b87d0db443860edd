"""Whether a value that a warp has loaded matters: whether it comes to a store, an address, a branch or the like.

Undefined bits are followed as they move. A racy value cannot be, since the write that spoils it may come long after its
load. So its routes are read from the program's text, and each warp keeps a row of a table, which says what lanes have
ever been through each *gate* on those routes. Gates that must see the same lanes share a column.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ptxemu.base.forks import lazy
from ptxemu.jit import BOOL
from ptxemu.model.conduct import Act, Formula, Spread
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Binding, Flow, Form, Instruction, Program, Register
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import Space
from ptxemu.model.state import ALL_LANES
from ptxemu.observers.sanitizer.runtime.plans import Role, role_of

SUSPECT_COLUMN = 0
"""It is no gate's. It says that the warp has loaded a value in a race, and not used it so far."""


class Gate(enum.Enum):
    """An instruction that lets a value through only in some lanes. Each comment says what its columns hold."""

    TURN = enum.auto()  # the lanes that came to a branch
    EFFECT = enum.auto()  # those that came, and those whose guard was true
    CHOICE = enum.auto()  # those that chose the first input, and the second
    CONJUNCTION = enum.auto()  # for each of two predicates, those in which the other was true


def gate_of(form: Form) -> Gate | None:
    if form.flow is Flow.BRANCH:
        return Gate.TURN
    if form.takes_warp:
        return None if form.flow is Flow.JOIN else Gate.EFFECT
    if form.formula is Formula.CHOICE and form.kinds[-1].type is BOOL:
        return Gate.CHOICE
    return Gate.CONJUNCTION if form.formula is Formula.MASK and form.kinds[0].type is BOOL else None


class Fate(NamedTuple):
    """Where a value matters, and in which lanes. If in none, the columns that it waits at."""

    pc: int | None
    lanes: int
    awaited: frozenset[int] = frozenset()


class Routes:
    """Get it by `Program.derived`."""

    def __init__(self, program: Program) -> None:
        self._program, self._instructions = program, program.instructions
        self._graphs = {
            each.index: FlowGraph(program.instructions[each.pcs.start : each.pcs.stop], each.pcs.start)
            for each in program.functions
        }
        self._users: dict[tuple[int, Register], list[int]] = {}
        self.columns: dict[int, tuple[int, int]] = {}
        self._came: dict[int, int] = {}  # for any pc, the column of the lanes that came to its basic block
        numbers: dict[Hashable, int] = defaultdict(lambda: SUSPECT_COLUMN + 1 + len(numbers))
        self.blocks = [block for graph in self._graphs.values() for block in graph.blocks]
        for block in self.blocks:
            for pc in block:
                if keys := _column_keys(self._instructions[pc], block.start):
                    self.columns[pc] = numbers[keys[0]], numbers[keys[1]]
            if block.start in numbers:
                self._came |= dict.fromkeys(block, numbers[block.start])
        self.column_count = 1 + len(numbers)

    def fate(self, load: int, results: Sequence[Register], lanes: int, row: Sequence[int]) -> Fate:
        """Of what some lanes of a warp with this row have loaded into some registers."""
        racy: dict[int, dict[Register, int]] = defaultdict(dict)
        pending, awaited = [(load, register, lanes) for register in results], set[int]()
        idle: set[int] = set()
        while pending:
            source, register, lanes = pending.pop()
            for pc in self._users_of(source, register):
                if pc not in idle and lanes & ~racy[pc].get(register, 0):
                    racy[pc][register] = racy[pc].get(register, 0) | lanes
                    awaited.update(self.columns.get(pc, ()), [self._came.get(pc, SUSPECT_COLUMN)])
                    mattering, passing = self._pass_through(pc, racy[pc], row)
                    if mattering and (arms := self._idle_arms(pc, load)) is not None:
                        idle.update(arms)
                        pending += [
                            (each, result, lanes) for each in arms for result in self._instructions[each].writes
                        ]
                    elif mattering:
                        return Fate(pc, mattering)
                    pending += [(pc, result, passing) for result in self._instructions[pc].writes if passing]
        return Fate(None, 0, frozenset(awaited))

    def destinations(self, load: int) -> Iterator[tuple[Instruction, Binding]]:
        """The operands that a loaded value is, or is moved to."""
        pending, seen = [load], {load}
        while pending:
            source = pending.pop()
            for register in self._instructions[source].writes:
                for pc in self._users_of(source, register):
                    user = self._instructions[pc]
                    yield from ((user, each) for each in user.form.inputs if register in _registers(user, each))
                    if user.form.formula is Formula.MOVE and pc not in seen:
                        seen.add(pc)
                        pending.append(pc)

    def _idle_arms(self, pc: int, load: int) -> list[int] | None:
        """The arms of a branch in Triton, if a thread with a spare copy of a value can only compute there.

        Its maths library branches on elements. Its users branch only on scalars, which one thread stores for all.
        """
        if self._instructions[pc].form.flow is not Flow.BRANCH or not source_map(self._program).is_managed:
            return None
        arms = self._graphs[self._program.function_at(pc).index].between(pc, self._joins.get(pc))
        steps, loaded_from = [self._instructions[each] for each in arms], _addresses(self._instructions[load])
        return arms if all(_is_idle(each, loaded_from) for each in steps) else None

    def _pass_through(self, pc: int, racy: dict[Register, int], row: Sequence[int]) -> tuple[int, int]:
        """The lanes in which an instruction's racy operands matter, and those in which its results are racy."""
        instruction = self._instructions[pc]
        form, guard = instruction.form, racy.get(instruction.guard, 0) if instruction.guard else 0
        inputs = [_union(racy.get(register, 0) for register in _registers(instruction, each)) for each in form.inputs]
        if (gate := gate_of(form)) is None:
            return 0, (guard | _union(inputs)) & (row[self._came[pc]] if pc in self._came else ALL_LANES)
        first, second = (row[column] for column in self.columns[pc])
        if gate in (Gate.CHOICE, Gate.CONJUNCTION):
            deciding = inputs[2] if gate is Gate.CHOICE else inputs[0] & inputs[1]
            return 0, guard | deciding | (inputs[0] & first) | (inputs[1] & second)
        writes_memory = bool(form.acts & (Act.STORES | Act.UPDATES))
        steering = (
            lanes
            for each, lanes in zip(form.inputs, inputs, strict=True)
            if writes_memory or role_of(form, each) is not Role.DATA
        )
        passing = _union(inputs) & second
        crosses_lanes = passing and form.acts & (Act.MEETS | Act.CONVERGES)
        return (guard & first) | (_union(steering) & second), ALL_LANES if crosses_lanes else passing

    @lazy
    def _joins(self) -> dict[int, int]:
        return {pc: join for graph in self._graphs.values() for pc, join in graph.sure_joins().items()}

    @lazy
    def _readers(self) -> dict[Register, list[int]]:
        readers = defaultdict(list)
        for pc, instruction in enumerate(self._instructions):
            for register in dict.fromkeys(instruction.reads):
                readers[register].append(pc)
        return readers

    @lazy
    def _write_counts(self) -> Counter[Register]:
        return Counter(register for each in self._instructions for register in each.writes)

    def _users_of(self, source: int, register: Register) -> list[int]:
        """The instructions that may read what one instruction wrote to a register."""
        if self._write_counts[register] == 1:
            return self._readers.get(register, [])
        if (source, register) not in self._users:
            self._users[source, register] = sorted(set(self._search_for_users(source, register)))
        return self._users[source, register]

    def _search_for_users(self, source: int, register: Register) -> Iterator[int]:
        graph, readers = self._graphs[self._program.function_at(source).index], set(self._readers.get(register, ()))
        pending, seen = [(graph.block_of(source), source + 1)], set[int]()
        while pending:
            block, start = pending.pop()
            for pc in range(start, graph.blocks[block].stop):
                if pc in readers:
                    yield pc
                each = self._instructions[pc]
                if not each.guard and each.form.spread is not Spread.ACCUMULATE and register in each.writes:
                    break
            else:
                pending += [(each, graph.blocks[each].start) for each in graph.successors[block] if each not in seen]
                seen.update(graph.successors[block])


def _column_keys(instruction: Instruction, block: int) -> tuple[Hashable, Hashable] | None:
    """Sharing a column can only make more values matter, so it is safe even where a predicate has changed."""
    guard = (block, instruction.guard, instruction.guard_inverted) if instruction.guard else block
    match gate := gate_of(instruction.form):
        case Gate.TURN:
            return block, block
        case Gate.EFFECT:
            return block, guard
        case Gate.CHOICE | Gate.CONJUNCTION:
            deciding = instruction.operands[-1:] if gate is Gate.CHOICE else instruction.operands[-2:]
            return (guard, instruction.form, deciding, 0), (guard, instruction.form, deciding, 1)
    return None


def _registers(instruction: Instruction, binding: Binding) -> list[Register]:
    return [register for index in binding.operands if (register := instruction.operands[index].register)]


def _is_idle(instruction: Instruction, scalar: list[object]) -> bool:
    """Whether it changes nothing outside its thread, or else is one thread's store of that scalar."""
    form = instruction.form
    if form.acts == Act.STORES:
        is_local = all(each.space is Space.LOCAL for each in form.inputs if each.space)
        return is_local or (bool(instruction.guard) and _addresses(instruction) == scalar)
    return not (form.acts & ~(Act.LOADS | Act.NONCOHERENT)) and form.flow not in (Flow.CALL, Flow.TRAP)


def _addresses(instruction: Instruction) -> list[object]:
    return [instruction.operands[index] for each in instruction.form.inputs if each.space for index in each.operands]


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)
