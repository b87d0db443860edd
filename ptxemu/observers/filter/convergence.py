"""Barriers and meetings of lanes. Only their plain uses are proved, and only those order anything."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import Value, Variable, when
from ptxemu.machine.control.divergence import ready_lanes
from ptxemu.machine.hooks import WatchedWarp
from ptxemu.machine.lanes import LANE_BIT, Lanes, for_each_value, lane_set
from ptxemu.model.state import ALL_LANES, WARP_SIZE, WarpState
from ptxemu.observers.filter import clocks
from ptxemu.observers.filter.doubt import suspect_if


def check_uniform(warp: WatchedWarp, operand: Lanes) -> None:
    if operand.count > 1:
        suspect_if((warp.mask & lane_set(operand != warp.first(operand))) != 0, "lanes that disagree on an operand")


def check_lanes_at_barrier(warp: WatchedWarp) -> None:
    with when((warp.mask != warp.state.live) & (warp.state.resumed == 0), unlikely=True):
        _check_rest_exits(warp.state, warp.mask)


def check_warp_at_barrier(state: WarpState) -> None:
    """All the warps of a block come by one instruction, and wait there."""
    request, waiting = state.barrier_request, state.block.barriers[state.barrier].waiting
    is_for_all = (request == 0) | (request == state.cluster.warp_count * WARP_SIZE)
    is_plain = Variable(is_for_all & state.barrier_waits)
    with when(waiting != 0):
        other = state.block.warps[jit.trailing_zeros(waiting)]
        is_plain.value &= (other.barrier_pc == state.barrier_pc) & (other.barrier_request == request)
    suspect_if(~is_plain.value, "a barrier that is not one instruction for the whole block")


def check_members(warp: WatchedWarp, members: Lanes) -> None:
    if members.literal != ALL_LANES:
        with when(~jit.all_of(members == ALL_LANES)):
            _check_groups(warp.mask, (members & warp.state.live).broadcast(WARP_SIZE))


def pass_warp_barrier(warp: WatchedWarp, members: Lanes) -> None:
    state = warp.state
    with when((warp.mask & lane_set((members & state.threads) == state.threads)) == state.live):
        clocks.pass_warp_barrier(state)


def check_sources(warp: WatchedWarp, sources: Lanes, givers: Lanes) -> None:
    with when(~jit.all_of(givers == ALL_LANES)):
        suspect_if((warp.mask & lane_set(((givers >> sources) & 1) == 0)) != 0, "a shuffle from an absent lane")


@jit.routine
def _check_rest_exits(state: WarpState, lanes: Value) -> None:
    """Part of a warp is at a barrier. That is plainly right if the rest is parked on an exit."""
    reason, rest = "a barrier that part of a warp comes to", state.live & ~lanes
    suspect_if((lanes != state.active) | (ready_lanes(state) != state.live), reason)
    with for_each_value(state.lane_pc, rest) as (pc, _):
        suspect_if(~clocks.ledger_of(state).sites[pc].exits, reason)


@jit.routine
def _check_groups(lanes: Value, members: Lanes) -> None:
    """A lane must be in its own member mask, and give the same mask as the lanes that it names."""
    suspect_if((lanes & lane_set((members & LANE_BIT) == 0)) != 0, "a lane that is not in its member mask")
    with for_each_value(members, lanes) as (group, alike):
        suspect_if((lanes & group) != alike, "member masks that differ")
