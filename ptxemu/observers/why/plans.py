"""Tells native code which registers each instruction reads, and which chain to follow."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ptxemu.jit import BOOL, Host
from ptxemu.model.conduct import Act
from ptxemu.model.program import Binding, Instruction, Program, Register, Style
from ptxemu.observers.why.records import NO_TAG, ChainLink, RegisterSpan, StepPlan
from ptxemu.observers.why.terms import BitRange


class RegisterField(NamedTuple):
    """Some bytes of a register."""

    register: Register
    byte: int


class Passage(NamedTuple):
    """How a step carries a chain on: from `size` bytes of a register, while those are in the band."""

    source: RegisterField
    size: int
    band: BitRange
    weight: int


def lands_in_registers(instruction: Instruction) -> bool:
    return (Act.MULTIPLIES | Act.ASYNC) in instruction.form.acts


def data_inputs(instruction: Instruction) -> list[Binding]:
    """An address says where a value is, and is no part of it."""
    return [each for each in instruction.form.inputs if each.style in (Style.VALUE, Style.LIST) and each.operands]


class Plans:
    """`offsets[pc * 2 + is_landing]` says where in a step's data each operand's register is."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.records = (StepPlan.ctype * (2 * len(program.instructions)))()
        self.offsets: list[dict[int, int]] = []
        self.writers: dict[Register, tuple[int, ...]] = defaultdict(tuple)
        self._spans: list[object] = []
        for pc, instruction in enumerate(program.instructions):
            self._add(instruction, data_inputs(instruction))
            self._add(instruction, instruction.form.outputs if lands_in_registers(instruction) else ())
            for register in set(instruction.writes):
                self.writers[register] += (pc,)

    def _add(self, instruction: Instruction, bindings: Sequence[Binding]) -> None:
        record, offsets, spans = self.records[len(self.offsets)], {}, []
        for index in (index for each in bindings for index in each.operands):
            if register := instruction.operands[index].register:
                offsets[index] = record.data_bytes
                spans.append(RegisterSpan.ctype(register.offset, register.frame_bytes))
                record.data_bytes += register.frame_bytes
        if spans:
            self._spans.append(array := (RegisterSpan.ctype * len(spans))(*spans))
            record.spans, record.span_count = ctypes.addressof(array), len(spans)
        self.offsets.append(offsets)

    def chasing(
        self, fields: Sequence[RegisterField], passages: Mapping[tuple[int, RegisterField], Passage], lane: int
    ) -> tuple[ctypes.Array[Host[StepPlan]], object]:
        """A copy of the records with a chain's links, and the memory of those. A field's tag is its index."""
        records, links = type(self.records).from_buffer_copy(self.records), defaultdict(list)
        for tag, field in enumerate(fields):
            for pc in self.writers[field.register]:
                link, passage = ChainLink.ctype(tag, NO_TAG), passages.get((pc, field))
                if passage and passage.source.register.type is not BOOL:
                    register, byte = passage.source
                    link.source, link.size, link.weight = fields.index(passage.source), passage.size, passage.weight
                    link.source_offset = register.offset + lane * register.type.size + byte
                    link.mask, link.low, link.high = passage.band
                links[2 * pc + lands_in_registers(self._program.instructions[pc])].append(link)
        arrays = {index: (ChainLink.ctype * len(each))(*each) for index, each in links.items()}
        for index, array in arrays.items():
            records[index].links, records[index].link_count = ctypes.addressof(array), len(array)
        return records, arrays
