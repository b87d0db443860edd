"""Races that compilers and libraries rely on, because a GPU keeps more order than the model promises. They only warn.

Where such an order passes from thread to thread, views carry it under an engine of its own, apart from the real one.
"""

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, when, where
from ptxemu.machine.lanes import Lanes
from ptxemu.observers.sanitizer.order import causality, history, knowledge, ordering, proxies, repeats
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.state import WARP_BITS, Footprint, Line, Signal, WarpWatch, words
from ptxemu.observers.sanitizer.terms import Conflict, Custom, Effect, Engine, Reach


@jit.routine
def excuse(watch: WarpWatch, line: Line, entry: Footprint, lane: Value, racing: Value, kind: Value) -> Value:
    """The `Custom` that covers one lane's race with some lanes of an earlier access."""
    access = watch.common.touch.entry
    reads, was_read = access.effect == Effect.READ, entry.effect == Effect.READ

    def follows(engine: Engine) -> Value:
        return (racing & causality.unfollowed(watch, entry, jit.constant(engine, U32), lane)) == 0

    def grant(custom: Custom, applies: Value) -> None:
        with when(applies):
            jit.leave(jit.constant(custom, U32))

    grant(
        Custom.WIDER_ATOMIC, (kind == Conflict.PARTIAL_OVERLAP) & (history.is_atomic(access) | history.is_atomic(entry))
    )
    grant(Custom.NONE, kind != Conflict.UNORDERED)
    grant(Custom.FIRST_GUESS, _is_first_guess(watch, access, entry) | _is_first_guess(watch, entry, access))
    grant(Custom.REWRITE, (was_read & (access.effect == Effect.REWRITE)) | (reads & (entry.effect == Effect.REWRITE)))
    with when(reads):
        grant(Custom.REWRITE, _follows_a_twin(watch, line, entry, lane))
    met_since = (
        (entry.agent == watch.agent) & (entry.time < watch.met_at) & (((racing | (1 << lane)) & ~watch.met_lanes) == 0)
    )
    grant(Custom.MEETING, follows(Engine.MET) | (was_read & met_since))
    grant(Custom.PERFORMED_READ, was_read & follows(Engine.PERFORMED))
    may_be_stale = reads & (access.reach == Reach.WEAK) & line.cached
    grant(Custom.TICKET, follows(Engine.TICKETED) & ~may_be_stale)
    return jit.constant(Custom.NONE, U32)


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
    everything = ordering.joined(watch, watch.views, lanes, jit.constant(0, U32))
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
        _learn(watch, lane, knowledge.weakened(watch.common.knowledge, view, Engine.TICKETED))


# A block reads its input, passes a barrier, and raises a relaxed flag, after which others overwrite that input. The
# barrier has waited for the reads, and a GPU makes no write before it knows that it should.


def is_flag(watch: WarpWatch, lanes: Value) -> Value:
    """Whether the current strong access is one thread's word for its whole block."""
    touch = watch.common.touch
    signals = (touch.entry.effect == Effect.WRITE) | (touch.entry.effect == Effect.EXCHANGE)
    return signals & touch.is_global & (watch.block.floor != 0) & (jit.count_ones(watch.state.active & lanes) == 1)


@jit.routine
def raise_flag(watch: WarpWatch, signal: Signal) -> None:
    known, floor, watch.block.signals = watch.common.knowledge, watch.block.floor, True
    own = knowledge.of_block(
        known, jit.constant(Engine.PERFORMED, U32), watch.agent, floor.broadcast(watch.views.count), floor
    )
    heard = knowledge.part(
        known,
        watch.views[jit.trailing_zeros(history.lanes_of(watch.common.touch.entry))],
        Engine.PERFORMED,
        Engine.PERFORMED,
    )
    signal.performed = join(known, signal.performed, join(known, own, heard))


def see_flag(watch: WarpWatch, lane: Value, signal: Signal) -> None:
    with when(signal.performed != 0):
        _learn(watch, lane, signal.performed)


def _learn(watch: WarpWatch, lane: Value, view: Value) -> None:
    views, watch.has_news = words(watch, "views"), True
    views[lane] = join(watch.common.knowledge, views[lane], view)


# A thread uses its own block's shared memory and comes to the cluster's barrier with no release. Then another block's
# multicast or product uses those bytes. A multiprocessor has made its own accesses by the time that it arrives.


def arrive_relaxed(watch: WarpWatch, lanes: Value) -> Value:
    known, past = watch.common.knowledge, ordering.release(watch, lanes)
    fenced = knowledge.part(known, past, Engine.FENCED_SHARED, Engine.ARRIVED_FENCED)
    return join(known, knowledge.weakened(known, past, Engine.ARRIVED), fenced)


@jit.routine
def excuse_asynchronous(watch: WarpWatch, line: Line, entry: Footprint, lane: Value, racing: Value) -> Value:
    """As `excuse`, where the current access is asynchronous and the earlier one is a thread's."""
    cluster = watch.state.cluster
    its_block = cluster.blocks[(entry.agent >> WARP_BITS) % cluster.block_count]
    offset = line.pointer.view(U64) - watch.cluster.to_lines - its_block.shared.view(U64)
    is_own = ~watch.common.touch.is_global & (offset < cluster.launch.shared_bytes.to(U64))
    needs_fence = (entry.effect != Effect.READ) & (proxies.fence_needed(watch, entry) != Engine.THREAD)
    engine = where(needs_fence, jit.constant(Engine.ARRIVED_FENCED, U32), Engine.ARRIVED)
    follows = (racing & causality.unfollowed(watch, entry, engine, lane)) == 0
    return where(is_own & follows, jit.constant(Custom.RELAXED_ARRIVAL, U32), Custom.NONE)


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
