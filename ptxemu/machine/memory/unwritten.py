"""Gives memory the contents of what was never written, as it begins a new life."""

from ptxemu import jit
from ptxemu.jit import U8, U32, U64, Value, when
from ptxemu.model.state import HOST_CACHE_LINE
from ptxemu.model.unwritten import UNWRITTEN_BYTES


@jit.routine
def forget(start: Value, size: Value) -> None:
    """Of `size` bytes, a u32, from a host address on."""
    pattern = jit.table(UNWRITTEN_BYTES * HOST_CACHE_LINE) + (start.view(U64) & 1)
    line, whole = jit.load(pattern, U8, HOST_CACHE_LINE), size & -HOST_CACHE_LINE
    with jit.for_range(whole, start=jit.constant(0, U32), step=HOST_CACHE_LINE) as offset:
        jit.store(start + offset, line)
    with when(whole != size):
        jit.copy(start + whole, pattern, size - whole)
