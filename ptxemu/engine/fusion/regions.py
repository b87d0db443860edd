"""What all the code of one region shares: its ways out."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from ptxemu import jit
from ptxemu.engine.fusion.context import Premises
from ptxemu.engine.fusion.gates import LET_DOWN, WHOLE, count_visit
from ptxemu.engine.fusion.planning import Outline, Planner, RegionPlan
from ptxemu.engine.fusion.registers import Registers, save_all
from ptxemu.engine.fusion.regularity import Regular
from ptxemu.engine.fusion.splits import Split
from ptxemu.jit import U32, U64, Label, Value, Variable, when
from ptxemu.model.program import Register
from ptxemu.model.state import ALL_LANES, Frame, Step, WarpState

Assume = Callable[[Value], None]
"""It emits code that leaves the region unless a condition holds."""


class Departure(enum.IntEnum):
    TO_SCHEDULER = enum.auto()  # which goes on at a step
    TO_HANDLER = enum.auto()  # the step's plain handler runs at once
    AFTER_LET_DOWN = enum.auto()  # the same, but it is counted, since another region might not have had to


class FusedRegion:
    """`lanes` are those of the path that has come."""

    def __init__(self, planner: Planner, plan: RegionPlan, state: WarpState, step: Step) -> None:
        self.planner, self.segments, self.room, self.state = planner, plan.segments, plan.room, state
        self._entry, self._entry_step, self.is_whole = plan.entry, step, plan.version == WHOLE
        self.lanes = jit.constant(ALL_LANES, U32) if self.is_whole else state.active
        self.has_begun = False  # Leaving before the first segment would only lead back here.
        self.steps_run = Variable(jit.constant(0, U64))
        self._exit_pc, self._departure = Variable(jit.constant(0, U32)), Variable(jit.constant(0, U32))
        self._exits: dict[Hashable, tuple[Label, Sequence[Registers], Split | None]] = {}

    def step(self, pc: Value | int) -> Step:
        return self._entry_step[pc.signed - self._entry if isinstance(pc, Value) else pc - self._entry]

    def count_steps(self) -> None:
        self.state.cluster.steps += self.steps_run.value
        self.steps_run.value = 0

    def leave(self, pc: int, departure: Departure, outer: Sequence[Registers], split: Split | None) -> None:
        """Ways out share their code if they have the same to catch up on."""
        self._exit_pc.value, self._departure.value = pc, departure
        unsaved = [(id(each.frame), register, id(each.values[register])) for each in outer for register in each.unsaved]
        if (key := (split, *unsaved)) not in self._exits:
            self._exits[key] = jit.label("way_out"), outer, split
        jit.jump(self._exits[key][0])

    def finish(self) -> Step:
        """Emit the ways out."""
        out = jit.label("out")
        for label, outer, split in self._exits.values():
            jit.place(label)
            save_all(outer)
            if split:
                split.record(self.state)
            jit.jump(out)
        jit.place(out)
        self.count_steps()
        pc, departure = self._exit_pc.value, self._departure.value
        with when(departure == Departure.TO_SCHEDULER):
            jit.leave(self.step(pc))
        with when(departure == Departure.AFTER_LET_DOWN):
            count_visit(self.state, pc, LET_DOWN)
        self.state.pc = pc
        following: Step = jit.call_pointer(self.step(pc).plain_handler, Step, self.state, self.step(pc))
        return following


@dataclass(frozen=True)
class Scene:
    """Where some code stands: in which call, and within which split."""

    region: FusedRegion
    outline: Outline
    premises: Premises
    frame: Frame
    predictions: Mapping[Register, Regular]
    split: Split | None

    def leave(self, pc: int, registers: Registers, departure: Departure) -> None:
        registers.copy().save(self.outline.live_before(pc))
        self.region.leave(pc, departure, registers.outer, self.split)

    def precondition(self, pc: int, registers: Registers, departure: Departure = Departure.TO_HANDLER) -> Assume:
        """If it fails, the instruction at `pc` is left to its handler."""

        def assume(condition: Value) -> None:
            with when(~condition, unlikely=True):
                self.leave(pc, registers, departure)
            registers.note_exit()

        return assume

    def guess(self, pc: int, registers: Registers) -> Assume | None:
        """The same for what could be done without. None where guessing has not paid."""
        if pc in self.region.planner.lessons.let_downs:
            return None
        return self.precondition(pc, registers, Departure.AFTER_LET_DOWN)
