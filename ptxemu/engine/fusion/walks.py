"""Emits a region's control flow. A *walk* takes one set of lanes through one call, and starts others on its way."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from ptxemu import jit
from ptxemu.engine.fusion.gates import PARTIAL, WHOLE, is_whole
from ptxemu.engine.fusion.instructions import emit_instruction, emit_straight, guard_of
from ptxemu.engine.fusion.junctions import Edge, Route, bring_together
from ptxemu.engine.fusion.planning import Planner, RegionPlan, is_jump
from ptxemu.engine.fusion.regions import Departure, FusedRegion, Scene
from ptxemu.engine.fusion.registers import Registers, save_all
from ptxemu.engine.fusion.regularity import Regular
from ptxemu.engine.fusion.splits import MeetingPlace, Split, others_keep_out
from ptxemu.jit import Value, when
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.warp import InlinedCallee
from ptxemu.model.program import Flow, Style
from ptxemu.model.state import Step, WarpState
from ptxemu.model.traits import Trait

_Sides = dict[int, Value]
"""The lanes that a branch sends to each of two pcs."""


def draft_region(planner: Planner, plan: RegionPlan) -> jit.Draft:
    """A handler for the region's first step."""
    entry = plan.entry

    def handler(state: WarpState, step: Step) -> Step:
        if plan.version == WHOLE:
            with when(~is_whole(state)):
                jit.leave(jit.call_pointer(step.gate, Step, state, step))
        region = FusedRegion(planner, plan, state, step)
        premises = planner.premises(entry)
        scene = Scene(region, planner.outline(entry), premises, state.frame, planner.predictions(premises, {}), None)
        walk = _Walk(scene, math.inf)
        walk.go(entry, Registers(scene.frame, lambda: region.lanes, scene.predictions))
        walk.emit()
        return region.finish()

    return jit.draft(handler, [WarpState, Step], optimize=True)


class _Walk:
    """Other lanes of the path are ready to run from `limit` on. So only below that may its own lanes part."""

    def __init__(self, scene: Scene, limit: float, on_return: Callable[[Registers], None] | None = None) -> None:
        self._scene, self._limit, self._on_return = scene, limit, on_return
        self._outline, self._region, self._state = scene.outline, scene.region, scene.region.state
        self._is_whole = self._region.is_whole and scene.split is None
        self._route = Route(scene, self._allowed_segments())
        self._arms: dict[MeetingPlace, _Arm] = {}

    def go(self, pc: int, registers: Registers) -> None:
        self._route.go(pc, registers)

    def emit(self) -> None:
        for start in self._route.starts():
            for place in [place for place in self._arms if place.pc == start]:
                self._meet_again(place)
            if registers := self._route.enter(start):
                self._segment(start, registers)
        for place in list(self._arms):
            self._meet_again(place)

    def _allowed_segments(self) -> set[int]:
        return {start for start in self._region.segments if start in self._outline.segments}

    def _is_worth_emitting(self, start: int) -> bool:
        version, flow = WHOLE if self._is_whole else PARTIAL, self._outline.instructions[start].form.flow
        return flow in (Flow.JOIN, Flow.EXIT) or self._region.planner.lessons.has_run(start, version)

    def _segment(self, start: int, registers: Registers) -> None:
        segment = self._outline.segments[start]
        is_wanted = jit.size_so_far() <= self._region.room and self._is_worth_emitting(start)
        if self._region.has_begun and not is_wanted:
            self._scene.leave(start, registers, Departure.TO_SCHEDULER)
            return
        self._region.has_begun = True
        self._region.steps_run.value += len(segment)
        pc, last = segment[-1], self._outline.instructions[segment[-1]]
        ends_it = (is_jump(last) and not last.leads_on) or self._outline.stops(pc)
        emit_straight(self._scene, segment[:-1] if ends_it else segment, registers)
        if not ends_it:
            self.go(segment.stop, registers)
            return
        registers.tidy(self._outline.live_before(pc))
        if is_jump(last):
            self._branch(pc, registers)
        elif callee := self._outline.callee(pc):
            self._call(pc, callee, registers)
        elif last.form.flow is Flow.RETURN and self._on_return:
            emit_instruction(self._scene, pc, registers)
            self._on_return(registers)
        else:
            self._stop(pc, registers)

    def _stop(self, pc: int, registers: Registers) -> None:
        """An instruction that ends the region. A simple one, such as `bar.sync` or `exit`, is still run in line."""
        instruction = self._outline.instructions[pc]
        form = instruction.form
        is_simple = not form.outputs and not any(binding.style is Style.INDEXABLE for binding in form.inputs)
        if instruction.guard:
            guard = guard_of(instruction, registers, self._scene.guess(pc, registers))
            with when((lane_set(guard) & registers.active) == 0):
                self.go(pc + 1, registers)
        elif form.flow in (Flow.NEXT, Flow.EXIT) and is_simple and not self._scene.split:
            registers.save(self._outline.live_before(pc))
            save_all(registers.outer)
            self._region.count_steps()
            jit.leave(Step(emit_instruction(self._scene, pc, registers).next_step.value))
            return
        self._scene.leave(pc, registers, Departure.TO_HANDLER)

    # Calls

    def _call(self, pc: int, callee: InlinedCallee, registers: Registers) -> None:
        """The callee gets its frame as usual, so a way out from within it need only save the callers' registers."""
        scene, planner, entry = self._scene, self._region.planner, callee.function.pcs.start
        emit_instruction(scene, pc, registers)

        def go_back(inner: Registers) -> None:
            self.go(pc + 1, _outside(inner, inner.locals))

        premises = scene.premises.of_callee(callee.function)
        arguments = {at: form for at, value in registers.locals.items() if (form := Regular.of(value))}
        predictions = planner.predictions(premises, {at: form._replace(literal=None) for at, form in arguments.items()})
        inner = Scene(self._region, planner.outline(entry), premises, self._state.frame, predictions, scene.split)
        walk = _Walk(inner, self._limit, go_back)
        outer = (*registers.outer, replace(registers, outer=()))
        walk.go(entry, Registers(inner.frame, registers.lanes, predictions, outer=outer, locals=registers.locals))
        walk.emit()

    # Branches

    def _branch(self, pc: int, registers: Registers) -> None:
        instruction = self._outline.instructions[pc]
        (target,), guard = instruction.targets, guard_of(instruction, registers, self._scene.guess(pc, registers))
        registers.note_exit()
        if guard.count == 1:
            if instruction.guard:
                with when(~guard):
                    self.go(pc + 1, registers)
            self._jump(pc, target, registers)
            return
        taken = lane_set(guard) & registers.active
        place, has_parted = self._meeting_place(pc), self._region.planner.has_parted(pc)
        if place and has_parted:
            self._part(pc, {pc + 1: registers.active & ~taken, target: taken}, place, registers)
            return
        with when(taken == 0):
            self.go(pc + 1, registers)
        with when(taken != registers.active, unlikely=True):
            self._scene.leave(pc, registers, Departure.AFTER_LET_DOWN if place else Departure.TO_HANDLER)
        self._jump(pc, target, registers)

    def _jump(self, pc: int, target: int, registers: Registers) -> None:
        """All the lanes go there."""
        registers = registers.copy()
        if target <= pc:
            self._scene.precondition(pc, registers)(self._state.fuel > 1)
            self._state.fuel -= 1
        self.go(target, registers)

    def _meeting_place(self, pc: int) -> MeetingPlace | None:
        """Where lanes that part at a branch meet, if the scheduler would run nobody else until then."""
        instructions, split = self._outline.instructions, self._scene.split
        sides, join = (pc + 1, *instructions[pc].targets), instructions[pc].join
        if join is not None:
            place = MeetingPlace(join, is_awaited=True)
        elif sides[0] != sides[1] and self._only_exits(max(sides)):
            place = MeetingPlace(max(sides), is_awaited=False)
        else:
            return None
        if not all(each < self._limit or (split and each == split.place.pc == place.pc) for each in (*sides, place.pc)):
            return None
        return place if split is None or split.has_room_for(sides, place) else None

    def _only_exits(self, pc: int) -> bool:
        """Whether the whole warp is bound to exit there, so that nobody is left to tell who went first."""
        instructions, split = self._outline.instructions, self._scene.split
        end = instructions[pc + 1 if instructions[pc].form.flow is Flow.JOIN else pc]
        is_free = split is None or split.place == MeetingPlace(pc, is_awaited=False)
        return self._region.is_whole and is_free and end.form.flow is Flow.EXIT and not end.guard

    def _part(self, pc: int, sides: _Sides, place: MeetingPlace, registers: Registers) -> None:
        """Only the code for a whole warp is worth a second copy. Otherwise one side may have no lanes."""
        lanes = registers.active
        for side, goers in sides.items():
            if side == place.pc or (self._is_whole and self._is_worth_emitting(side)):
                with when(goers == lanes):
                    self._jump(pc, side, registers)
        first, second = sorted(sides, key=lambda side: math.inf if side == place.pc else side)
        are_apart = (sides[first] != 0) & (sides[second] != 0)
        self._ask_scheduler(pc, sides, place, are_apart, registers)

        written = self._outline.graph.written_between(pc, place.pc)
        registers.save(written.__contains__)
        outside = replace(registers.copy(), outer=())
        outside.drop(written.__contains__)
        registers = replace(registers, unsaved={}, outer=(*registers.outer, outside))
        if place not in self._arms:
            split = Split(place, self._scene.frame, self._scene.split)
            limit = self._limit if place.is_awaited else place.pc
            self._arms[place] = _Arm(replace(self._scene, split=split), limit)
        self._arms[place].take(sides, first, second, are_apart, registers)

    def _ask_scheduler(
        self, pc: int, sides: _Sides, place: MeetingPlace, are_apart: Value, registers: Registers
    ) -> None:
        """Leave if the turn would end here, or lanes from outside the region would get to run."""
        assume, (target,) = self._scene.precondition(pc, registers), self._outline.instructions[pc].targets
        if not self._region.is_whole:
            assume(~are_apart | others_keep_out(self._state, self._region.lanes, max(*sides, place.pc)))
        if target <= pc:
            assume(self._state.fuel > 1)
            self._state.fuel -= (sides[target] != 0).to(jit.S32)
        else:
            self._check_fuel(pc, registers)

    def _check_fuel(self, pc: int, registers: Registers) -> None:
        """Only polling can have used it up without ending the turn."""
        if Trait.POLLS in self._region.planner.tables.traits:
            self._scene.precondition(pc, registers)(self._state.fuel > 0)

    def _meet_again(self, place: MeetingPlace) -> None:
        arm = self._arms.pop(place)
        if inner := arm.finish():
            self._go_on_together(place, _outside(inner, {}))

    def _go_on_together(self, place: MeetingPlace, registers: Registers) -> None:
        self.go(place.pc, registers)


class _Arm(_Walk):
    """The walk of lanes that have parted from others, as far as their join."""

    def __init__(self, scene: Scene, limit: float) -> None:
        assert scene.split
        self._split, self._join = scene.split, scene.split.place.pc
        self._arrivals: list[Edge] = []
        super().__init__(scene, limit)

    def take(self, sides: _Sides, first: int, second: int, are_apart: Value, registers: Registers) -> None:
        """A branch sends it lanes. If neither side is the join, the first gets a walk of its own beforehand."""
        split, lanes = self._split, registers.active
        registers = replace(registers, lanes=lambda: split.running.value)
        if second == self._join:
            split.begin(lanes, sides[first])
            self._choose(first, are_apart)
            self.go(first, registers)
            return
        split.begin(lanes, sides[first], sides[second], second)
        with when(sides[first] != 0):
            self._choose(first, are_apart)
            ahead = _Arm(self._scene, min(self._limit, second))
            ahead.go(first, registers)
            ahead.finish()
        with when(sides[second] == 0):
            self._arrivals.append(Edge.from_here(registers))
        split.running.value, split.waiting.value = sides[second], 0
        self._choose(second, are_apart)
        self.go(second, registers)

    def finish(self) -> Registers | None:
        """Emit it. The code that follows runs when its lanes are at the join, if they ever are."""
        self.emit()
        return bring_together(self._arrivals) if self._arrivals else None

    def go(self, pc: int, registers: Registers) -> None:
        if pc != self._join:
            super().go(pc, registers)
            return
        registers = registers.copy()
        registers.save(self._outline.live_before(pc))
        self._check_fuel(pc, registers)
        self._split.arrive()
        self._arrivals.append(Edge.from_here(registers))

    def _allowed_segments(self) -> set[int]:
        return super()._allowed_segments() - set(self._split.joins)

    def _part(self, pc: int, sides: _Sides, place: MeetingPlace, registers: Registers) -> None:
        """Lanes that branch straight to the join just drop out, as at the end of a loop."""
        if place != self._split.place or self._join not in sides:
            super()._part(pc, sides, place, registers)
            return
        (other,) = sides.keys() - {self._join}
        with when(sides[other] == 0):
            self._jump(pc, self._join, registers)
        are_apart = sides[self._join] != 0
        self._ask_scheduler(pc, sides, place, are_apart, registers)
        with when(are_apart):
            registers.copy().save(self._outline.live_before(self._join))
            self._split.running.value = sides[other]
            self._split.choose(other)
        self.go(other, registers)

    def _choose(self, pc: int, are_apart: Value) -> None:
        with when(are_apart):
            self._split.choose(pc)

    def _go_on_together(self, place: MeetingPlace, registers: Registers) -> None:
        if place.pc == self._join:
            registers.save(self._outline.live_before(place.pc))
            self._arrivals.append(Edge.from_here(registers))
        else:
            self.go(place.pc, registers)


def _outside(inner: Registers, locals: Mapping[int, Lanes]) -> Registers:
    """A walk's registers, when one that it started has ended."""
    return replace(inner.outer[-1].copy(), outer=inner.outer[:-1], locals=locals)
