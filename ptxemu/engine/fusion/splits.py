"""Lanes that part and meet again within a region.

The scheduler would park them, and run the path with the lowest pc. A region runs the same paths in the same order under
masks, and tells the warp's state only if it has to leave before they have met. See `machine/control/divergence.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, Variable
from ptxemu.machine.control import divergence
from ptxemu.machine.lanes import lane_set
from ptxemu.model.state import JOIN_STACK_DEPTH, Frame, WarpState

_DEEPEST = 8


class MeetingPlace(NamedTuple):
    """Lanes that only have to exit are not awaited: it makes no difference then that they do so together."""

    pc: int
    is_awaited: bool


class Split:
    """Its variables are the sets of lanes that `divergence.record_split` explains."""

    def __init__(self, place: MeetingPlace, frame: Frame, outer: Split | None) -> None:
        self.place, self.frame = place, frame
        self.outwards: list[Split] = [self, *(outer.outwards if outer else ())]
        self.lanes, self.running, self.waiting, self.waiting_pc = (Variable(jit.constant(0, U32)) for _ in range(4))
        self.shares_place = outer is not None and outer.place.pc == place.pc
        self.arrived: Variable = outer.arrived if outer and self.shares_place else Variable(jit.constant(0, U32))

    @property
    def joins(self) -> list[int]:
        """Its own, and those of the splits around it."""
        return [split.place.pc for split in self.outwards]

    def begin(self, lanes: Value, running: Value, waiting: Value | int = 0, waiting_pc: int = 0) -> None:
        self.lanes.value, self.running.value = lanes, running
        self.waiting.value, self.waiting_pc.value = waiting, waiting_pc
        if not self.shares_place:
            self.arrived.value = 0

    def arrive(self) -> None:
        """The running lanes have run into the join."""
        self.arrived.value |= self.running.value

    def choose(self, pc: int) -> None:
        """The scheduler is to pick the path at `pc`. Lanes that have branched to a lower join go first, and arrive."""
        for split in self.outwards:
            if split.place.pc < pc:
                split.arrived.value |= split.lanes.value & ~(split.running.value | split.waiting.value)

    def has_room_for(self, sides: Sequence[int], place: MeetingPlace) -> bool:
        """Whether lanes at the outer joins would keep out of the way of another split, from its start to its end."""
        return len(self.joins) < _DEEPEST and not any(min(sides) < join < place.pc for join in self.joins)

    def record(self, state: WarpState) -> None:
        for split in reversed(self.outwards):
            sets = split.lanes, split.running, split.waiting, split.waiting_pc, split.arrived
            place = jit.constant(split.place.pc, U32), jit.constant(split.place.is_awaited, BOOL)
            divergence.record_split(state, split.frame, *place, [each.value for each in sets])


def others_keep_out(state: WarpState, lanes: Value, highest_pc: int) -> Value:
    """Whether the scheduler would leave the rest of the warp alone while `lanes` part and meet below a pc."""
    others = divergence.ready_lanes(state) & ~lanes
    go_first = (others & lane_set(state.lane_pc <= highest_pc)) | state.resumed
    return (go_first == 0) & (state.join_depth <= JOIN_STACK_DEPTH - _DEEPEST)
