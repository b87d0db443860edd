"""Arithmetic that came with Blackwell: on pairs of f32, on a 16-bit input beside an f32, and on four narrow floats."""

from typing import Any

from ptxemu import jit
from ptxemu.isa import floating
from ptxemu.isa.declaration import instruction
from ptxemu.isa.floating import ROUNDINGS
from ptxemu.isa.narrow_conversion import numbers_in, packed_as
from ptxemu.isa.types import PtxType
from ptxemu.jit import F64, U64, where
from ptxemu.machine.floats.formats import SINGLE, elements, format_named, widen
from ptxemu.machine.floats.rounding import Rounding, limit_to_finite, narrow, rounded_sum
from ptxemu.machine.lanes import Lanes

_NEW: dict[str, Any] = {"rnd": ROUNDINGS, "sm": 100, "ptx": 8.6}


@instruction("add{.rnd}{.ftz}.f32x2", "d = a, b", **_NEW)
def add_pairs(a: Lanes, b: Lanes, rnd: str | None, ftz: bool) -> Lanes:
    a, b = elements(SINGLE, a, b)
    return floating.add(a, b, rnd, ftz).view(U64)


@instruction("sub{.rnd}{.ftz}.f32x2", "d = a, b", **_NEW)
def sub_pairs(a: Lanes, b: Lanes, rnd: str | None, ftz: bool) -> Lanes:
    a, b = elements(SINGLE, a, b)
    return floating.sub(a, b, rnd, ftz).view(U64)


@instruction("mul{.rnd}{.ftz}.f32x2", "d = a, b", **_NEW)
def mul_pairs(a: Lanes, b: Lanes, rnd: str | None, ftz: bool) -> Lanes:
    a, b = elements(SINGLE, a, b)
    return floating.mul(a, b, rnd, ftz).view(U64)


@instruction("fma.rnd{.ftz}.f32x2", "d = a, b, c", **_NEW)
def fma_pairs(a: Lanes, b: Lanes, c: Lanes, rnd: str, ftz: bool) -> Lanes:
    a, b, c = elements(SINGLE, a, b, c)
    return floating.fma(a, b, c, rnd, ftz).view(U64)


@instruction("<negate>.f32x2", "d = a")
def negate_pairs(a: Lanes) -> Lanes:
    """For contraction, since PTX has no `neg` of these."""
    return a ^ ((SINGLE.sign_bit << 32) | SINGLE.sign_bit)


@instruction("add{.rnd}{.sat}.f32.atype", "d = a:atype, c", atype="f16 bf16", **_NEW)
def add_mixed(a: Lanes, c: Lanes, atype: PtxType, rnd: str | None, sat: bool) -> Lanes:
    return floating.add(widen(a, format_named(atype.name)), c, rnd, sat=sat)


@instruction("sub{.rnd}{.sat}.f32.atype", "d = a:atype, c", atype="f16 bf16", **_NEW)
def sub_mixed(a: Lanes, c: Lanes, atype: PtxType, rnd: str | None, sat: bool) -> Lanes:
    return floating.sub(widen(a, format_named(atype.name)), c, rnd, sat=sat)


@instruction("fma.rnd{.sat}.f32.atype", "d = a:atype, b:atype, c", atype="f16 bf16", **_NEW)
def fma_mixed(a: Lanes, b: Lanes, c: Lanes, atype: PtxType, rnd: str, sat: bool) -> Lanes:
    format = format_named(atype.name)
    return floating.fma(widen(a, format), widen(b, format), c, rnd, sat=sat)


_FOUR = "e5m2x4 e4m3x4 e3m2x4 e2m3x4 e2m1x4 e2m1p4x4 ue8m0x4"
_ON_FOUR: dict[str, Any] = {"type": "e5m2x4 e4m3x4", "atype": _FOUR, "btype": _FOUR, "sm": "100a 103a", "ptx": 9.4}


@instruction("add{.rn}{.satfinite}.type.atype", "d = a:atype, c", **_ON_FOUR)
@instruction("mul{.rn}{.satfinite}.type.atype.btype", "d = a:atype, b:btype", **_ON_FOUR)
@instruction("fma{.rn}{.satfinite}.type.atype.btype", "d = a:atype, b:btype, c", **_ON_FOUR)
def fma_four(
    a: Lanes,
    type: PtxType,
    atype: PtxType,
    satfinite: bool,
    b: Lanes | None = None,
    btype: PtxType | None = None,
    c: Lanes | None = None,
) -> Lanes:
    """In f64 a product is exact, and a sum that is rounded to odd can be rounded again."""
    values = _exact(a, atype)
    if b is not None and btype:
        values = [x * y for x, y in zip(values, _exact(b, btype), strict=True)]
    if c is not None:
        values = [rounded_sum(x, y, Rounding.ODD) for x, y in zip(values, _exact(c, type), strict=True)]
    return packed_as(type, [_rounded(value, type, satfinite) for value in values])


@instruction("sub{.rn}{.satfinite}.type.atype", "d = a:atype, c", **_ON_FOUR)
def sub_four(a: Lanes, c: Lanes, type: PtxType, atype: PtxType, satfinite: bool) -> Lanes:
    return fma_four(a, type, atype, satfinite, c=c ^ 0x80808080)


def _exact(packed: Lanes, type: PtxType) -> list[Lanes]:
    return [each.to(F64) for each in numbers_in(packed, type)]


def _rounded(value: Lanes, type: PtxType, satfinite: bool) -> Lanes:
    """e4m3 has no infinity, so what would round to beyond its largest number becomes NaN."""
    format = format_named(type.name)
    if format.has_infinity and not satfinite:
        return narrow(value, format)
    code = narrow(limit_to_finite(value, format), format)
    halfway = format.largest + 2.0 ** (format.bias - format.fraction_bits)
    return code if satfinite else where(abs(value) > halfway, jit.constant(format.nan_bits, format.type), code)
