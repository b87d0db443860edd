"""The conversions that came with Blackwell: of 4- and 6-bit floats, of scales, and with random rounding."""

import functools
import operator
from typing import Any

from ptxemu import jit
from ptxemu.isa.conversion import narrow_clamped
from ptxemu.isa.declaration import BLACKWELL, instruction
from ptxemu.isa.movement import pack, unpack
from ptxemu.isa.types import PtxType
from ptxemu.jit import F32, F64, S8, S32, U8, U32, where
from ptxemu.machine.floats.formats import SINGLE, UE8M0, Format, format_named, power_of_two, rectify, widen
from ptxemu.machine.floats.rounding import Rounding, limit_to_finite, narrow
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Formula

_FP8, _FP6_AND_FP4 = "e4m3x2 e5m2x2", "e2m3x2 e3m2x2 e2m1x2"
_FIXED_POINT_UNIT = 2.0**-6

_conversion = functools.partial(instruction, formula=Formula.CONVERSION, sm=BLACKWELL)


def numbers_in(packed: Lanes, type: PtxType) -> list[Lanes]:
    """The elements of a packed type as f32, lowest first."""
    fields = [packed >> (index * type.bits // type.count) for index in range(type.count)]
    if type.element.name == "s2f6":
        return [field.to(S8).to(F32) * _FIXED_POINT_UNIT for field in fields]
    format = format_named(type.element.name)
    return [widen(field.to(format.type), format) for field in fields]


def packed_as(type: PtxType, codes: list[Lanes]) -> Lanes:
    """The first goes lowest."""
    placed = (code.to(type.lanes) << (index * type.bits // type.count) for index, code in enumerate(codes))
    return functools.reduce(operator.or_, placed)


def _sources(a: Lanes, b: Lanes | None, type: PtxType) -> list[Lanes]:
    """Of two f32 operands, the first goes in the upper half."""
    return numbers_in(a, type) if b is None else [b, a]


def _scales(scale: Lanes | None) -> list[Lanes]:
    if scale is None:
        return [jit.constant(1.0, F32)] * 2
    return [widen((scale >> shift).to(U8), UE8M0) for shift in (0, 8)]


def _operands(type: PtxType, scaled: str | None = None) -> str:
    return "d:dtype = a" + ", b" * (type.count == 1) + ", scale:b16" * bool(scaled)


_SCALED: dict[str, Any] = {"scaled": "scaled::n2::ue8m0"}
_FIXED_POINT: dict[str, Any] = {"sm": "100a 103a 107a 110a 120a 121a", "ptx": 9.1, **_SCALED}


@_conversion("cvt.rn{.relu}.satfinite.dtype.type", _operands, dtype=_FP6_AND_FP4, type="f32", ptx=8.6)
@_conversion("cvt.rn{.relu}.satfinite.dtype.type", _operands, dtype=_FP6_AND_FP4, type="f16x2 bf16x2", ptx=9.1)
@_conversion("cvt.rn{.relu}.satfinite.dtype.type", _operands, dtype=_FP8, type="bf16x2", ptx=9.1)
def to_narrow(a: Lanes, dtype: PtxType, type: PtxType, relu: bool, b: Lanes | None = None) -> Lanes:
    """Where the format has no NaN, one becomes its largest number."""
    codes = [narrow_clamped(each, dtype, "rn", satfinite=True, relu=relu) for each in _sources(a, b, type)]
    return packed_as(dtype, codes)


@_conversion("cvt.rn{.relu}.dtype.type", _operands, dtype="f16x2", type=_FP6_AND_FP4, ptx=8.6)
@_conversion("cvt.rn.dtype.type", _operands, dtype="bf16x2", type="ue8m0x2", ptx=8.6)
@_conversion(
    "cvt.rn{.relu}{.satfinite}{.scaled}.dtype.type", _operands,
    dtype="bf16x2", type=f"{_FP8} {_FP6_AND_FP4}", ptx=9.2, **_SCALED,
)  # fmt: skip
@_conversion("cvt.rn{.relu}{.satfinite}{.scaled}.dtype.type", _operands, dtype="bf16x2", type="s2f6x2", **_FIXED_POINT)
def from_narrow(
    a: Lanes, dtype: PtxType, type: PtxType, relu: bool = False, satfinite: bool = False, scale: Lanes | None = None
) -> Lanes:
    """Short of overflow, a scaled value is exact in f32."""
    values = map(operator.mul, numbers_in(a, type), _scales(scale))
    return packed_as(dtype, [narrow_clamped(value, dtype, "rn", satfinite, relu) for value in values])


@_conversion(
    "cvt.rn{.relu}.satfinite{.scaled}.dtype.type", _operands, dtype="s2f6x2", type="f32 bf16x2", **_FIXED_POINT
)
def to_fixed_point(
    a: Lanes, dtype: PtxType, type: PtxType, relu: bool, b: Lanes | None = None, scale: Lanes | None = None
) -> Lanes:
    def code(value: Lanes, divisor: Lanes) -> Lanes:
        units = jit.round_to_even(value.to(F64) / (divisor.to(F64) * _FIXED_POINT_UNIT))
        return where(jit.is_nan(units), S8.highest, (rectify(units) if relu else units).to(S8)).unsigned

    return packed_as(dtype, list(map(code, _sources(a, b, type), _scales(scale))))


@_conversion("cvt.rnd{.satfinite}.dtype.type", _operands, rnd="rz rp", dtype="ue8m0x2", type="f32 bf16x2", ptx=8.6)
def to_scale(a: Lanes, dtype: PtxType, type: PtxType, rnd: str, satfinite: bool, b: Lanes | None = None) -> Lanes:
    """As CUDA's headers do it without such a GPU: the sign is ignored, and what is too small becomes 2^-127."""

    def code(value: Lanes) -> Lanes:
        bits = abs(value).unsigned
        exponent = bits >> SINGLE.fraction_bits
        if rnd == "rp":
            is_inexact = (bits != (exponent << SINGLE.fraction_bits)) & (abs(value) > 2.0**-UE8M0.bias)
            exponent += is_inexact.to(U32)
        return where(jit.is_nan(value), UE8M0.nan_bits, jit.minimum(exponent, UE8M0.nan_bits - satfinite))

    return packed_as(dtype, list(map(code, _sources(a, b, type))))


_RANDOM: dict[str, Any] = {"sm": "100a 103a 107a", "ptx": 8.7}


@_conversion("cvt.rs{.relu}{.satfinite}.dtype.f32", "d:dtype = a, b, rbits:b32", dtype="f16x2 bf16x2", **_RANDOM)
def round_two_at_random(a: Lanes, b: Lanes, rbits: Lanes, dtype: PtxType, relu: bool, satfinite: bool) -> Lanes:
    """Each takes as many random bits as a normal number loses."""
    format = format_named(dtype.name)
    width = SINGLE.fraction_bits - format.fraction_bits
    chances = (((rbits >> shift) & ((1 << width) - 1)).to(F64) * 2.0**-width for shift in (0, 16))
    codes = [_at_random(value, chance, format, relu, satfinite) for value, chance in zip((b, a), chances, strict=True)]
    return packed_as(dtype, codes)


@_conversion(
    "cvt.rs{.relu}.satfinite.dtype.f32", "d:dtype = {a*4}, rbits:b32",
    dtype="e4m3x4 e5m2x4 e2m3x4 e3m2x4 e2m1x4", **_RANDOM,
)  # fmt: skip
def round_four_at_random(a: list[Lanes], rbits: Lanes, dtype: PtxType, relu: bool) -> Lanes:
    """Each two values share 16 bits, and the upper one reads them backwards, as others have measured on sm_100."""
    halves = unpack(rbits, 2)
    if dtype.element.bits == 4:
        first, second, third, fourth = unpack(rbits, 4)
        halves = [pack([first, third]), pack([second, fourth])]
    chances = (each.to(F64) * 2.0**-16 for half in halves for each in (half, jit.reverse_bits(half)))
    format = format_named(dtype.name)
    codes = [_at_random(value, chance, format, relu, True) for value, chance in zip(a[::-1], chances, strict=True)]
    return packed_as(dtype, codes)


def _at_random(value: Lanes, chance: Lanes, format: Format, relu: bool, satfinite: bool) -> Lanes:
    """Away from zero if what truncation loses, in units of the last place, and `chance` make at least 1."""
    value = rectify(value) if relu else value
    magnitude = abs(limit_to_finite(value, format) if satfinite else value)
    truncated = narrow(magnitude, format, Rounding.ZERO)
    exponent = jit.maximum((truncated >> format.fraction_bits).to(S32), 1) - format.bias
    lost = (magnitude - widen(truncated, format)).to(F64) * power_of_two(format.fraction_bits - exponent)
    code = truncated + (lost >= 1.0 - chance).to(format.type)
    return where(jit.is_nan(value), format.nan_bits, where(value.signed < 0, code | format.sign_bit, code))
