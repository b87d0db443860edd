"""Element-wise operations that have no Python operator."""

from typing import TypeVar

from ptxemu.jit import target
from ptxemu.jit.emitter import current
from ptxemu.jit.types import F32, U16, U32, Type
from ptxemu.jit.values import Value, ValueLike, call_llvm, constant, emit, intrinsic, unify, where
from ptxemu.jit.vectors import concatenate

Number = TypeVar("Number", int, Value)
"""An integer, in Python or in emitted code."""


def minimum(left: ValueLike, right: ValueLike) -> Value:
    """For floats this is `left if left < right else right`: a NaN gives `right`."""
    a, b = unify(left, right)
    return where(a < b, a, b) if a.type.is_float else intrinsic("smin" if a.type.is_signed else "umin", a, b)


def maximum(left: ValueLike, right: ValueLike) -> Value:
    a, b = unify(left, right)
    return where(a > b, a, b) if a.type.is_float else intrinsic("smax" if a.type.is_signed else "umax", a, b)


def clamp(value: Value, low: ValueLike, high: ValueLike) -> Value:
    return minimum(maximum(value, low), high)


def clamp_to(value: Value, type: Type) -> Value:
    """The nearest integer that `type` can hold. The value keeps its own type."""
    return clamp(value, max(type.lowest, value.type.lowest), min(type.highest, value.type.highest))


def divide_up(dividend: Number, divisor: Number | int) -> Number:
    """Exact for a positive dividend, and never positive for any other."""
    return (dividend + divisor - 1) // divisor


def round_up(number: Number, alignment: Number | int) -> Number:
    """To a multiple of a power of two."""
    return (number + alignment - 1) & -alignment


def bit_field(word: Value, position: int, width: int) -> Value:
    """`width` bits from `position` up, extended according to the word's signedness."""
    spare = word.type.bits - width
    return (word << (spare - position)) >> spare


def multiply_high(left: Value, right: ValueLike) -> Value:
    """The upper half of the double-width product."""
    a, b = unify(left, right)
    if a.type.bits < 64:
        wide = a.type.resized(2 * a.type.bits)
        return ((a.to(wide) * b.to(wide)) >> a.type.bits).to(a.type)
    # Vectors of 128-bit integers compile badly, so this is long multiplication on 32-bit digits.
    (a0, a1), (b0, b1) = ((x.unsigned & 0xFFFFFFFF, x.unsigned >> 32) for x in (a, b))
    middle = a1 * b0 + ((a0 * b0) >> 32)
    high = (a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)).to(a.type)
    return high - where(a < 0, b, 0) - where(b < 0, a, 0) if a.type.is_signed else high


def count_ones(value: Value) -> Value:
    return intrinsic("ctpop", value)


def leading_zeros(value: Value) -> Value:
    return intrinsic("ctlz", value, flags=1)


def trailing_zeros(value: Value) -> Value:
    return intrinsic("cttz", value, flags=1)


def reverse_bits(value: Value) -> Value:
    return intrinsic("bitreverse", value)


def fused_multiply_add(a: ValueLike, b: ValueLike, c: ValueLike) -> Value:
    return intrinsic("fma", *(value.any_nan for value in unify(a, b, c)))


def directed_multiply_add(a: Value, b: Value, c: Value, direction: str) -> Value | None:
    """Rounded `down`, `up` or towards `zero`. None if the CPU has no instruction for it."""
    operands = [value.any_nan for value in unify(a, b, c)]
    type, count, width = a.type, operands[0].count, 512 // a.type.bits
    if not target.has("avx512f") or (count != 1 and count % width):
        return None
    mode = constant({"down": 9, "up": 10, "zero": 11}[direction], U32)
    name = f"x86.avx512.vfmadd.p{'s' if type == F32 else 'd'}.512"
    pieces = [[each[at : at + width].broadcast(width) for each in operands] for at in range(0, count, width)]
    return concatenate([call_llvm(name, [*piece, mode], type, width) for piece in pieces])[:count]


def square_root(value: Value) -> Value:
    return intrinsic("sqrt", value)


def elementary(name: str, value: Value) -> Value:
    """`sin`, `cos`, `exp2` or `log2` from the C library: slow, and its last bit may depend on the host."""
    return intrinsic(name, value)


def copy_sign(magnitude: ValueLike, sign: ValueLike) -> Value:
    return intrinsic("copysign", magnitude, sign)


def floor(value: Value) -> Value:
    return intrinsic("floor", value)


def ceiling(value: Value) -> Value:
    return intrinsic("ceil", value)


def truncate(value: Value) -> Value:
    return intrinsic("trunc", value)


def round_to_even(value: Value) -> Value:
    return intrinsic("rint", value)


def is_nan(value: Value) -> Value:
    return value != value


def truncate_in_range(value: Value) -> Value:
    """A float as a signed integer of its width, faster than `to`. Out of range, the result is arbitrary."""
    whole = value.signed
    poisonable = current().expression(f"fptosi {value.typed_ir} to {whole.ir_type}")
    return emit(f"freeze {whole.ir_type} {poisonable}", whole.type, whole.count)


def widen_half(bits: Value) -> Value:
    """The f32 that equals the IEEE binary16 in a u16. A NaN keeps its sign and payload, and becomes quiet."""
    if target.has("f16c"):
        halves = bits.ir_type.replace("i16", "half")
        half = current().expression(f"bitcast {bits.typed_ir} to {halves}")
        return emit(f"fpext {halves} {half} to {F32.ir(bits.count)}", F32, bits.count)
    # Without the instruction LLVM would call a helper that is not there to link.
    magnitude = (bits & 0x7FFF).to(U32) << 13
    finite = (magnitude.view(F32) * 2.0**112).unsigned
    special = magnitude | where(magnitude > (0x7C00 << 13), 0x7FC00000, magnitude | 0x7F800000)
    return (where(magnitude >= (0x7C00 << 13), special, finite) | ((bits & 0x8000).to(U32) << 16)).view(F32)


def narrow_half(value: Value) -> Value | None:
    """The IEEE binary16 nearest to an f32, in a u16; None if the CPU has no instruction for it."""
    if not target.has("f16c"):
        return None
    halves = value.ir_type.replace("float", "half")
    half = current().expression(f"fptrunc {value.typed_ir} to {halves}")
    return emit(f"bitcast {halves} {half} to {U16.ir(value.count)}", U16, value.count)
