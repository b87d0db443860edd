"""What a Tensor Core does with floats: it adds a block of exact products to C in one step, in fixed point.

1. A product's exponent is the sum of its factors' exponents. The largest in the block, C's included, is E.
2. Each term is truncated towards zero to a multiple of 2^(E - `kept_bits`), and these integers are added exactly.
3. An f32 result is truncated, and an f16 one rounded to nearest even.

`_in_f64` states this for all inputs. `_in_f32` is the same in half the width, for when that provably loses nothing.
"""

from typing import NamedTuple

from ptxemu import jit
from ptxemu.floats.formats import HALF, SINGLE, canonical, widen
from ptxemu.floats.rounding import Rounding, narrow
from ptxemu.isa.tensor.factors import ABSENT, BIAS, Factors, exponents_of
from ptxemu.isa.types import PtxType
from ptxemu.jit import F32, F64, S16, S32, U32, U64, Value, Variable, when, where

# With E between these, no product overflows f32, one that underflows is too small to count, and the result is normal.
_LOWEST_IN_F32, _HIGHEST_IN_F32 = -100, 119


class Block(NamedTuple):
    """Which products one step adds."""

    words: range
    planes: range


class Adder(NamedTuple):
    """`type` is that of C and of the result, which are both held as f32."""

    type: PtxType
    kept_bits: int
    lowest_exponent: int
    fraction_bits: int = 23


def block_sum(adder: Adder, block: Block, a: Factors, b: Factors, c: Value) -> Value:
    """C plus the block's products, for each row."""
    largest = _largest_exponent(adder, block, a, b, c)
    exponent = jit.maximum(largest, adder.lowest_exponent)
    result, is_exact = _in_f32(adder, block, a, b, c, exponent)
    all_zero = largest < ABSENT // 2
    in_range = (exponent - _LOWEST_IN_F32).unsigned <= _HIGHEST_IN_F32 - _LOWEST_IN_F32
    total = Variable(result)
    with when(~jit.all_of(is_exact & (in_range | all_zero)), unlikely=True):
        total.value = _in_f64(adder, block, a, b, c, exponent)
    return total.value


def _largest_exponent(adder: Adder, block: Block, a: Factors, b: Factors, c: Value) -> Value:
    sums = [a.exponent(word, plane) + b.exponent(word, plane) for word in block.words for plane in block.planes[::2]]
    while len(sums) > 1:
        sums = [*sums[2:], jit.maximum(sums[0], sums[1])]
    largest = sums[0]
    if largest.type == S16:
        largest = jit.maximum(largest, (largest.view(S32) << 16).view(S16)).view(S32) >> 16
    return jit.maximum(largest - BIAS, exponents_of(c.signed, adder.type)) - BIAS


def _in_f64(adder: Adder, block: Block, a: Factors, b: Factors, c: Value, exponent: Value) -> Value:
    """Products, scaled terms and their sum are all exact in f64, and infinities and NaN behave as they should."""
    shift = adder.kept_bits - jit.clamp(exponent, -300, 300)
    scale, unit = (((power + 1023).to(U64) << 52).view(F64) for power in (shift, -shift))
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


def _in_f32(adder: Adder, block: Block, a: Factors, b: Factors, c: Value, exponent: Value) -> tuple[Value, Value]:
    """The result if E is in range, and whether the sum fitted 32 bits. A product has 22 bits at most, so is exact."""
    shift = adder.kept_bits - jit.maximum(exponent, _LOWEST_IN_F32)
    scale, unit = ((power + BIAS << 23).view(F32) for power in (shift, -shift))
    products = [a.value(word, plane) * b.value(word, plane) for word in block.words for plane in block.planes]
    terms = [jit.truncate_in_range(product * scale) for product in products]
    total = sum(terms[1:], terms[0])

    # Scaled, a product is below 4 << kept_bits and C below 2 << kept_bits.
    bound, room = len(terms) * 4 << adder.kept_bits, S32.highest - (2 << adder.kept_bits)
    fits = abs(total) <= room if room < bound <= 1 << 31 else jit.constant(bound <= room, jit.BOOL)
    total += jit.truncate_in_range(c * scale)

    # The conversion rounds to nearest. With the bit below the 24 that it keeps cleared, that is down.
    magnitude = abs(total)
    lowered = (magnitude & ~(magnitude >> 24)).to(F32)
    truncated = (lowered.signed | total & S32.lowest).view(F32) * unit
    if adder.type.bits == 32:
        return _shortened(adder, truncated), fits
    # A lowest bit that stands for all that were lost keeps the second rounding honest.
    is_inexact = jit.truncate_in_range(lowered) != magnitude
    return _shortened(adder, (truncated.unsigned | is_inexact.to(U32)).view(F32)) + 0.0, fits


def _shortened(adder: Adder, value: Value) -> Value:
    """With no more bits than a result has. Callers add zero where it could be -0, which a result never is."""
    if adder.type.bits == 16:
        return widen(narrow(value, HALF), HALF)
    return (value.unsigned & -1 << SINGLE.fraction_bits - adder.fraction_bits).view(F32)
