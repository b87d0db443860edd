"""Proves from the text that arguments and results are written before they are read. Their moves then need no check.

They pass through local memory, at fixed places above a frame's base and above the top of its stack: see
`assembler/calling.py`. What is moved with no check stays undefined to `local_memory.py`, which only suspects more.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ptxemu.isa.special_registers import frame_base, stack_top
from ptxemu.model.conduct import Act
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Flow, Function, Instruction, Program
from ptxemu.observers.filter.runtime.dataflow import flow_forward
from ptxemu.observers.sanitizer.runtime.provenance import StackSlot, exposes_parameter, slot_of

_DEEPEST_CALL = 50

_Bytes = frozenset[StackSlot]


class _Unproved(Exception):
    pass


class _Contract(NamedTuple):
    """The offsets in its frame that a function needs written, and those that are sure to be when it returns."""

    needs: frozenset[int]
    gives: frozenset[int]


def proved_moves(program: Program) -> frozenset[int]:
    """The pcs of all such moves, or of none."""
    instructions = program.instructions
    if len(program.functions) == 1 or any(map(exposes_parameter, instructions)):
        return frozenset()
    try:
        _Prover(program).contract(program.functions[0], ())
    except _Unproved:
        return frozenset()
    return frozenset(pc for pc, each in enumerate(instructions) if _move_of(each))


class _Prover:
    def __init__(self, program: Program) -> None:
        self._program, self._contracts = program, dict[int, _Contract]()

    def contract(self, function: Function, callers: tuple[int, ...]) -> _Contract:
        if function.index in callers or len(callers) > _DEEPEST_CALL:
            raise _Unproved
        if function.index not in self._contracts:
            self._contracts[function.index] = self._work_out(function, (*callers, function.index))
        return self._contracts[function.index]

    def _work_out(self, function: Function, callers: tuple[int, ...]) -> _Contract:
        graph = FlowGraph(self._program.instructions[function.pcs.start : function.pcs.stop], function.pcs.start)
        needs, gives = set[int](), set(range(function.result_bytes))

        def after(block: range, before: _Bytes) -> _Bytes:
            written = set(before)
            for instruction in map(graph.instruction, block):
                if not all(_is_own(function, slot) for slots in _move_of(instruction) or () for slot in slots):
                    raise _Unproved
                for base, offset in self._apply(instruction, written, callers):
                    if base is not frame_base or not function.result_bytes <= offset < function.argument_bytes:
                        raise _Unproved
                    needs.add(offset)
                if instruction.form.flow is Flow.RETURN:
                    gives.intersection_update(offset for base, offset in written if base is frame_base)
            return _Bytes(written)

        flow_forward(graph, _Bytes(), after, frozenset.intersection)
        return _Contract(frozenset(needs), frozenset(gives))

    def _apply(self, instruction: Instruction, written: set[StackSlot], callers: tuple[int, ...]) -> set[StackSlot]:
        """Returns what it reads that may not be written."""
        if instruction.form.flow is Flow.CALL:
            if instruction.guard or not (callee := self._program.callee_of(instruction)):
                raise _Unproved
            needs, gives = self.contract(callee, callers)
            missing = {StackSlot(stack_top, offset) for offset in needs} - written
            written -= {slot for slot in written if slot.base is stack_top}
            written |= {StackSlot(stack_top, offset) for offset in gives}
            return missing
        reads, writes = _move_of(instruction) or (set(), set())
        missing = reads - written
        if not instruction.guard:
            written |= writes
        return missing


def _move_of(instruction: Instruction) -> tuple[set[StackSlot], set[StackSlot]] | None:
    """The bytes that it reads and writes, if all of those are at such places."""
    form = instruction.form
    if Act.PASSES in form.acts:
        target, source = (slot_of(instruction, each) for each in form.inputs[:2])
        if not (target and source):
            raise _Unproved
        size = instruction.operands[2].number
        return set(_bytes_from(source, size)), set(_bytes_from(target, size))
    if form.acts not in (Act.LOADS, Act.STORES) or not (slot := slot_of(instruction, form.inputs[0])):
        return None
    data = form.outputs[0] if form.acts == Act.LOADS else form.inputs[1]
    moved = set(_bytes_from(slot, sum(form.kinds[index].type.size for index in data.operands)))
    return (moved, set()) if form.acts == Act.LOADS else (set(), moved)


def _is_own(function: Function, slot: StackSlot) -> bool:
    """Whether no call of another function can undefine it unseen. A kernel's variables lie at plain addresses."""
    base = frame_base if function.pcs.start else None
    return slot.base is stack_top or (slot.base is base and slot.offset < function.local_bytes)


def _bytes_from(slot: StackSlot, size: int) -> Iterator[StackSlot]:
    return (StackSlot(slot.base, slot.offset + index) for index in range(size))
