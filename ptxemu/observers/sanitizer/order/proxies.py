"""The async proxy: bulk copies, TMA and `wgmma` take a way to memory of their own.

They follow an access through the generic proxy, a thread's or a `cp.async`'s, only if a proxy fence lies between.
"""

from ptxemu import jit
from ptxemu.jit import U32, Value, when, where
from ptxemu.observers.sanitizer.order import history, knowledge, ordering
from ptxemu.observers.sanitizer.state import Footprint, Line, WarpWatch
from ptxemu.observers.sanitizer.terms import Effect, Engine

_ALSO_IN_SHARED = {
    Engine.COPY: Engine.FENCED_COPIES,
    Engine.SHARED_ONLY: Engine.FENCED_SHARED,
    Engine.NARROW_ARRIVAL: Engine.FENCED_SHARED,
}


@jit.routine
def fence(watch: WarpWatch, lanes: Value, engines: Value) -> None:
    """What the lanes follow has now gone through the fence, and whoever comes to follow them will know."""
    known = watch.common.knowledge
    knowledge.tidy(known)
    past = ordering.release(watch, lanes)
    fenced = jit.Variable(knowledge.relabelled(known, past, ordering.THREAD, engines))
    waited = knowledge.relabelled(known, past, jit.constant(Engine.NARROW_WAIT, U32), engines)
    fenced.value = knowledge.join(known, fenced.value, waited)
    with when(((engines >> Engine.FENCED_SHARED) & 1) != 0):
        for source, target in _ALSO_IN_SHARED.items():
            fenced.value = knowledge.join(known, fenced.value, knowledge.part(known, past, source, target))
    ordering.acquire(watch, lanes, fenced.value)


def fence_needed(watch: WarpWatch, earlier: Footprint) -> Value:
    """The engine under which the current access must know an earlier one, or THREAD if it needs no fence."""
    needed = jit.Variable(watch.common.touch.fence)
    with when(needed.value != Engine.THREAD):
        by_thread = (earlier.engine == Engine.THREAD) & ~watch.common.sites[earlier.pc].needs_no_proxy_fence
        writes = earlier.effect != Effect.READ
        by_copy = (earlier.engine == Engine.COPY) & writes
        # The rest draws only a warning, and one is enough.
        is_news = ~watch.common.sites[watch.state.pc].lacks_proxy_fence
        copies = where(by_copy & is_news, jit.constant(Engine.FENCED_COPIES, U32), ordering.THREAD)
        needed.value = where(by_thread & (writes | is_news), needed.value, copies)
    return needed.value


@jit.routine
def spare_readers_of_columns(watch: WarpWatch, line: Line) -> None:
    """Compilers let TMA overwrite the result of a `tcgen05.alloc` with no fence, after every thread has read it."""
    sites = watch.common.sites
    with history.for_each_entry(line.weak_writes) as write, when(sites[write.pc].needs_no_proxy_fence):
        with history.for_each_entry(line.reads) as read, when((read.bytes & ~write.bytes) == 0):
            sites[read.pc].needs_no_proxy_fence = True
