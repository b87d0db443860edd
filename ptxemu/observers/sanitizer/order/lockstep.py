"""Code that counts on the lanes of a warp to move together, which they need not since sm_70.

None of this is promised, yet old libraries and samples do it and today's GPUs oblige. So it only warns.
"""

from ptxemu import jit
from ptxemu.jit import BOOL, Value, when, where
from ptxemu.machine.lanes import lane_set
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.order import history, knowledge, ordering
from ptxemu.observers.sanitizer.runtime import warp_wording
from ptxemu.observers.sanitizer.state import Footprint, History, Line, WarpWatch
from ptxemu.observers.sanitizer.terms import Effect


def check_volatile(watch: WarpWatch, line: Line) -> None:
    """Volatile accesses never race. But if one lane reads what another writes, the result rests on their order."""
    with when(watch.common.sites[watch.state.pc].is_volatile):
        _check_volatile(watch, line)


@jit.routine
def follows_matrix_store(watch: WarpWatch, entry: Footprint, lane: Value) -> Value:
    """Whether an access is a matrix store, and this lane follows some lane's part of it."""
    with when(~watch.common.sites[entry.pc].stores_matrix):
        jit.leave(jit.constant(False, BOOL))
    known = knowledge.times_of(watch.common.knowledge, watch.views[lane], ordering.THREAD, entry.agent)
    return (entry.agent == watch.agent) | jit.any_of(known > entry.time)


@jit.routine
def _check_volatile(watch: WarpWatch, line: Line) -> None:
    common, access = watch.common, watch.common.touch.entry
    reads, floor = access.effect == Effect.READ, jit.maximum(watch.floor, watch.block.floor)
    with history.for_each_entry(History(where(reads, line.strong_writes.pointer, line.reads.pointer))) as entry:
        is_recent = (entry.agent == watch.agent) & (entry.time >= floor) & ((entry.bytes & access.bytes) != 0)
        with when(is_recent & common.sites[entry.pc].is_volatile), jit.for_each_bit(history.lanes_of(access)) as lane:
            others, own = history.overlapping(entry, access, lane), 1 << lane
            # A lane that has written the bytes itself need not wait for another to.
            with when(where(reads & ((others & own) != 0), 0, others & ~own) != 0):
                known = knowledge.times_of(common.knowledge, watch.views[lane], ordering.THREAD, watch.agent)
                unordered = others & ~own & lane_set(known <= entry.time)
                reports.once(watch, warp_wording.lockstep, where(unordered != 0, own, 0), entry.pc, unordered, reads)
