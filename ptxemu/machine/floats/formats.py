"""The floating-point formats, and what can be done to their values without rounding.

An f32 or f64 is held as a float, and anything narrower as its bits.
"""

from dataclasses import dataclass

from ptxemu import jit
from ptxemu.jit import F32, F64, U16, U32, Type, Value, where


@dataclass(frozen=True)
class Format:
    """A sign, an exponent and a fraction. Without infinities, at most the magnitude of all ones is not a number."""

    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True
    has_nan: bool = True
    has_sign: bool = True

    @property
    def bits(self) -> int:
        return self.has_sign + self.exponent_bits + self.fraction_bits

    @property
    def type(self) -> Type:
        return {32: F32, 64: F64}.get(self.bits) or jit.unsigned(max(self.bits, 8))

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits)

    @property
    def quiet_bit(self) -> int:
        return 1 << (self.fraction_bits - 1)

    @property
    def exponent_mask(self) -> int:
        """Also the bits of infinity."""
        return self.sign_bit - (1 << self.fraction_bits)

    @property
    def one_bits(self) -> int:
        return self.bias << self.fraction_bits

    @property
    def nan_bits(self) -> int:
        """The canonical NaN: everything but the sign. Where there is none, a NaN becomes this, the largest number."""
        return self.sign_bit - 1

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def largest(self) -> float:
        ulp = 2.0**-self.fraction_bits
        if self.has_infinity or not self.fraction_bits:
            return (2 - ulp) * 2.0**self.bias
        return (2 - ulp - self.has_nan * ulp) * 2.0 ** (self.bias + 1)


DOUBLE = Format(11, 52)
SINGLE = Format(8, 23)
HALF = Format(5, 10)
BFLOAT = Format(8, 7)
E5M2 = Format(5, 2)
E4M3 = Format(4, 3, has_infinity=False)
E3M2 = Format(3, 2, has_infinity=False, has_nan=False)
E2M3 = Format(2, 3, has_infinity=False, has_nan=False)
E2M1 = Format(2, 1, has_infinity=False, has_nan=False)
UE4M3 = Format(4, 3, has_infinity=False, has_sign=False)
UE8M0 = Format(8, 0, has_infinity=False, has_sign=False)
"""The powers of two from 2^-127 on. It has no zero."""

_BY_NAME = {
    "f64": DOUBLE, "f32": SINGLE, "f16": HALF, "bf16": BFLOAT, "e5m2": E5M2, "e4m3": E4M3,
    "e3m2": E3M2, "e2m3": E2M3, "e2m1": E2M1, "ue4m3": UE4M3, "ue8m0": UE8M0,
}  # fmt: skip

TF32_DROPPED_BITS = 13
"""A tf32 is an f32 whose lowest bits are zero, or ignored."""

INVALID_DOUBLE = 0xFFF8000000000000
"""The NaN of an invalid f64 operation, such as 0 / 0."""


def format_named(name: str) -> Format:
    """A packed type, such as f16x2, has the format of its elements."""
    return _BY_NAME[name.partition("x")[0]]


def format_of(value: Value) -> Format:
    """That of an f32 or f64."""
    return SINGLE if value.type == F32 else DOUBLE


def power_of_two(exponent: Value) -> Value:
    """An f64, from an integer within its normal range."""
    return ((exponent + DOUBLE.bias).to(jit.U64) << DOUBLE.fraction_bits).view(F64)


def canonical(value: Value) -> Value:
    """The only NaN that f32 arithmetic gives is 0x7FFFFFFF."""
    return jit.replace_nan(value, SINGLE.nan_bits)


def with_hardware_nan(result: Value, *operands: Value) -> Value:
    """An f32 NaN is canonical. An f64 NaN is the first of `operands` that is one, made quiet."""
    if result.type == F32:
        return canonical(result)
    if (hoped := jit.unless_nan(result)) is not None:
        return hoped
    final = jit.Variable(result)
    with jit.when(jit.any_of(jit.is_nan(result)), unlikely=True):
        nan = jit.opaque(INVALID_DOUBLE, jit.U64)
        for operand in reversed(operands):
            nan = where(jit.is_nan(operand), operand.unsigned | DOUBLE.quiet_bit, nan)
        final.value = where(jit.is_nan(result), nan.view(F64), result)
    return final.value


def flush(value: Value, format: Format | None = None) -> Value:
    """A subnormal becomes a zero of its sign. Bits need their format."""
    if format and not value.type.is_float:
        return where((value & format.exponent_mask) == 0, value & format.sign_bit, value)
    return where(abs(value) < format_of(value).smallest_normal, jit.copy_sign(0.0, value), value)


def saturate(value: Value) -> Value:
    """Clamp to [0, 1]. NaN and -0 become +0."""
    return jit.minimum(jit.maximum(value, 0.0), 1.0)


def rectify(value: Value) -> Value:
    """Negative numbers and -0 become +0. A NaN stays."""
    return where(value <= 0.0, 0.0, value)


def widen(value: Value, format: Format) -> Value:
    """The equal f32, for anything narrower. A NaN is some NaN. Bits above the format's are ignored."""
    if format.bits >= 32:
        return value
    if format == HALF:
        return jit.widen_half(value)
    if format == BFLOAT:
        return (value.to(U32) << 16).view(F32)
    if format == E5M2:
        return jit.widen_half(value.to(U16) << 8)
    if format == UE8M0:
        # As an f32, the lowest is subnormal. The same bit makes a NaN of the highest.
        bits = value.to(U32) << SINGLE.fraction_bits
        return where((value == 0) | (value == UE8M0.nan_bits), bits | SINGLE.quiet_bit, bits).view(F32)
    # Set in an f16's fields, the others are right but for the bias, subnormals included.
    magnitude = (value & format.nan_bits).to(U16)
    half = magnitude << (HALF.fraction_bits - format.fraction_bits)
    if format.has_nan:
        half = where(magnitude == format.nan_bits, HALF.nan_bits, half)
    if format.has_sign:
        half |= (value & format.sign_bit).to(U16) << (HALF.bits - format.bits)
    return jit.widen_half(half) * 2.0 ** (HALF.bias - format.bias)


def elements(format: Format, *operands: Value) -> list[Value]:
    """Pairs as twice as many single values, which `view` packs again. Single values stay as they are."""
    count = max(operand.count for operand in operands)
    return [operand.broadcast(count).view(format.type) for operand in operands]
