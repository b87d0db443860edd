"""The video instructions: arithmetic on the bytes and half words of registers, one at a time or side by side.

Current GPUs lack most of them, and ptxas writes each out as a sequence of other instructions. For the scalar ones that
sequence departs from the manual in the places noted below. The bits here are the hardware's.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ptxemu import jit
from ptxemu.isa.bit_fields import clamp_or_wrap
from ptxemu.isa.declaration import instruction
from ptxemu.isa.types import PtxType
from ptxemu.jit import S32, S64, U32, U64, Type, maximum, minimum, where
from ptxemu.machine.lanes import Lanes

Operation = Callable[[Lanes, Lanes], Lanes]

_OPERATIONS: dict[str, Operation] = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": minimum,
    "vmax": maximum,
}
_RELATIONS = "eq ne lt le gt ge"
_WORD = "u32 s32"
_SOURCES: dict[str, Any] = {"atype": _WORD, "btype": _WORD}


class _Field(NamedTuple):
    position: int
    width: int

    def read(self, word: Lanes, type: Type) -> Lanes:
        """It is extended according to the word's signedness."""
        return jit.bit_field(word, self.position, self.width).to(type)

    def write(self, word: Lanes, value: Lanes) -> Lanes:
        mask = ((1 << self.width) - 1) << self.position
        return (word.to(U32) & ~mask) | ((value.to(U32) << self.position) & mask)


def _compared(relation: str, a: Lanes, b: Lanes) -> Lanes:
    holds: Lanes = getattr(operator, relation)(a, b)
    return holds.to(a.type)


# Scalar instructions. Sources are widened to s64, which holds every intermediate result.

_FIELDS = {None: _Field(0, 32), "h0": _Field(0, 16), "h1": _Field(16, 16)}
_FIELDS |= {f"b{index}": _Field(8 * index, 8) for index in range(4)}


def _check_selectors(*selectors: str | None) -> str | None:
    unknown = [selector for selector in selectors if selector not in _FIELDS]
    return f"`.{unknown[0]}` is not one of .b0 .b1 .b2 .b3 .h0 .h1" if unknown else None


def _check_scalar(
    d_selector: str | None, a_selector: str | None, b_selector: str | None, second: str | None, c: bool | None = True
) -> str | None:
    if d_selector and second:
        return "a result cannot both have a selector and go through a second operation"
    if (d_selector or second) and not c:
        return "it needs a fourth operand"
    return _check_selectors(d_selector, a_selector, b_selector)


_SCALAR: dict[str, Any] = {"second": "add min max", "check": _check_scalar, "sm": 20, "ptx": 2.0}
_SCALAR_OPERANDS = "d:u32 = a:atype, b:btype, c:dtype?"


def _finish(value: Lanes, c: Lanes | None, second: str | None, d_selector: str | None) -> Lanes:
    """Combine a result with c, or merge it into c."""
    if c is None or not (second or d_selector):
        return value.to(U32)
    if d_selector:
        # For `.h1` the hardware merges the upper half of the result, and not the lower.
        return _FIELDS[d_selector].write(c, value >> 16 if d_selector == "h1" else value)
    # With an unsigned c, a negative result counts as huge.
    wide = S64 if c.type.is_signed else U64
    return _OPERATIONS[f"v{second}"](value.to(wide), c.to(wide)).to(U32)


def _declare_scalar(opcode: str) -> None:
    @instruction(f"{opcode}.dtype.atype.btype{{.sat}}{{.second}}", _SCALAR_OPERANDS, dtype=_WORD, **_SOURCES, **_SCALAR)
    def arithmetic(
        a: Lanes, b: Lanes, c: Lanes | None, dtype: PtxType, sat: bool, second: str | None,
        d_selector: str | None, a_selector: str | None, b_selector: str | None,
    ) -> Lanes:  # fmt: skip
        value = _OPERATIONS[opcode](_FIELDS[a_selector].read(a, S64), _FIELDS[b_selector].read(b, S64))
        if sat and d_selector:
            # A negative value saturates to the top of a byte or a half word.
            value = minimum(value.unsigned, dtype.lanes.resized(_FIELDS[d_selector].width).highest)
        elif sat:
            # An unsigned word saturates only at zero.
            value = jit.clamp_to(value, S32) if dtype.is_signed else maximum(value, 0)
        if second and opcode in ("vadd", "vsub"):
            value = value.to(S32)
        return _finish(value, c, second, d_selector)


def _declare_shift(opcode: str, shift: Operation) -> None:
    @instruction(
        f"{opcode}.dtype.atype.btype{{.sat}}.mode{{.second}}",
        _SCALAR_OPERANDS,
        dtype=_WORD, atype=_WORD, btype="u32", mode="clamp wrap", **_SCALAR,
    )  # fmt: skip
    def shifted(
        a: Lanes, b: Lanes, c: Lanes | None, dtype: PtxType, sat: bool, mode: str, second: str | None,
        d_selector: str | None, a_selector: str | None, b_selector: str | None,
    ) -> Lanes:  # fmt: skip
        value = shift(_FIELDS[a_selector].read(a, S64), clamp_or_wrap(_FIELDS[b_selector].read(b, U32), mode))
        if sat:
            # Only 34 bits are kept, and they saturate to a word whatever the selector.
            value = jit.clamp_to(jit.bit_field(value, 0, 34), dtype.lanes).to(S32)
        return _finish(value, c, second, d_selector)


for _opcode in _OPERATIONS:
    _declare_scalar(_opcode)
_declare_shift("vshl", operator.lshift)
_declare_shift("vshr", operator.rshift)


@instruction(
    "vset.atype.btype.relation{.second}",
    "d:u32 = a:atype, b:btype, c:atype?",
    relation=_RELATIONS, **_SOURCES, **_SCALAR,
)  # fmt: skip
def vset(
    a: Lanes, b: Lanes, c: Lanes | None, relation: str, second: str | None,
    d_selector: str | None, a_selector: str | None, b_selector: str | None,
) -> Lanes:  # fmt: skip
    """On the hardware c is signed if a is."""
    holds = _compared(relation, _FIELDS[a_selector].read(a, S64), _FIELDS[b_selector].read(b, S64))
    return _finish(holds, c, second, d_selector)


def _check_vmad(
    po: bool, a_selector: str | None, b_selector: str | None, a_negated: bool, b_negated: bool, c_negated: bool
) -> str | None:
    if po + (a_negated != b_negated) + c_negated > 1:
        return "`.po`, a negated product and a negated addend exclude each other"
    return _check_selectors(a_selector, b_selector)


@instruction(
    "vmad.dtype.atype.btype{.po}{.sat}{.scale}",
    "d:u32 = a:atype, b:btype, c:s32",
    dtype=_WORD, atype=_WORD, btype=_WORD, scale="shr7 shr15", check=_check_vmad, sm=20, ptx=2.0,
)  # fmt: skip
def vmad(
    a: Lanes, b: Lanes, c: Lanes, po: bool, sat: bool, scale: str | None,
    a_selector: str | None, b_selector: str | None, a_negated: bool, b_negated: bool, c_negated: bool,
) -> Lanes:  # fmt: skip
    """The hardware reads all three words as signed, even those declared unsigned."""
    product = _FIELDS[a_selector].read(a, S32).to(S64) * _FIELDS[b_selector].read(b, S32).to(S64)
    total = (-product if a_negated != b_negated else product) + (-c.to(S64) if c_negated else c.to(S64)) + po
    signed = a.type.is_signed or b.type.is_signed or a_negated != b_negated or c_negated
    if scale:
        total = ((total if signed else total.unsigned) >> int(scale.removeprefix("shr"))).signed
    return (jit.clamp_to(total, S32 if signed else U32) if sat else total).to(U32)


# SIMD instructions. A selector lists elements from the highest down, out of the pair of words b:a.


def _average(a: Lanes, b: Lanes) -> Lanes:
    """Halves round away from zero."""
    return (a + b + where(a + b >= 0, jit.constant(1, S32), 0)) >> 1


class _Elements(NamedTuple):
    """How a word is cut up."""

    letter: str
    per_word: int

    def field(self, index: int) -> _Field:
        width = 32 // self.per_word
        return _Field(index % self.per_word * width, width)

    def indices(self, selector: str | None, first: int = 0) -> list[int]:
        return [int(digit) for digit in selector[:0:-1]] if selector else [*range(first, first + self.per_word)]

    def read(self, a: Lanes, b: Lanes, type: Type, indices: list[int]) -> list[Lanes]:
        return [self.field(index).read((a if index < self.per_word else b).view(type), S32) for index in indices]

    def check(self, d_selector: str | None, sources: list[str | None]) -> str | None:
        digits = "76543210"[-2 * self.per_word :]
        masks = (itertools.combinations(digits[self.per_word :], size + 1) for size in range(self.per_word))
        if d_selector and d_selector not in (self.letter + "".join(mask) for mask in itertools.chain(*masks)):
            return f"`.{d_selector}` does not list elements of the result, highest first"
        for selector in filter(None, sources):
            if selector[0] != self.letter or len(selector) != 1 + self.per_word or selector[1:].strip(digits):
                return f"`.{selector}` is not `.{self.letter}` and {self.per_word} digits from 0 to {digits[0]}"
        return None


def _declare_simd(opcode: str, operation: Operation | None, elements: _Elements) -> None:
    """With no operation, it compares."""

    def check(
        d_selector: str | None, a_selector: str | None, b_selector: str | None, add: bool,
        a_literal: int | None, b_literal: int | None, c_literal: int | None, sat: bool = False,
    ) -> str | None:  # fmt: skip
        if sat and add:
            return "`.sat` and `.add` exclude each other"
        if (a_literal, b_literal, c_literal) != (None, None, None):
            return "its operands must be registers"
        return elements.check(d_selector, [a_selector, b_selector])

    modifiers = "dtype.atype.btype{.sat}" if operation else "atype.btype.relation"

    @instruction(
        f"{opcode}{elements.per_word}.{modifiers}{{.add}}",
        "d:u32 = a:atype, b:btype, c:u32",
        dtype=_WORD, atype=_WORD, btype=_WORD, relation=_RELATIONS, check=check, sm=30, ptx=3.0,
    )  # fmt: skip
    def simd(
        a: Lanes, b: Lanes, c: Lanes, add: bool, d_selector: str | None, a_selector: str | None, b_selector: str | None,
        dtype: PtxType | None = None, sat: bool = False, relation: str = "",
    ) -> Lanes:  # fmt: skip
        left = elements.read(a, b, a.type, elements.indices(a_selector))
        right = elements.read(a, b, b.type, elements.indices(b_selector, elements.per_word))
        for index in elements.indices(d_selector):
            field, pair = elements.field(index), (left[index], right[index])
            value = operation(*pair) if operation else _compared(relation, *pair)
            if sat and dtype:
                value = jit.clamp_to(value, dtype.lanes.resized(field.width))
            c = c + value.unsigned if add else field.write(c, value)
        return c


for _opcode, _operation in (*_OPERATIONS.items(), ("vavrg", _average), ("vset", None)):
    _declare_simd(_opcode, _operation, _Elements("h", 2))
    _declare_simd(_opcode, _operation, _Elements("b", 4))
