"""Finds the registers that may hold *garbage*: what was never written, or was computed from that.

Compilers leave garbage in lanes that do not use it, as after a load with a guard. Few instructions can meet any, and
only those get the hooks of `../garbage.py`, which follow it lane by lane.
"""

from __future__ import annotations

from typing import NamedTuple

from ptxemu.model.conduct import Spread
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Form, Instruction, Program, Register
from ptxemu.observers.filter.runtime.dataflow import flow_forward
from ptxemu.observers.sanitizer.runtime.plans import Role, role_of


class GarbageRoute(NamedTuple):
    """What an instruction does with garbage, by the indices of its operands. Any that it does not `pass` is suspect."""

    passed: tuple[int, ...]
    refused: tuple[int, ...]
    results: tuple[int, ...]
    """Those whose garbage is followed."""


def garbage_routes(program: Program) -> dict[int, GarbageRoute] | None:
    """By pc. None if garbage can arise where it is not followed: in a function, or in a guard."""
    kernel, *others = program.functions
    if any(function.unwritten_bytes for function in others):
        return None
    if not kernel.unwritten_bytes:
        return {}
    instructions = program.instructions[: kernel.pcs.stop]
    graph, guards = FlowGraph(instructions), {each.guard for each in instructions}
    unwritten = frozenset(each for each, bit in graph.register_bits.items() if (graph.live_in[0] >> bit) & 1)
    if not guards.isdisjoint(unwritten):
        return None

    def passes(instruction: Instruction) -> bool:
        return _passes_garbage(instruction.form) and guards.isdisjoint(instruction.writes)

    spoilt_inputs: dict[int, set[Register]] = {}

    def after(block: range, before: frozenset[Register]) -> frozenset[Register]:
        spoilt = set(before)
        for pc in block:
            instruction = instructions[pc]
            spoilt_inputs[pc] = spoilt.intersection(instruction.reads)
            if spoilt_inputs[pc] and passes(instruction):
                spoilt.update(instruction.writes)
            elif not instruction.guard:
                spoilt.difference_update(instruction.writes)
        return frozenset(spoilt)

    flow_forward(graph, unwritten, after, frozenset.union)
    followed = set().union(*spoilt_inputs.values())
    routes = {
        pc: _route(instructions[pc], each, followed, passes(instructions[pc])) for pc, each in spoilt_inputs.items()
    }
    return {pc: route for pc, route in routes.items() if any(route)}


def _passes_garbage(form: Form) -> bool:
    only_computes = not form.takes_warp and all(role_of(form, each) is Role.DATA for each in form.inputs)
    return only_computes or form.spread is Spread.SHUFFLE


def _route(instruction: Instruction, spoilt: set[Register], followed: set[Register], passes: bool) -> GarbageRoute:
    form, operands = instruction.form, instruction.operands
    inputs = tuple(index for each in form.inputs for index in each.operands if operands[index].register in spoilt)
    results = tuple(index for each in form.outputs for index in each.operands if operands[index].register in followed)
    # A shuffle passes only the value that it offers.
    passed = tuple(index for index in inputs if passes and (not form.takes_warp or index in form.inputs[0].operands))
    return GarbageRoute(passed, tuple(index for index in inputs if index not in passed), results)
