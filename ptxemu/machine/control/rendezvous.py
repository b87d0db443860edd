"""How lanes of one warp wait for each other at `.sync` and `.aligned` instructions."""

import zlib
from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.control.divergence import park, park_waiting, parked_at
from ptxemu.machine.lanes import LANE_BIT, Lanes, lane_set
from ptxemu.machine.warp import Warp
from ptxemu.model.state import ALL_LANES, WARP_SIZE, WarpState
from ptxemu.model.traits import Trait


class Meeting(NamedTuple):
    """`members` is each lane's member mask, less exited lanes. `offers` is valid in the lanes that are `present`."""

    members: Lanes
    offers: Lanes
    present: Value


def meet(warp: Warp, member_mask: Lanes | None, offer: Lanes | None = None) -> Meeting:
    """Wait for every live lane of the member mask, and exchange an integer with them.

    They may come by way of other instructions with the same opcode, on other paths. With no mask, as in old PTX, the
    members are whichever lanes happen to be executing.
    """
    state = warp.state
    if member_mask is None:
        warp.traits.add(Trait.LOCKSTEP)
    members = warp.mask if member_mask is None else member_mask.unsigned & state.live
    offer = (jit.constant(0, U32) if offer is None else offer).broadcast(WARP_SIZE)
    offers, present = Variable(offer), Variable(warp.mask)
    absent = warp.mask & lane_set((members & ~warp.mask) != 0)
    for hook in warp.hooks:
        with when((absent == 0) | (state.resumed != 0)):
            hook.met(warp, members if member_mask is None else member_mask.unsigned)
    with warp.rarely((absent | state.resumed) != 0):
        with when(state.resumed == 0):
            topic = jit.constant(zlib.crc32(warp.form.opcode.encode()), U32)
            _wait(state, warp.mask, members.broadcast(WARP_SIZE), offer.to(U64), topic)
            warp.suspend()
        offers.value = state.meeting_offer.to(offer.type)
        present.value = warp.mask | jit.reduce("or", where(warp.executing, members, 0))
        collect(warp)
    return Meeting(members, offers.value, present.value)


def collect(warp: Warp) -> None:
    """Resumed lanes take their result and step aside, so that the others get theirs before it can change."""
    _step_aside(warp.state)
    warp.reschedule()


@jit.routine
def resume_complete_meetings(state: WarpState) -> None:
    with jit.for_each_bit(state.meeting) as lane:
        group = state.meeting_members[lane] & state.live
        present = state.meeting & lane_set(state.meeting_topic == state.meeting_topic[lane])
        with when((group & ~present) == 0):
            state.resumed |= 1 << lane
    state.meeting &= ~state.resumed


def converge(warp: Warp, *, exited_count: bool = False) -> None:
    """Wait until all 32 lanes are at this very instruction: it is a fault if they never can be."""
    needed = warp.state.live if exited_count else jit.constant(ALL_LANES, U32)
    with warp.rarely(warp.mask != needed):
        _wait_for_warp(warp.state, warp.mask, needed)
        warp.suspend()


@jit.routine
def _wait(state: WarpState, lanes: Value, members: Lanes, offer: Lanes, topic: Value) -> None:
    chosen = jit.from_bitmask(lanes)
    state.meeting_members = where(chosen, members | LANE_BIT, state.meeting_members)
    state.meeting_offer = where(chosen, offer, state.meeting_offer)
    state.meeting_topic = where(chosen, topic, state.meeting_topic)
    state.meeting |= lanes
    park_waiting(state, lanes)
    resume_complete_meetings(state)


@jit.routine
def _step_aside(state: WarpState) -> None:
    state.resumed &= ~state.active
    park(state, state.active, state.pc + 1)


@jit.routine
def _wait_for_warp(state: WarpState, lanes: Value, needed: Value) -> None:
    park_waiting(state, lanes)
    with when(((state.converging | lanes) & parked_at(state, state.pc, state.frame.pointer)) == needed):
        state.converging = 0
    with otherwise():
        state.converging |= lanes
