"""Which type a register's bits are meant as, and the numbers that they stand for."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import BOOL
from ptxemu.model.program import Binding, Instruction, Program, Register


class RegisterTypes:
    """Compilers declare most registers as plain bits, so their types are taken from the instructions that use them."""

    def __init__(self, program: Program) -> None:
        self._uses: dict[Register, set[PtxType]] = defaultdict(set)
        for instruction in program.instructions:
            for register, type in _typed(instruction, instruction.form.inputs + instruction.form.outputs):
                if type.kind != "b":
                    self._uses[register].add(type)

    def of(self, register: Register) -> PtxType:
        """As it is declared, unless that is as bits and every instruction that gives it a type gives the same one."""
        declared, (only, *others) = TYPES[register.declared], self._uses[register] or [TYPES[register.declared]]
        # Unsigned says no more than bits do, and masks read better as bits.
        return only if declared.kind == "b" and not others and only.kind != "u" else declared

    def written_by(self, instruction: Instruction) -> dict[Register, PtxType]:
        results = _typed(instruction, instruction.form.outputs)
        return {register: self.of(register) if type.kind == "b" else type for register, type in results}


def element_of(type: PtxType) -> PtxType:
    """The type of each half of a pair such as f16x2. A tf32 is an f32 with fewer of its bits in use."""
    if type.count > 1 and type.element.bits < 8:
        return TYPES["b8"]
    return TYPES[type.element.name.replace("tf32", "f32")]


def lane_values(raw: bytes | memoryview, register: Register, type: PtxType) -> NDArray[Any]:
    """A register's bytes as one value for each lane, or as a row of them if the type's elements are narrower.

    The bytes of several such registers give their lanes one after another.
    """
    if register.type is BOOL:
        return np.unpackbits(np.frombuffer(raw, np.uint8), bitorder="little").view(bool)
    values = np.frombuffer(raw, _element_dtype(type))
    return (
        values if values.itemsize == register.type.size else values.reshape(-1, register.type.size // values.itemsize)
    )


@functools.cache
def _element_dtype(type: PtxType) -> np.dtype[Any]:
    return dtype_of(element_of(type))


def _typed(instruction: Instruction, bindings: Sequence[Binding]) -> Iterator[tuple[Register, PtxType]]:
    for binding in bindings:
        for index in binding.operands:
            if register := instruction.operands[index].register:
                bits, type = register.type.bits, TYPES[binding.type_name or register.declared]
                if type.bits != bits:
                    # A narrow integer fills a wider register by its sign.
                    type = TYPES[f"{type.kind if type.kind in 'su' else 'b'}{bits}"]
                yield register, type
