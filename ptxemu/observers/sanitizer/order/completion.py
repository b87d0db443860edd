"""A complete-tx orders its own copy alone, so the work that reports to each mbarrier has an engine of its own."""

from ptxemu import jit
from ptxemu.jit import U32, Value, when
from ptxemu.observers.sanitizer.state import Common, words
from ptxemu.observers.sanitizer.terms import MBARRIERS_KEPT_APART, Engine


@jit.routine
def engine_for(common: Common, barrier: Value) -> Value:
    """Barriers get their engines as they are first used. When all are taken, the oldest is shared."""
    addresses, most = words(common, "mbarriers"), MBARRIERS_KEPT_APART
    with jit.for_range(jit.minimum(common.mbarrier_count, most)) as index, when(addresses[index] == barrier.to(U32)):
        jit.leave(Engine.TRANSACTION + index)
    index = common.mbarrier_count % most
    addresses[index] = barrier.to(U32)
    common.mbarrier_count += 1
    return Engine.TRANSACTION + index
