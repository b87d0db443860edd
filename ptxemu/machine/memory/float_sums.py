"""A quick way for atomic sums of floats. Memory's adders differ from the CPU's only in subnormals and NaNs."""

from ptxemu import jit
from ptxemu.jit import BOOL, Value, when
from ptxemu.machine.floats.formats import format_of
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory.rows import for_each_lane
from ptxemu.model.state import WARP_SIZE


@jit.routine
def add_plainly(pointers: Lanes, addends: Lanes, mask: Value, rows: Value) -> tuple[Value, Value]:
    """Add lane by lane, and leave the old values in `rows`. If there was a rare number, take it all back.

    Returns whether it is done, and whether that has changed anything. No other host thread may be at those words.
    """
    targets, terms, olds = jit.Array.of(pointers), jit.Array.of(addends), jit.Array(rows, addends.type)

    def add(lane: Value) -> None:
        target = targets[lane]
        olds[lane] = old = jit.load(target, addends.type)
        jit.store(target, old + terms[lane])

    for_each_lane(mask, add)
    before = jit.load(rows, addends.type, WARP_SIZE)
    after = before + addends
    with when((lane_set(_is_rare(before) | _is_rare(addends) | _is_rare(after)) & mask) != 0, unlikely=True):
        with jit.for_each_bit(jit.reverse_bits(mask)) as from_top:
            lane = WARP_SIZE - 1 - from_top
            jit.store(targets[lane], olds[lane])
        jit.leave((jit.constant(False, BOOL), jit.constant(False, BOOL)))
    return jit.constant(True, BOOL), (lane_set(after != before) & mask) != 0


def _is_rare(number: Lanes) -> Lanes:
    return ~(abs(number) >= format_of(number).smallest_normal) & (number != 0.0)
