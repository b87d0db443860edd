"""Integer vectors that are one scalar plus a known pattern, such as `base + 4 * lane`.

Arithmetic that keeps that form is done on the scalar alone. Anything else falls back on the whole vector.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ptxemu.jit.deferred import Deferred
from ptxemu.jit.emitter import current
from ptxemu.jit.types import POINTER, Type, signed
from ptxemu.jit.values import Value, ValueLike, coerce, constant, low_zeros, vector

_Operator = Callable[[Any, Any], Any]
"""It takes Python numbers and values alike."""


class Affine(Deferred):
    """`base + offsets`, wrapping. The first offset is 0, and the low `zero_bits` of the base are known to be."""

    def __init__(self, base: Value, offsets: tuple[int, ...], zero_bits: int) -> None:
        super().__init__(base.type, len(offsets))
        self.base, self.offsets, self.zero_bits = base, offsets, zero_bits

    def compute(self) -> Value:
        known = _known_elements(self)
        return vector(known, self.type) if known else self.base + vector(self.offsets, self.type)

    def __add__(self, other: ValueLike) -> Value:
        if isinstance(other, Value) and other.type is POINTER:
            return Value.__add__(other, self)
        return _linear(operator.add, self, other) if _has_form(other) else super().__add__(other)

    def __sub__(self, other: ValueLike) -> Value:
        return _linear(operator.sub, self, other) if _has_form(other) else super().__sub__(other)

    def __rsub__(self, other: ValueLike) -> Value:
        return _linear(operator.sub, other, self) if _has_form(other) else Value.__sub__(coerce(other, self.type), self)

    def __mul__(self, other: ValueLike) -> Value:
        if (factor := _literal(other)) is None:
            return super().__mul__(other)
        return affine(
            self.base * factor, (offset * factor for offset in self.offsets), self.zero_bits + low_zeros(factor)
        )

    def __lshift__(self, amount: Value | int) -> Value:
        places = _literal(amount)
        if places is not None and 0 <= places < self.type.bits:
            return self * (1 << places)
        return super().__lshift__(amount)

    def __rshift__(self, amount: Value | int) -> Value:
        places = _literal(amount)
        if places is not None and 0 <= places < self.type.bits:
            if known := _known_elements(self):
                return _constants((element >> places for element in known), self.type)
            if places == self.type.bits - 1 and self._guess_is_index():
                return constant(0, self.type)  # Compilers take the sign in order to divide by a power of two.
            if self._is_carry_free():
                return affine(self.base >> places, (each >> places for each in self.offsets), self.zero_bits - places)
        return super().__rshift__(amount)

    def __floordiv__(self, other: ValueLike) -> Value:
        places = self._places_of(other)
        return super().__floordiv__(other) if places is None else self >> places

    def __mod__(self, other: ValueLike) -> Value:
        places = self._places_of(other)
        return super().__mod__(other) if places is None else self & ((1 << places) - 1)

    def __and__(self, other: ValueLike) -> Value:
        mask = _literal(other)
        if mask is not None and self.base.literal is None and self._is_carry_free():
            kept = ((mask % (1 << self.type.bits)) >> self.zero_bits) << self.zero_bits
            base = self.base & kept if kept else constant(0, self.type)
            return affine(base, (offset & mask for offset in self.offsets), low_zeros(kept))
        return self._bitwise(operator.and_, other)

    def __or__(self, other: ValueLike) -> Value:
        return self._bitwise(operator.or_, other)

    def __xor__(self, other: ValueLike) -> Value:
        return self._bitwise(operator.xor, other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def view(self, type: Type) -> Value:
        return self.to(type) if type.is_integer and type.bits == self.type.bits else super().view(type)

    def to(self, type: Type) -> Value:
        if not type.is_integer:
            return super().to(type)
        if known := _known_elements(self):
            return _constants(known, type)
        if type.bits > self.type.bits and not self._is_carry_free():
            # Widening keeps the pattern only if no element has wrapped around.
            low, high = self.type.lowest - min(self.offsets), self.type.highest - max(self.offsets)
            if (assume := current().assume) is None:
                return super().to(type)
            assume((self.base >= low) & (self.base <= high))
        return affine(self.base.to(type), self.offsets, self.zero_bits)

    def _guess_is_index(self) -> bool:
        """Whether it may be assumed that no element has its top bit set."""
        assume, highest = current().assume, signed(self.type.bits).highest
        if assume is None or max(self.offsets) - min(self.offsets) > highest:
            return False
        assume((self.base + min(self.offsets)).unsigned <= highest - (max(self.offsets) - min(self.offsets)))
        return True

    def _places_of(self, divisor: ValueLike) -> int | None:
        """The shift that divides by it, if there is one."""
        number = _literal(divisor)
        if number is None or number <= 0 or number.bit_count() != 1:
            return None
        return low_zeros(number) if not self.type.is_signed or self._guess_is_index() else None

    def _is_carry_free(self) -> bool:
        """Whether the offsets lie wholly in the base's zero bits, and below the sign."""
        return min(self.offsets) >= 0 and max(self.offsets) < (1 << min(self.zero_bits, self.type.bits - 1))

    def _bitwise(self, operation: _Operator, other: ValueLike) -> Value:
        if _has_form(other):
            sides = [_split_low_bits(_parts(each, self)) for each in (self, other)]
            (left, low_left, room_left), (right, low_right, room_right) = sides
            low = [operation(a, b) for a, b in zip(low_left, low_right, strict=True)]
            room = min(room_left, room_right)
            if left.literal is not None and right.literal is not None:
                return _constants(low, self.type)
            if all(0 <= each < (1 << room) for each in low_left + low_right):
                base = coerce(operation(left, right), self.type)
                return _normalised(base, low, room)
        return coerce(operation(self.compute(), other.compute() if isinstance(other, Affine) else other), self.type)


def affine(base: Value, offsets: Iterable[int], zero_bits: int = 0) -> Value:
    """`base + offsets`, which is just a scalar if the offsets are all the same."""
    return _normalised(base, list(offsets), zero_bits)


@contextmanager
def assuming(check: Callable[[Value], None] | None) -> Iterator[None]:
    """Lets affine arithmetic rest on conditions. `check(condition)` must emit code that goes elsewhere if one fails."""
    emitter = current()
    outer, emitter.assume = emitter.assume, check
    yield
    emitter.assume = outer


class _Parts(NamedTuple):
    base: Value
    offsets: tuple[int, ...]
    zero_bits: int


def _normalised(base: Value, offsets: list[int], zero_bits: int) -> Value:
    type, first = base.type, offsets[0]
    if base.literal is not None:
        base, zero_bits = base + first, 0
    elif first:
        base, zero_bits = base + first, min(zero_bits, low_zeros(first))
    lowest = signed(type.bits).lowest
    relative = tuple((offset - first - lowest) % (1 << type.bits) + lowest for offset in offsets)
    zero_bits = min(max(zero_bits, base.zero_bits), type.bits)
    if any(relative):
        return Affine(base, relative, zero_bits)
    return base if zero_bits == base.zero_bits else Value(base.ir, type, 1, None, zero_bits)


def _constants(elements: Iterable[int], type: Type) -> Value:
    return affine(constant(0, type), elements)


def _has_form(operand: ValueLike) -> bool:
    return isinstance(operand, Affine) or not isinstance(operand, Value) or operand.count == 1


def _parts(operand: ValueLike, like: Affine) -> _Parts:
    value = coerce(operand, like.type)
    if isinstance(value, Affine):
        return _Parts(value.base, value.offsets, value.zero_bits)
    return _Parts(value, (0,) * like.count, value.zero_bits)


def _split_low_bits(parts: _Parts) -> tuple[Value, list[int], int]:
    """A literal base is moved into the offsets, where it may fit in the other operand's zero bits."""
    base, offsets, zero_bits = parts
    if base.literal is None:
        return base, list(offsets), zero_bits
    return constant(0, base.type), [int(base.literal) + offset for offset in offsets], base.type.bits


def _linear(operation: _Operator, left: ValueLike, right: ValueLike) -> Value:
    like = left if isinstance(left, Affine) else right
    assert isinstance(like, Affine)
    a, b = _parts(left, like), _parts(right, like)
    return affine(operation(a.base, b.base), map(operation, a.offsets, b.offsets), min(a.zero_bits, b.zero_bits))


def _literal(operand: ValueLike) -> int | None:
    number = operand.literal if isinstance(operand, Value) else operand
    return None if number is None else int(number)


def _known_elements(value: Affine) -> list[int]:
    if value.base.literal is None:
        return []
    return [int(constant(value.base.literal + offset, value.type).literal or 0) for offset in value.offsets]
