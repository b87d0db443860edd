"""Comparison and selection."""

import operator

from ptxemu.isa.declaration import instruction
from ptxemu.isa.logic import BITWISE
from ptxemu.isa.types import BITS, FLOATS, INTEGERS, UNSIGNED
from ptxemu.jit import is_nan, where
from ptxemu.machine.warp import Lanes

_RELATIONS = {
    "eq": operator.eq, "ne": lambda a, b: (a < b) | (a > b),
    "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge,
    "lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge,
}  # fmt: skip
_ORDERED = "eq ne lt le gt ge"


def compare(relation: str, a: Lanes, b: Lanes) -> Lanes:
    if relation in _RELATIONS:
        result: Lanes = _RELATIONS[relation](a, b)
        return result
    unordered = is_nan(a) | is_nan(b)
    if relation in ("nan", "num"):
        return unordered if relation == "nan" else ~unordered
    return unordered | compare(relation.removesuffix("u"), a, b)


def _setp_operands(combine: str | None) -> str:
    return "p:pred|q:pred? = a, b" + ", c:pred" * bool(combine)


@instruction("setp.relation{.combine}.type", _setp_operands, relation="eq ne", combine=list(BITWISE), type=BITS)
@instruction("setp.relation{.combine}.type", _setp_operands, relation=_ORDERED, combine=list(BITWISE), type=INTEGERS)
@instruction(
    "setp.relation{.combine}.type", _setp_operands, relation="lo ls hi hs", combine=list(BITWISE), type=UNSIGNED
)
@instruction(
    "setp.relation{.combine}.type",
    _setp_operands,
    relation=f"{_ORDERED} equ neu ltu leu gtu geu num nan",
    combine=list(BITWISE),
    type=FLOATS,
)
def setp(a: Lanes, b: Lanes, relation: str, combine: str | None, c: Lanes | None = None) -> tuple[Lanes, Lanes]:
    holds = compare(relation, a, b)
    return (BITWISE[combine](holds, c), BITWISE[combine](~holds, c)) if combine else (holds, ~holds)


@instruction("selp.type", "d = a, b, c:pred", type=f"{BITS} {INTEGERS} {FLOATS}")
def selp(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return where(c, a, b)
