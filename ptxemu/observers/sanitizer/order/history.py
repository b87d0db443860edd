"""The accesses that a line of memory remembers.

A write takes its bytes over from the accesses before it, since whatever follows it follows them too. Reads and blind
atomics take nothing over, so their lists are thinned instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import POINTER, S32, U32, U64, Field, Struct, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import lane_set
from ptxemu.observers.sanitizer import pools
from ptxemu.observers.sanitizer.order import signals
from ptxemu.observers.sanitizer.state import (
    ABSENT,
    LINE_BYTES,
    WARP_BITS,
    Common,
    Footprint,
    History,
    Line,
    WarpWatch,
    exists,
)
from ptxemu.observers.sanitizer.terms import Effect, Engine, Reach

_THIN_AFTER = 24
_OUTSIDERS_KEPT = 256
_WARPS = 1 << WARP_BITS
_EARLIER_EPOCH, _NEIGHBOURS, _STRANGERS, _GROUPS = range(_WARPS, _WARPS + 4)


class _Coverage(Struct):
    """The bytes for which one and two accesses of a group have been kept."""

    once = Field(U64)
    twice = Field(U64)
    newest = Field(POINTER)


def lanes_of(entry: Footprint) -> Value:
    return lane_set(entry.offsets != ABSENT)


def bytes_at(offset: Value, size: Value) -> Value:
    """As `Footprint.bytes` has them."""
    return ~(jit.constant(-1, U64) << size) << offset


def bytes_of(entry: Footprint, lanes: Value) -> Value:
    return jit.reduce("or", where(jit.from_bitmask(lanes), bytes_at(entry.offsets, entry.size), 0))


def overlapping(entry: Footprint, other: Footprint, lane: Value) -> Value:
    """The lanes of an entry that share a byte with one lane of another."""
    start = other.offsets[lane]
    return lanes_of(entry) & lane_set((entry.offsets < start + other.size) & (entry.offsets + entry.size > start))


def is_atomic(entry: Footprint) -> Value:
    return (entry.effect == Effect.UPDATE) | (entry.effect == Effect.EXCHANGE)


def lanes_collide(entry: Footprint) -> Value:
    return jit.count_ones(entry.bytes).to(U32) != jit.count_ones(lanes_of(entry)) * entry.size.to(U32)


def alike(a: Footprint, b: Footprint) -> Value:
    """Whether the same threads touched the same bytes, lane for lane."""
    return (a.agent == b.agent) & (a.engine == b.engine) & (a.size == b.size) & jit.all_of(a.offsets == b.offsets)


@contextmanager
def for_each_entry(history: History) -> Iterator[Footprint]:
    cursor = Variable(history.first.pointer)
    with jit.forever() as walk:
        entry = Footprint(cursor.value)
        walk.exit_if(~exists(entry))
        cursor.value = entry.next.pointer
        yield entry


@contextmanager
def sweep(common: Common, history: History) -> Iterator[Footprint]:
    """As `for_each_entry`, and drops those that are left with no bytes."""
    link = Variable(history.address_of("first"))
    with jit.forever() as walk:
        entry = Footprint(jit.load(link.value, POINTER))
        walk.exit_if(~exists(entry))
        yield entry
        with when(entry.bytes == 0):
            jit.store(link.value, entry.next.pointer)
            pools.give_back(common.entries, entry)
            history.growth -= 1
        with otherwise():
            link.value = entry.address_of("next")


def record(watch: WarpWatch, history: History, access: Footprint) -> None:
    newest, grain = history.first, watch.common.sites[access.pc].grain
    with when(exists(newest)):
        with when(alike(newest, access) & (newest.pc == access.pc) & (newest.effect == access.effect)):
            newest.bytes, newest.time = access.bytes, access.time
            jit.leave()
    with otherwise():
        history.narrow, history.growth, history.grain = False, 0, grain
    entry = Footprint(pools.take(watch.common.entries, Footprint))
    jit.copy(entry.pointer, access.pointer, Footprint.SIZE)
    entry.next, history.first = newest, entry
    history.narrow |= (access.reach != Reach.GRID) | (grain != history.grain)
    history.growth += 1
    with when(history.growth >= _THIN_AFTER, unlikely=True):
        _thin(watch, history)


@jit.routine
def forget(common: Common, start: Value, size: Value) -> None:
    """Erase the lines from `start` on, as their memory begins a new life."""
    with jit.for_range(size, step=LINE_BYTES) as offset:
        line = Line(start + offset)
        with when(jit.any_of(jit.load(line.pointer, U64, LINE_BYTES // U64.size) != 0)):
            for history in line.reads, line.weak_writes, line.strong_writes:
                with for_each_entry(history) as entry:
                    pools.give_back(common.entries, entry)
            signals.erase(common, line, jit.constant(-1, U64))
            jit.clear(line.pointer, Line.SIZE)


@jit.routine
def _thin(watch: WarpWatch, history: History) -> None:
    """For each byte, keep two accesses by different threads from each group.

    Each warp of this block is a group. So is all that the block did before its last barrier, all the rest of its
    cluster, and all the rest of the grid. That loses nothing while a writer follows all of a group or none. Once blocks
    release to each other it may follow just some, so many more of their plain reads are kept.
    """
    common = watch.common
    groups = _Coverage(jit.scratch(_GROUPS * _Coverage.SIZE))
    jit.clear(groups.pointer, _GROUPS * _Coverage.SIZE)
    kept, outsiders = Variable(jit.constant(0, S32)), Variable(jit.constant(0, U32))
    with sweep(common, history) as entry:
        block, own_block = entry.agent >> WARP_BITS, watch.agent >> WARP_BITS
        settled = (entry.time < watch.block.floor) & (entry.engine == Engine.THREAD)
        near = block // common.blocks_per_cluster == own_block // common.blocks_per_cluster
        outside = where(near, jit.constant(_NEIGHBOURS, U32), _STRANGERS)
        group = groups[where(block == own_block, where(settled, _EARLIER_EPOCH, entry.agent % _WARPS), outside)]
        with when(group.newest == jit.NULL):
            group.newest = entry.pointer
        newest = Footprint(group.newest)
        same_threads = (newest.agent == entry.agent) & (lanes_of(newest) == lanes_of(entry))
        same_threads &= (newest.engine == entry.engine) & (newest.pc == entry.pc)
        with when((entry.bytes & ~where(same_threads, group.once, group.twice)) == 0):
            is_outside_read = (block != own_block) & (entry.reach == Reach.WEAK) & (entry.effect == Effect.READ)
            spared = common.any_released & is_outside_read & (outsiders.value < _OUTSIDERS_KEPT)
            outsiders.value += spared.to(U32)
            entry.bytes = where(spared, entry.bytes, 0)
        group.twice |= where(same_threads, 0, group.once & entry.bytes)
        group.once |= entry.bytes
        kept.value += (entry.bytes != 0).to(S32)
    history.growth = -kept.value
