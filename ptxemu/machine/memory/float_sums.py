"""A quick way for atomic sums of floats. Memory's adders differ from the CPU's only in subnormals and NaNs."""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import Value, otherwise, when
from ptxemu.machine.floats.formats import format_of
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory.rows import for_each_lane
from ptxemu.model.state import WARP_SIZE


@contextmanager
def added_plainly(pointers: Lanes, mask: Value, addends: Lanes) -> Iterator[tuple[Lanes, Value]]:
    """A block that runs once they are added, with the old values and whether any has changed.

    If there was a rare number it does not, and all is taken back. No other host thread may be at those words.
    """
    targets, terms = jit.Array.of(pointers), jit.Array.of(addends)
    olds = jit.Array.of(jit.constant(0, addends.type, WARP_SIZE))

    def add(lane: Value) -> None:
        target = targets[lane]
        olds[lane] = old = jit.load(target, addends.type)
        jit.store(target, old + terms[lane])

    for_each_lane(mask, add)
    before = jit.load(olds.pointer, addends.type, WARP_SIZE)
    after = before + addends
    with when((lane_set(_is_rare(before) | _is_rare(addends) | _is_rare(after)) & mask) == 0):
        yield before, (lane_set(after != before) & mask) != 0
    with otherwise(), jit.for_each_bit(jit.reverse_bits(mask)) as from_top:
        lane = WARP_SIZE - 1 - from_top
        jit.store(targets[lane], olds[lane])


def _is_rare(number: Lanes) -> Lanes:
    return ~(abs(number) >= format_of(number).smallest_normal) & (number != 0.0)
