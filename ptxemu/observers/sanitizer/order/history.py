"""The accesses that a line of memory remembers.

A write takes its bytes over from the accesses before it, since whatever follows it follows them too. Reads and blind
atomics take nothing over, so `thinning.py` shortens their lists instead.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ptxemu import jit
from ptxemu.jit import BOOL, POINTER, U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.lanes import lane_set
from ptxemu.observers.sanitizer import pools
from ptxemu.observers.sanitizer.order import signals
from ptxemu.observers.sanitizer.state import (
    ABSENT,
    LINE_BYTES,
    Common,
    Footprint,
    History,
    Line,
    WarpWatch,
    exists,
)
from ptxemu.observers.sanitizer.terms import Effect, Reach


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


def for_each_entry(history: History) -> AbstractContextManager[Footprint]:
    return pools.for_each_linked(history.first)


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
    is_repeat = Variable(jit.constant(False, BOOL))
    with when(exists(newest)):
        is_repeat.value = alike(newest, access) & (newest.pc == access.pc) & (newest.effect == access.effect)
    with otherwise():
        history.narrow, history.growth, history.grain = False, 0, grain
    with when(is_repeat.value):
        newest.bytes, newest.time = access.bytes, access.time
    with otherwise():
        entry = Footprint(pools.take(watch.common.entries, Footprint))
        jit.copy(entry.pointer, access.pointer, Footprint.SIZE)
        entry.next, history.first = newest, entry
        history.narrow |= (access.reach != Reach.GRID) | (grain != history.grain)
        history.growth += 1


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
