"""Arithmetic on numbers of many words, through each thread's carry flag.

The hardware subtracts by adding the complement, so after a subtraction the flag holds *no borrow*. That shows only if
one chain mixes additions and subtractions.
"""

from collections.abc import Callable
from typing import Any

from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.integer import mul, saturated, spread_of_product
from ptxemu.jit import S64
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Formula

_WIDE = {"u64 s64": Since(20, 4.3)}
_WORDS: dict[str, Any] = {"type": "u32 s32 u64 s64", "newer": _WIDE}
# The manual lists neither these nor `.sat`, but ptxas takes them.
_HALF_WORDS = "u16 s16"

Sum = Lanes | tuple[Lanes, Lanes]


def _chained(sources: str) -> Callable[..., str]:
    return lambda cc: f"{'d, %carry' if cc else 'd'} = {sources}, %carry"


def _add(a: Lanes, b: Lanes, carry: Lanes | bool, cc: bool, sat: bool = False) -> Sum:
    """With `cc`, also whether the sum, read as unsigned, wrapped around."""
    if sat:
        assert isinstance(carry, Lanes)
        return saturated(a.to(S64) + b.to(S64) + carry.to(S64))
    total = a + b + (carry.to(a.type) if isinstance(carry, Lanes) else carry)
    return (total, (total.unsigned < a.unsigned) | ((total == a) & carry)) if cc else total


@instruction("add.cc.type", "d, %carry = a, b", ptx=1.2, formula=Formula.SUM, **_WORDS)
@instruction("addc{.cc}.type", _chained("a, b"), ptx=1.2, **_WORDS)
@instruction("addc.type", "d = a, b, %carry", type=_HALF_WORDS, ptx=1.2)
@instruction("addc.sat.s32", "d = a, b, %carry", ptx=1.2)
def add_with_carry(a: Lanes, b: Lanes, carry: Lanes | bool = False, cc: bool = False, sat: bool = False) -> Sum:
    return _add(a, b, carry, cc, sat)


@instruction("sub.cc.type", "d, %carry = a, b", ptx=1.2, formula=Formula.DIFFERENCE, **_WORDS)
@instruction("subc{.cc}.type", _chained("a, b"), ptx=1.2, **_WORDS)
@instruction("subc.type", "d = a, b, %carry", type=_HALF_WORDS, ptx=1.2)
@instruction("subc.sat.s32", "d = a, b, %carry", ptx=1.2)
def subtract_with_borrow(a: Lanes, b: Lanes, carry: Lanes | bool = True, cc: bool = False, sat: bool = False) -> Sum:
    return _add(a, ~b, carry, cc, sat)


@instruction(
    "mad.part.cc.type", "d, %carry = a, b, c",
    part="lo hi", sm=20, ptx=3.0, formula=Formula.MULTIPLY_ADD, spread=spread_of_product, **_WORDS,
)  # fmt: skip
@instruction("madc.part{.cc}.type", _chained("a, b, c"), part="lo hi", sm=20, ptx=3.0, **_WORDS)
@instruction("madc.part.type", "d = a, b, c, %carry", part="lo", type=_HALF_WORDS, sm=20, ptx=3.0)
@instruction("madc.part.sat.s32", "d = a, b, c, %carry", part="hi", sm=20, ptx=3.0)
def multiply_add_with_carry(
    a: Lanes, b: Lanes, c: Lanes, part: str, carry: Lanes | bool = False, cc: bool = False
) -> Sum:
    """The hardware does not saturate here, even if asked to."""
    return _add(mul(a, b, part), c, carry, cc)
