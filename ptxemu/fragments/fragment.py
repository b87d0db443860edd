"""Converts a matrix to the registers of a warp, and back."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.fragments import in_registers
from ptxemu.fragments.chart import as_html
from ptxemu.fragments.names import instruction_named
from ptxemu.isa.dtypes import dtype_of, from_fields, is_floating, to_fields
from ptxemu.isa.tensor.notation import register_type
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.machine.floats.formats import format_named

_SATURATING = "e2m1", "e2m3", "e3m2"  # They have no infinity or NaN for an overflow to show by.


class Fragment:
    """How one operand of a matrix instruction is dealt out: `Fragment("mma.m16n8k16.f16", "A")`.

    Both are named as for `ptxemu layout`. The operand may be left out if the name settles it.
    """

    def __init__(self, instruction: str, operand: str | None = None) -> None:
        if not isinstance(instruction, str):
            raise LaunchError(f"an instruction is named by a string, not by {type(instruction).__name__}")
        named = instruction_named(instruction)
        self._instruction, self._operand = named.name, named.operand_named(operand)
        self._layout, self._type = named.operands[self._operand]
        self._register_type = TYPES[register_type(self._type)]
        self._word = np.dtype(f"u{self._layout.register_bits // 8}")
        self._shifts = np.arange(0, self._layout.register_bits, self._layout.bits, dtype=self._word)
        self._mask = (1 << self._layout.bits) - 1

    @property
    def shape(self) -> tuple[int, int]:
        """Of the matrix."""
        return self._layout.shape

    def pack(self, matrix: ArrayLike) -> NDArray[Any]:
        """The registers, as [lane][register]. Floats are rounded to the operand's type, but nothing may overflow."""
        bits = _bits_of(_array(matrix, self.shape, f"the matrix of {self._operand}"), self._type)
        elements = self._layout.distribute(to_fields(bits, self._type, self._layout.bits).astype(self._word))
        fields = elements.reshape(self._layout.threads, self._layout.registers, -1) << self._shifts
        words: NDArray[Any] = np.ascontiguousarray(np.bitwise_or.reduce(fields, axis=-1))
        return words.view(dtype_of(self._register_type))

    def unpack(self, registers: ArrayLike, copy: int = 0) -> NDArray[Any]:
        """The inverse of `pack`. Where registers hold the matrix several times, `copy` chooses which is read."""
        layout = self._layout
        if not isinstance(copy, int | np.integer) or copy not in range(layout.copies):
            raise LaunchError(f"`copy` must be {' or '.join(map(str, range(layout.copies)))}, not {copy!r}")
        given = _array(registers, (layout.threads, layout.registers), f"the registers of {self._operand}")
        is_register_wide = given.itemsize == self._word.itemsize
        words = given.view(self._word) if is_register_wide else _bits_of(given, self._register_type)
        bits = layout.collect((words[..., None] >> self._shifts) & self._mask, copy)
        return from_fields(bits, self._type, layout.bits)

    def _repr_html_(self) -> str:
        named = instruction_named(self._instruction)
        return as_html(in_registers.heading(named), list(in_registers.charts(named, self._operand)))

    def __repr__(self) -> str:
        return f"Fragment({self._instruction!r}, {self._operand!r})"


def _array(value: ArrayLike, shape: tuple[int, int], what: str) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise LaunchError(f"{what} must be an array of shape {shape}") from None
    if array.dtype.kind not in "biu" and not is_floating(array.dtype):
        raise LaunchError(f"{what} must hold real numbers, not {array.dtype}")
    if array.shape != shape:
        raise LaunchError(f"{what} must have the shape {shape}, not {array.shape}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _bits_of(values: NDArray[Any], type: PtxType) -> NDArray[Any]:
    """The bit patterns of numbers in a type. A bit type takes those of any array of its width as they are."""
    dtype = dtype_of(type)
    if type.kind == "b" and 8 * values.itemsize == type.bits:
        return values.view(dtype)
    with np.errstate(all="ignore"):
        exact = values.astype(np.float64)
        converted = values if values.dtype == dtype else exact.astype(dtype)
        if type.is_float:
            result = converted.astype(np.float64)
            fits = np.isfinite(result) | (result == exact) | np.isnan(exact)
            if type.name in _SATURATING:
                fits = abs(exact) <= format_named(type.name).largest
            if type.name.startswith("u"):
                fits &= ~(exact < 0)
        else:
            lowest = -(1 << (type.bits - 1)) if type.is_signed else 0
            fits = (exact >= lowest) & (exact < lowest + (1 << type.bits)) & (exact == np.round(exact))
    if not fits.all():
        row, column = np.argwhere(~fits)[0]
        raise LaunchError(f"{values[row, column]}, at [{row}, {column}], does not fit in {type}")
    return converted.view(f"u{dtype.itemsize}")
