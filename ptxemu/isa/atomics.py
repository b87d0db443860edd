"""Atomic operations. The lanes of a warp take their turns lowest first."""

from collections.abc import Callable
from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.load_store import NEWER, SCOPES, SHARED, with_policy
from ptxemu.isa.logic import BITWISE
from ptxemu.isa.types import PtxType
from ptxemu.jit import BOOL, Value, Variable, when, where
from ptxemu.machine.floats import arithmetic
from ptxemu.machine.floats.formats import DOUBLE, SINGLE, Format, format_named, widen
from ptxemu.machine.floats.rounding import Rounding, narrow
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access, float_sums
from ptxemu.machine.memory.rows import from_rows, to_rows
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Ordering, Use
from ptxemu.model.spaces import LOCAL_SLOT, SHARED_SLOT, SLOT_BITS, Address, Space
from ptxemu.model.state import WARP_SIZE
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
    warp: Warp, space: Space, semantics: str | None, scope: str | None, reduction: Reduction | None = None
) -> Ordering:
    if space not in _SHARED_SPACES:
        warp.traits.add(reduction or Trait.ORDERED)
    if warp.form.opcode == "atom":
        warp.poll(space)
    return Ordering(semantics or "relaxed", scope or "gpu")


def _by_lane(operand: AtomicValue) -> Callable[[Value], Value]:
    """Gives one lane's elements as a vector."""
    if not isinstance(operand, list):
        return (operand if operand.count == 1 else jit.Array.of(operand)).__getitem__
    rows, type = to_rows(operand), operand[0].type
    return lambda lane: jit.load(rows + lane * (type.size * len(operand)), type, len(operand))


def _in_turn(
    warp: Warp,
    address: Address,
    like: AtomicValue,
    update: Callable[[Value, Value], Value],
    ordering: Ordering,
    *,
    contended: bool = False,
    is_float_sum: bool = False,
) -> AtomicValue:
    """Replace each lane's memory with `update(old, lane)`, and return the old values, shaped `like` an operand.

    Other host threads can be at the same word only if it is `contended`: otherwise blocks run in order.
    """
    type, count = (like[0].type, len(like)) if isinstance(like, list) else (like.type, 1)
    size = type.size * count
    if address.space is Space.GENERIC:
        message = "an atomic needs global or shared memory, but {:#x} is a local address"
        warp.fault_if((address.value >> SLOT_BITS) == LOCAL_SLOT, faults.invalid_operand, message, address.value)
    located = access.locate(warp, address, size, Use.ATOMIC, ordering=ordering, never_local=True)
    rows, changes = jit.spill(jit.constant(0, type, WARP_SIZE * count)), Variable(jit.constant(False, BOOL))
    is_done = Variable(jit.constant(False, BOOL))
    if is_float_sum and isinstance(like, Value):
        is_done.value, changes.value = float_sums.add_plainly(located, like.broadcast(WARP_SIZE), warp.mask, rows)
    with when(~is_done.value, unlikely=is_float_sum):
        pointers = jit.Array.of(located)
        with jit.for_each_bit(warp.mask) as lane:
            old = Variable(jit.load(pointers[lane], type, count))
            if contended:
                with jit.forever() as retry:
                    expected = old.value
                    old.value = jit.compare_and_swap(pointers[lane], expected, update(expected, lane))
                    retry.exit_if(old.value == expected)
            else:
                jit.store(pointers[lane], new := update(old.value, lane))
                changes.value |= jit.any_of(new != old.value)
            jit.store(rows + lane * size, old.value)
    if not contended:
        warp.signal(address.space, changes.value)
    olds = from_rows(rows, type, count)
    return olds if isinstance(like, list) else olds[0]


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
    commutes = op in _COMMUTATIVE and not type.is_float and semantics in (None, "relaxed")
    ordering = _note_ordering(warp, a.space, semantics, scope, Reduction(op, type.name) if commutes else None)
    operand_of = _by_lane(b)

    def update(old: Value, lane: Value) -> Value:
        if not type.is_float:
            return INTEGER_UPDATES[op](old, operand_of(lane))
        format, in_shared = format_named(type.name), jit.constant(a.space in _SHARED_SPACES, BOOL)
        if noftz:
            in_shared = jit.constant(True, BOOL)  # That is where subnormals are kept anyway.
        elif a.space is Space.GENERIC:
            in_shared = (a.value[lane] >> SLOT_BITS) == SHARED_SLOT
        new = float_update(op, old.view(format.type), operand_of(lane).view(format.type), format, in_shared=in_shared)
        return new.view(old.type)

    contended, is_float_sum = commutes and a.space not in _SHARED_SPACES, isinstance(b, Value) and b.type.is_float
    return _in_turn(warp, a, b, update, ordering, contended=contended, is_float_sum=is_float_sum)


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

    return _in_turn(warp, a, new, update, _note_ordering(warp, a.space, semantics, scope))
