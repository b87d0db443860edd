"""The filter's idea: one number for each granule of memory, its *stamp*, says enough of who has touched it.

    |  time  | warp | who | lane | HELD | DIRTY |

A block's time moves on at each of its barriers, and a warp's also at `bar.warp.sync`. In global memory each block has
a range of times to itself. So a stamp shows whether it is another block's, or *settled* (a barrier has come since), or
*passed* (a `bar.warp.sync` of its own warp has), or recent. `who` is one writer, one reader, several lanes of a warp,
or several warps of a block.

A read replaces the stamp of the write before it, so two flags remember what that write still forbids. DIRTY keeps
other blocks out for good, and HELD keeps other warps out until the next barrier.

Barriers are the only order that it knows. Whatever else orders two accesses, they are suspect.
"""

from __future__ import annotations

from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, where
from ptxemu.observers.filter.state import (
    BY_BLOCK,
    BY_READER,
    BY_WARP,
    BY_WRITER,
    DIRTY,
    GRID_READ,
    GRID_UPDATED,
    HELD,
    IN_FLIGHT,
    LANE_SHIFT,
    UNDEFINED,
    UNTOUCHED,
    WARP_SHIFT,
    Deed,
)

# Where `who` is more than one lane, the lane's field says what they did.
_WARP_WROTE, _WARP_READ = BY_WARP, BY_WARP | (1 << LANE_SHIFT)
_BLOCK_READ, _BLOCK_UPDATED, _BLOCK_WROTE = (BY_BLOCK | (number << LANE_SHIFT) for number in range(3))


class Now(NamedTuple):
    """A warp's place in time. `base` is its time and its number, as a stamp has them."""

    start: Value
    floor: Value
    end: Value
    base: Value
    tick: Value
    is_global: bool

    @property
    def written(self) -> int:
        """The flags that a write leaves. No other block sees shared memory, so there DIRTY is left to `twins.py`."""
        return HELD | DIRTY if self.is_global else HELD


class Ruling(NamedTuple):
    is_harmless: Value
    stamp: Value


class _Relation:
    """How some stamps stand to a warp, and to one lane of it for each."""

    def __init__(self, old: Value, now: Now, lane: Value) -> None:
        self.own = now.base | (lane << LANE_SHIFT)
        first = now.floor + BY_WARP  # Stamps of the whole block lie below it.
        is_same_warp = ((old ^ now.base) & (now.tick - (1 << WARP_SHIFT))) == 0
        self.is_settled = _within(old, now.start, now.floor)
        self.is_passed = is_same_warp & _within(old, first, jit.maximum(now.base, first))
        self.is_own = (old | (BY_WRITER ^ BY_READER) | HELD | DIRTY) == (self.own | BY_WRITER | HELD | DIRTY)
        self.is_warps_read = _within(old, now.base + _WARP_READ, now.base + BY_WRITER)
        self.is_untouched = old == UNTOUCHED if now.is_global else jit.constant(False, BOOL)


def judge(deed: Deed, old: Value, now: Now, lane: Value, several: Value) -> Ruling:
    """Whether an access to granules with these stamps is surely in no race, and reads nothing undefined.

    Each granule is touched by one `lane`, unless by `several`.
    """
    relation = _Relation(old, now, lane)
    match deed:
        case Deed.READ:
            return _read(old, now, relation, several)
        case Deed.LONE_READ:
            return Ruling(_read(old, now, relation, several).is_harmless, old)
        case Deed.CACHED_READ:
            is_harmless, stamp = _read(old, now, relation, several)
            return Ruling(is_harmless & ((old & DIRTY) == 0) & now.is_global, stamp)
        case Deed.LATE_READ:
            # It is not followed to its end, so nobody may write there again.
            return Ruling((old & DIRTY) == 0, jit.constant(GRID_READ, U32, old.count))
        case Deed.WRITE:
            return _write(old, now, relation, several)
        case Deed.TWIN_WRITE:
            is_harmless, stamp = _write(old, now, relation, several)
            is_first = relation.is_settled | (old == UNDEFINED)
            return Ruling(is_harmless, stamp | where(is_first, DIRTY, where(relation.is_own, old & DIRTY, 0)))
        case Deed.LATE_WRITE:
            return Ruling(_write(old, now, relation, several).is_harmless, jit.constant(IN_FLIGHT, U32, old.count))
        case Deed.BULK_WRITE:
            return Ruling((old == UNTOUCHED) | (old == UNDEFINED), jit.constant(IN_FLIGHT, U32, old.count))
        case Deed.BLOCK_UPDATE | Deed.GRID_UPDATE:
            return _update(old, now, relation, several, is_wide=deed is Deed.GRID_UPDATE and now.is_global)


def of_write(now: Now, lane: Value) -> Value:
    return now.base | (lane << LANE_SHIFT) | BY_WRITER | now.written


def of_twin_lanes(now: Now, stamp: Value) -> Value:
    """In place of the stamp that one of them would leave."""
    return now.base | _WARP_WROTE | (stamp & (HELD | DIRTY))


def of_twin_warps(now: Now) -> Value:
    return now.floor | _BLOCK_WROTE | HELD | DIRTY


def admits_twins(old: Value, now: Now) -> Value:
    return _within(old, now.floor, now.end) & ((old & DIRTY) != 0)


def claims_in(stamps: Value, counts: Value | bool = True) -> Value:
    """How many of two steps the stamps have taken in all: the first touch, and the one that shuts other blocks out.

    Host threads change stamps with no lock, so one may overwrite another's stamp without having seen it. But a block
    that comes to a granule second always takes a step there, and no step is ever taken back. So each thread counts
    the steps that it takes. If the stamps show as many at the end, every block has seen those that came before it.
    """
    is_touched = (stamps != UNTOUCHED) & (stamps != UNDEFINED) & counts
    is_shut = is_touched & (((stamps & DIRTY) != 0) | (stamps == GRID_READ))
    return _count(is_touched) + _count(is_shut)


def _write(old: Value, now: Now, relation: _Relation, several: Value) -> Ruling:
    is_free = relation.is_untouched | (old == UNDEFINED) | relation.is_settled | relation.is_passed | relation.is_own
    return Ruling(is_free & ~several, (relation.own | BY_WRITER | now.written).broadcast(old.count))


def _read(old: Value, now: Now, relation: _Relation, several: Value) -> Ruling:
    is_first = relation.is_untouched | relation.is_settled | relation.is_passed
    is_alone = relation.is_own & ~several
    kept = now.written & DIRTY
    flags = old & where(relation.is_settled, kept, jit.constant(kept | HELD, U32))

    # From the widest company to the narrowest.
    is_harmless, stamp = (old & HELD) == 0, now.floor | _BLOCK_READ | flags
    if now.is_global:
        is_foreign = ~_within(old, now.start, now.end)
        is_harmless, stamp = is_harmless & ~(is_foreign & ((old & DIRTY) != 0)), where(is_foreign, GRID_READ, stamp)
    stamp = where(is_first | relation.is_warps_read, now.base | _WARP_READ | flags, stamp)
    stamp = where(is_first & ~several, relation.own | BY_READER | flags, stamp)
    return Ruling(
        is_harmless | is_first | relation.is_warps_read | is_alone, where(is_alone, old & ~(DIRTY ^ kept), stamp)
    )


def _update(old: Value, now: Now, relation: _Relation, several: Value, *, is_wide: bool) -> Ruling:
    """Atomics do not race with each other. One on bytes that its thread has to itself counts as a write."""
    updated = now.floor | _BLOCK_UPDATED | now.written
    is_private = (relation.is_own | relation.is_passed) & ~several
    is_harmless = is_private | relation.is_untouched | relation.is_settled | (old == updated)
    stamp = where(is_private, relation.own | BY_WRITER | now.written, updated)
    if not is_wide:
        return Ruling(is_harmless, stamp)
    is_open = relation.is_untouched | (old == GRID_UPDATED)
    return Ruling(is_harmless | is_open, where(is_open, GRID_UPDATED, stamp))


def _within(stamps: Value, low: Value, high: Value) -> Value:
    return stamps - low < high - low


def _count(flags: Value) -> Value:
    return flags.to(U32) if flags.count == 1 else jit.count_ones(jit.to_bitmask(flags)).to(U32)
