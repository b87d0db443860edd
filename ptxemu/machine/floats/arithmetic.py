"""Correctly rounded f32 and f64 arithmetic.

To nearest, it is the CPU's. In modes that the CPU lacks, an f32 is worked out in f64 and narrowed, and an f64 is
redirected by the sign of its error. `ftz` is for f32: it flushes subnormal operands and results.
"""

import math
from collections.abc import Callable

from ptxemu import jit
from ptxemu.jit import F32, F64, Value, where
from ptxemu.machine.floats.formats import DOUBLE, SINGLE, flush, with_hardware_nan
from ptxemu.machine.floats.rounding import Rounding, narrow, redirect, rounded_sum, two_sum

_NEAREST = Rounding.NEAREST


def add(a: Value, b: Value, rounding: Rounding = _NEAREST, ftz: bool = False, *, subtract: bool = False) -> Value:
    x, y = (flush(a), flush(b)) if ftz else (a, b)
    if rounding is _NEAREST:
        total = x - y if subtract else x + y
    else:
        total = _directed_fma(y, jit.constant(-1.0 if subtract else 1.0, y.type), x, rounding)
    # A subnormal sum is exact, so it does not matter when it is flushed.
    return with_hardware_nan(flush(total) if ftz else total, b, a)


def multiply(a: Value, b: Value, rounding: Rounding = _NEAREST, ftz: bool = False) -> Value:
    def product(a: Value, b: Value) -> Value:
        # Adding this zero changes nothing, not even the sign of a zero.
        zero = jit.constant(0.0 if rounding is Rounding.DOWN else -0.0, a.type)
        return a * b if rounding is _NEAREST else _directed_fma(a, b, zero, rounding)

    return with_hardware_nan(_flushing(product, a, b) if ftz else product(a, b), b, a)


def multiply_add(a: Value, b: Value, c: Value, rounding: Rounding = _NEAREST, ftz: bool = False) -> Value:
    def fused(a: Value, b: Value, c: Value) -> Value:
        return jit.fused_multiply_add(a, b, c) if rounding is _NEAREST else _directed_fma(a, b, c, rounding)

    return with_hardware_nan(_flushing(fused, a, b, c) if ftz else fused(a, b, c), b, c, a)


def divide(a: Value, b: Value, rounding: Rounding = _NEAREST, ftz: bool = False) -> Value:
    def quotient(a: Value, b: Value) -> Value:
        if rounding is _NEAREST:
            return a / b
        if a.type == F32:
            return narrow(a.to(F64) / b.to(F64), SINGLE, rounding)
        nearest = a / b
        excess = _fma_error(nearest, b, jit.constant(0.0, F64), a)
        return redirect(nearest, where(b < 0.0, excess, -excess), rounding)

    return with_hardware_nan(_flushing(quotient, a, b) if ftz else quotient(a, b), a, b)


def square_root(a: Value, rounding: Rounding = _NEAREST, ftz: bool = False) -> Value:
    a = flush(a) if ftz else a
    if rounding is not _NEAREST and a.type == F32:
        return with_hardware_nan(narrow(jit.square_root(a.to(F64)), SINGLE, rounding))
    root = jit.square_root(a.any_nan)
    if rounding is not _NEAREST:
        root = redirect(root, -_fma_error(root, root, jit.constant(0.0, F64), a), rounding)
    return with_hardware_nan(root, a)


def to_single(a: Value, rounding: Rounding, ftz: bool) -> Value:
    """An f64 as an f32. A NaN is any NaN."""
    result = narrow(a, SINGLE, rounding)
    return _flush_result(result, narrow(a + a, SINGLE, rounding)) if ftz else result


def extreme(a: Value, b: Value, *, larger: bool, keep_nan: bool = False) -> Value:
    """-0 is below +0. A NaN loses to a number, unless `keep_nan`; the result's is any NaN."""
    chosen = jit.maximum(a, b) if larger else jit.minimum(a, b)
    tied = a.unsigned & b.unsigned if larger else a.unsigned | b.unsigned
    # `chosen` is b if either is a NaN.
    return where(jit.is_nan(a if keep_nan else b), a, where(a == b, tied.view(a.type), chosen))


def _flushing(operation: Callable[..., Value], a: Value, b: Value, *addends: Value) -> Value:
    """`operation`, which doubles when `a` and the addends do, with no subnormals."""
    a, b, *others = map(flush, (a, b, *addends))
    return _flush_result(operation(a, b, *others), operation(a + a, b, *(other + other for other in others)))


def _flush_result(result: Value, doubled: Value) -> Value:
    """The hardware rounds as if exponents had no limit, and only then flushes.

    Just below the smallest normal, IEEE rounds a bit earlier. Twice the result is normal, and so keeps that bit.
    """
    return where(abs(doubled) < 2 * SINGLE.smallest_normal, jit.copy_sign(0.0, result), result)


def _directed_fma(a: Value, b: Value, c: Value, rounding: Rounding) -> Value:
    by_cpu = jit.directed_multiply_add(a, b, c, rounding.name.lower())
    return _redirected_fma(a, b, c, rounding) if by_cpu is None else by_cpu


@jit.routine
def _redirected_fma(a: Value, b: Value, c: Value, rounding: Rounding) -> Value:
    # Rounding down mirrors rounding up, and so an exact cancellation is -0.
    mirrored = rounding is Rounding.DOWN
    if mirrored:
        a, c, rounding = -a, -c, Rounding.UP
    if a.type == F32:
        result = narrow(rounded_sum(a.to(F64) * b.to(F64), c.to(F64), Rounding.ODD), SINGLE, rounding)
    else:
        nearest = jit.fused_multiply_add(a, b, c)
        result = redirect(nearest, _fma_error(a, b, c, nearest), rounding)
    return -result if mirrored else result


@jit.routine
def _fma_error(a: Value, b: Value, c: Value, estimate: Value) -> Value:
    """An f64 with the sign of a * b + c - estimate, exactly (Boldo and Muller, 2011).

    Everything is first scaled so that the product is near 1, where nothing can overflow or underflow.
    """
    a_exponent, b_exponent = _exponent(a), _exponent(b)
    a, b = _scaled_down(a, a_exponent), _scaled_down(b, b_exponent)
    c, estimate = (_scaled_down(value, a_exponent + b_exponent) for value in (c, estimate))
    product, nearest = a * b, jit.fused_multiply_add(a, b, c)
    small, smallest = two_sum(c, jit.fused_multiply_add(a, b, -product))
    large, rest = two_sum(product, small)
    return where(nearest == estimate, (large - nearest) + rest + smallest, nearest - estimate)


def _normalized(value: Value) -> tuple[Value, Value]:
    """The bits of an f64 that is lifted out of the subnormals, and by how many binades."""
    subnormal = abs(value) < DOUBLE.smallest_normal
    return where(subnormal, value * 2.0**64, value).signed, subnormal.to(jit.S64) * 64


def _exponent(value: Value) -> Value:
    bits, lift = _normalized(value)
    return ((bits & DOUBLE.exponent_mask) >> DOUBLE.fraction_bits) - DOUBLE.bias - lift


def _scaled_down(value: Value, binades: Value) -> Value:
    """Beyond 2^200 either way a term lies wholly outside a product's 106 bits, and how far makes no difference."""
    exponent = jit.clamp(_exponent(value) - binades, -200, 200) + DOUBLE.bias
    scaled = (_normalized(value)[0] & ~DOUBLE.exponent_mask) | (exponent << DOUBLE.fraction_bits)
    return where((abs(value) > 0.0) & (abs(value) < math.inf), scaled.view(F64), value)
