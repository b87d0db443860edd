"""The `.approx` instructions: the special function unit, inside the scaling that ptxas puts around it.

The unit has no subnormals, so the forms without `.ftz` move its argument into range and its result back.
"""

import math
from collections.abc import Callable

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.isa.half import BFLOATS, HALVES, unpack
from ptxemu.isa.types import PtxType
from ptxemu.jit import F32, F64, U32, U64, fused_multiply_add, where
from ptxemu.machine.floats import special_functions as unit
from ptxemu.machine.floats.arithmetic import multiply
from ptxemu.machine.floats.formats import DOUBLE, SINGLE, canonical, flush, format_named, with_hardware_nan
from ptxemu.machine.floats.rounding import Rounding, narrow
from ptxemu.machine.lanes import Lanes

_LIFT = 24
"""Binades that make any subnormal f32 normal."""

_HUGE = 2.0**126
"""The reciprocal of anything larger is subnormal."""

_Function = Callable[[Lanes], Lanes]
_FUNCTIONS: dict[str, tuple[_Function, _Function]] = {
    "rcp": (unit.reciprocal, lambda x: 1.0 / x),
    "sqrt": (unit.square_root, jit.square_root),
    "rsqrt": (unit.reciprocal_square_root, lambda x: 1.0 / jit.square_root(x)),
    "ex2": (unit.exp2, lambda x: jit.elementary("exp2", x)),
    "lg2": (unit.log2, lambda x: jit.elementary("log2", x)),
    "sin": (lambda a: unit.sine(_turns(a)), lambda x: jit.elementary("sin", x)),
    "cos": (lambda a: unit.sine(_turns(a), True), lambda x: jit.elementary("cos", x)),
}
"""Each function as the unit computes it, and in f64."""


def _apply(name: str, a: Lanes, is_constant: bool) -> Lanes:
    """ptxas works out a function of a constant itself, and rounds it better than the unit would."""
    approximate, precise = _FUNCTIONS[name]
    return canonical(flush(precise(flush(a).to(F64)).to(F32))) if is_constant else approximate(a)


def _turns(radians: Lanes) -> Lanes:
    return multiply(radians, jit.constant(1 / math.tau, F32), Rounding.ZERO)


def _is_tiny(a: Lanes) -> Lanes:
    return abs(a) < SINGLE.smallest_normal


def _scaled(a: Lanes, condition: Lanes, binades: int) -> Lanes:
    return where(condition, a * 2.0**binades, a)


@instruction("rcp.approx{.ftz}.f32", "d = a", ptx=1.4)
def rcp(a: Lanes, ftz: bool, a_is_constant: bool = False) -> Lanes:
    if ftz:
        return _apply("rcp", a, a_is_constant)
    scale = where(_is_tiny(a), 2.0**_LIFT, where(abs(a) > _HUGE, 0.25, jit.constant(1.0, F32)))
    return canonical(_apply("rcp", a * scale, a_is_constant) * scale)


@instruction("div.approx{.ftz}.f32", "d = a, b", ptx=1.4)
def div_approx(a: Lanes, b: Lanes, ftz: bool, b_is_constant: bool = False) -> Lanes:
    """The quotient by a huge divisor is zero."""
    return multiply(*quotient_factors(a, b, full=False, ftz=ftz, constant=b_is_constant), ftz=ftz)


@instruction("div.full{.ftz}.f32", "d = a, b", ptx=1.4)
def div_full(a: Lanes, b: Lanes, ftz: bool, b_is_constant: bool = False) -> Lanes:
    return multiply(*quotient_factors(a, b, full=True, ftz=ftz, constant=b_is_constant), ftz=ftz)


@instruction("<factors>{.full}{.ftz}{.constant}.f32", "numerator, reciprocal = a, b")
def quotient_factors(a: Lanes, b: Lanes, full: bool, ftz: bool, constant: bool) -> tuple[Lanes, Lanes]:
    """An approximate division ends in a multiplication, which contraction can join to a sum."""
    if full:
        a, b = (_scaled(each, abs(b) > _HUGE, -2) for each in (a, b))
    if not ftz:
        a, b = (_scaled(each, _is_tiny(b), _LIFT) for each in (a, b))
    return a, _apply("rcp", b, constant)


@instruction("sqrt.approx{.ftz}.f32", "d = a", ptx=1.4)
def sqrt(a: Lanes, ftz: bool, a_is_constant: bool = False) -> Lanes:
    if ftz:
        return _apply("sqrt", a, a_is_constant)
    tiny = _is_tiny(a)
    return canonical(_scaled(_apply("sqrt", _scaled(a, tiny, _LIFT), a_is_constant), tiny, -_LIFT // 2))


@instruction("rsqrt.approx{.ftz}.f32", "d = a", ptx=1.4)
def rsqrt(a: Lanes, ftz: bool, a_is_constant: bool = False) -> Lanes:
    if ftz:
        return _apply("rsqrt", a, a_is_constant)
    tiny = _is_tiny(a)
    return canonical(_scaled(_apply("rsqrt", _scaled(a, tiny, _LIFT), a_is_constant), tiny, _LIFT // 2))


@instruction("lg2.approx{.ftz}.f32", "d = a", ptx=1.4)
def lg2(a: Lanes, ftz: bool, a_is_constant: bool = False) -> Lanes:
    if ftz:
        return _apply("lg2", a, a_is_constant)
    tiny = _is_tiny(a)
    logarithm = _apply("lg2", _scaled(a, tiny, _LIFT), a_is_constant)
    return canonical(where(tiny, logarithm - _LIFT, logarithm))


@instruction("ex2.approx{.ftz}.f32", "d = a", ptx=1.4)
def ex2(a: Lanes, ftz: bool, a_is_constant: bool = False) -> Lanes:
    """A subnormal power is the square of a normal one."""
    if ftz:
        return _apply("ex2", a, a_is_constant)
    low = a < -126.0
    power = _apply("ex2", _scaled(a, low, -1), a_is_constant)
    return where(low, power * power, power)


@instruction("sin.approx{.ftz}.f32", "d = a", ptx=1.4)
def sin(a: Lanes, a_is_constant: bool = False) -> Lanes:
    return _apply("sin", a, a_is_constant)


@instruction("cos.approx{.ftz}.f32", "d = a", ptx=1.4)
def cos(a: Lanes, a_is_constant: bool = False) -> Lanes:
    return _apply("cos", a, a_is_constant)


@instruction("tanh.approx.f32", "d = a", sm=75, ptx=7.0)
def tanh(a: Lanes) -> Lanes:
    return unit.tanh(a)


@instruction("ex2.approx.type", "d = a", type=HALVES, sm=75, ptx=7.0)
@instruction("ex2.approx.ftz.type", "d = a", type=BFLOATS, sm=90, ptx=7.8)
def ex2_half(a: Lanes, type: PtxType) -> Lanes:
    return _truncated(unit.exp2(*unpack(type, a)), type)


@instruction("tanh.approx.type", "d = a", type=HALVES, sm=75, ptx=7.0)
@instruction("tanh.approx.type", "d = a", type=BFLOATS, sm=90, ptx=7.8)
def tanh_half(a: Lanes, type: PtxType) -> Lanes:
    return _truncated(unit.tanh(*unpack(type, a)), type)


def _truncated(result: Lanes, type: PtxType) -> Lanes:
    """Unlike rounding towards zero, this can overflow to infinity."""
    format = format_named(type.name)
    result = where(result * 0.5 >= 2.0**format.bias, math.inf, result)
    return narrow(result, format, Rounding.ZERO).view(type.lanes)


@instruction("rcp.approx.ftz.f64", "d = a", sm=20, ptx=2.1)
def rcp_high_word(a: Lanes) -> Lanes:
    return _from_high_word(unit.reciprocal(_high_word(a), unit.HIGH_WORD))


@instruction("rsqrt.approx.ftz.f64", "d = a", sm=20, ptx=4.0)
def rsqrt_high_word(a: Lanes) -> Lanes:
    return _from_high_word(unit.reciprocal_square_root(_high_word(a), unit.HIGH_WORD))


@instruction("rsqrt.approx.f64", "d = a", sm=13, ptx=1.4)
def rsqrt_refined(a: Lanes) -> Lanes:
    """One step of Halley's method triples the unit's 20 bits."""
    tiny = a < DOUBLE.smallest_normal
    x = _scaled(a, tiny, 54)
    estimate = rsqrt_high_word(x)
    error = fused_multiply_add(x, -(estimate * estimate), 1.0)
    refined = fused_multiply_add(fused_multiply_add(error, 0.375, 0.5), estimate * error, estimate)
    return with_hardware_nan(where((a == 0.0) | (a == math.inf), estimate, _scaled(refined, tiny, 27)), a)


def _high_word(a: Lanes) -> Lanes:
    return (a.unsigned >> 32).to(U32)


def _from_high_word(word: Lanes) -> Lanes:
    return (word.to(U64) << 32).view(F64)
