"""What a Tensor Core does with floats: it adds a block of exact products to C in one step, in fixed point.

1. A product's exponent is the sum of its factors' exponents. The largest in the block, C's included, is E.
2. Each term is truncated towards zero to a multiple of 2^(E - `kept_bits`), and these integers are added exactly.
3. An f32 result is truncated, and an f16 one rounded to nearest even.

`_in_f64` states this for all inputs. The usual way is the same in half the width, when that provably loses nothing.
"""

from typing import NamedTuple

from ptxemu import jit
from ptxemu.isa.tensor.factors import ABSENT, BIAS, COLUMNS, ROWS, Columns, Factors, exponents_of
from ptxemu.isa.types import PtxType
from ptxemu.jit import F32, F64, S16, S32, U32, Value, Variable, otherwise, when, where
from ptxemu.machine.floats.formats import HALF, SINGLE, canonical, power_of_two, widen
from ptxemu.machine.floats.rounding import Rounding, narrow

# With E between these, no product overflows f32, one that underflows is too small to count, and the result is normal.
_LOWEST_IN_F32, _HIGHEST_IN_F32 = -100, 119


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


def add_block(adder: Adder, block: Summands, a: Factors, b: Factors, sums: Columns) -> None:
    """Add the block's products to a tile. Each stage has its own loop, so that the CPU can overlap columns."""
    exponents, totals = Columns.scratch(S32), Columns.scratch(S32)
    highest, fullest = (Variable(jit.constant(0, S32, ROWS)) for _ in range(2))
    lowest = Variable(jit.constant(U32.highest, U32, ROWS))
    with jit.for_range(COLUMNS) as column:
        largest = _largest_exponent(adder, block, a, b.column(column), sums.at(column))
        exponents.put(column, jit.maximum(largest, adder.lowest_exponent))
        # Counted from here, the exponent of a block of zeros wraps round, and is neither too high nor too low.
        lowest.value = jit.minimum(lowest.value, (largest - ABSENT // 2).unsigned)
        highest.value = jit.maximum(highest.value, largest)
    with jit.for_range(COLUMNS) as column:
        total = _aligned_products(adder, block, a, b.column(column), exponents.at(column))
        totals.put(column, total)
        fullest.value = jit.maximum(fullest.value, abs(total))

    # Aligned, a product is below 4 << kept_bits, so that 16 of them fit 32 bits. C is below 2 << kept_bits.
    assert ((len(block.words) * len(block.planes) * 4) << adder.kept_bits) <= (1 << 31)
    overflows = fullest.value > S32.highest - (2 << adder.kept_bits)
    out_of_range = (lowest.value < _LOWEST_IN_F32 - ABSENT // 2) | (highest.value > _HIGHEST_IN_F32)
    with when(jit.any_of(overflows | out_of_range), unlikely=True), jit.for_range(COLUMNS) as column:
        sums.put(column, _in_f64(adder, block, a, b.column(column), sums.at(column), exponents.at(column)))
    with otherwise(), jit.for_range(COLUMNS) as column:
        sums.put(column, _result(adder, totals.at(column), sums.at(column), exponents.at(column)))


def _largest_exponent(adder: Adder, block: Summands, a: Factors, b: Factors, c: Value) -> Value:
    sums = [a.exponent(word, plane) + b.exponent(word, plane) for word in block.words for plane in block.planes[::2]]
    while len(sums) > 1:
        sums = [*sums[2:], jit.maximum(sums[0], sums[1])]
    largest = sums[0]
    if largest.type == S16:
        largest = jit.maximum(largest, (largest.view(S32) << 16).view(S16)).view(S32) >> 16
    return jit.maximum(largest - BIAS, exponents_of(c.signed, adder.type)) - BIAS


def _in_f64(adder: Adder, block: Summands, a: Factors, b: Factors, c: Value, exponent: Value) -> Value:
    """Products, scaled terms and their sum are all exact in f64, and infinities and NaN behave as they should."""
    shift = adder.kept_bits - jit.clamp(exponent, -300, 300)
    scale, unit = power_of_two(shift), power_of_two(-shift)
    total = Variable(jit.truncate(c.to(F64) * scale))
    with (
        jit.for_range(block.words.stop, start=block.words.start) as word,
        jit.for_range(block.planes.stop, start=block.planes.start) as plane,
    ):
        total.value += jit.truncate(a.value(word, plane).to(F64) * b.value(word, plane).to(F64) * scale)
    exact = total.value * unit
    if adder.type.bits == 32:
        # Truncation alone would never overflow.
        exact = where(abs(exact) < 2.0**128, narrow(exact, SINGLE, Rounding.ZERO), exact.to(F32))
    return canonical(_shortened(adder, exact) + 0.0)


def _scales(adder: Adder, exponent: Value) -> tuple[Value, Value]:
    """The f32 that aligns a term, and its inverse. Only a block of zeros gets here with too low an exponent."""
    shift = adder.kept_bits - jit.maximum(exponent, _LOWEST_IN_F32)
    return ((BIAS + shift) << 23).view(F32), ((BIAS - shift) << 23).view(F32)


def _aligned_products(adder: Adder, block: Summands, a: Factors, b: Factors, exponent: Value) -> Value:
    """A product has 22 bits at most, so it is exact in f32."""
    scale, _ = _scales(adder, exponent)
    products = [a.value(word, plane) * b.value(word, plane) for word in block.words for plane in block.planes]
    terms = [jit.truncate_in_range(product * scale) for product in products]
    return sum(terms[1:], terms[0])


def _result(adder: Adder, products: Value, c: Value, exponent: Value) -> Value:
    scale, unit = _scales(adder, exponent)
    total = products + jit.truncate_in_range(c * scale)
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
