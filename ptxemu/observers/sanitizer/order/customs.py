"""Races that compilers and libraries rely on, because a GPU keeps more order than the model promises. They only warn.

Where such an order passes from thread to thread, views carry it under an engine of its own, apart from the real one.
"""

import functools

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, when
from ptxemu.machine.lanes import Lanes
from ptxemu.observers.sanitizer.order import causality, history, knowledge, ordering, proxies, repeats
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.state import WARP_BITS, Footprint, Line, Signal, WarpWatch
from ptxemu.observers.sanitizer.terms import Conflict, Custom, Effect, Engine, Reach


@jit.routine
def excuse(watch: WarpWatch, line: Line, entry: Footprint, lane: Value, racing: Value, kind: Value) -> Value:
    """The `Custom` that covers one lane's race with some lanes of an earlier access. Both are threads' own."""
    access = watch.common.touch.entry
    reads, was_read = access.effect == Effect.READ, entry.effect == Effect.READ
    follows = functools.partial(_follows, watch, entry, lane, racing)

    has_atomic = history.is_atomic(access) | history.is_atomic(entry)
    _grant(Custom.WIDER_ATOMIC, (kind == Conflict.PARTIAL_OVERLAP) & has_atomic)
    _grant(Custom.NONE, kind != Conflict.UNORDERED)
    _grant(Custom.FIRST_GUESS, _is_first_guess(watch, access, entry) | _is_first_guess(watch, entry, access))
    _grant(Custom.REWRITE, (was_read & (access.effect == Effect.REWRITE)) | (reads & (entry.effect == Effect.REWRITE)))
    with when(reads):
        _grant(Custom.REWRITE, _follows_a_twin(watch, line, entry, lane))
    all_met = ((racing | (1 << lane)) & ~watch.met_lanes) == 0
    met_since = (entry.agent == watch.agent) & (entry.time < watch.met_at) & all_met
    _grant(Custom.MEETING, follows(Engine.MET) | (was_read & met_since))
    _grant(Custom.PERFORMED_READ, was_read & follows(Engine.PERFORMED))
    may_be_stale = reads & (access.reach == Reach.WEAK) & line.cached
    _grant(Custom.TICKET, follows(Engine.TICKETED) & ~may_be_stale)
    _grant(Custom.NARROW_WAIT, follows(Engine.NARROW_WAIT) & ~(may_be_stale & watch.common.touch.is_global))
    _grant(Custom.NARROW_ARRIVAL, follows(Engine.NARROW_ARRIVAL) & (was_read | _is_at_home(watch, line, entry)))
    return jit.constant(Custom.NONE, U32)


@jit.routine
def excuse_asynchronous(watch: WarpWatch, line: Line, entry: Footprint, lane: Value, racing: Value) -> Value:
    """As `excuse`, where the current access is asynchronous."""
    follows = functools.partial(_follows, watch, entry, lane, racing)
    was_read, is_at_home = entry.effect == Effect.READ, _is_at_home(watch, line, entry)
    _grant(Custom.RELAXED_ARRIVAL, is_at_home & follows(Engine.ARRIVED_FENCED))
    _grant(Custom.NONE, ~was_read & (proxies.fence_needed(watch, entry) != Engine.THREAD))
    _grant(Custom.NARROW_WAIT, follows(Engine.NARROW_WAIT))
    _grant(Custom.NARROW_ARRIVAL, follows(Engine.NARROW_ARRIVAL) & (was_read | is_at_home))
    _grant(Custom.RELAXED_ARRIVAL, is_at_home & follows(Engine.ARRIVED))
    return jit.constant(Custom.NONE, U32)


def _follows(watch: WarpWatch, entry: Footprint, lane: Value, racing: Value, engine: Engine) -> Value:
    return (racing & causality.unfollowed(watch, entry, jit.constant(engine, U32), lane)) == 0


def _grant(custom: Custom, applies: Value) -> None:
    with when(applies):
        jit.leave(jit.constant(custom, U32))


# One lane releases or acquires for others that meet it only in a shuffle, a vote or a match. A GPU's fences work on
# whole warps. By itself, such a meeting puts no write before another lane's access.


def meet(watch: WarpWatch, lanes: Value, members: Lanes) -> None:
    common = watch.common
    with when(common.touch.entry.time >= common.clock):
        ordering.tick(common)
    watch.met_at, watch.met_lanes = common.clock, lanes | members[jit.trailing_zeros(lanes)]
    with when(watch.has_news, unlikely=True):
        _spread_news(watch)


@jit.routine
def _spread_news(watch: WarpWatch) -> None:
    known, lanes = watch.common.knowledge, watch.met_lanes & watch.state.live
    knowledge.tidy(known)
    watch.has_news = lanes != watch.state.live
    everything = ordering.joined(watch, watch.views, lanes)
    news = knowledge.weakened(known, everything, Engine.MET)
    for engine in Engine.TICKETED, Engine.PERFORMED:
        news = join(known, news, knowledge.part(known, everything, engine, engine))
    ordering.acquire(watch, lanes, news)


def speak_for_met(watch: WarpWatch, lanes: Value) -> None:
    """Lanes that release come to follow what those that they have met had done by then."""
    with when(watch.met_at > jit.maximum(watch.floor, watch.block.floor)):
        past = knowledge.of_lanes(watch.common.knowledge, Engine.MET, watch.agent, watch.met_lanes, watch.met_at)
        ordering.acquire(watch, lanes & watch.met_lanes, past)


# A thread learns from an atomic that others have released their work, and goes on with no acquire. All that an
# acquire adds on a GPU is to empty its cache, which cannot hold a line that nobody read before it was written.


def take_ticket(watch: WarpWatch, lane: Value, view: Value) -> None:
    with when(watch.common.touch.entry.effect == Effect.EXCHANGE):
        ordering.learn(watch, lane, knowledge.weakened(watch.common.knowledge, view, Engine.TICKETED))


# A block reads its input, passes a barrier, and raises a relaxed flag, after which others overwrite that input. The
# barrier has waited for the reads, and a GPU makes no write before it knows that it should.


def is_flag(watch: WarpWatch, lanes: Value) -> Value:
    """Whether the current strong access is one thread's word for its whole block."""
    touch = watch.common.touch
    signals = (touch.entry.effect == Effect.WRITE) | (touch.entry.effect == Effect.EXCHANGE)
    return signals & touch.is_global & (watch.block.floor != 0) & (jit.count_ones(watch.state.active & lanes) == 1)


@jit.routine
def raise_flag(watch: WarpWatch, signal: Signal) -> None:
    known, floor = watch.common.knowledge, watch.block.floor
    watch.block.signals = True
    engine, lane = jit.constant(Engine.PERFORMED, U32), jit.trailing_zeros(history.lanes_of(watch.common.touch.entry))
    own = knowledge.of_block(known, engine, watch.agent, floor.broadcast(watch.views.count), floor)
    heard = knowledge.part(known, watch.views[lane], Engine.PERFORMED, Engine.PERFORMED)
    signal.performed = join(known, signal.performed, join(known, own, heard))


def see_flag(watch: WarpWatch, lane: Value, signal: Signal) -> None:
    with when(signal.performed != 0):
        ordering.learn(watch, lane, signal.performed)


# A thread uses its own block's shared memory and comes to the cluster's barrier with no release. Then another block's
# multicast or product uses those bytes. A multiprocessor has made its own accesses by the time that it arrives.


def arrive_relaxed(watch: WarpWatch, lanes: Value) -> Value:
    known, past = watch.common.knowledge, ordering.release(watch, lanes)
    fenced = knowledge.part(known, past, Engine.FENCED_SHARED, Engine.ARRIVED_FENCED)
    return join(known, knowledge.weakened(known, past, Engine.ARRIVED), fenced)


def _is_at_home(watch: WarpWatch, line: Line, entry: Footprint) -> Value:
    """Whether an access was to the shared memory of its own block."""
    cluster = watch.state.cluster
    its_block = cluster.blocks[(entry.agent >> WARP_BITS) % cluster.block_count]
    offset = line.pointer.view(U64) - watch.cluster.to_lines - its_block.shared.view(U64)
    return ~watch.common.touch.is_global & (offset < cluster.launch.shared_bytes.to(U64))


# An mbarrier lies between two blocks, but its arrival or its wait has `.cta` scope. Such an arrival still comes after
# its thread's reads, and its writes to its own block. Such a wait leaves old lines of global memory in its cache.


@jit.routine
def narrowed(watch: WarpWatch, view: Value, engine: Engine) -> Value:
    known = watch.common.knowledge
    lost = (1 << Engine.THREAD) | ((engine is Engine.NARROW_ARRIVAL) << Engine.FENCED_GLOBAL)
    heirs = jit.constant((1 << engine) | (1 << Engine.TENSOR_ISSUE), U32)
    rest = knowledge.without(known, view, jit.constant(lost, U32))
    return join(known, rest, knowledge.relabelled(known, view, ordering.THREAD, heirs))


# A plain load gives a compare-and-swap the value to expect. If that is stale or torn, the swap just fails.


def _is_first_guess(watch: WarpWatch, read: Footprint, write: Footprint) -> Value:
    loader, writer = watch.common.sites[read.pc], watch.common.sites[write.pc]
    return (loader.is_expected & (write.reach != Reach.WEAK)) | (loader.is_passed & writer.compares)


# All the lanes that hold a butterfly's total store it. Whichever of them wins is right.


def hold_one_total(watch: WarpWatch, lane: Value, other: Value) -> Value:
    return ((lane ^ other) & ~watch.common.sites[watch.state.pc].pooled_lanes.to(U32)) == 0


# A write of the bytes that are there already changes no read. Data can repeat by chance, so this counts only for a
# write that races with another of the same value, and for blocks that pass flags as they compact an array in place.


def notice_rewrite(watch: WarpWatch) -> None:
    access = watch.common.touch.entry
    with when((access.effect == Effect.WRITE) & (access.reach == Reach.WEAK)), when(repeats.changes_nothing(watch)):
        access.effect = Effect.REWRITE


def both_rewrite(access: Footprint, entry: Footprint) -> Value:
    return (access.effect == Effect.REWRITE) & (entry.effect == Effect.REWRITE)


def supersedes(access: Footprint, entry: Footprint) -> Value:
    """A rewrite leaves the real write and the reads in place, and the rewrites of its block's other warps."""
    by_neighbour = ((entry.agent >> WARP_BITS) == (access.agent >> WARP_BITS)) & (entry.agent != access.agent)
    return (access.effect != Effect.REWRITE) | ((entry.effect == Effect.REWRITE) & ~by_neighbour)


def _follows_a_twin(watch: WarpWatch, line: Line, write: Footprint, lane: Value) -> Value:
    """Whether a reading lane follows some write of the same bytes: by another lane of that store, or a rewrite."""
    access, covered = watch.common.touch.entry, Variable(jit.constant(0, U64))
    with history.for_each_entry(line.weak_writes) as entry:
        with when((entry.pointer == write.pointer) | (entry.effect == Effect.REWRITE)):
            followed = history.overlapping(entry, access, lane) & ~causality.unordered(watch, entry, lane)
            covered.value |= history.bytes_of(entry, followed) & entry.bytes
    return (history.bytes_at(access.offsets[lane], access.size) & write.bytes & ~covered.value) == 0
