"""Release and acquire through memory.

A strong write leaves, at its address, what its thread has released; atomics add to what is there, so that a chain of
them carries it along. A strong read picks that up. Each scope has a view of its own, which only threads within that
scope of the writer may take.
"""

from ptxemu import jit
from ptxemu.jit import NULL, U32, U64, Value, Variable, when, where
from ptxemu.machine.lanes import for_each_value, lane_set
from ptxemu.observers.sanitizer import pools
from ptxemu.observers.sanitizer.order import knowledge, ordering
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.order.ordering import by_scope
from ptxemu.observers.sanitizer.state import (
    ABSENT,
    SCOPES,
    Common,
    Effect,
    Line,
    Reach,
    Signal,
    WarpWatch,
    exists,
    words,
)


@jit.routine
def signal_at(common: Common, line: Line, offset: Value, create: Value) -> Signal:
    """Null if there is none and `create` is false."""
    cursor = Variable(line.signals.pointer)
    with jit.forever() as search:
        signal = Signal(cursor.value)
        search.exit_if(~exists(signal))
        with when(signal.offset == offset):
            jit.leave(signal)
        cursor.value = signal.next.pointer
    with when(~create):
        jit.leave(Signal(NULL))
    signal = Signal(pools.take(common.signals, Signal))
    jit.clear(signal.pointer, Signal.SIZE)
    signal.next, signal.offset, line.signals = line.signals, offset, signal
    return signal


@jit.routine
def erase(common: Common, line: Line, overwritten: Value) -> None:
    """Drop the signals in some bytes of a line."""
    link = Variable(line.address_of("signals"))
    with jit.forever() as walk:
        signal = Signal(jit.load(link.value, jit.POINTER))
        walk.exit_if(~exists(signal))
        with when(((overwritten >> signal.offset) & jit.constant(1, U64)) == 0):
            link.value = signal.address_of("next")
        with jit.otherwise():
            jit.store(link.value, signal.next.pointer)
            jit.clear(signal.pointer, Signal.SIZE)
            pools.give_back(common.signals, signal)


@jit.routine
def communicate(watch: WarpWatch, line: Line) -> None:
    """The current access is strong. Its lanes take their turns lowest first, as they do in memory."""
    common, touch = watch.common, watch.common.touch
    access = touch.entry
    lanes = lane_set(access.offsets != ABSENT)
    with when(common.any_settled & (access.effect != Effect.READ)):
        _adopt_settled(watch, lanes)
    with when(common.any_settled & (access.effect == Effect.READ) & (access.reach == Reach.GRID)):
        _leave_settled(watch, line, lanes)
    fenced = lane_set(jit.load(by_scope(watch, "released", SCOPES[0]), U32, access.offsets.count) != 0)
    releasing = where(access.effect == Effect.READ, 0, where(touch.releases, lanes, lanes & fenced))
    with jit.for_each_bit(where(exists(line.signals) | (releasing != 0), lanes, 0)) as lane:
        knowledge.tidy(common.knowledge)
        signal = signal_at(common, line, access.offsets[lane].to(U32), ((releasing >> lane) & 1) != 0)
        with when(exists(signal)):
            with when((access.effect == Effect.READ) | (access.effect == Effect.EXCHANGE) | touch.acquires):
                _observe(watch, lane, signal)
            with when((access.effect != Effect.READ) & (access.reach == Reach.GRID)):
                overtaken = words(watch, "overtaken")
                overtaken[lane] = join(common.knowledge, overtaken[lane], signal.before_reads)
            with when((access.effect == Effect.WRITE) & (signal.writer != watch.agent)):
                signal.views = 0
            with when(((releasing >> lane) & 1) != 0):
                _publish(watch, lane, signal)


@jit.routine
def _adopt_settled(watch: WarpWatch, lanes: Value) -> None:
    """These lanes release what others' fences have settled, as if the fences were their own."""
    known = watch.common.knowledge
    with for_each_value(watch.views, lanes) as (view, alike):
        knowledge.tidy(known)
        past = ordering.settled_past(watch, view)
        with jit.for_each_bit(where(past != 0, alike, 0)) as lane:
            for scope in SCOPES:
                released = jit.Array(by_scope(watch, "released", scope), U32)
                released[lane] = join(known, released[lane], past)


@jit.routine
def _leave_settled(watch: WarpWatch, line: Line, lanes: Value) -> None:
    """For whoever next writes what these lanes read."""
    common = watch.common
    with for_each_value(watch.views, lanes) as (view, alike):
        knowledge.tidy(common.knowledge)
        past = ordering.settled_past(watch, view)
        with for_each_value(common.touch.entry.offsets, where(past != 0, alike, 0)) as (offset, _):
            signal = signal_at(common, line, offset.to(U32), jit.constant(True, jit.BOOL))
            signal.before_reads = join(common.knowledge, signal.before_reads, past)


def _observe(watch: WarpWatch, lane: Value, signal: Signal) -> None:
    common, touch = watch.common, watch.common.touch
    nearest = ordering.distance(common, watch.agent, signal.writer)
    with jit.for_range(SCOPES[-1] + 1, start=nearest) as scope:
        acquired = touch.acquires & (scope <= touch.entry.reach.to(U32))
        into = jit.Array(where(acquired, watch.address_of("views"), by_scope(watch, "observed", scope)), U32)
        into[lane] = join(common.knowledge, into[lane], words(signal, "views")[scope - SCOPES[0]])


def _publish(watch: WarpWatch, lane: Value, signal: Signal) -> None:
    common, touch, views = watch.common, watch.common.touch, words(signal, "views")
    past = Variable(jit.constant(0, U32))
    with when(touch.releases):
        past.value = ordering.release(watch, 1 << lane)
    nearest = ordering.distance(common, watch.agent, signal.writer)
    with jit.for_range(SCOPES[-1] + 1, start=jit.constant(SCOPES[0], U32)) as scope:
        by_itself = touch.releases & (scope <= touch.entry.reach.to(U32))
        view = where(by_itself, past.value, jit.Array(by_scope(watch, "released", scope), U32)[lane])
        # A narrow scope's view was for the last writer's block or cluster, which may not be this one's.
        earlier = where(scope >= nearest, views[scope - SCOPES[0]], 0)
        views[scope - SCOPES[0]] = join(common.knowledge, earlier, view)
    signal.writer = watch.agent
