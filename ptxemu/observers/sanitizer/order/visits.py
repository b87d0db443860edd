"""A block's shared memory goes when the block ends, so other blocks' accesses to it must be ordered before that.

The machine faults on an access that does come too late. This finds those that only happened to come in time.
"""

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, when
from ptxemu.machine.lanes import lane_set
from ptxemu.model.spaces import SHARED_SLOT, SLOT_BITS
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.order import knowledge, ordering
from ptxemu.observers.sanitizer.runtime import wording
from ptxemu.observers.sanitizer.state import Effect, Engine, Reach, WarpWatch, watch_of


@jit.routine
def note(watch: WarpWatch, lanes: Value) -> None:
    """A warp remembers its last access to each other block."""
    state, touch = watch.state, watch.common.touch
    shared = lanes & lane_set((touch.addresses >> SLOT_BITS) == SHARED_SLOT)

    def lanes_in(start: Value) -> Value:
        return shared & lane_set(touch.memory.view(U64) - start.view(U64) < state.launch.shared_bytes.to(U64))

    at_home, effect = lanes_in(state.block.shared), touch.entry.effect
    is_strong = touch.entry.reach != Reach.WEAK
    watch.block.polls |= (at_home != 0) & is_strong & ((effect == Effect.READ) | (effect == Effect.EXCHANGE))
    with when(shared != at_home), jit.for_range(state.cluster.block_count) as rank:
        visitors = lanes_in(state.cluster.blocks[rank].shared)
        with when((visitors != 0) & (rank != state.block.rank)):
            visit = watch.visits[rank]
            visit.lanes, visit.time, visit.pc = visitors, watch.common.clock, state.pc
            visit.is_strong = is_strong
            watch.visited |= 1 << rank


@jit.routine
def check_end(watch: WarpWatch) -> None:
    """The last lanes of a block are about to exit."""
    block, cluster, known = watch.state.block, watch.state.cluster, watch.common.knowledge
    knowledge.tidy(known)
    past = Variable(jit.constant(0, U32))
    with jit.for_range(cluster.warp_count // cluster.block_count) as index:
        past.value = ordering.joined(watch, watch.block.warps[index].views, block.warps[index].threads, past.value)
    with jit.for_range(cluster.warp_count) as index:
        visitor = watch_of(cluster.warps[index])
        visit = visitor.visits[block.rank]
        # A strong access may be the very flag that the block has waited for.
        with when((((visitor.visited >> block.rank) & 1) != 0) & ~(visit.is_strong & watch.block.polls)):
            times = knowledge.times_of(known, past.value, jit.constant(Engine.THREAD, U32), visitor.agent)
            reports.once(visitor, wording.late_visit, visit.lanes & lane_set(times <= visit.time), visit.pc, block.rank)
