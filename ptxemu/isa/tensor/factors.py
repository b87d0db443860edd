"""A and B, unpacked once for all the products that each element takes part in.

They arrive as *words*: what one register holds, which is neighbours along k. Element j of each word goes to *plane* j.
Floats become f32, which holds them all exactly. Their exponents are set aside two planes at a time, 16 bits each, so
that one addition finds the exponents of two products.
"""

from __future__ import annotations

from typing import NamedTuple

from ptxemu import jit
from ptxemu.isa.types import PtxType, bits_below
from ptxemu.jit import F32, F64, S16, S32, U8, U32, U64, Type, Value, where
from ptxemu.machine.floats.formats import SINGLE, TF32_DROPPED_BITS, format_named, widen

ROWS, COLUMNS = 16, 8
"""The size of a tile. A vector holds one element of each row."""

BIAS = SINGLE.bias

# The exponents that stand for zero, and for infinity or NaN. Adding two of them keeps the more telling one.
ABSENT, SPECIAL = -2000, 8000

_IGNORED_IN_TF32 = (1 << TF32_DROPPED_BITS) - 1


def exponents_of(bits: Value, type: PtxType) -> Value:
    """Biased exponents, from the signed bits of an f32 or of its upper half. A subnormal has the type's lowest."""
    lowest = 1 - (SINGLE if type.bits == 32 else format_named(type.name)).bias
    magnitude = bits & bits.type.highest
    field = magnitude >> (bits.type.bits - 9)
    return where(magnitude == 0, ABSENT, where(field == 0xFF, SPECIAL, jit.maximum(field, lowest + BIAS)))


class Columns(NamedTuple):
    """A tile in memory, as one vector for each column."""

    pointer: Value
    type: Type

    @staticmethod
    def scratch(type: Type) -> Columns:
        return Columns(jit.scratch(COLUMNS * ROWS * type.size), type)

    def at(self, column: Value) -> Value:
        return jit.load(self._start(column), self.type, ROWS)

    def put(self, column: Value, value: Value) -> None:
        jit.store(self._start(column), value.broadcast(ROWS))

    def _start(self, column: Value) -> Value:
        return self.pointer + column.to(U64) * (ROWS * self.type.size)


class Packing(NamedTuple):
    """`counts_as` is the type whose lowest exponent a subnormal has. Each element takes `bits` of a word."""

    type: PtxType
    counts_as: PtxType
    bits: int

    @property
    def unpacked(self) -> Type:
        if not self.type.is_float:
            return S32
        return F64 if self.type.bits == 64 else F32

    @property
    def planes(self) -> int:
        """Single bits stay packed."""
        return 32 // self.bits if 1 < self.bits < 32 else 1

    def unpack(self, words: Value, plane: int) -> Value:
        type, bits = self.type, self.bits
        if self.planes == 1:
            return (words & ~_IGNORED_IN_TF32 if type.name == "tf32" else words).view(self.unpacked)
        if type.is_float:
            format = format_named(type.name)
            return widen((words >> (bits * plane + bits_below(type, bits))).to(format.type), format)
        return jit.bit_field(words.signed if type.is_signed else words, bits * plane, bits).signed


class Factors(NamedTuple):
    """Unpacked words in scratch memory. Each is `width` wide: one for each row of a tile, or one that all share."""

    packing: Packing
    values: Value
    exponents: Value
    plane_bytes: int
    width: int

    def column(self, index: Value) -> Factors:
        """Of a tile of B."""
        offset = index.to(U64) * (self.plane_bytes // COLUMNS)
        return self._replace(values=self.values + offset, exponents=self.exponents + offset)

    def value(self, word: Value | int, plane: Value | int) -> Value:
        type = self.packing.unpacked
        return jit.load(self.values + (word * (self.width * type.size) + plane * self.plane_bytes), type, self.width)

    def exponent(self, word: int, plane: int) -> Value:
        """For each row, those of an even plane and of the next, side by side."""
        both = jit.load(self.exponents + (word * self.width * 4 + plane // 2 * self.plane_bytes), S32, self.width)
        return both.broadcast(ROWS).view(S16 if self.packing.planes > 1 else S32)


def unpack(packing: Packing, words: Value, count: int, width: int) -> Factors:
    """From a pointer to `count` words, a multiple of `ROWS`."""
    size = packing.unpacked.size
    plane_bytes = count * size
    values = jit.scratch(packing.planes * plane_bytes)
    exponents = jit.scratch(jit.divide_up(packing.planes, 2) * plane_bytes)
    with jit.for_range(plane_bytes, step=ROWS * size) as offset:
        packed = jit.load(words + offset, jit.unsigned(8 * size), ROWS)
        planes = [packing.unpack(packed, plane) for plane in range(packing.planes)]
        for index, plane in enumerate(planes):
            jit.store(values + (offset + index * plane_bytes), plane)
        if packing.unpacked is F32 and packing.bits >= 8:
            for index, bits in enumerate(_in_pairs(planes)):
                jit.store(exponents + (offset + index * plane_bytes), exponents_of(bits, packing.counts_as))
    return Factors(packing, values, exponents, plane_bytes, width)


class Scales(NamedTuple):
    """One scale for each row of a tile, or one that all share, or the product of such two."""

    value: Value
    """An f64."""
    exponent: Value
    """Without a bias. It may be near `ABSENT` or `SPECIAL`."""

    @staticmethod
    def of(words: Value, index: int, type: PtxType) -> Scales:
        """From a byte of each word."""
        byte = (words >> (8 * index)).to(U8)
        value = widen(byte, format_named(type.name))
        if type.name == "ue8m0":
            return Scales(value.to(F64), where(jit.is_nan(value), SPECIAL, byte.to(S32) - BIAS))
        return Scales(value.to(F64), exponents_of(value.signed, type) - BIAS)

    def times(self, other: Scales) -> Scales:
        return Scales(self.value * other.value, self.exponent + other.exponent)


def _in_pairs(planes: list[Value]) -> list[Value]:
    if len(planes) == 1:
        return [planes[0].signed]
    pairs = zip(planes[::2], planes[1::2], strict=True)
    return [((low.view(U32) >> 16) | (high.view(U32) & 0xFFFF0000)).view(S16) for low, high in pairs]
