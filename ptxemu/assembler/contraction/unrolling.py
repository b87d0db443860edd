"""Writes out the loops that ptxas unrolls completely, so that a product can meet a sum of another round."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate

from ptxemu.assembler.code import Code
from ptxemu.assembler.contraction.rule import Contraction, find_contractions
from ptxemu.isa.types import TYPES
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Instruction, Register

# ptxas unrolls a loop completely if its rounds times the square of its size come to about this much at most.
_MAX_COST = 18500
_UNCOUNTED = 3  # the counter's step, the comparison and the branch
# Not ptxas's limit: it keeps a function quick to link and to compile.
_MAX_ADDED_INSTRUCTIONS = 4096

_ARITHMETIC: dict[str, Callable[..., int]] = {"mov": operator.pos, "add": operator.add, "sub": operator.sub}
_COUNTERS = {f"{kind}{bits}" for kind in "bsu" for bits in (16, 32, 64)}

_Known = dict[Register, int]


def contractions_by_round(code: Code) -> tuple[Code, list[Contraction]]:
    """They are those of the code that is returned, whose loops are unrolled only if that changes what contracts."""
    rolled = find_contractions(code.instructions)
    if copy := _unrolled(code):
        by_round = find_contractions(copy.instructions)
        if not _contract_alike(rolled, by_round, copy.instructions):
            return copy, by_round
    return code, rolled


def _unrolled(code: Code) -> Code | None:
    """A copy, or None if there is no such loop.

    Each round keeps its branch, which now leads on to the next instruction, so steps and coverage count as before.
    """
    instructions = code.instructions
    if not (loops := dict(_counted_loops(FlowGraph(instructions)))):
        return None
    sizes = [1] * len(instructions)
    for pcs, rounds in loops.items():
        sizes[pcs[-1]] += (rounds - 1) * len(pcs)
    starts, ending_at = list(accumulate(sizes, initial=0)), {pcs[-1]: pcs for pcs in loops}
    copies: list[Instruction] = []
    for pc, instruction in enumerate(instructions):
        if loop := ending_at.get(pc):
            later_rounds = instructions[loop.start : loop.stop] * (loops[loop] - 1)
            for each in [instruction, *later_rounds]:
                copies.append(replace(each, leads_on=each is instruction))
                copies[-1].targets = [len(copies) for _ in each.targets]
        else:
            copies.append(replace(instruction))
            copies[-1].targets = [starts[target] for target in instruction.targets]
    return Code(copies, code.labels_at(starts))


def _contract_alike(rolled: list[Contraction], by_round: list[Contraction], copies: list[Instruction]) -> bool:
    """Whether every copy of each sum contracts as it does in the loop."""
    expected = {each.sum.at: (each.side, each.product.at) for each in rolled}
    found = {each.sum: (each.side, each.product.at) for each in by_round}
    return all(found.get(each) == expected.get(each.at) for each in copies)


def _counted_loops(graph: FlowGraph) -> Iterator[tuple[range, int]]:
    """The loops of one block that make a known, small number of rounds, and that number."""
    known: _Known = {}
    room = _MAX_ADDED_INSTRUCTIONS
    for block, pcs in enumerate(graph.blocks):
        body = [graph.instruction(pc) for pc in pcs]
        if set(graph.predecessors[block]) - {block} != {block - 1}:
            known = {}
        if block not in graph.successors[block]:
            _follow(body, known)
            continue
        size = max(len(body) - _UNCOUNTED, 1)
        most = 0 if body[0].nounroll else min(_MAX_COST // size**2, room // len(body))
        rounds, is_counted = _rounds(body, known, most)
        room -= rounds * len(body)
        if is_counted:
            yield pcs, rounds
        else:
            for register in (register for each in body for register in each.writes):
                known.pop(register, None)


def _rounds(body: list[Instruction], known: _Known, most: int) -> tuple[int, bool]:
    """Runs the loop's counting. Returns the rounds that it ran, and whether the loop then ended."""
    branch = body[-1]
    for rounds in range(1, most + 1):
        _follow(body, known)
        if branch.form.opcode != "bra" or branch.guard not in known:
            return 0, False
        if bool(known[branch.guard]) == branch.guard_inverted:
            return rounds, True
    return most, False


def _follow(instructions: list[Instruction], known: _Known) -> None:
    for instruction in instructions:
        result = _result(instruction, known)
        for register in instruction.writes:
            known.pop(register, None)
            if result is not None:
                known[register] = result


def _result(instruction: Instruction, known: _Known) -> int | None:
    """That of a plain integer move, sum or comparison of known numbers."""
    form = instruction.form
    match form.opcode, form.modifiers, len(instruction.operands):
        case ("mov", [name], 2) | ("add" | "sub", [name], 3) if name in _COUNTERS:
            function = _ARITHMETIC[form.opcode]
        case "setp", [relation, name], 3 if name in _COUNTERS:
            unsigned_names = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
            function = getattr(operator, unsigned_names.get(relation, relation))
        case _:
            return None
    type, numbers = TYPES[name], []
    if instruction.guard or len(instruction.writes) != 1:
        return None
    lowest = -(1 << (type.bits - 1)) if type.kind == "s" else 0
    for binding in form.inputs:
        operand, kind = instruction.operands[binding.operands[0]], form.kinds[binding.operands[0]]
        if kind.special or (operand.register and operand.register not in known):
            return None
        number = operand.number + (known[operand.register] * kind.scale if operand.register else 0)
        numbers.append((number - lowest) % (1 << type.bits) + lowest)
    return int(function(*numbers))
