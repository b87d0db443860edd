"""Comparison and selection."""

import operator

from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.half import BFLOATS, HALVES, unpack
from ptxemu.isa.logic import BITWISE
from ptxemu.isa.types import BITS, FLOATS, INTEGERS, PtxType
from ptxemu.jit import constant, is_nan, where
from ptxemu.machine.floats.formats import flush, format_named
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Formula

_RELATIONS = {
    "eq": operator.eq, "ne": lambda a, b: (a < b) | (a > b) if a.type.is_float else a != b,
    "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge,
    "lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge,
}  # fmt: skip
_ORDERED = "eq ne lt le gt ge"
_ALLOWED = {
    "b": "eq ne",
    "s": _ORDERED,
    "u": f"{_ORDERED} lo ls hi hs",
    "f": f"{_ORDERED} equ neu ltu leu gtu geu num nan",
}
_EVERY = f"{_ALLOWED['f']} lo ls hi hs"
_COMBINERS = " ".join(BITWISE)
_PLAIN = f"{BITS} {INTEGERS} {FLOATS}"
_NEWER = {"f64": Since(13), HALVES: Since(53, 4.2), BFLOATS: Since(90, 7.8)}


def compare(relation: str, a: Lanes, b: Lanes) -> Lanes:
    """With a NaN, the relations that end in `u` hold, and the others do not: not even `ne`."""
    if relation in _RELATIONS:
        result: Lanes = _RELATIONS[relation](a, b)
        return result
    unordered = is_nan(a) | is_nan(b)
    if relation in ("nan", "num"):
        return unordered if relation == "nan" else ~unordered
    return unordered | compare(relation.removesuffix("u"), a, b)


def _outcomes(relation: str, a: Lanes, b: Lanes, type: PtxType, ftz: bool) -> list[Lanes]:
    """One, or for pairs that of the low halves and that of the high."""
    if not type.is_float or a.type.is_float:
        return [compare(relation, flush(a), flush(b)) if ftz else compare(relation, a, b)]
    holds = compare(relation, *unpack(type, a, b, ftz=ftz))
    return [holds[0::2], holds[1::2]] if type.name.endswith("x2") else [holds]


def _check(relation: str, type: PtxType, ftz: bool, dtype: PtxType | None = None) -> str | None:
    if relation not in _ALLOWED[type.kind].split():
        return f"a `.{type}` is compared with one of .{_ALLOWED[type.kind].replace(' ', ' .')}"
    if ftz and (type.name not in ("f32", "f16", "f16x2") or str(dtype) == "bf16"):
        return "`.ftz` is only for `.f32`, `.f16` and `.f16x2`"
    return None


def _sources(combine: str | None) -> str:
    return "a, b, c:pred" if combine else "a, b"


def _setp_operands(type: PtxType, combine: str | None) -> str:
    results = "p:pred" if type.name in ("f16", "bf16") else "p:pred|q:pred?"
    return f"{results} = {_sources(combine)}"


@instruction(
    "setp.relation{.combine}{.ftz}.type",
    _setp_operands,
    relation=_EVERY,
    combine=_COMBINERS,
    type=f"{_PLAIN} {HALVES} {BFLOATS}",
    newer=_NEWER,
    check=_check,
    sink=True,
)
def setp(
    a: Lanes, b: Lanes, type: PtxType, relation: str, combine: str | None, ftz: bool, c: Lanes | None = None
) -> tuple[Lanes, ...]:
    """The second result is the opposite outcome; for pairs, that of the high halves."""
    outcomes = _outcomes(relation, a, b, type, ftz)
    if type.name in _PLAIN.split():
        outcomes.append(~outcomes[0])
    return tuple(BITWISE[combine](holds, c) if combine else holds for holds in outcomes)


def _set_operands(combine: str | None) -> str:
    return f"d:dtype = {_sources(combine)}"


def set_value(
    a: Lanes,
    b: Lanes,
    type: PtxType,
    dtype: PtxType,
    relation: str,
    combine: str | None,
    ftz: bool,
    c: Lanes | None = None,
) -> Lanes:
    """True is 1.0 in a float and all ones in an integer. Pairs set each half of the result."""
    outcomes = _outcomes(relation, a, b, type, ftz)
    width = dtype.bits // len(outcomes)
    true = format_named(dtype.name).one_bits if dtype.is_float else (1 << width) - 1
    result = constant(0, dtype.lanes).unsigned
    for index, holds in enumerate(outcomes):
        combined = BITWISE[combine](holds, c) if combine else holds
        result |= where(combined, constant(true << (index * width), result.type), 0)
    return result.view(dtype.lanes)


for _results, _compared, _version in (
    ("u32 s32 f32", _PLAIN, 1.0),
    ("f16 bf16", f"{_PLAIN} f16", 4.2),
    ("u16 s16 u32 s32", "f16", 6.5),
    ("u16 s16 u32 s32 bf16", "bf16", 7.8),
    ("f16x2", "f16x2", 4.2),
    ("u32 s32", "f16x2", 6.5),
    ("u32 s32 bf16x2", "bf16x2", 7.8),
):
    instruction(
        "set.relation{.combine}{.ftz}.dtype.type",
        _set_operands,
        relation=_EVERY,
        combine=_COMBINERS,
        dtype=_results,
        type=_compared,
        ptx=_version,
        newer=_NEWER,
        check=_check,
    )(set_value)


@instruction("selp.type", "d = a, b, c:pred", type=_PLAIN, newer=_NEWER, formula=Formula.CHOICE)
def selp(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return where(c, a, b)


@instruction("slct.type.ctype", "d = a, b, c:ctype", type=_PLAIN, ctype="s32", newer=_NEWER)
@instruction("slct{.ftz}.type.ctype", "d = a, b, c:ctype", type=_PLAIN, ctype="f32", newer=_NEWER)
def slct(a: Lanes, b: Lanes, c: Lanes, ftz: bool = False) -> Lanes:
    return where((flush(c) if ftz else c) >= 0, a, b)
