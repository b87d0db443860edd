"""Triton lets every thread that holds an element store it to shared memory. The exact sanitizer passes such *twins*.

They are lanes of one store with the same bytes or one butterfly's total, and stores of the bytes that another has just
put there. In shared memory a stamp's DIRTY is free, and says that nothing but such stores has come since the barrier.
"""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, otherwise, when, where
from ptxemu.machine.lanes import LANE, Lanes, for_each_value, lane_set
from ptxemu.model.state import WARP_SIZE, WarpState
from ptxemu.observers.filter import clocks, shared_memory, stamping, stamps
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.stamping import Manner
from ptxemu.observers.filter.state import Limits


def check(
    state: WarpState, limits: Limits, at: Lanes, elements: list[Lanes], mask: Value, manner: Manner, pooled: int
) -> None:
    """Lanes whose numbers differ only in the bits of `pooled` hold one total."""
    with when(~shared_memory.check_pattern(state, limits, at, mask, manner)):
        data = [each.unsigned.broadcast(WARP_SIZE) for each in elements]
        _check(state, limits, at.broadcast(WARP_SIZE), data, mask, jit.constant(pooled, U32), manner)


@jit.routine
def _check(
    state: WarpState, limits: Limits, at: Lanes, data: list[Lanes], mask: Value, pooled: Value, manner: Manner
) -> None:
    fits = shared_memory.holds(limits, at, manner.size) & ((at & (manner.size - 1)) == 0)
    suspect_if((mask & ~lane_set(fits)) != 0, "an overrun of a shared variable")
    now, columns = clocks.now_in(state, is_global=False), [jit.Array.of(each) for each in data]
    with for_each_value(at, mask) as (address, lanes):
        first, last = jit.trailing_zeros(lanes), WARP_SIZE - 1 - jit.leading_zeros(lanes)
        with when(first != last):
            differ = jit.constant(0, U32)
            for each, column in zip(data, columns, strict=True):
                differ |= lane_set(each != column[first])
            suspect_if((lanes & differ & lane_set(((LANE ^ first) & ~pooled) != 0)) != 0, "lanes that store unlike")

        place = stamping.stamp_at(clocks.ledger_of(state).shared_stamps, address, manner.granule)
        old = jit.load(place, U32, manner.stamps_per_lane)
        # What one lane has done there before is a race for any other.
        one, other = (stamps.judge(manner.deed, old, now, lane, jit.constant(False, BOOL)) for lane in (first, last))
        with when(jit.all_of(one.is_harmless & other.is_harmless)):
            jit.store(place, where(first == last, one.stamp, stamps.of_twin_lanes(now, one.stamp)))
        with otherwise():
            there = jit.load(state.block.shared + address, data[0].type, len(data))
            is_twin = jit.all_of(there == jit.concatenate([column[last] for column in columns]))
            suspect_if(~(is_twin & jit.all_of(stamps.admits_twins(old, now))), "a race of stores that differ")
            jit.store(place, stamps.of_twin_warps(now).broadcast(old.count))
