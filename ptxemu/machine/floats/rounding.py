"""Rounding in every mode, on a CPU that stays in round-to-nearest.

A directed result is the nearest one or its neighbour, and the sign of the error decides which.
"""

from __future__ import annotations

import enum

from ptxemu import jit
from ptxemu.jit import F32, F64, Value, where
from ptxemu.machine.floats.formats import DOUBLE, HALF, SINGLE, Format, widen


class Rounding(enum.Enum):
    """`ODD` sets the last bit of an inexact result, so that rounding again, two or more bits shorter, is right."""

    NEAREST = "rn"
    ZERO = "rz"
    DOWN = "rm"
    UP = "rp"
    ODD = "odd"

    @staticmethod
    def of(modifier: str | None) -> Rounding:
        return Rounding(modifier or "rn")


def redirect(nearest: Value, error: Value, rounding: Rounding) -> Value:
    """`error` has the sign of the exact value minus `nearest`. It is zero or NaN if nothing was lost."""
    bits, negative = nearest.unsigned, nearest.signed < 0
    too_low, too_high = error > 0.0, error < 0.0
    if rounding is Rounding.UP:
        bits = where(too_low, where(negative, bits - 1, bits + 1), bits)
    elif rounding is Rounding.DOWN:
        bits = where(too_high, where(negative, bits + 1, bits - 1), bits)
    else:
        bits = where((negative & too_low) | (~negative & too_high), bits - 1, bits)
    if rounding is Rounding.ODD:
        bits = where(too_low | too_high, bits | 1, bits)
    return bits.view(nearest.type)


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The nearest sum, and exactly what it lacks (Knuth). Nothing may overflow."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def rounded_sum(a: Value, b: Value, rounding: Rounding) -> Value:
    """Nothing may overflow. An exact cancellation is +0 in every mode."""
    return a + b if rounding is Rounding.NEAREST else redirect(*two_sum(a, b), rounding)


def narrow(value: Value, format: Format, rounding: Rounding = Rounding.NEAREST) -> Value:
    """An f32 or f64 in a format that is no wider, rounded once. A NaN below f32 is canonical; an f32's is any."""
    if value.type == format.type:
        return value
    if format == SINGLE:
        nearest = value.to(F32)
    elif value.type == F64:
        return narrow(narrow(value, SINGLE, Rounding.ODD), format, rounding)
    else:
        quick = jit.narrow_half(value) if format == HALF else None
        nearest = where(jit.is_nan(value), format.nan_bits, _nearest(value, format) if quick is None else quick)
    if rounding is Rounding.NEAREST:
        return nearest
    return redirect(nearest, value - widen(nearest, format).to(value.type), rounding)


def round_off(bits: Value, dropped: int) -> Value:
    """Shift right, to the nearest even. A carry out of a fraction rightly goes into its exponent."""
    return (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped


def limit_to_finite(value: Value, format: Format) -> Value:
    """What would overflow `format` becomes its largest number. A NaN stays."""
    return jit.minimum(format.largest, jit.maximum(-format.largest, value))


def from_integer(value: Value, format: Format, rounding: Rounding) -> Value:
    if format.bits >= 32 and (rounding is Rounding.NEAREST or value.type.bits <= format.fraction_bits):
        return value.to(format.type)
    if value.type.bits < 64:
        return narrow(value.to(F32 if value.type.bits < 32 else F64), format, rounding)
    high, low = (value & ~0xFFFFFFFF).to(F64), (value & 0xFFFFFFFF).to(F64)
    return narrow(rounded_sum(high, low, rounding if format == DOUBLE else Rounding.ODD), format, rounding)


def _nearest(value: Value, format: Format) -> Value:
    """An f32 that is not a NaN, in a narrower format. If that has no infinity, the value must fit."""
    dropped = SINGLE.fraction_bits - format.fraction_bits
    if format.exponent_bits == SINGLE.exponent_bits:
        return round_off(value.unsigned, dropped).to(format.type)
    magnitude = abs(value)
    normal = round_off(magnitude.unsigned - ((SINGLE.bias - format.bias) << SINGLE.fraction_bits), dropped)
    if format.has_infinity:
        normal = jit.minimum(normal, format.exponent_mask)
    # The last bit of this number weighs as much as the format's smallest, so adding it rounds a subnormal.
    aligner = jit.constant(format.smallest_normal * 2.0**dropped, F32)
    subnormal = (magnitude + aligner).unsigned - aligner.unsigned
    sign = (value.unsigned >> (32 - format.bits)) & format.sign_bit
    return (sign | where(magnitude < format.smallest_normal, subnormal, normal)).to(format.type)
