"""f16 and bf16 arithmetic, on single values and on pairs.

It is done in f32, which has more than twice their precision: rounding a sum or a product there first does no harm.
"""

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction, unsupported
from ptxemu.isa.floating import NEWER_EXTREMES, ROUNDINGS, extreme
from ptxemu.isa.types import PtxType
from ptxemu.jit import F64, where
from ptxemu.machine.floats.formats import (
    BFLOAT,
    HALF,
    SINGLE,
    elements,
    flush,
    format_named,
    rectify,
    saturate,
    widen,
)
from ptxemu.machine.floats.rounding import Rounding, narrow, rounded_sum
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Formula
from ptxemu.model.tensor_maps import NAN_FILL

HALVES = "f16 f16x2"
BFLOATS = "bf16 bf16x2"

_ROUNDS_TO_NORMAL = HALF.smallest_normal * (1 - 2.0**-12)
"""`.ftz` rounds as if exponents had no limit, and only then flushes."""

for _rounding in ("rz", "rm", "rp"):
    unsupported(f"fma.{_rounding}.bf16", f"`fma.{_rounding}.bf16`, which ptxas accepts and miscompiles")


def unpack(type: PtxType, *operands: Lanes, ftz: bool = False) -> list[Lanes]:
    """The operands as f32. A pair gives two elements for each lane."""
    format = format_named(type.name)
    return [widen(flush(bits, format) if ftz else bits, format) for bits in elements(format, *operands)]


def repack(type: PtxType, value: Lanes, *, ftz: bool = False, sat: bool = False) -> Lanes:
    if ftz:
        value = where(abs(value) < _ROUNDS_TO_NORMAL, jit.copy_sign(0.0, value), value)
    return narrow(saturate(value) if sat else value, format_named(type.name)).view(type.lanes)


@instruction("add{.rn}{.ftz}{.sat}.type", "d = a, b", type=HALVES, sm=53, ptx=4.2, formula=Formula.SUM)
@instruction("add{.rn}.type", "d = a, b", type=BFLOATS, sm=90, ptx=7.8, formula=Formula.SUM)
def add(a: Lanes, b: Lanes, type: PtxType, ftz: bool = False, sat: bool = False) -> Lanes:
    a, b = unpack(type, a, b, ftz=ftz)
    return repack(type, a + b, ftz=ftz, sat=sat)


@instruction("sub{.rn}{.ftz}{.sat}.type", "d = a, b", type=HALVES, sm=53, ptx=4.2, formula=Formula.DIFFERENCE)
@instruction("sub{.rn}.type", "d = a, b", type=BFLOATS, sm=90, ptx=7.8, formula=Formula.DIFFERENCE)
def sub(a: Lanes, b: Lanes, type: PtxType, ftz: bool = False, sat: bool = False) -> Lanes:
    a, b = unpack(type, a, b, ftz=ftz)
    return repack(type, a - b, ftz=ftz, sat=sat)


@instruction("mul{.rn}{.ftz}{.sat}.type", "d = a, b", type=HALVES, sm=53, ptx=4.2)
@instruction("mul{.rn}.type", "d = a, b", type=BFLOATS, sm=90, ptx=7.8)
def mul(a: Lanes, b: Lanes, type: PtxType, ftz: bool = False, sat: bool = False) -> Lanes:
    a, b = unpack(type, a, b, ftz=ftz)
    return repack(type, a * b, ftz=ftz, sat=sat)


def _check_fma(ftz: bool, oob: bool, sat: bool, relu: bool) -> str | None:
    if sat and relu:
        return "`.sat` and `.relu` exclude each other"
    return "`.ftz` and `.oob` exclude each other" if ftz and oob else None


_NEWER_FMA = {"relu bf16 bf16x2": Since(80, 7.0), "oob": Since(90, 8.1)}


@instruction(
    "fma.rn{.ftz}{.oob}{.sat}{.relu}.type",
    "d = a, b, c",
    type=HALVES,
    sm=53,
    ptx=4.2,
    newer=_NEWER_FMA,
    check=_check_fma,
)
@instruction("fma.rn{.oob}{.relu}.bf16", "d = a, b, c", newer=_NEWER_FMA)
@instruction("fma.rnd{.oob}{.relu}.bf16x2", "d = a, b, c", rnd=ROUNDINGS, newer=_NEWER_FMA)
def fma(
    a: Lanes, b: Lanes, c: Lanes, type: PtxType, oob: bool, relu: bool, ftz: bool = False, sat: bool = False
) -> Lanes:
    """ptxas takes any rounding for bf16x2, but the hardware has only one."""
    format = format_named(type.name)
    result = _odd_fma(*unpack(type, a, b, c, ftz=ftz), may_leave_range=format == BFLOAT)
    if oob:
        a, b, _ = elements(format, a, b, c)
        result = where(((a & format.nan_bits) == NAN_FILL) | ((b & format.nan_bits) == NAN_FILL), 0.0, result)
    return repack(type, rectify(result) if relu else result, ftz=ftz, sat=sat)


def _odd_fma(a: Lanes, b: Lanes, c: Lanes, *, may_leave_range: bool) -> Lanes:
    """Rounded to odd, so that it is in effect rounded only once. The product is exact, within the range of f32."""
    product = a * b
    result = jit.Variable(rounded_sum(product, c, Rounding.ODD))
    if may_leave_range:
        underflowed = (abs(product) < SINGLE.smallest_normal) & (a != 0.0) & (b != 0.0)
        with jit.when(jit.any_of(underflowed | (abs(product) > SINGLE.largest)), unlikely=True):
            result.value = _wide_fma(a, b, c)
    return result.value


@jit.routine
def _wide_fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return narrow(rounded_sum(a.to(F64) * b.to(F64), c.to(F64), Rounding.ODD), SINGLE, Rounding.ODD)


@instruction("neg{.ftz}.type", "d = a", type=HALVES, sm=53, ptx=6.0)
@instruction("neg.type", "d = a", type=BFLOATS, sm=80, ptx=7.0)
def neg(a: Lanes, type: PtxType, ftz: bool = False) -> Lanes:
    return repack(type, -unpack(type, a, ftz=ftz)[0])


@instruction("abs{.ftz}.type", "d = a", type=HALVES, sm=53, ptx=6.5)
@instruction("abs.type", "d = a", type=BFLOATS, sm=80, ptx=7.0)
def absolute(a: Lanes, type: PtxType, ftz: bool = False) -> Lanes:
    return repack(type, abs(unpack(type, a, ftz=ftz)[0]))


@instruction("min{.ftz}{.NaN}.xorsign.abs.type", "d = a, b", type=HALVES, newer=NEWER_EXTREMES)
@instruction("min{.NaN}.xorsign.abs.type", "d = a, b", type=BFLOATS, newer=NEWER_EXTREMES)
@instruction("min{.ftz}{.NaN}.type", "d = a, b", type=HALVES, sm=80, ptx=7.0)
@instruction("min{.NaN}.type", "d = a, b", type=BFLOATS, sm=80, ptx=7.0)
def minimum(a: Lanes, b: Lanes, type: PtxType, NaN: bool, ftz: bool = False, xorsign: bool = False) -> Lanes:
    return repack(type, extreme(*unpack(type, a, b, ftz=ftz), larger=False, keep_nan=NaN, xorsign=xorsign))


@instruction("max{.ftz}{.NaN}.xorsign.abs.type", "d = a, b", type=HALVES, newer=NEWER_EXTREMES)
@instruction("max{.NaN}.xorsign.abs.type", "d = a, b", type=BFLOATS, newer=NEWER_EXTREMES)
@instruction("max{.ftz}{.NaN}.type", "d = a, b", type=HALVES, sm=80, ptx=7.0)
@instruction("max{.NaN}.type", "d = a, b", type=BFLOATS, sm=80, ptx=7.0)
def maximum(a: Lanes, b: Lanes, type: PtxType, NaN: bool, ftz: bool = False, xorsign: bool = False) -> Lanes:
    return repack(type, extreme(*unpack(type, a, b, ftz=ftz), larger=True, keep_nan=NaN, xorsign=xorsign))
