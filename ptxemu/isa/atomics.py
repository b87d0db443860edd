"""Atomic operations. The lanes of a warp take their turns lowest first."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.load_store import NEWER, SCOPES, SHARED, check_mmio_scope, with_policy
from ptxemu.isa.logic import BITWISE
from ptxemu.isa.types import PtxType
from ptxemu.jit import BOOL, U32, Type, Value, Variable, where
from ptxemu.machine.floats import arithmetic
from ptxemu.machine.floats.formats import DOUBLE, SINGLE, Format, format_named, format_of, widen
from ptxemu.machine.floats.rounding import Rounding, narrow
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory import access, float_sums
from ptxemu.machine.memory.ordered_sums import OrderedSums, unless_logged
from ptxemu.machine.memory.rows import from_rows, to_rows
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Ordering, Use
from ptxemu.model.spaces import LOCAL_SLOT, SHARED_SLOT, SLOT_BITS, Address, Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE, LoggedSum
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

AtomicValue = Lanes | list[Lanes]
"""A vector and a b128 are lists."""


def float_update(op: str, old: Value, b: Value, format: Format, *, in_shared: Value) -> Value:
    """Shared memory is updated by a loop of ordinary instructions, and global memory by the L2 cache's own adder."""
    if format == SINGLE:
        kept, flushed = (arithmetic.add(old, b, Rounding.NEAREST, ftz) for ftz in (False, True))
        return where(in_shared, kept, flushed)
    if format == DOUBLE:
        total = arithmetic.add(b, old, Rounding.NEAREST, False)
        # The cache passes a NaN on as it is, even a signalling one.
        return where(in_shared, total, where(jit.is_nan(b), b, where(jit.is_nan(old), old, total)))
    old, b = widen(old, format), widen(b, format)
    return narrow(old + b if op == "add" else arithmetic.extreme(old, b, larger=op == "max", keep_nan=False), format)


def _note_ordering(
    warp: Warp, space: Space, semantics: str | None, scope: str | None, trait: Hashable = Trait.ORDERED
) -> Ordering:
    if space not in _SHARED_SPACES:
        warp.traits.add(trait)
    if warp.form.opcode == "atom":
        warp.poll(space)
    return Ordering(semantics or "relaxed", scope or "gpu")


def _by_lane(operand: AtomicValue) -> Callable[[Value], Value]:
    """Gives one lane's elements as a vector."""
    if not isinstance(operand, list):
        return (operand if operand.count == 1 else jit.Array.of(operand)).__getitem__
    rows, type = to_rows(operand), operand[0].type
    return lambda lane: jit.load(rows + lane * (type.size * len(operand)), type, len(operand))


def _locate(warp: Warp, address: Address, like: AtomicValue, ordering: Ordering) -> Lanes:
    if address.space is Space.GENERIC:
        message = "an atomic needs global or shared memory, but {:#x} is a local address"
        warp.fault_if((address.value >> SLOT_BITS) == LOCAL_SLOT, faults.invalid_operand, message, address.value)
    size = like[0].type.size * len(like) if isinstance(like, list) else like.type.size
    return access.locate(warp, address, size, Use.ATOMIC, ordering=ordering, never_local=True)


def _in_turn(
    pointers: Lanes, mask: Value, like: AtomicValue, update: Callable[[Value, Value], Value], *, contended: bool = False
) -> tuple[AtomicValue, Value]:
    """Replace each lane's memory with `update(old, lane)`.

    Returns the old values, shaped `like` an operand, and whether any has changed. Other host threads can be at
    the same word only if it is `contended`: otherwise blocks take turns.
    """
    type, count = (like[0].type, len(like)) if isinstance(like, list) else (like.type, 1)
    targets, rows = jit.Array.of(pointers), jit.spill(jit.constant(0, type, WARP_SIZE * count))
    changes = Variable(jit.constant(False, BOOL))
    with jit.for_each_bit(mask) as lane:
        old = Variable(jit.load(targets[lane], type, count))
        if contended:
            with jit.forever() as retry:
                expected = old.value
                old.value = jit.compare_and_swap(targets[lane], expected, update(expected, lane))
                retry.exit_if(old.value == expected)
        else:
            jit.store(targets[lane], new := update(old.value, lane))
            changes.value |= jit.any_of(new != old.value)
        jit.store(rows + lane * (type.size * count), old.value)
    olds = from_rows(rows, type, count)
    return olds if isinstance(like, list) else olds[0], changes.value


@jit.routine
def _add_floats(pointers: Lanes, mask: Value, addends: Lanes, shared_lanes: Value) -> tuple[AtomicValue, Value]:
    """As `_in_turn`, for one f32 or f64 a lane."""
    with float_sums.added_plainly(pointers, mask, addends) as outcome:
        jit.leave(outcome)

    def update(old: Value, lane: Value) -> Value:
        return float_update("add", old, addends[lane], format_of(old), in_shared=((shared_lanes >> lane) & 1) != 0)

    return _in_turn(pointers, mask, addends, update)


@functools.cache
def _logged_sum(type: Type) -> jit.Compiled:
    def carry_out(entry: LoggedSum) -> None:
        addends = jit.load(entry.address_of("addends"), type, WARP_SIZE)
        _add_floats(entry.pointers, entry.lanes, addends, jit.constant(0, U32))

    return jit.draft(carry_out, [LoggedSum]).compile()


def _lanes_in_shared(a: Address, noftz: bool) -> Value:
    """With `noftz` all count as such, since that is where subnormals are kept anyway."""
    if a.space is Space.GENERIC and not noftz:
        return lane_set((a.value >> SLOT_BITS) == SHARED_SLOT)
    return jit.constant(ALL_LANES if noftz or a.space in _SHARED_SPACES else 0, U32)


def _sum_of_floats(warp: Warp, a: Address, b: Lanes, semantics: str | None, scope: str | None, noftz: bool) -> Lanes:
    can_wait = a.space is Space.GLOBAL and semantics in (None, "relaxed") and not noftz
    ordering = _note_ordering(warp, a.space, semantics, scope, Trait.SUMS_FLOATS if can_wait else Trait.ORDERED)
    pointers, olds = _locate(warp, a, b, ordering), Variable(jit.constant(0, b.type, WARP_SIZE))
    may_be_logged = can_wait and OrderedSums in warp.hooks
    with unless_logged(warp, a, pointers, b, _logged_sum(b.type)) if may_be_logged else contextlib.nullcontext():
        found, changes = _add_floats(pointers, warp.mask, b.broadcast(WARP_SIZE), _lanes_in_shared(a, noftz))
        assert isinstance(found, Value)
        olds.value = found
        warp.signal(a.space, changes)
    return olds.value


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
    operand_of, shared_lanes = _by_lane(b), _lanes_in_shared(a, noftz)

    def update(old: Value, lane: Value) -> Value:
        if not type.is_float:
            return INTEGER_UPDATES[op](old, operand_of(lane))
        format, in_shared = format_named(type.name), ((shared_lanes >> lane) & 1) != 0
        new = float_update(op, old.view(format.type), operand_of(lane).view(format.type), format, in_shared=in_shared)
        return new.view(old.type)

    contended = commutes and a.space not in _SHARED_SPACES
    olds, changes = _in_turn(_locate(warp, a, b, ordering), warp.mask, b, update, contended=contended)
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
    expected_of, new_of = _by_lane(expected), _by_lane(new)

    def update(old: Value, lane: Value) -> Value:
        return where(jit.reduce("or", old ^ expected_of(lane)) == 0, new_of(lane), old)

    pointers = _locate(warp, a, new, _note_ordering(warp, a.space, semantics, scope))
    olds, changes = _in_turn(pointers, warp.mask, new, update)
    warp.signal(a.space, changes)
    return olds


# Nothing can wait for it, so it may as well be done at once.
instruction(
    "red.async{.mmio}.semantics.scope{.space}.op.type", "[a], b",
    semantics="release", scope="gpu sys", space="global", op="add", type="u32 s32 u64 s64",
    check=check_mmio_scope, sm=100, ptx=8.7, acts=Act.UPDATES,
)(red)  # fmt: skip
