"""A complete-tx orders its own copy alone, so a warp's work has an engine for each mbarrier that it reports to."""

from ptxemu import jit
from ptxemu.jit import U32, Value, when
from ptxemu.observers.sanitizer.runtime import shadows
from ptxemu.observers.sanitizer.state import WarpWatch, words
from ptxemu.observers.sanitizer.terms import MOST_MBARRIERS, Engine


@jit.routine
def engine_for(watch: WarpWatch, barrier: Value) -> Value:
    """Barriers get their engines as they are first used."""
    addresses, count = words(watch, "mbarriers"), watch.mbarrier_count
    with jit.for_range(count) as index, when(addresses[index] == barrier.to(U32)):
        jit.leave(Engine.TRANSACTION + index)
    with when(count == MOST_MBARRIERS, unlikely=True):
        jit.call_python(shadows.out_of_engines)
    addresses[count], watch.mbarrier_count = barrier.to(U32), count + 1
    return Engine.TRANSACTION + count
