"""Proves from the text that the registers of each `wgmma` are left alone while it runs, and fenced before it starts."""

from __future__ import annotations

from typing import NamedTuple

from ptxemu.model.conduct import Act, Formula
from ptxemu.model.flow import FlowGraph
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Flow, Form, Instruction, Program, Register, Style
from ptxemu.observers.filter.runtime.dataflow import flow_forward


class _Hazard(Exception):
    pass


class _State(NamedTuple):
    """What may be so on some way to an instruction. An age is the fewest commits since the product was issued."""

    sums: dict[Register, int]  # the accumulators in flight, with their ages
    factors: dict[Register, int]  # the same for the registers of A
    unfenced: frozenset[Register]
    has_waited: bool  # since the last fence
    has_no_fence: bool

    def merged(self, other: _State) -> _State:
        sums, factors = _youngest(self.sums, other.sums), _youngest(self.factors, other.factors)
        flags = self.has_waited or other.has_waited, self.has_no_fence or other.has_no_fence
        return _State(sums, factors, self.unfenced | other.unfenced, *flags)


def _is_of_products(form: Form) -> bool:
    """Whether it is a `wgmma`, or fences, commits or awaits one."""
    return form.queue is Queue.MULTIPLICATIONS or (Act.TENSOR_CORE | Act.TRACKS) in form.acts


def are_registers_safe(program: Program) -> bool:
    """The whole warp comes to each such instruction, so the paths between them may run in any order."""
    instructions, pcs = program.instructions, program.functions[0].pcs
    if any(_is_of_products(each.form) and (each.guard or pc not in pcs) for pc, each in enumerate(instructions)):
        return False
    graph = FlowGraph(instructions[: pcs.stop])

    def after(block: range, state: _State) -> _State:
        for pc in block:
            state = _after(instructions[pc], state)
        return state

    try:
        entries = flow_forward(graph, _State({}, {}, frozenset(), True, True), after, _State.merged)
    except _Hazard:
        return False
    # The exact sanitizer looks back from a product through the text, even into what cannot be reached.
    ends = (instructions[block[-1]] for index, block in enumerate(graph.blocks) if index not in entries)
    return all(each.form.flow not in (Flow.NEXT, Flow.JOIN) for each in ends)


def _after(instruction: Instruction, state: _State) -> _State:
    form = instruction.form
    if form.queue is Queue.MULTIPLICATIONS:
        return _after_product(instruction, state)
    if not _is_of_products(form):
        return _after_other(instruction, state)
    if Act.FENCES in form.acts:
        return _State(state.sums, state.factors, frozenset(), has_waited=False, has_no_fence=False)
    if isinstance(pending := dict(form.constants).get("pending"), int):
        sums, factors = ({key: age for key, age in each.items() if age <= pending} for each in state[:2])
        return state._replace(sums=sums, factors=factors, has_waited=True)
    sums, factors = ({key: age + 1 for key, age in each.items()} for each in state[:2])
    return state._replace(sums=sums, factors=factors)


def _after_product(instruction: Instruction, state: _State) -> _State:
    def registers(*styles: Style) -> list[Register]:
        indices = (index for each in instruction.form.inputs if each.style in styles for index in each.operands)
        return [register for index in indices if (register := instruction.operands[index].register)]

    sums, factors = state.sums | dict.fromkeys(instruction.writes, 0), registers(Style.LIST)
    is_fenced = not state.has_no_fence and state.unfenced.isdisjoint([*instruction.writes, *factors])
    if not is_fenced or not sums.keys().isdisjoint(registers(Style.LIST, Style.VALUE)):
        raise _Hazard
    return state._replace(sums=sums, factors=state.factors | dict.fromkeys(factors, 0))


def _after_other(instruction: Instruction, state: _State) -> _State:
    reads, writes, is_move = instruction.reads, instruction.writes, instruction.form.formula is Formula.MOVE
    if not (state.sums.keys().isdisjoint([*reads, *writes]) and state.factors.keys().isdisjoint(writes)):
        raise _Hazard
    is_copy = is_move and any(each is not instruction.guard for each in reads)
    used = [] if is_move else [*writes]
    if state.has_waited and not is_copy:
        used = [*reads, *writes]
    # Before the first fence, any product is a hazard anyway.
    return state._replace(unfenced=state.unfenced.union(used)) if used and not state.has_no_fence else state


def _youngest(ages: dict[Register, int], others: dict[Register, int]) -> dict[Register, int]:
    return ages | {register: min(age, ages.get(register, age)) for register, age in others.items()}
