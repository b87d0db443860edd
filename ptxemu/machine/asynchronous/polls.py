"""A poll of an mbarrier. One that fails is what makes the barrier's work land."""

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, Variable, when, where
from ptxemu.machine.asynchronous import mbarriers, tensor_work, transfers
from ptxemu.machine.lanes import Lanes, for_each_value
from ptxemu.model.state import WarpState


@jit.routine
def still_waiting(state: WarpState, barriers: Lanes, mask: Value, odd: Value) -> Value:
    """The lanes whose phase is the barrier's current one. Those in `odd` ask about an odd phase."""
    waiting = Variable(jit.constant(0, U32))
    with for_each_value(barriers, mask) as (barrier, lanes):
        mbarriers.require_valid(state, lanes, barrier)
        waiting.value |= lanes & where(mbarriers.read(barrier).parity == 1, odd, ~odd)
    return waiting.value


@jit.routine
def hurry(state: WarpState, barriers: Lanes, waiting: Value) -> Value:
    """Land what the barriers wait for. Returns whether any of them needs other threads to act as well."""
    state.polled_barrier = where(jit.from_bitmask(waiting), barriers, state.polled_barrier)
    stalled = Variable(jit.constant(False, BOOL))
    with for_each_value(barriers, waiting) as (barrier, _):
        parity = mbarriers.read(barrier).parity
        transfers.land_until_complete(state.cluster, barrier)
        with when(mbarriers.read(barrier).parity == parity):
            tensor_work.land_until_complete(state.cluster, barrier)
        stalled.value |= mbarriers.read(barrier).parity == parity
    return stalled.value
