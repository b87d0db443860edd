"""A block's shared memory exists from its start to its end, so other blocks' accesses must be ordered between those.

The machine faults on an access that does come too late. This finds those that only happened to come in time.
"""

import functools

from ptxemu import jit
from ptxemu.jit import BOOL, U32, U64, Value, Variable, when, where
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.spaces import SHARED_SLOT, SLOT_BITS
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.order import knowledge, ordering
from ptxemu.observers.sanitizer.runtime import lifetime_wording
from ptxemu.observers.sanitizer.state import WarpWatch, watch_of
from ptxemu.observers.sanitizer.terms import Effect, Engine, Reach

_ARRIVALS = 16
"""`WarpWatch.visits` has accesses by rank, and from here on arrivals at mbarriers."""


@jit.routine
def check_start(watch: WarpWatch, lanes: Value) -> None:
    """The block has not been through the cluster's barrier, so a lane must have heard from the block that it visits."""
    state, touch = watch.state, watch.common.touch
    shared = lanes & lane_set((touch.addresses >> SLOT_BITS) == SHARED_SLOT)
    with jit.for_range(state.cluster.block_count) as rank, when(rank != state.block.rank):
        with jit.for_each_bit(_lanes_in(watch, rank, touch.memory, shared)) as lane:
            has_heard = Variable(jit.constant(False, BOOL))
            with jit.for_range(state.cluster.warp_count // state.cluster.block_count) as index:
                agent = watch_of(state.cluster.blocks[rank].warps[index]).agent
                times = _times_heard(watch, watch.views[lane], agent)
                has_heard.value |= jit.any_of(times != 0)
            reports.once(watch, lifetime_wording.early_visit, where(has_heard.value, 0, 1 << lane), state.pc, rank)


@jit.routine
def note(watch: WarpWatch, lanes: Value) -> None:
    """A warp remembers its last access to each other block."""
    state, touch = watch.state, watch.common.touch
    shared = lanes & lane_set((touch.addresses >> SLOT_BITS) == SHARED_SLOT)
    at_home, effect = _lanes_in(watch, state.block.rank, touch.memory, shared), touch.entry.effect
    is_strong = touch.entry.reach != Reach.WEAK
    watch.block.polls |= (at_home != 0) & is_strong & ((effect == Effect.READ) | (effect == Effect.EXCHANGE))
    with when(shared != at_home):
        _remember(watch, 0, touch.memory, shared, is_strong)


@jit.routine
def note_arrival(watch: WarpWatch, lanes: Value, barriers: Lanes) -> None:
    """These lanes release at mbarriers, so a block that waits for that phase follows them."""
    _remember(watch, _ARRIVALS, barriers, lanes, jit.constant(True, BOOL))


@jit.routine
def check_end(watch: WarpWatch) -> None:
    """The last lanes of a block are about to exit."""
    block, cluster, known = watch.state.block, watch.state.cluster, watch.common.knowledge
    knowledge.tidy(known)
    past = Variable(jit.constant(0, U32))
    with jit.for_range(cluster.warp_count // cluster.block_count) as index:
        past.value = ordering.joined(watch, watch.block.warps[index].views, block.warps[index].threads, past.value)
    with (
        jit.for_range(cluster.warp_count) as index,
        jit.for_range(2 * _ARRIVALS, start=block.rank, step=_ARRIVALS) as at,
    ):
        visitor = watch_of(cluster.warps[index])
        visit = visitor.visits[at]
        # A strong access may be the very flag that the block has waited for.
        with when((((visitor.visited >> at) & 1) != 0) & ~(visit.is_strong & watch.block.polls)):
            times = _times_heard(watch, past.value, visitor.agent)
            reports.once(
                visitor, lifetime_wording.late_visit, visit.lanes & lane_set(times <= visit.time), visit.pc, block.rank
            )


def _times_heard(watch: WarpWatch, view: Value, agent: Value) -> Lanes:
    """An mbarrier of any scope shows how far a block has come."""
    engines = (jit.constant(each, U32) for each in (Engine.THREAD, Engine.NARROW_ARRIVAL, Engine.NARROW_WAIT))
    times = (knowledge.times_of(watch.common.knowledge, view, engine, agent) for engine in engines)
    return functools.reduce(jit.maximum, times)


def _lanes_in(watch: WarpWatch, rank: Value, pointers: Lanes, lanes: Value) -> Value:
    offsets = pointers.view(U64) - watch.state.cluster.blocks[rank].shared.view(U64)
    return lanes & lane_set(offsets < watch.state.launch.shared_bytes.to(U64))


def _remember(watch: WarpWatch, first: int, pointers: Lanes, lanes: Value, is_strong: Value) -> None:
    state = watch.state
    with jit.for_range(state.cluster.block_count) as rank:
        visitors = _lanes_in(watch, rank, pointers, lanes)
        with when((visitors != 0) & (rank != state.block.rank)):
            visit = watch.visits[first + rank]
            visit.lanes, visit.time, visit.pc, visit.is_strong = visitors, watch.common.clock, state.pc, is_strong
            watch.visited |= 1 << (first + rank)
