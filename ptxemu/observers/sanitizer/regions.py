"""The shadows of global memory. Each allocation gets its own when a thread first touches it."""

from ptxemu import jit
from ptxemu.jit import U64, Value, when
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.state import Launch
from ptxemu.observers.sanitizer.runtime import shadows
from ptxemu.observers.sanitizer.state import AllocationShadow


def shadow_of(launch: Launch, slot: Value) -> AllocationShadow:
    """The launch must have mapped the slot."""
    region = region_of(launch, slot)
    with when(region.shadow == jit.NULL, unlikely=True):
        jit.call_python(shadows.shadow_allocation, slot.to(U64))
    return AllocationShadow(region.shadow)
