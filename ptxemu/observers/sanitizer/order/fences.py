"""A fence orders nothing by itself. It ends an acquire pattern that a strong read began, or begins a release pattern.

A *restricted* one does so only for shared memory, or only for its own thread's `mbarrier.init`.
"""

from ptxemu import jit
from ptxemu.jit import U32, Value, when
from ptxemu.machine.lanes import for_each_value
from ptxemu.model.conduct import Fence
from ptxemu.model.spaces import Space
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.sanitizer.order import customs, fence_sc, knowledge, ordering
from ptxemu.observers.sanitizer.order.knowledge import join
from ptxemu.observers.sanitizer.order.ordering import by_scope, each_scope, lanes_by_scope
from ptxemu.observers.sanitizer.state import WarpWatch
from ptxemu.observers.sanitizer.terms import Engine, Reach

_BEYOND_SHARED = jit.constant((1 << Engine.THREAD) | (1 << Engine.BULK_WRITE), U32)


def run(watch: WarpWatch, lanes: Value, fence: Fence) -> None:
    semantics, reach = fence.ordering.semantics, jit.constant(Reach.of(fence.ordering.scope), U32)
    covers = Engine.THREAD if fence.space is Space.GENERIC else Engine.SHARED_ONLY
    if semantics == "sc":
        fence_sc.follow_earlier(watch, lanes, reach)
    if semantics != "release":
        _end_acquire(watch, lanes, reach, covers)
    if semantics != "acquire":
        _begin_release(watch, lanes, reach, Engine.INITS_ONLY if fence.only_inits else covers)
    if semantics == "sc":
        fence_sc.settle(watch, lanes, reach)


@jit.routine
def _end_acquire(watch: WarpWatch, lanes: Value, reach: Value, covers: Engine) -> None:
    knowledge.tidy(watch.common.knowledge)
    with each_scope(reach) as scope:
        with for_each_value(jit.load(by_scope(watch, "observed", scope), U32, WARP_SIZE), lanes) as (view, alike):
            with when(view != 0):
                ordering.acquire(watch, alike, view if covers is Engine.THREAD else _in_shared(watch, view))
                watch.has_news = True


@jit.routine
def _begin_release(watch: WarpWatch, lanes: Value, reach: Value, covers: Engine) -> None:
    known = watch.common.knowledge
    knowledge.tidy(known)
    customs.speak_for_met(watch, lanes)
    with jit.for_each_bit(lanes) as lane:
        if covers is Engine.INITS_ONLY:
            past = knowledge.of_lanes(known, covers, watch.agent, 1 << lane, ordering.tick(watch.common))
        elif covers is Engine.SHARED_ONLY:
            past = _in_shared(watch, ordering.release(watch, 1 << lane))
        else:
            past = ordering.release(watch, 1 << lane)
        with each_scope(reach) as scope:
            released = lanes_by_scope(watch, "released", scope)
            released[lane] = past if covers is Engine.THREAD else join(known, released[lane], past)


def _in_shared(watch: WarpWatch, view: Value) -> Value:
    known = watch.common.knowledge
    return join(
        known, knowledge.without(known, view, _BEYOND_SHARED), knowledge.weakened(known, view, Engine.SHARED_ONLY)
    )
