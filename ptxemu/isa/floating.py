"""f32 and f64 arithmetic, correctly rounded."""

import math

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.types import FLOATS
from ptxemu.jit import F32, where
from ptxemu.machine.floats import arithmetic
from ptxemu.machine.floats.formats import flush, format_of, saturate, with_hardware_nan
from ptxemu.machine.floats.rounding import Rounding
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Formula

ROUNDINGS = "rn rz rm rp"
NEWER_EXTREMES = {"NaN": Since(80, 7.0), "xorsign": Since(86, 7.2)}

_DIRECTED = {"rm rp": Since(20)}
_DIRECTED_DOUBLE = {"rz rm rp": Since(20, 2.0)}


@instruction("add{.rnd}{.ftz}{.sat}.f32", "d = a, b", rnd=ROUNDINGS, newer=_DIRECTED, formula=Formula.SUM)
@instruction("add{.rnd}.f64", "d = a, b", rnd=ROUNDINGS, sm=13, formula=Formula.SUM)
def add(a: Lanes, b: Lanes, rnd: str | None, ftz: bool = False, sat: bool = False) -> Lanes:
    total = arithmetic.add(a, b, Rounding.of(rnd), ftz)
    return saturate(total) if sat else total


@instruction("sub{.rnd}{.ftz}{.sat}.f32", "d = a, b", rnd=ROUNDINGS, newer=_DIRECTED, formula=Formula.DIFFERENCE)
@instruction("sub{.rnd}.f64", "d = a, b", rnd=ROUNDINGS, sm=13, formula=Formula.DIFFERENCE)
def sub(a: Lanes, b: Lanes, rnd: str | None, ftz: bool = False, sat: bool = False) -> Lanes:
    difference = arithmetic.add(a, b, Rounding.of(rnd), ftz, subtract=True)
    return saturate(difference) if sat else difference


@instruction("mul{.rnd}{.ftz}{.sat}.f32", "d = a, b", rnd=ROUNDINGS, newer=_DIRECTED)
@instruction("mul{.rnd}.f64", "d = a, b", rnd=ROUNDINGS, sm=13)
def mul(a: Lanes, b: Lanes, rnd: str | None, ftz: bool = False, sat: bool = False) -> Lanes:
    product = arithmetic.multiply(a, b, Rounding.of(rnd), ftz)
    return saturate(product) if sat else product


@instruction("fma.rnd{.ftz}{.sat}.f32", "d = a, b, c", rnd=ROUNDINGS, sm=20, ptx=2.0)
@instruction("fma.rnd.f64", "d = a, b, c", rnd=ROUNDINGS, sm=13, ptx=1.4)
@instruction("mad.rnd{.ftz}{.sat}.f32", "d = a, b, c", rnd=ROUNDINGS, sm=20, formula=Formula.MULTIPLY_ADD)
@instruction("mad.rnd.f64", "d = a, b, c", rnd=ROUNDINGS, sm=13, formula=Formula.MULTIPLY_ADD)
@instruction("mad{.ftz}{.sat}.f32", "d = a, b, c", removed=Since(20, 3.2), formula=Formula.MULTIPLY_ADD)
def fma(a: Lanes, b: Lanes, c: Lanes, rnd: str = "rn", ftz: bool = False, sat: bool = False) -> Lanes:
    result = arithmetic.multiply_add(a, b, c, Rounding.of(rnd), ftz)
    return saturate(result) if sat else result


@instruction("div.rnd{.ftz}.f32", "d = a, b", rnd=ROUNDINGS, sm=20, ptx=1.4)
@instruction("div.rnd.f64", "d = a, b", rnd=ROUNDINGS, sm=13, ptx=1.4, newer=_DIRECTED_DOUBLE)
def div(a: Lanes, b: Lanes, rnd: str, ftz: bool = False) -> Lanes:
    return arithmetic.divide(a, b, Rounding.of(rnd), ftz)


@instruction("rcp.rnd{.ftz}.f32", "d = a", rnd=ROUNDINGS, sm=20, ptx=2.0)
@instruction("rcp.rnd{.ftz}.f64", "d = a", rnd=ROUNDINGS, sm=13, ptx=1.4, newer=_DIRECTED_DOUBLE)
def rcp(a: Lanes, rnd: str, ftz: bool) -> Lanes:
    """ptxas takes `.ftz` on an f64, and ignores it."""
    return arithmetic.divide(jit.constant(1.0, a.type), a, Rounding.of(rnd), ftz and a.type == F32)


@instruction("sqrt.rnd{.ftz}.f32", "d = a", rnd=ROUNDINGS, sm=20, ptx=2.0)
@instruction("sqrt.rnd.f64", "d = a", rnd=ROUNDINGS, sm=13, ptx=1.4, newer=_DIRECTED_DOUBLE)
def sqrt(a: Lanes, rnd: str, ftz: bool = False) -> Lanes:
    return arithmetic.square_root(a, Rounding.of(rnd), ftz)


@instruction("neg{.ftz}.f32", "d = a")
@instruction("neg.f64", "d = a", sm=13)
def neg(a: Lanes, ftz: bool = False) -> Lanes:
    return with_hardware_nan(-(flush(a) if ftz else a.any_nan), a)


@instruction("abs{.ftz}.f32", "d = a")
@instruction("abs.f64", "d = a", sm=13)
def absolute(a: Lanes, ftz: bool = False) -> Lanes:
    return with_hardware_nan(abs(flush(a) if ftz else a.any_nan), a)


def extreme(a: Lanes, b: Lanes, *, larger: bool, keep_nan: bool, xorsign: bool) -> Lanes:
    """With `xorsign` the magnitudes compete, and the sign is that of the product."""
    if not xorsign:
        return arithmetic.extreme(a, b, larger=larger, keep_nan=keep_nan)
    magnitude = arithmetic.extreme(abs(a), abs(b), larger=larger, keep_nan=keep_nan)
    return where((a.signed ^ b.signed) < 0, -magnitude, magnitude)


@instruction("min{.ftz}{.NaN}.xorsign.abs.f32", "d = a, b", newer=NEWER_EXTREMES)
@instruction("min{.ftz}{.NaN}.f32", "d = a, b", newer=NEWER_EXTREMES)
@instruction("min.f64", "d = a, b", sm=13)
def minimum(a: Lanes, b: Lanes, ftz: bool = False, NaN: bool = False, xorsign: bool = False) -> Lanes:
    a, b = (flush(a), flush(b)) if ftz else (a, b)
    return with_hardware_nan(extreme(a, b, larger=False, keep_nan=NaN, xorsign=xorsign), b, a)


@instruction("max{.ftz}{.NaN}.xorsign.abs.f32", "d = a, b", newer=NEWER_EXTREMES)
@instruction("max{.ftz}{.NaN}.f32", "d = a, b", newer=NEWER_EXTREMES)
@instruction("max.f64", "d = a, b", sm=13)
def maximum(a: Lanes, b: Lanes, ftz: bool = False, NaN: bool = False, xorsign: bool = False) -> Lanes:
    a, b = (flush(a), flush(b)) if ftz else (a, b)
    return with_hardware_nan(extreme(a, b, larger=True, keep_nan=NaN, xorsign=xorsign), b, a)


@instruction("min{.ftz}{.NaN}{.abs}.f32", "d = a, b, c", sm=100, ptx=8.8)
def least_of_three(a: Lanes, b: Lanes, c: Lanes, ftz: bool, NaN: bool, abs: bool) -> Lanes:
    a, b, c = map(absolute, (a, b, c)) if abs else (a, b, c)
    return minimum(minimum(a, b, ftz, NaN), c, ftz, NaN)


@instruction("max{.ftz}{.NaN}{.abs}.f32", "d = a, b, c", sm=100, ptx=8.8)
def greatest_of_three(a: Lanes, b: Lanes, c: Lanes, ftz: bool, NaN: bool, abs: bool) -> Lanes:
    a, b, c = map(absolute, (a, b, c)) if abs else (a, b, c)
    return maximum(maximum(a, b, ftz, NaN), c, ftz, NaN)


@instruction("copysign.type", "d = a, b", type=FLOATS, sm=20, ptx=2.0)
def copysign(a: Lanes, b: Lanes) -> Lanes:
    """The sign is a's: the other way round from C."""
    return jit.copy_sign(b, a)


@instruction(
    "testp.property.type",
    "p:pred = a",
    property="finite infinite number notanumber normal subnormal",
    type=FLOATS,
    sm=20,
    ptx=2.0,
)
def testp(a: Lanes, property: str) -> Lanes:
    """Zero counts as normal."""
    finite = abs(a) < math.inf
    subnormal = (abs(a) < format_of(a).smallest_normal) & (a != 0.0)
    return {
        "finite": finite,
        "infinite": abs(a) == math.inf,
        "number": ~jit.is_nan(a),
        "notanumber": jit.is_nan(a),
        "normal": finite & ~subnormal,
        "subnormal": subnormal,
    }[property]
