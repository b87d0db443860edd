"""Atomic operations. The lanes of a warp take their turns lowest first."""

from collections.abc import Callable
from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.load_store import NEWER, SCOPES, SHARED, with_policy
from ptxemu.isa.logic import BITWISE
from ptxemu.isa.types import PtxType
from ptxemu.jit import POINTER, Value, Variable, where
from ptxemu.machine import access
from ptxemu.machine.observer import Ordering, Use
from ptxemu.machine.spaces import Address, Space
from ptxemu.machine.state import WARP_SIZE
from ptxemu.machine.warp import Lanes, Reduction, Trait, Warp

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
_INTEGER_TYPES = {"and or xor": "b32 b64", "add": "u32 s32 u64", "inc dec": "u32", "min max": "u32 s32 u64 s64"}

_QUALIFIERS = "{.semantics}{.scope}{.space}.op{.L2::cache_hint}"
_COMMON: dict[str, Any] = {
    "scope": SCOPES,
    "space": f"global {SHARED}",
    "newer": {**NEWER, "cta gpu sys": Since(60, 5.0), "b16": Since(70, 6.3)},
    "sm": 11,
    "ptx": 1.1,
}
_ATOM: dict[str, Any] = {**_COMMON, "semantics": "relaxed acquire release acq_rel", "sink": True}


def _hinted(operands: str) -> Callable[..., str]:
    return lambda L2__cache_hint: with_policy(operands, L2__cache_hint)


def atomically(
    warp: Warp, address: Address, type: jit.Type, update: Callable[[Value, Value], Value], ordering: Ordering
) -> Lanes:
    """Replace each lane's word with `update(old, lane)`, and return the old ones. It is atomic on the host too."""
    pointers = jit.Array(jit.spill(access.locate(warp, address, type.size, Use.ATOMIC, ordering=ordering)), POINTER)
    results = jit.Array(jit.spill(jit.constant(0, type, WARP_SIZE)), type)
    with jit.for_each_bit(warp.mask) as lane:
        old = Variable(jit.load(pointers[lane], type))
        if address.space in (Space.SHARED, Space.CLUSTER):
            jit.store(pointers[lane], update(old.value, lane))
        else:
            with jit.forever() as retry:
                expected = old.value.unsigned
                found = jit.compare_and_swap(pointers[lane], expected, update(old.value, lane).unsigned)
                old.value = found.view(type)
                retry.exit_if(found == expected)
        results[lane] = old.value
    return jit.load(results.pointer, type, WARP_SIZE)


def note_ordering(
    warp: Warp, space: Space, semantics: str | None, scope: str | None, reduction: Reduction | None
) -> Ordering:
    if space in (Space.GLOBAL, Space.GENERIC):
        warp.traits.add(reduction if reduction and semantics in (None, "relaxed") else Trait.ORDERED)
    if warp.form.opcode == "atom":
        warp.poll(space)
    return Ordering(semantics or "relaxed", scope or "gpu")


@instruction(f"atom{_QUALIFIERS}.type", _hinted("d = [a], b"), op="exch", type="b32 b64", **_ATOM)
def atom(warp: Warp, a: Address, b: Lanes, op: str, type: PtxType, semantics: str | None, scope: str | None) -> Lanes:
    ordering = note_ordering(warp, a.space, semantics, scope, Reduction(op, type.name) if op in _COMMUTATIVE else None)
    return atomically(warp, a, b.type, lambda old, lane: INTEGER_UPDATES[op](old, b[lane]), ordering)


def red(warp: Warp, a: Address, b: Lanes, op: str, type: PtxType, semantics: str | None, scope: str | None) -> None:
    atom(warp, a, b, op, type, semantics, scope)


for _ops, _types in _INTEGER_TYPES.items():
    instruction(f"atom{_QUALIFIERS}.type", _hinted("d = [a], b"), op=_ops, type=_types, **_ATOM)(atom)
    instruction(
        f"red{_QUALIFIERS}.type", _hinted("[a], b"), op=_ops, type=_types, semantics="relaxed release", **_COMMON
    )(red)


@instruction("atom{.semantics}{.scope}{.space}.cas.type", "d = [a], expected, new", type="b16 b32 b64", **_ATOM)
def compare_and_swap(
    warp: Warp, a: Address, expected: Lanes, new: Lanes, semantics: str | None, scope: str | None
) -> Lanes:
    ordering = note_ordering(warp, a.space, semantics, scope, None)
    return atomically(warp, a, new.type, lambda old, lane: where(old == expected[lane], new[lane], old), ordering)
