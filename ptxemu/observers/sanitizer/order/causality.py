"""Causality order: whether the current access follows an earlier one, by what its thread has come to know."""

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, Variable, when, where
from ptxemu.machine.lanes import lane_set
from ptxemu.observers.sanitizer.order import history, knowledge
from ptxemu.observers.sanitizer.state import WARP_BITS, Footprint, Line, WarpWatch
from ptxemu.observers.sanitizer.terms import Effect, Engine, Reach


def below_floor(watch: WarpWatch, entry: Footprint) -> Value:
    in_block = ((entry.agent >> WARP_BITS) == (watch.agent >> WARP_BITS)) & (entry.time < watch.block.floor)
    return (entry.engine == Engine.THREAD) & (in_block | ((entry.agent == watch.agent) & (entry.time < watch.floor)))


def plainly_follows(watch: WarpWatch, entry: Footprint) -> Value:
    """The common cases: a barrier lies between, or each lane meets only its own earlier access."""
    touch = watch.common.touch
    access, follows = touch.entry, Variable(below_floor(watch, entry) & (touch.fence == Engine.THREAD))
    with when(~follows.value & (entry.agent == access.agent) & (access.engine == Engine.THREAD)):
        follows.value = history.alike(entry, access) & ~history.lanes_collide(access)
    return follows.value


@jit.routine
def unfollowed(watch: WarpWatch, entry: Footprint, engine: Value, lane: Value) -> Value:
    """The lanes of an earlier access that overlap this lane's, and are not in its past as `engine` knows it."""
    known = knowledge.times_of(watch.common.knowledge, watch.views[lane], engine, entry.agent)
    lanes = history.overlapping(entry, watch.common.touch.entry, lane) & lane_set(known <= entry.time)
    with when(engine == Engine.THREAD):
        jit.leave(where(below_floor(watch, entry), 0, where(entry.agent == watch.agent, lanes & ~(1 << lane), lanes)))
    return lanes


@jit.routine
def unordered(watch: WarpWatch, entry: Footprint, lane: Value) -> Value:
    """The lanes of an earlier access that overlap this lane's, and that nothing orders before it."""
    common, lanes = watch.common, Variable(unfollowed(watch, entry, entry.engine.to(U32), lane))
    restricted = {Engine.SHARED_ONLY: ~common.touch.is_global, Engine.INITS_ONLY: common.sites[entry.pc].initializes}
    for engine, applies in restricted.items():
        with when((lanes.value != 0) & (entry.engine == Engine.THREAD) & applies):
            lanes.value &= unfollowed(watch, entry, jit.constant(engine, U32), lane)
    return lanes.value


def observed(watch: WarpWatch, line: Line, write: Footprint, lane: Value) -> Value:
    """Whether this lane follows a strong read that saw a strong write. It then follows the write, though no more."""
    access, found = watch.common.touch.entry, Variable(jit.constant(False, BOOL))
    with when((write.reach != Reach.WEAK) & (write.effect != Effect.READ)), history.for_each_entry(line.reads) as read:
        readers = history.overlapping(read, access, lane)
        with when((read.reach != Reach.WEAK) & (read.time > write.time) & (readers != 0)):
            found.value |= unfollowed(watch, read, read.engine.to(U32), lane) != readers
    return found.value
