"""What a Tensor Core does with floats: it adds a block of exact products to C in one step, in fixed point.

1. A product's exponent is the sum of its factors' exponents. The largest in the block, C's included, is E.
2. Each term is truncated towards zero to a multiple of 2^(E - `kept_bits`), and these integers are added exactly.
3. An f32 result is truncated, and an f16 one rounded to nearest even.

`_in_f64` states this for all inputs. The usual way is the same in half the width, when that provably loses nothing.
Block scales are two more factors of each product. With packed 4-bit floats, a term is a scaled sum of 16 products.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ptxemu import jit
from ptxemu.isa.tensor.factors import ABSENT, BIAS, COLUMNS, ROWS, Columns, Factors, Scales, exponents_of
from ptxemu.isa.types import PtxType
from ptxemu.jit import F32, F64, S16, S32, U32, Value, Variable, otherwise, when, where
from ptxemu.machine.floats.formats import HALF, SINGLE, canonical, power_of_two, widen
from ptxemu.machine.floats.rounding import Rounding, narrow

# With E between these, no product overflows f32, one that underflows is too small to count, and the result is normal.
_LOWEST_IN_F32, _HIGHEST_IN_F32 = -100, 119
_PRODUCTS_IN_32_BITS = 16  # Aligned, a product is below 4 << kept_bits, and no chip keeps more than 25.

ScalesOfColumn = Callable[[Value], Sequence[Scales]]
"""For a column of a tile: each of the scales of A's rows, times that of B's column."""


class Summands(NamedTuple):
    """Which products one step adds."""

    words: range
    planes: range


class Adder(NamedTuple):
    """`type` is that of C and of the result, which are both held as f32."""

    type: PtxType
    kept_bits: int
    lowest_exponent: int
    fraction_bits: int = 23


def add_block(
    adder: Adder, block: Summands, a: Factors, b: Factors, sums: Columns, scales: ScalesOfColumn | None = None
) -> None:
    """Add the block's products to a tile. Each stage has its own loop, so that the CPU can overlap columns.

    If there are `scales`, the block has one, which is a power of two.
    """
    exponents, totals = Columns.scratch(S32), Columns.scratch(S32)
    highest = Variable(jit.constant(0, S32, ROWS))
    lowest, fullest = (Variable(jit.constant(each, U32, ROWS)) for each in (U32.highest, 0))
    with jit.for_range(COLUMNS) as column:
        largest = _largest_exponent(block, a, b.column(column))
        if scales:
            largest += scales(column)[0].exponent
        largest = jit.maximum(largest, _exponent_of_c(adder, sums.at(column)))
        exponents.put(column, jit.maximum(largest, adder.lowest_exponent))
        # Counted from here, the exponent of a block of zeros wraps round, and is neither too high nor too low.
        lowest.value = jit.minimum(lowest.value, (largest - ABSENT // 2).unsigned)
        highest.value = jit.maximum(highest.value, largest)
    with jit.for_range(COLUMNS) as column:
        exponent = exponents.at(column)
        if scales:
            exponent = jit.minimum(exponent - scales(column)[0].exponent, _HIGHEST_IN_F32)
        parts = _aligned_products(adder, block, a, b.column(column), exponent)
        totals.put(column, _sum(parts))
        fullest.value = jit.maximum(fullest.value, _sum([abs(part).unsigned for part in parts]))

    overflows = fullest.value > S32.highest - (2 << adder.kept_bits)  # Aligned, C is below 2 << kept_bits.
    out_of_range = (lowest.value < _LOWEST_IN_F32 - ABSENT // 2) | (highest.value > _HIGHEST_IN_F32)
    with when(jit.any_of(overflows | out_of_range), unlikely=True), jit.for_range(COLUMNS) as column:
        scale = scales(column)[0].value if scales else None
        sums.put(column, _in_f64(adder, block, a, b.column(column), sums.at(column), exponents.at(column), scale))
    with otherwise(), jit.for_range(COLUMNS) as column:
        sums.put(column, _result(adder, totals.at(column), sums.at(column), exponents.at(column)))


def add_groups(
    adder: Adder, groups: Sequence[Summands], a: Factors, b: Factors, sums: Columns, scales: ScalesOfColumn
) -> None:
    """Each group of e2m1 products is summed exactly, and scaled. That term has the exponent of its scales alone."""
    with jit.for_range(COLUMNS) as column:
        right, c, own_scales = b.column(column), sums.at(column), scales(column)
        terms, largest = [c.to(F64)], _exponent_of_c(adder, c)
        for index, group in enumerate(groups):
            scale = own_scales[index * len(own_scales) // len(groups)]
            products = _products(group, a, right)
            terms.append(_sum(products).to(F64) * scale.value)
            magnitudes = functools.reduce(Value.__or__, (product.unsigned for product in products)) << 1
            largest = jit.maximum(largest, where(magnitudes == 0, ABSENT, scale.exponent))
        aligner, unit = _aligners_in_f64(adder, jit.maximum(largest, adder.lowest_exponent))
        sums.put(column, _from_f64(adder, _sum([jit.truncate(term * aligner) for term in terms]) * unit))


def _sum(terms: Sequence[Value]) -> Value:
    """Pairwise, since the CPU can then overlap the additions. Only for sums that are exact."""
    half = len(terms) // 2
    return _sum(terms[:half]) + _sum(terms[half:]) if half else terms[0]


def _products(block: Summands, a: Factors, b: Factors) -> list[Value]:
    """A product has 22 bits at most, so it is exact in f32."""
    return [a.value(word, plane) * b.value(word, plane) for word in block.words for plane in block.planes]


def _largest_exponent(block: Summands, a: Factors, b: Factors) -> Value:
    sums = [a.exponent(word, plane) + b.exponent(word, plane) for word in block.words for plane in block.planes[::2]]
    while len(sums) > 1:
        sums = [*sums[2:], jit.maximum(sums[0], sums[1])]
    largest = sums[0]
    if largest.type == S16:
        largest = jit.maximum(largest, (largest.view(S32) << 16).view(S16)).view(S32) >> 16
    return largest - 2 * BIAS


def _exponent_of_c(adder: Adder, c: Value) -> Value:
    return exponents_of(c.signed, adder.type) - BIAS


def _in_f64(
    adder: Adder, block: Summands, a: Factors, b: Factors, c: Value, exponent: Value, scale: Value | None
) -> Value:
    """Products, aligned terms and their sum are all exact in f64, and infinities and NaN behave as they should."""
    aligner, unit = _aligners_in_f64(adder, exponent)
    total = Variable(jit.truncate(c.to(F64) * aligner))
    if scale is not None:
        aligner *= scale
    with (
        jit.for_range(block.words.stop, start=block.words.start) as word,
        jit.for_range(block.planes.stop, start=block.planes.start) as plane,
    ):
        total.value += jit.truncate(a.value(word, plane).to(F64) * b.value(word, plane).to(F64) * aligner)
    return _from_f64(adder, total.value * unit)


def _aligners_in_f64(adder: Adder, exponent: Value) -> tuple[Value, Value]:
    shift = adder.kept_bits - jit.clamp(exponent, -300, 300)
    return power_of_two(shift), power_of_two(-shift)


def _from_f64(adder: Adder, exact: Value) -> Value:
    if adder.type.bits == 32:
        # Truncation alone would never overflow.
        exact = where(abs(exact) < 2.0**128, narrow(exact, SINGLE, Rounding.ZERO), exact.to(F32))
    return canonical(_shortened(adder, exact) + 0.0)


def _aligners(adder: Adder, exponent: Value) -> tuple[Value, Value]:
    """The f32 that aligns a term, and its inverse. Only a block of zeros gets here with too low an exponent."""
    shift = adder.kept_bits - jit.maximum(exponent, _LOWEST_IN_F32)
    return ((BIAS + shift) << 23).view(F32), ((BIAS - shift) << 23).view(F32)


def _aligned_products(adder: Adder, block: Summands, a: Factors, b: Factors, exponent: Value) -> list[Value]:
    """Their sum, in parts that cannot overflow."""
    aligner, _ = _aligners(adder, exponent)
    terms = [jit.truncate_in_range(product * aligner) for product in _products(block, a, b)]
    return [_sum(terms[start : start + _PRODUCTS_IN_32_BITS]) for start in range(0, len(terms), _PRODUCTS_IN_32_BITS)]


def _result(adder: Adder, products: Value, c: Value, exponent: Value) -> Value:
    aligner, unit = _aligners(adder, exponent)
    total = products + jit.truncate_in_range(c * aligner)
    # The conversion rounds to nearest. With the bit below the 24 that it keeps cleared, that is down.
    magnitude = abs(total)
    lowered = (magnitude & ~(magnitude >> 24)).to(F32)
    truncated = (lowered.signed | (total & S32.lowest)).view(F32) * unit
    if adder.type.bits == 32:
        return _shortened(adder, truncated)
    # A lowest bit that stands for all that were lost keeps the second rounding honest.
    is_inexact = jit.truncate_in_range(lowered) != magnitude
    return _shortened(adder, (truncated.unsigned | is_inexact.to(U32)).view(F32)) + 0.0


def _shortened(adder: Adder, value: Value) -> Value:
    """With no more bits than a result has. Callers add zero where it could be -0, which a result never is."""
    if adder.type.bits == 16:
        return widen(narrow(value, HALF), HALF)
    return (value.unsigned & (-1 << (SINGLE.fraction_bits - adder.fraction_bits))).view(F32)
