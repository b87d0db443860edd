"""Fence-SC order: of two `fence.sc` whose scopes hold both threads, one comes first and synchronizes with the other.

Which one is up to the GPU, so the order counts only where what the threads have read leaves no choice. What comes
before such a fence is *settled* at its scope.
"""

from ptxemu import jit
from ptxemu.jit import U32, Value, Variable, when, where
from ptxemu.machine.lanes import for_each_value
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.sanitizer.order import knowledge, ordering
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.order.ordering import by_scope, each_scope, lanes_by_scope
from ptxemu.observers.sanitizer.state import Signal, WarpWatch
from ptxemu.observers.sanitizer.terms import Engine, Reach


@jit.routine
def settle(watch: WarpWatch, lanes: Value, reach: Value) -> None:
    known, watch.common.any_settled = watch.common.knowledge, True
    with jit.for_each_bit(lanes) as lane:
        knowledge.tidy(known)
        past = lanes_by_scope(watch, "released", reach)[lane]
        ordering.acquire(watch, 1 << lane, knowledge.relabelled(known, past, ordering.THREAD, 1 << _engine(reach)))


@jit.routine
def settled_past(watch: WarpWatch, view: Value, narrowest: Value) -> Value:
    """The part of a view that is settled at some scope or wider."""
    known, past = watch.common.knowledge, Variable(jit.constant(0, U32))
    with each_scope(Reach.GRID, narrowest) as scope:
        past.value = join(known, past.value, knowledge.relabelled(known, view, _engine(scope), 1 << ordering.THREAD))
    return past.value


@jit.routine
def adopt(watch: WarpWatch, lanes: Value) -> None:
    """A strong write releases what others' fences have settled, as if the fences were its own thread's.

    The reader's fence cannot come before those, or its read would have come before this write.
    """
    known = watch.common.knowledge
    with for_each_value(watch.views, lanes) as (view, alike), each_scope() as scope:
        knowledge.tidy(known)
        past, released = settled_past(watch, view, scope), lanes_by_scope(watch, "released", scope)
        with jit.for_each_bit(where(past != 0, alike, 0)) as lane:
            released[lane] = join(known, released[lane], past)


def precede(watch: WarpWatch, view: Value, lanes: Value, signal: Signal) -> None:
    """Lanes with this view make a strong read. It misses the writes to come, or if it is stale, one that was made."""
    common = watch.common
    ordering.claim(watch, signal.before_reads)
    with each_scope(common.touch.entry.reach.to(U32)) as scope:
        past = settled_past(watch, view, scope)
        ordering.add_view(common, signal.before_reads, scope, past)
        with when((lanes & common.touch.stale) != 0):
            common.before_stale_reads = join(common.knowledge, common.before_stale_reads, past)


def overtake(watch: WarpWatch, lane: Value, signal: Signal) -> None:
    """A lane makes a strong write that earlier reads have missed."""
    common = watch.common
    nearest = ordering.distance(common, watch.agent, signal.before_reads.agent)
    with each_scope(common.touch.entry.reach.to(U32), nearest) as scope:
        overtaken = lanes_by_scope(watch, "overtaken", scope)
        overtaken[lane] = join(common.knowledge, overtaken[lane], ordering.view_in(signal.before_reads, scope))


@jit.routine
def follow_earlier(watch: WarpWatch, lanes: Value, reach: Value) -> None:
    """A fence after a write comes after any that stands before a read that missed the write."""
    ordering.acquire(watch, lanes, watch.common.before_stale_reads)
    with each_scope(reach) as scope:
        with for_each_value(jit.load(by_scope(watch, "overtaken", scope), U32, WARP_SIZE), lanes) as (view, alike):
            knowledge.tidy(watch.common.knowledge)
            ordering.acquire(watch, alike, view)


def _engine(scope: Value) -> Value:
    return scope + (Engine.SETTLED_IN_BLOCK - Reach.BLOCK)
