"""Atomic operations. `machine/memory/updates.py` has the lanes take their turns."""

from collections.abc import Callable, Hashable
from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.load_store import NEWER, SCOPES, SHARED, check_mmio_scope, with_policy
from ptxemu.isa.logic import BITWISE
from ptxemu.isa.types import PtxType
from ptxemu.jit import U32, Value, where
from ptxemu.machine.floats.formats import format_named
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory import access
from ptxemu.machine.memory.updates import AtomicValue, by_lane, float_update, in_turn, sum_floats
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Ordering, Use
from ptxemu.model.spaces import LOCAL_SLOT, SHARED_SLOT, SLOT_BITS, Address, Space
from ptxemu.model.state import ALL_LANES
from ptxemu.model.traits import Reduction, Trait
from ptxemu.runtime import faults

INTEGER_UPDATES: dict[str, Callable[[Value, Value], Value]] = {
    **BITWISE,
    "add": lambda old, b: old + b,
    "min": jit.minimum,
    "max": jit.maximum,
    "inc": lambda old, b: where(old >= b, 0, old + 1),
    "dec": lambda old, b: where((old == 0) | (old > b), b, old - 1),
    "exch": lambda old, b: b,
}
_COMMUTATIVE = ("add", "min", "max", "and", "or", "xor")
_SHARED_SPACES = (Space.SHARED, Space.CLUSTER)


def _note_ordering(
    warp: Warp, space: Space, semantics: str | None, scope: str | None, trait: Hashable = Trait.ORDERED
) -> Ordering:
    if space not in _SHARED_SPACES:
        warp.traits.add(trait)
    if warp.form.opcode == "atom":
        warp.poll(space)
    return Ordering(semantics or "relaxed", scope or "gpu")


def _locate(warp: Warp, address: Address, like: AtomicValue, ordering: Ordering) -> Lanes:
    if address.space is Space.GENERIC:
        message = "an atomic needs global or shared memory, but {:#x} is a local address"
        warp.fault_if((address.value >> SLOT_BITS) == LOCAL_SLOT, faults.invalid_operand, message, address.value)
    size = like[0].type.size * len(like) if isinstance(like, list) else like.type.size
    return access.locate(warp, address, size, Use.ATOMIC, ordering=ordering, never_local=True)


def _lanes_in_shared(a: Address, noftz: bool) -> Value:
    """With `noftz` all count as such, since that is where subnormals are kept anyway."""
    if a.space is Space.GENERIC and not noftz:
        return lane_set((a.value >> SLOT_BITS) == SHARED_SLOT)
    return jit.constant(ALL_LANES if noftz or a.space in _SHARED_SPACES else 0, U32)


def _sum_of_floats(warp: Warp, a: Address, b: Lanes, semantics: str | None, scope: str | None, noftz: bool) -> Lanes:
    can_wait = a.space is Space.GLOBAL and semantics in (None, "relaxed") and not noftz
    ordering = _note_ordering(warp, a.space, semantics, scope, Trait.SUMS_FLOATS if can_wait else Trait.ORDERED)
    pointers = _locate(warp, a, b, ordering)
    return sum_floats(warp, a, pointers, b, _lanes_in_shared(a, noftz), can_wait=can_wait)


def atom(
    warp: Warp,
    a: Address,
    b: AtomicValue,
    op: str,
    type: PtxType,
    semantics: str | None,
    scope: str | None,
    noftz: bool = False,
) -> AtomicValue:
    if isinstance(b, Value) and b.type.is_float:
        return _sum_of_floats(warp, a, b, semantics, scope, noftz)
    commutes = op in _COMMUTATIVE and not type.is_float and semantics in (None, "relaxed")
    ordering = _note_ordering(warp, a.space, semantics, scope, Reduction(op, type.name) if commutes else Trait.ORDERED)
    operand_of, shared_lanes = by_lane(b), _lanes_in_shared(a, noftz)

    def update(old: Value, lane: Value) -> Value:
        if not type.is_float:
            return INTEGER_UPDATES[op](old, operand_of(lane))
        format, in_shared = format_named(type.name), ((shared_lanes >> lane) & 1) != 0
        new = float_update(op, old.view(format.type), operand_of(lane).view(format.type), format, in_shared=in_shared)
        return new.view(old.type)

    contended = commutes and a.space not in _SHARED_SPACES
    olds, changes = in_turn(_locate(warp, a, b, ordering), warp.mask, b, update, contended=contended)
    if not contended:
        warp.signal(a.space, changes)
    return olds


def red(
    warp: Warp,
    a: Address,
    b: AtomicValue,
    op: str,
    type: PtxType,
    semantics: str | None,
    scope: str | None,
    noftz: bool = False,
) -> None:
    atom(warp, a, b, op, type, semantics, scope, noftz)


def _check(op: str, type: PtxType, space: Space, scope: str | None, L2__cache_hint: bool = False) -> str | Since | None:
    if L2__cache_hint and space in _SHARED_SPACES:
        return "cache hints are for global memory"
    if type.bits == 128 and scope == "sys":
        return Since(90, 8.4)
    is_wide = type.bits == 64
    if is_wide and op not in ("add", "exch", "cas"):
        return Since(32, 3.1)
    if space is Space.GENERIC or (is_wide and space is Space.SHARED):
        return Since(20, 2.0)
    return Since(12, 1.2) if is_wide or space is Space.SHARED else None


def _acts(op: str) -> Act:
    return Act.UPDATES | Act.REPLACES if op == "exch" else Act.UPDATES


_NEWER = {
    **NEWER,
    "cta gpu sys": Since(60, 5.0),
    "f32": Since(20, 2.0),
    "f64": Since(60, 5.0),
    "f16x2": Since(60, 6.2),
    "f16 b16": Since(70, 6.3),
    "bf16 bf16x2": Since(90, 7.8),
    "v2 v4 v8": Since(90, 8.1),
    "b128": Since(90, 8.3),
}
_COMMON: dict[str, Any] = {
    "scope": SCOPES, "space": f"global {SHARED}", "newer": _NEWER, "check": _check, "sm": 11, "acts": _acts
}  # fmt: skip
_ATOM: dict[str, Any] = {**_COMMON, "semantics": "relaxed acquire release acq_rel", "sink": True, "ptx": 1.1}
_RED: dict[str, Any] = {**_COMMON, "semantics": "relaxed release", "ptx": 1.2}


def _declare(ops: str, types: str, *, vec: str = "", noftz_since: Since | None = None) -> None:
    """`atom`, and `red`, which is the same with no result."""
    noftz = ".noftz" if "f16" in types or noftz_since else ""
    vector = ".vec" if vec else ""
    modifiers = f"{{.semantics}}{{.scope}}{{.space}}.op{noftz}{{.L2::cache_hint}}{vector}.type"
    d, b = ("{d*vec}", "{b*vec}") if vec else ("d", "b")
    choices: dict[str, Any] = {"op": ops, "type": types} | ({"vec": vec, "space": "global"} if vec else {})
    choices |= noftz_since._asdict() if noftz_since else {}

    def hinted(operands: str) -> Callable[..., str]:
        return lambda L2__cache_hint: with_policy(operands, L2__cache_hint)

    instruction(f"atom{modifiers}", hinted(f"{d} = [a], {b}"), **_ATOM | choices)(atom)
    if ops != "exch":
        instruction(f"red{modifiers}", hinted(f"[a], {b}"), **_RED | choices)(red)


_declare("exch", "b32 b64 b128")
_declare("and or xor", "b32 b64")
_declare("inc dec", "u32")
_declare("min max", "u32 s32 u64 s64")
_declare("add", "u32 s32 u64 f32 f64")
_declare("add", "f16 bf16 f16x2 bf16x2")
_declare("add", "f32", vec="v2 v4")
_declare("add", "f32", noftz_since=Since(90, 9.4))
_declare("add", "f32", vec="v2 v4", noftz_since=Since(90, 9.4))
_declare("add min max", "f16 bf16", vec="v2 v4 v8")
_declare("add min max", "f16x2 bf16x2", vec="v2 v4")


@instruction(
    "atom{.semantics}{.scope}{.space}.op.type", "d = [a], expected, new", op="cas", type="b16 b32 b64 b128", **_ATOM
)
def compare_and_swap(
    warp: Warp, a: Address, expected: AtomicValue, new: AtomicValue, semantics: str | None, scope: str | None
) -> AtomicValue:
    expected_of, new_of = by_lane(expected), by_lane(new)

    def update(old: Value, lane: Value) -> Value:
        return where(jit.reduce("or", old ^ expected_of(lane)) == 0, new_of(lane), old)

    pointers = _locate(warp, a, new, _note_ordering(warp, a.space, semantics, scope))
    olds, changes = in_turn(pointers, warp.mask, new, update)
    warp.signal(a.space, changes)
    return olds


# Nothing can wait for it, so it may as well be done at once.
instruction(
    "red.async{.mmio}.semantics.scope{.space}.op.type", "[a], b",
    semantics="release", scope="gpu sys", space="global", op="add", type="u32 s32 u64 s64",
    check=check_mmio_scope, sm=100, ptx=8.7, acts=Act.UPDATES,
)(red)  # fmt: skip
