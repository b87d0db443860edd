"""Conversion between types."""

import functools

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.floating import ROUNDINGS
from ptxemu.isa.types import INTEGERS, PtxType
from ptxemu.jit import F32, F64, U32, U64, where
from ptxemu.machine.floats.arithmetic import to_single
from ptxemu.machine.floats.formats import (
    BFLOAT,
    DOUBLE,
    HALF,
    SINGLE,
    TF32_DROPPED_BITS,
    Format,
    canonical,
    flush,
    format_named,
    rectify,
    saturate,
    widen,
)
from ptxemu.machine.floats.rounding import Rounding, from_integer, limit_to_finite, narrow, round_off
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Formula, Spread

_WHOLE = f"u8 s8 {INTEGERS}"
_REAL = "f16 bf16 f32 f64"
_BYTE_PAIRS = "e4m3x2 e5m2x2"
_TO_INTEGRAL = {"rni": jit.round_to_even, "rzi": jit.truncate, "rmi": jit.floor, "rpi": jit.ceiling}
_NEWER = {"relu bf16 bf16x2 f16x2": Since(80, 7.0), "satfinite": Since(70, 8.1)}

_conversion = functools.partial(instruction, formula=Formula.CONVERSION)


def _operands(dtype: PtxType, atype: PtxType) -> str:
    """The registers may be wider than the types, unless one of those is bf16."""
    wider = "" if "bf16" in (dtype.name, atype.name) else "+"
    return f"d:dtype{wider} = a:atype{wider}"


def _check_range(dtype: PtxType, atype: PtxType, sat: bool) -> str | None:
    fits = dtype.lanes.lowest <= atype.lanes.lowest and atype.lanes.highest <= dtype.lanes.highest
    return f"every `.{atype}` fits in `.{dtype}`, so `.sat` is not allowed" if sat and fits else None


def _check_floats(dtype: PtxType, atype: PtxType, ftz: bool, sat: bool) -> str | Since | None:
    names = (dtype.name, atype.name)
    if ftz and "f32" not in names:
        return "`.ftz` needs one of the types to be `.f32`"
    if "bf16" not in names:
        return Since(13) if "f64" in names else None
    if sat:
        return "`.sat` does not go with `.bf16`"
    if names == ("bf16", "f32"):
        return Since(80, 7.0)
    return Since(80, 7.1) if names == ("f32", "bf16") and not ftz else Since(90, 7.8)


def _check_rounding(dtype: PtxType, atype: PtxType, rnd: str | None, ftz: bool, sat: bool) -> str | Since | None:
    if rnd in _TO_INTEGRAL and dtype is not atype:
        return f"`.{rnd}` rounds to a whole number, and cannot also change the type of a float"
    if dtype.bits < atype.bits and not rnd:
        return "narrowing needs one of .rn .rz .rm .rp"
    is_exact = dtype is atype or (dtype.bits > atype.bits and atype.name != "bf16")
    if is_exact and rnd and rnd not in _TO_INTEGRAL:
        return f"the conversion is exact, so `.{rnd}` is not allowed"
    return _check_floats(dtype, atype, ftz, sat)


@_conversion(
    "cvt{.sat}.dtype.atype",
    _operands,
    dtype=_WHOLE,
    atype=_WHOLE,
    check=_check_range,
    names=True,
    spread=lambda sat: Spread.SMEAR if sat else Spread.PROBE,
)
def integer_to_integer(a: Lanes, dtype: PtxType, sat: bool) -> Lanes:
    if sat:
        a = jit.clamp(a, max(dtype.lanes.lowest, a.type.lowest), min(dtype.lanes.highest, a.type.highest))
    return a.to(dtype.lanes)


@_conversion(
    "cvt.rnd{.ftz}{.sat}.dtype.atype", _operands, rnd=list(_TO_INTEGRAL), dtype=_WHOLE, atype=_REAL, check=_check_floats
)
def float_to_integer(a: Lanes, dtype: PtxType, atype: PtxType, rnd: str, ftz: bool) -> Lanes:
    """It saturates with or without `.sat`. NaN gives 0, but only the top bit if either type has 64."""
    value = widen(flush(a) if ftz else a, format_named(atype.name))
    whole = (value if rnd == "rzi" else _TO_INTEGRAL[rnd](value)).to(dtype.lanes)
    return where(jit.is_nan(value), 1 << (dtype.bits - 1), whole) if 64 in (dtype.bits, atype.bits) else whole


@_conversion(
    "cvt.rnd{.ftz}{.sat}.dtype.atype", _operands, rnd=ROUNDINGS, dtype=_REAL, atype=_WHOLE, check=_check_floats
)
def integer_to_float(a: Lanes, dtype: PtxType, rnd: str, sat: bool) -> Lanes:
    return from_integer(jit.clamp(a, 0, 1) if sat else a, format_named(dtype.name), Rounding.of(rnd))


@_conversion(
    "cvt{.rnd}{.ftz}{.sat}.dtype.atype",
    _operands,
    rnd=[*ROUNDINGS.split(), *_TO_INTEGRAL],
    dtype=_REAL,
    atype=_REAL,
    check=_check_rounding,
)
def float_to_float(a: Lanes, dtype: PtxType, atype: PtxType, rnd: str | None, ftz: bool, sat: bool) -> Lanes:
    source, target = format_named(atype.name), format_named(dtype.name)
    value = widen(a, source)
    only_moves_bits = (source, target) in ((SINGLE, SINGLE), (DOUBLE, DOUBLE), (BFLOAT, SINGLE))
    if only_moves_bits and not (ftz or sat or rnd in _TO_INTEGRAL):
        return value
    if ftz and value.type == F32 and target != HALF:
        a = value = canonical(flush(value))
    if rnd in _TO_INTEGRAL:
        value, rnd = _TO_INTEGRAL[rnd](value), None
    if sat:
        value = saturate(value)

    if target == DOUBLE:
        result = value.to(F64)
    elif (source, target) == (DOUBLE, SINGLE):
        result = to_single(value, Rounding.of(rnd), ftz)
    else:
        result = narrow(value, target, Rounding.of(rnd))
    if DOUBLE in (source, target):
        return where(jit.is_nan(value), _converted_nan(a, source, target), result)
    return canonical(result) if target == SINGLE else result


def _converted_nan(nan: Lanes, source: Format, target: Format) -> Lanes:
    """To or from f64, a NaN keeps its sign and the top of its payload, and becomes quiet."""
    bits = nan.unsigned.to(U64)
    sign = (bits >> (source.bits - 1)) << (target.bits - 1)
    payload = (bits << (64 - source.fraction_bits)) >> (64 - target.fraction_bits)
    return (sign | payload | target.exponent_mask | target.quiet_bit).to(jit.unsigned(target.bits)).view(target.type)


@_conversion(
    "cvt.rnd.relu{.satfinite}.dtype.atype", _operands, rnd="rn rz", dtype="f16 bf16", atype="f32", newer=_NEWER
)
@_conversion("cvt.rnd.satfinite.dtype.atype", _operands, rnd="rn rz", dtype="f16 bf16", atype="f32", newer=_NEWER)
def narrow_clamped(a: Lanes, dtype: PtxType, rnd: str, satfinite: bool, relu: bool = False) -> Lanes:
    format = format_named(dtype.name)
    a = rectify(a) if relu else a
    return narrow(limit_to_finite(a, format) if satfinite else a, format, Rounding.of(rnd))


@_conversion("cvt.rnd{.relu}{.satfinite}.dtype.f32", "d:dtype+ = a, b", rnd="rn rz", dtype="f16x2", newer=_NEWER)
@_conversion("cvt.rnd{.relu}{.satfinite}.dtype.f32", "d:dtype = a, b", rnd="rn rz", dtype="bf16x2", newer=_NEWER)
@_conversion("cvt.rnd{.relu}.satfinite.dtype.f32", "d:dtype = a, b", rnd="rn", dtype=_BYTE_PAIRS, sm=89, ptx=7.8)
def narrow_two(a: Lanes, b: Lanes, dtype: PtxType, rnd: str, satfinite: bool, relu: bool) -> Lanes:
    """The first operand goes in the upper half."""
    high, low = (narrow_clamped(each, dtype, rnd, satfinite, relu).to(dtype.lanes) for each in (a, b))
    return (high << (dtype.bits // 2)) | low


@_conversion("cvt.rn{.relu}.satfinite.dtype.type", "d:dtype = a", dtype=_BYTE_PAIRS, type="f16x2", sm=89, ptx=7.8)
@_conversion("cvt.rn{.relu}.dtype.type", "d:dtype = a", dtype="f16x2", type=_BYTE_PAIRS, sm=89, ptx=7.8)
def pair_to_pair(a: Lanes, dtype: PtxType, type: PtxType, relu: bool, satfinite: bool = False) -> Lanes:
    source = format_named(type.name)
    return narrow_clamped(widen(a.view(source.type), source), dtype, "rn", satfinite, relu).view(dtype.lanes)


@_conversion("cvt.rnd{.relu}.satfinite.dtype.f32", "d:dtype = a", rnd="rn rz", dtype="tf32", sm=100, ptx=8.6)
@_conversion("cvt.rnd{.relu}.dtype.f32", "d:dtype = a", rnd="rn rz", dtype="tf32", sm=90, ptx=7.8)
def to_tf32(a: Lanes, rnd: str, relu: bool, satfinite: bool = False) -> Lanes:
    """A tf32 is an f32 whose low 13 bits are zero."""
    a = limit_to_finite(a, Format(SINGLE.exponent_bits, SINGLE.fraction_bits - TF32_DROPPED_BITS)) if satfinite else a
    bits = (rectify(a) if relu else a).unsigned
    kept = round_off(bits, TF32_DROPPED_BITS) if rnd == "rn" else bits >> TF32_DROPPED_BITS
    return where(jit.is_nan(a), SINGLE.nan_bits >> TF32_DROPPED_BITS, kept) << TF32_DROPPED_BITS


@_conversion("cvt.rna{.satfinite}.dtype.f32", "d:dtype = a", dtype="tf32", sm=80, ptx=7.0, newer=_NEWER)
def to_tf32_ties_away(a: Lanes, satfinite: bool) -> Lanes:
    """ptxas does this in integer steps that treat NaN like infinity, so a NaN can come out as a number."""

    def is_finite(bits: Lanes) -> Lanes:
        return (bits & SINGLE.exponent_mask) != SINGLE.exponent_mask

    ulp, bits = 1 << TF32_DROPPED_BITS, a.unsigned
    bits = where(is_finite(bits), bits + ulp // 2, bits) & -ulp
    return where(is_finite(bits), bits, bits - ulp) if satfinite else bits


@_conversion("cvt.pack.sat.dtype.s32", "d:u32 = a, b", dtype="u16 s16", sm=72, ptx=6.5)
@_conversion(
    "cvt.pack.sat.dtype.s32.ctype",
    "d:u32 = a, b, c:ctype",
    dtype="u8 s8 u4 s4 u2 s2",
    ctype="b32",
    sm=72,
    ptx=6.5,
    newer={"u4 s4 u2 s2": Since(75)},
)
def pack_saturated(a: Lanes, b: Lanes, dtype: PtxType, c: Lanes | None = None) -> Lanes:
    """From the low end: b, a, and as much of c as fits."""
    width, field = dtype.bits, dtype.lanes
    high, low = (jit.clamp_to(each, field).to(U32) & ((1 << width) - 1) for each in (a, b))
    return (high << width) | low if c is None else (c << (2 * width)) | (high << width) | low
