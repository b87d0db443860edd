"""Typed values whose operators emit native code.

A value is a scalar or a vector. Scalars and Python numbers broadcast against vectors, so one function serves both.
Every operation is total: no input, in any lane, is poison or a crash.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ptxemu.jit.emitter import current
from ptxemu.jit.types import BOOL, F64, POINTER, S64, U32, U64, Type, signed, unsigned

ValueLike: TypeAlias = "Value | int | float"

_FLOAT_COMPARISONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_FOLDED: dict[str, Callable[[Any, Any], int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul,
    "and": operator.and_, "or": operator.or_, "xor": operator.xor,
}  # fmt: skip


class Value:
    """`count` elements of `type`. `literal` is the Python number, if that is known.

    Of an integer scalar, the low `zero_bits` are known to be zero.
    """

    __slots__ = ("count", "ir", "literal", "type", "zero_bits")

    def __init__(
        self, ir: str, type: Type, count: int = 1, literal: int | float | None = None, zero_bits: int = 0
    ) -> None:
        self.ir = ir
        self.type = type
        self.count = count
        self.literal = literal
        self.zero_bits = zero_bits

    @property
    def ir_type(self) -> str:
        return self.type.ir(self.count)

    @property
    def typed_ir(self) -> str:
        return f"{self.ir_type} {self.ir}"

    @property
    def any_nan(self) -> Value:
        """The same value, for a use that cannot tell one NaN from another."""
        return self

    def __repr__(self) -> str:
        return f"Value({self.type} x {self.count})"

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until run time: use `where` or `when`")

    __hash__ = object.__hash__

    # Arithmetic. Integers wrap; floats round to nearest even; a pointer plus an integer moves by bytes.

    def __add__(self, other: ValueLike) -> Value:
        if self.type is POINTER:
            offset = other.to(S64) if isinstance(other, Value) else constant(other, S64)
            text = f"getelementptr i8, {self.typed_ir}, {offset.typed_ir}"
            return emit(text, POINTER, max(self.count, offset.count))
        return _binary("fadd" if self.type.is_float else "add", self, other)

    def __sub__(self, other: ValueLike) -> Value:
        return _binary("fsub" if self.type.is_float else "sub", self, other)

    def __mul__(self, other: ValueLike) -> Value:
        return _binary("fmul" if self.type.is_float else "mul", self, other)

    def __truediv__(self, other: ValueLike) -> Value:
        return _binary("fdiv", self, other)

    def __floordiv__(self, other: ValueLike) -> Value:
        """Truncates towards zero, as C does. Division by zero gives all ones."""
        return _divide("div", self, other)

    def __mod__(self, other: ValueLike) -> Value:
        return _divide("rem", self, other)

    def __neg__(self) -> Value:
        return emit(f"fneg {self.typed_ir}", self.type, self.count) if self.type.is_float else 0 - self

    def __abs__(self) -> Value:
        return intrinsic("fabs", self) if self.type.is_float else where(self < 0, -self, self)

    def __and__(self, other: ValueLike) -> Value:
        return _binary("and", self, other)

    def __or__(self, other: ValueLike) -> Value:
        return _binary("or", self, other)

    def __xor__(self, other: ValueLike) -> Value:
        return _binary("xor", self, other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, amount: Value | int) -> Value:
        """The amount is any integer type, read as unsigned. A shift by the width or more empties the value."""
        return _shift("shl", self, amount)

    def __rshift__(self, amount: Value | int) -> Value:
        return _shift("ashr" if self.type.is_signed else "lshr", self, amount)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __rsub__(self, other: int | float) -> Value:
        return constant(other, self.type) - self

    def __rtruediv__(self, other: float) -> Value:
        return constant(other, self.type) / self

    def __rlshift__(self, other: int) -> Value:
        return constant(other, self.type) << self

    def __rrshift__(self, other: int) -> Value:
        return constant(other, self.type) >> self

    # Comparisons. With a NaN, all are false but `!=`.

    def __eq__(self, other: ValueLike) -> Value:  # type: ignore[override]
        return _compare("eq", self, other)

    def __ne__(self, other: ValueLike) -> Value:  # type: ignore[override]
        return _compare("ne", self, other)

    def __lt__(self, other: ValueLike) -> Value:
        return _compare("lt", self, other)

    def __le__(self, other: ValueLike) -> Value:
        return _compare("le", self, other)

    def __gt__(self, other: ValueLike) -> Value:
        return _compare("gt", self, other)

    def __ge__(self, other: ValueLike) -> Value:
        return _compare("ge", self, other)

    # Conversions

    def to(self, type: Type) -> Value:
        """The same number in another type. Integers wrap; float to integer truncates, saturates and makes NaN 0."""
        source = self.type
        if type == source:
            return self
        if type is BOOL:
            return self != 0
        if isinstance(self.literal, int) and type.is_integer:
            return constant(self.literal, type, self.count)
        if source.is_float and type.is_float:
            return self._cast("fpext" if type.bits > source.bits else "fptrunc", type)
        if source.is_float:
            whole = self._cast("fptosi" if type.is_signed else "fptoui", type)
            whole = where(self <= float(type.lowest), type.lowest, where(self != self, 0, whole))
            return where(self >= float(type.highest + 1), type.highest, whole)
        if type.is_float:
            return self._cast("sitofp" if source.is_signed else "uitofp", type)
        if type.bits == source.bits:
            return self.view(type)
        resized = self._cast("trunc" if type.bits < source.bits else "sext" if source.is_signed else "zext", type)
        resized.zero_bits = min(self.zero_bits, type.bits)
        return resized

    def view(self, type: Type) -> Value:
        """The same bits as another type. If the widths differ, so does the count; element 0 is the low end."""
        if type == self.type:
            return self
        if POINTER in (type, self.type):
            return self._cast("inttoptr" if type is POINTER else "ptrtoint", type)
        if type.bits == self.type.bits and type.is_integer and self.type.is_integer:
            return Value(self.ir, type, self.count, None, self.zero_bits) if self.literal is None else self.to(type)
        count = self.count * self.type.bits // type.bits
        return emit(f"bitcast {self.typed_ir} to {type.ir(count)}", type, count)

    @property
    def unsigned(self) -> Value:
        return self.view(unsigned(self.type.bits))

    @property
    def signed(self) -> Value:
        return self.view(signed(self.type.bits))

    def _cast(self, operation: str, type: Type) -> Value:
        return emit(f"{operation} {self.typed_ir} to {type.ir(self.count)}", type, self.count)

    # Elements

    def broadcast(self, count: int) -> Value:
        if self.count == count:
            return self
        if self.count != 1:
            raise TypeError(f"{self} cannot broadcast to {count} elements")
        if self.literal is not None:
            return constant(self.literal, self.type, count)
        first = emit(f"insertelement {self.type.ir(count)} poison, {self.typed_ir}, i32 0", self.type, count)
        text = f"shufflevector {first.typed_ir}, {first.ir_type} poison, {U32.ir(count)} zeroinitializer"
        return emit(text, self.type, count)

    def __getitem__(self, index: Value | int | slice | Sequence[int]) -> Value:
        """One element, or those of a slice or list. A run-time index wraps; a scalar is every element of itself."""
        if self.count == 1:
            return self
        if isinstance(index, Value):
            index = index.to(U32) % self.count
            return emit(f"extractelement {self.typed_ir}, {index.typed_ir}", self.type)
        if isinstance(index, int):
            return emit(f"extractelement {self.typed_ir}, i32 {range(self.count)[index]}", self.type)
        picks = range(self.count)[index] if isinstance(index, slice) else index
        if len(picks) == 1:
            return self[int(picks[0])]
        text = f"shufflevector {self.typed_ir}, {self.ir_type} poison, {vector(picks, U32).typed_ir}"
        return emit(text, self.type, len(picks))

    __iter__ = None


def emit(text: str, type: Type, count: int = 1) -> Value:
    return Value(current().expression(text), type, count)


def constant(number: int | float, type: Type, count: int = 1) -> Value:
    if type.is_float:
        number = struct.unpack("f", struct.pack("f", number))[0] if type.bits == 32 else float(number)
        text = "0x" + struct.pack(">d", number).hex()
    elif isinstance(number, float):
        raise TypeError(f"{number} is not a {type}")
    else:
        number = (int(number) - type.lowest) % (1 << type.bits) + type.lowest
        text = str(number)
        if type is POINTER:
            text = f"inttoptr (i64 {number} to ptr)" if number else "null"
    zero_bits = min(low_zeros(int(number)), type.bits) if type.is_integer and count == 1 else 0
    return Value(text if count == 1 else f"splat ({type.ir()} {text})", type, count, number, zero_bits)


def low_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1 if number else 64


def vector(numbers: Sequence[int] | Sequence[float], type: Type) -> Value:
    """A constant with the given elements."""
    if len(numbers) == 1:
        return constant(numbers[0], type)
    return Value(f"<{', '.join(constant(number, type).typed_ir for number in numbers)}>", type, len(numbers))


def coerce(operand: ValueLike, type: Type) -> Value:
    """A Python number takes the type; a value must have it already."""
    if not isinstance(operand, Value):
        return constant(operand, type)
    if operand.type != type:
        raise TypeError(f"expected {type}, not {operand.type}")
    return operand


def unify(*operands: ValueLike) -> list[Value]:
    """The operands at one type and count."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    if not values:
        raise TypeError("one operand must be a value, to give the type: use `constant`")
    count = max(value.count for value in values)
    return [coerce(operand, values[0].type).broadcast(count) for operand in operands]


def where(condition: Value | bool, then: ValueLike, otherwise: ValueLike) -> Value:
    """Choose element by element. Both sides are computed."""
    a, b = unify(then, otherwise)
    if not isinstance(condition, Value):
        return a if condition else b
    if coerce(condition, BOOL).count > 1:
        a, b = a.broadcast(condition.count), b.broadcast(condition.count)
    return emit(f"select {condition.typed_ir}, {a.typed_ir}, {b.typed_ir}", a.type, a.count)


def intrinsic(name: str, *operands: ValueLike, flags: int = 0) -> Value:
    """An element-wise LLVM intrinsic. `flags` counts its trailing "is poison" arguments, which are all false."""
    values = unify(*operands)
    type, count = values[0].type, values[0].count
    return call_llvm(f"{name}.{type.mangled(count)}", [*values, *[constant(False, BOOL)] * flags], type, count)


def call_llvm(name: str, operands: Sequence[Value], type: Type, count: int = 1) -> Value:
    """Any LLVM intrinsic that has a result, by its full name."""
    return Value(current().call(f"llvm.{name}", type.ir(count), as_arguments(operands)), type, count)


def as_arguments(values: Sequence[Value]) -> list[tuple[str, str]]:
    return [(value.ir_type, value.ir) for value in values]


def _binary(operation: str, left: ValueLike, right: ValueLike) -> Value:
    a, b = (value.any_nan for value in unify(left, right))
    is_scalar = a.type.is_integer and a.count == 1
    if is_scalar and a.literal is not None and b.literal is not None and operation in _FOLDED:
        return constant(_FOLDED[operation](a.literal, b.literal), a.type)
    result = emit(f"{operation} {a.typed_ir}, {b.ir}", a.type, a.count)
    if is_scalar:
        result.zero_bits = min(_zero_bits_of(operation, a, b), a.type.bits)
    return result


def _zero_bits_of(operation: str, a: Value, b: Value) -> int:
    if operation in ("add", "sub", "or", "xor"):
        return min(a.zero_bits, b.zero_bits)
    if operation == "and":
        return max(a.zero_bits, b.zero_bits)
    if operation == "mul":
        return a.zero_bits + b.zero_bits
    if operation == "shl":
        return a.zero_bits + max(int(b.literal or 0), 0)
    return a.zero_bits if operation in ("lshr", "ashr") and a.zero_bits == a.type.bits else 0


def _compare(relation: str, left: ValueLike, right: ValueLike) -> Value:
    a, b = (value.any_nan for value in unify(left, right))
    if a.type.is_float:
        test = f"fcmp {_FLOAT_COMPARISONS[relation]}"
    elif relation in ("eq", "ne"):
        test = f"icmp {relation}"
    else:
        test = f"icmp {'s' if a.type.is_signed else 'u'}{relation}"
    return emit(f"{test} {a.typed_ir}, {b.ir}", BOOL, a.count)


def _divide(operation: str, dividend: Value, divisor: ValueLike) -> Value:
    operation = ("s" if dividend.type.is_signed else "u") + operation
    divisor = coerce(divisor, dividend.type)
    if divisor.literal is not None and divisor.literal > 0:
        return _binary(operation, dividend, divisor)
    traps = divisor == 0
    if dividend.type.is_signed:
        traps |= (dividend == dividend.type.lowest) & (divisor == -1)
    safe = where(traps, 1, divisor)
    if max(dividend.count, divisor.count) == 1 or dividend.type.bits > 32:
        return where(divisor == 0, -1, _binary(operation, dividend, safe))
    # CPUs divide vectors of floats only. In f64, a quotient of such numbers never rounds to the next integer.
    ratio = dividend.to(F64) / safe.to(F64)
    conversion = "fptosi" if dividend.type.is_signed else "fptoui"
    quotient = emit(f"{conversion} {ratio.typed_ir} to {dividend.type.ir(ratio.count)}", dividend.type, ratio.count)
    return where(divisor == 0, -1, quotient if operation.endswith("div") else dividend - quotient * safe)


def _shift(operation: str, value: Value, amount: Value | int) -> Value:
    width = value.type.bits
    amount = amount.unsigned if isinstance(amount, Value) else constant(amount, U64)
    if amount.literal is not None and amount.literal < width:
        if isinstance(value.literal, int) and value.type.is_integer:
            shift = operator.lshift if operation == "shl" else operator.rshift
            return constant(shift(value.literal, int(amount.literal)), value.type, value.count)
        return _binary(operation, value, amount.to(value.type))
    if operation == "ashr":
        return _binary(operation, value, intrinsic("umin", amount, width - 1).to(value.type))
    return where(amount < width, _binary(operation, value, amount.to(value.type)), 0)
