"""The special function unit, bit for bit.

Each function reduces its argument to a position in a table, interpolates, and truncates: it never rounds. Subnormal
arguments and results are zero. See docs/reference/arithmetic.md.
"""

import itertools
import math

from ptxemu import jit
from ptxemu.jit import F32, F64, S32, S64, U32, Value, where
from ptxemu.machine.floats.formats import DOUBLE, SINGLE, Format, canonical
from ptxemu.machine.floats.interpolator import OFFSET_BITS, PLACES, interpolate

HIGH_WORD = Format(11, 20)
"""All that the unit sees of an f64."""

_FRACTION_BITS = SINGLE.fraction_bits
_FRACTION = (1 << _FRACTION_BITS) - 1

_TANH_FIRST_BINADE = -8
_TANH_SEGMENT_BITS = (0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3)
_TANH_FIRST_SEGMENTS = (0, *itertools.accumulate(1 << bits for bits in _TANH_SEGMENT_BITS[:-1]))


@jit.routine
def reciprocal(a: Value, format: Format = SINGLE) -> Value:
    sign, exponent, fraction = _fields(a, format)
    result = sign | _pack(interpolate("rcp", fraction << 1), -exponent, format)
    return _with_special_cases(a, result, format, of_zero=sign | format.exponent_mask, of_infinity=sign)


@jit.routine
def square_root(a: Value) -> Value:
    sign, exponent, fraction = _fields(a)
    result = _pack(interpolate("sqrt", _root_position(exponent, fraction)), exponent >> 1)
    return _with_special_cases(a, result, SINGLE, of_zero=sign, of_infinity=SINGLE.exponent_mask, only_positive=True)


@jit.routine
def reciprocal_square_root(a: Value, format: Format = SINGLE) -> Value:
    sign, exponent, fraction = _fields(a, format)
    position = _root_position(exponent, fraction)
    result = _pack(where(position == 0, 2.0**PLACES, interpolate("rsqrt", position)), -(exponent >> 1), format)
    return _with_special_cases(
        a, result, format, of_zero=sign | format.exponent_mask, of_infinity=0, only_positive=True
    )


@jit.routine
def exp2(a: Value) -> Value:
    # From 128 on, every result overflows or underflows alike.
    x = _fixed_point(jit.minimum(abs(a), 255.0), _FRACTION_BITS)
    # Negation skips the carry, unless the argument is whole.
    x = where(a < 0.0, where((x & _FRACTION) == 0, -x, ~x), x)
    result = _pack(interpolate("ex2", x & _FRACTION), x >> _FRACTION_BITS)
    return where(jit.is_nan(a), SINGLE.nan_bits, result).view(F32)


@jit.routine
def log2(a: Value) -> Value:
    _, exponent, fraction = _fields(a)
    total = interpolate("lg2", fraction) + exponent.to(F64) * 2.0**PLACES
    # A negative sum is negated without the carry too, and the low four bits go unused.
    magnitude = jit.floor(where(total < 0.0, -1.0 - total, total) / 16.0) * 16.0
    result = where(a == 1.0, 0, where(total < 0.0, jit.constant(SINGLE.sign_bit, S32), 0) | _pack(magnitude))
    infinity = SINGLE.exponent_mask
    return _with_special_cases(
        a, result, SINGLE, of_zero=SINGLE.sign_bit | infinity, of_infinity=infinity, only_positive=True
    )


@jit.routine
def sine(turns: Value, cosine: bool = False) -> Value:
    """The table is the first quadrant. Odd quadrants read it backwards, and the last two are negative."""
    quadrant = 1 << _FRACTION_BITS
    angle = _fixed_point(turns, _FRACTION_BITS + 2) + (quadrant if cosine else 0)
    position = where((angle & quadrant) != 0, ~angle, angle) & _FRACTION
    second_half = angle << 7
    sign = (second_half if cosine else second_half ^ turns.signed) & SINGLE.sign_bit
    return where(abs(turns) < math.inf, sign | _pack(interpolate("sin", position)), SINGLE.nan_bits).view(F32)


@jit.routine
def tanh(a: Value) -> Value:
    """Each binade has its own number of segments. Below the first, tanh(a) is a; above the last, it is 1."""
    sign, exponent, fraction = _fields(a)
    binade = exponent - _TANH_FIRST_BINADE
    first, bits = (jit.look_up(column, binade, S32) for column in (_TANH_FIRST_SEGMENTS, _TANH_SEGMENT_BITS))
    position = (first << OFFSET_BITS) + (fraction >> (_FRACTION_BITS - OFFSET_BITS - bits))
    result = _pack(interpolate("tanh", position), jit.minimum(exponent + 1, 0))
    result = sign | where(binade < len(_TANH_SEGMENT_BITS), result, SINGLE.one_bits)
    return canonical(where((binade < 0) | jit.is_nan(a), a, result.view(F32)))


def _fields(a: Value, format: Format = SINGLE) -> tuple[Value, Value, Value]:
    """The sign bit in its place, the true exponent, and 23 bits of fraction."""
    word = a.signed
    exponent = ((word & format.exponent_mask) >> format.fraction_bits) - format.bias
    return word & format.sign_bit, exponent, (word << (_FRACTION_BITS - format.fraction_bits)) & _FRACTION


def _root_position(exponent: Value, fraction: Value) -> Value:
    """A table of roots covers [1, 4): two binades."""
    return ((exponent & 1) << _FRACTION_BITS) | fraction


def _fixed_point(a: Value, places: int) -> Value:
    """The low 32 bits of floor(|a| * 2^places)."""
    _, exponent, fraction = _fields(a)
    significand, shift = (fraction | (1 << _FRACTION_BITS)).view(U32), exponent + (places - _FRACTION_BITS)
    return where(shift < 0, significand >> -shift, significand << shift).signed


def _pack(total: Value, binades: Value | int = 0, format: Format = SINGLE) -> Value:
    """The bits of an interpolated sum times 2^binades, truncated."""
    rebias = jit.constant(format.bias - DOUBLE.bias - PLACES, S32) + binades
    bits = (total.signed >> (DOUBLE.fraction_bits - format.fraction_bits)) + (rebias.to(S64) << format.fraction_bits)
    return where(bits < (1 << format.fraction_bits), 0, jit.minimum(bits, format.exponent_mask)).to(S32)


def _with_special_cases(
    a: Value,
    result: Value,
    format: Format,
    *,
    of_zero: jit.ValueLike,
    of_infinity: jit.ValueLike,
    only_positive: bool = False,
) -> Value:
    magnitude = a.signed & format.nan_bits
    invalid = (a.unsigned if only_positive else magnitude) > format.exponent_mask
    result = where(invalid, format.nan_bits, where(magnitude == format.exponent_mask, of_infinity, result))
    return where(magnitude < (1 << format.fraction_bits), of_zero, result).view(a.type)
