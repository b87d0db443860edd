"""Integer arithmetic."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.movement import pack, unpack
from ptxemu.isa.types import INTEGERS, SIGNED, PtxType
from ptxemu.jit import S32, maximum, minimum, where
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Formula, Spread, Unspecified

_PAIRS, _FOURS = "u16x2 s16x2", "u8x4 s8x4"
_OF_SM_120: dict[str, Any] = {"sm": "107f 120f", "ptx": 9.2}
_BY_ZERO = Unspecified("a division by zero", lambda b: b == 0)


def _widened(a: Lanes) -> Lanes:
    return a.to(a.type.resized(2 * a.type.bits))


def saturated(wide: Lanes) -> Lanes:
    """An s64 as the nearest s32."""
    return jit.clamp_to(wide, S32).to(S32)


def _on_elements(operation: Callable[..., Lanes], type: PtxType, *operands: Lanes) -> Lanes:
    elements = ([part.view(type.element.lanes) for part in unpack(each, type.count)] for each in operands)
    return pack(list(map(operation, *elements)))


def _in_range(operation: Callable[[Lanes, Lanes], Lanes], a: Lanes, b: Lanes, sat: bool) -> Lanes:
    if not sat:
        return operation(a, b)
    return jit.clamp_to(operation(_widened(a).signed, _widened(b).signed), a.type).to(a.type)


def spread_of_product(part: str) -> Spread:
    """Every bit of the factors can reach every bit of the high half."""
    return Spread.SMEAR if part == "hi" else Spread.PRODUCT


@instruction("add.type", "d = a, b", type=INTEGERS, formula=Formula.SUM, spread=Spread.CARRY)
@instruction("add.sat.s32", "d = a, b", formula=Formula.SUM)
@instruction("add.sat.u32", "d = a, b", formula=Formula.SUM, **_OF_SM_120)
def add(a: Lanes, b: Lanes, sat: bool = False) -> Lanes:
    return _in_range(operator.add, a, b, sat)


@instruction("add.type", "d = a, b", type=_PAIRS, sm=90, ptx=8.0, formula=Formula.SUM)
@instruction("add.sat.type", "d = a, b", type=_PAIRS, **_OF_SM_120)
@instruction("add{.sat}.type", "d = a, b", type=_FOURS, **_OF_SM_120)
def add_packed(a: Lanes, b: Lanes, type: PtxType, sat: bool = False) -> Lanes:
    return _on_elements(functools.partial(add, sat=sat), type, a, b)


@instruction("sub.type", "d = a, b", type=INTEGERS, formula=Formula.DIFFERENCE, spread=Spread.CARRY)
@instruction("sub.sat.s32", "d = a, b", formula=Formula.DIFFERENCE)
def sub(a: Lanes, b: Lanes, sat: bool = False) -> Lanes:
    return _in_range(operator.sub, a, b, sat)


@instruction("sub{.sat}.type", "d = a, b", type=_FOURS, **_OF_SM_120)
def sub_packed(a: Lanes, b: Lanes, type: PtxType, sat: bool) -> Lanes:
    return _on_elements(functools.partial(sub, sat=sat), type, a, b)


@instruction("clmad.part.u64", "d = a, b, c", part="lo hi", sm=80, ptx=9.3)
def clmad(a: Lanes, b: Lanes, c: Lanes, part: str) -> Lanes:
    """Multiplication and addition without carries."""
    total = jit.Variable(c.broadcast(max(a.count, b.count, c.count)))
    with jit.for_range(64) as bit:
        total.value ^= where(((a >> bit) & 1) != 0, b << bit if part == "lo" else b >> (64 - bit), 0)
    return total.value


@instruction("mul.part.type", "d = a, b", part="lo hi", type=INTEGERS, spread=spread_of_product)
@instruction("mul.part.type", "d:wide = a, b", part="wide", type="u16 u32 s16 s32", spread=spread_of_product)
def mul(a: Lanes, b: Lanes, part: str) -> Lanes:
    if part == "wide":
        return _widened(a) * _widened(b)
    return a * b if part == "lo" else jit.multiply_high(a, b)


@instruction(
    "mad.part.type", "d = a, b, c", part="lo hi", type=INTEGERS, formula=Formula.MULTIPLY_ADD, spread=spread_of_product
)
@instruction(
    "mad.part.type", "d:wide = a, b, c:wide",
    part="wide", type="u16 u32 s16 s32", formula=Formula.MULTIPLY_ADD, spread=spread_of_product,
)  # fmt: skip
@instruction("mad.part.sat.s32", "d = a, b, c", part="hi", formula=Formula.MULTIPLY_ADD)
def mad(a: Lanes, b: Lanes, c: Lanes, part: str, sat: bool = False) -> Lanes:
    return add(mul(a, b, part), c, sat)


@instruction("mul24.part.type", "d = a, b", part="lo hi", type="u32 s32")
def mul24(a: Lanes, b: Lanes, part: str) -> Lanes:
    product = _widened(jit.bit_field(a, 0, 24)) * _widened(jit.bit_field(b, 0, 24))
    return (product if part == "lo" else product >> 16).to(a.type)


@instruction("mad24.part.type", "d = a, b, c", part="lo hi", type="u32 s32")
@instruction("mad24.part.sat.s32", "d = a, b, c", part="hi")
def mad24(a: Lanes, b: Lanes, c: Lanes, part: str, sat: bool = False) -> Lanes:
    return add(mul24(a, b, part), c, sat)


@instruction("sad.type", "d = a, b, c", type=INTEGERS)
def sad(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return c + where(a < b, b - a, a - b)


@instruction("div.type", "d = a, b", type=INTEGERS, unspecified=_BY_ZERO)
def div(a: Lanes, b: Lanes) -> Lanes:
    """Division by zero gives all ones, on the hardware and in `Lanes` alike."""
    return a // b


@instruction("rem.type", "d = a, b", type=INTEGERS, unspecified=_BY_ZERO)
def rem(a: Lanes, b: Lanes) -> Lanes:
    return a % b


@instruction("abs.type", "d = a", type=SIGNED)
def absolute(a: Lanes) -> Lanes:
    return abs(a)


@instruction("neg.type", "d = a", type=SIGNED, spread=Spread.CARRY)
def neg(a: Lanes) -> Lanes:
    return -a


@instruction("neg.s8x4", "d = a", **_OF_SM_120)
def neg_packed(a: Lanes, type: PtxType) -> Lanes:
    return _on_elements(neg, type, a)


@instruction("min.type", "d = a, b", type=f"{INTEGERS} {_PAIRS}", newer={_PAIRS: Since(90, 8.0)})
@instruction("min.relu.type", "d = a, b", type="s32 s16x2", sm=90, ptx=8.0)
@instruction("min.type", "d = a, b", type=_FOURS, **_OF_SM_120)
@instruction("min.relu.s8x4", "d = a, b", **_OF_SM_120)
def least(a: Lanes, b: Lanes, type: PtxType, relu: bool = False) -> Lanes:
    return _extreme(minimum, a, b, type, relu)


@instruction("max.type", "d = a, b", type=f"{INTEGERS} {_PAIRS}", newer={_PAIRS: Since(90, 8.0)})
@instruction("max.relu.type", "d = a, b", type="s32 s16x2", sm=90, ptx=8.0)
@instruction("max.type", "d = a, b", type=_FOURS, **_OF_SM_120)
@instruction("max.relu.s8x4", "d = a, b", **_OF_SM_120)
def greatest(a: Lanes, b: Lanes, type: PtxType, relu: bool = False) -> Lanes:
    return _extreme(maximum, a, b, type, relu)


def _extreme(choose: Callable[[Lanes, Lanes], Lanes], a: Lanes, b: Lanes, type: PtxType, relu: bool) -> Lanes:
    def chosen(x: Lanes, y: Lanes) -> Lanes:
        return maximum(choose(x, y), 0) if relu else choose(x, y)

    return _on_elements(chosen, type, a, b) if type.count > 1 else chosen(a, b)


@instruction("dp4a.atype.btype", "d:u32 = a:atype, b:btype, c:u32", atype="u32 s32", btype="u32 s32", sm=61, ptx=5.0)
def dp4a(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return _dot(_elements(a, 4), _elements(b, 4), c)


@instruction(
    "dp2a.part.atype.btype",
    "d:u32 = a:atype, b:btype, c:u32",
    part="lo hi",
    atype="u32 s32",
    btype="u32 s32",
    sm=61,
    ptx=5.0,
)
def dp2a(a: Lanes, b: Lanes, c: Lanes, part: str) -> Lanes:
    return _dot(_elements(a, 2), _elements(b, 4)[slice(2) if part == "lo" else slice(2, 4)], c)


def _elements(word: Lanes, count: int) -> list[Lanes]:
    """The parts of a word, each extended by the word's signedness."""
    width = 32 // count
    return [jit.bit_field(word, width * index, width).unsigned for index in range(count)]


def _dot(left: list[Lanes], right: list[Lanes], start: Lanes) -> Lanes:
    return sum((a * b for a, b in zip(left, right, strict=True)), start)
