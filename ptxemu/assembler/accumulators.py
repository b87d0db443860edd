"""Finds the moves that copy an accumulator while its `wgmma` may be in flight.

To ptxas such a move only gives the register another name, so the copy holds the finished sum. Compilers rely on that.
Triton also computes with such a register, and ptxas then waits for the product.
"""

from collections.abc import Sequence

from ptxemu.model.conduct import Act, Formula
from ptxemu.model.flow import FlowGraph
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Instruction, Register

_InFlight = dict[Register, int]
"""For each accumulator, the fewest groups that can have been committed since its product was issued."""


def early_moves(instructions: Sequence[Instruction], *, and_other_uses: bool) -> set[Instruction]:
    """Those before which the warp's products must land. Of a run of moves, that is only the first."""
    if not any(each.form.queue is Queue.MULTIPLICATIONS for each in instructions):
        return set()
    graph, found = FlowGraph(instructions), set()
    for index, in_flight in _at_each_block(graph).items():
        for instruction in map(graph.instruction, graph.blocks[index]):
            form = instruction.form
            counts = form.formula is Formula.MOVE or (and_other_uses and form.queue is not Queue.MULTIPLICATIONS)
            if counts and not in_flight.keys().isdisjoint(instruction.reads):
                found.add(instruction)
                in_flight = {}
            in_flight = _after(instruction, in_flight)
    return found


def _at_each_block(graph: FlowGraph) -> dict[int, _InFlight]:
    entries: dict[int, _InFlight] = {0: {}}
    pending = {0}
    while pending:
        pending.remove(index := min(pending))
        in_flight = entries[index]
        for pc in graph.blocks[index]:
            in_flight = _after(graph.instruction(pc), in_flight)
        for successor in graph.successors[index]:
            old = entries.get(successor, {})
            merged = old | {register: min(age, old.get(register, age)) for register, age in in_flight.items()}
            if merged != entries.get(successor):
                entries[successor] = merged
                pending.add(successor)
    return entries


def _after(instruction: Instruction, in_flight: _InFlight) -> _InFlight:
    form = instruction.form
    if form.queue is Queue.MULTIPLICATIONS:
        return in_flight | dict.fromkeys(instruction.writes, 0)
    if (Act.TENSOR_CORE | Act.TRACKS) not in form.acts or Act.FENCES in form.acts or instruction.guard:
        return in_flight
    if isinstance(pending := dict(form.constants).get("pending"), int):
        return {register: age for register, age in in_flight.items() if age <= pending}
    return {register: age + 1 for register, age in in_flight.items()}  # It is a commit.
