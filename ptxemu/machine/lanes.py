"""Values that each thread of a warp has one of, and sets of those threads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U32, Value, Variable
from ptxemu.model.state import WARP_SIZE

Lanes = Value
"""A value for each thread of a warp. One that is the same in all lanes may be held as a scalar."""


LANE = jit.iota(WARP_SIZE)
LANE_BIT = jit.vector([1 << lane for lane in range(WARP_SIZE)], U32)


def lane_set(flags: Lanes) -> Value:
    """The lanes in which a predicate is true, as a bitmask."""
    return jit.to_bitmask(flags.broadcast(WARP_SIZE))


@contextmanager
def for_each_value(values: Lanes, lanes: Value) -> Iterator[tuple[Value, Value]]:
    """Each distinct value among some lanes, with the lanes that have it. Nearly always there is only one."""
    pending = Variable(lanes)
    with jit.forever() as loop:
        loop.exit_if(pending.value == 0)
        value = values[jit.trailing_zeros(pending.value)]
        alike = pending.value & lane_set(values == value)
        pending.value &= ~alike
        yield value, alike
