"""Takes a launch forwards or backwards to the next stop, and selects what to look at there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ptxemu.debugger import warps
from ptxemu.debugger.inspector import Inspector, WatchHit
from ptxemu.debugger.replay import Outcome
from ptxemu.debugger.stop import Stop
from ptxemu.debugger.triggers import ANY, NEVER, Trigger, Who
from ptxemu.model.source_map import source_map
from ptxemu.model.state import ALL_LANES
from ptxemu.runtime.faults import lanes_in

_ENDINGS = {Outcome.INTERRUPTED: "interrupt", Outcome.FAULTED: "fault", Outcome.FINISHED: "finished"}


class Navigator:
    """Triggers go by the number of their breakpoint or watch, or None for a step's own. `stop` is the latest."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector, self._replay = inspector, inspector.replay
        self.stop = Stop("start", 0)
        self.settle(Outcome.ARRIVED, "start")

    def stepper(self, depth: int = ANY, pcs: Sequence[int] | None = None) -> Trigger:
        """For the selected warp, by default at any instruction."""
        view, length = self._inspector.focus.view, len(self._inspector.info.program.instructions)
        return Trigger(view.who if view else Who(), range(length) if pcs is None else pcs, depth=depth)

    def resume(self) -> Stop:
        return self.run({number: (point.trigger, 0) for number, point in self._inspector.points.items()})

    def step(self, stepper: Trigger, count: int = 1) -> Stop:
        """Other warps' breakpoints are passed over."""
        if not (view := self._inspector.focus.view) or self._replay.fault:
            return self.resume()
        state, running = self._inspector.focus.warp.state, warps.running_warp(self._inspector.execution)
        # Another warp is at its instruction already, so it must get past that, unless it is only waiting to get there.
        is_there = running is not None and running.who != view.who and not state.blocked
        skip = count - 1 + (is_there and view.paths()[0].pc in stepper.pcs)
        triggers: dict[int | None, tuple[Trigger, int]] = {}
        for number, point in self._inspector.points.items():
            if point.trigger.size:
                triggers[number] = point.trigger, 0
            elif point.trigger.who.covers(view.who):
                triggers[number] = replace(point.trigger, who=view.who), 0
        return self.run(triggers | {None: (replace(stepper, follows=True), skip)})

    def step_line(self, *, over_calls: bool) -> Stop:
        focus, steps = self._inspector.focus, self._inspector.source_steps
        if not focus.view:
            return self.resume()
        spot = steps.spot_of(focus.source_frame if over_calls else focus.frames[0])
        return self.step(self.stepper(focus.depth if over_calls else ANY, steps.leaving(spot, over_calls=over_calls)))

    def reverse_line(self, *, over_calls: bool) -> Stop:
        """Back into the line that ran last, then to just before it began, and from there on to its start."""
        focus, steps = self._inspector.focus, self._inspector.source_steps
        over_calls &= focus.view is not None
        inlining = focus.source_frame.inlining if over_calls else 0
        stop = self.reverse({None: self.stepper(focus.depth if over_calls else ANY, list(steps.spots))})
        if stop.reason != "step":
            return stop
        frame = self._inspector.focus.frames[0]
        spot = steps.spots[frame.pc].outermost(inlining + 1) if over_calls else steps.spots[frame.pc]
        depth = frame.depth if over_calls else ANY
        inside = [pc for pc, each in steps.spots.items() if (spot.holds(each) if over_calls else spot == each)]
        start = self.stepper(depth, inside)
        stop = self.reverse({None: self.stepper(depth, sorted(steps.spots.keys() - inside))})
        if stop.reason == "start":
            self._replay.rewind()
        return stop if stop.reason == "interrupt" else self.run({None: (start, 0)})

    def reverse(self, triggers: dict[int | None, Trigger], count: int = 1) -> Stop:
        """One replay counts the hits up to here, and another stops at the right one."""
        replay, position, who = self._replay, self._replay.position, self.stepper().who
        replay.rewind()
        if replay.run(list(triggers.values()), [NEVER] * len(triggers), until=position) is Outcome.INTERRUPTED:
            return self.settle(Outcome.INTERRUPTED)
        records = dict(zip(triggers, replay.triggers.records, strict=True))
        if not any(record.hits for record in records.values()):
            return self.settle(Outcome.ARRIVED, "start", who) if None in triggers else self.go_to(0)
        key = max(records, key=lambda key: (records[key].hits > 0, records[key].last_position))
        replay.rewind()
        return self.run({key: (triggers[key], max(records[key].hits - count, 0))})

    def go_to(self, position: int) -> Stop:
        if position < self._replay.runner.worker.steps:
            self._replay.rewind()
        return self.settle(self._replay.run([], [], until=position), "step" if position else "start")

    def select(self, wanted: Who) -> Stop:
        if view := self._resident(wanted):
            return self.describe(self.stop if self.stop.fault else Stop("step", self.stop.steps), view)
        if self._replay.fault or wanted.cluster < self._inspector.execution.launch.next_cluster:
            self._replay.rewind()
        return self.run({None: (replace(self.stepper(), who=wanted), 0)})

    def run(self, triggers: dict[int | None, tuple[Trigger, int]]) -> Stop:
        """Each trigger comes with how many of its hits to skip."""
        outcome = self._replay.run([each for each, _ in triggers.values()], [skip for _, skip in triggers.values()])
        armed = self._replay.triggers
        results = list(zip(triggers, armed.records, armed.old_bytes, strict=True))
        for number, record, old in results:
            # The launch's very last step has none after it to stop at.
            if number and record.size and (record.fired or (record.due and outcome is Outcome.FINISHED)):
                old = old.view(self._inspector.points[number].dtype)
                self._inspector.watch_hit = WatchHit(record.culprit_pc, record.culprit_lanes, old)
                lanes = lanes_in(record.culprit_lanes)
                return self.settle(Outcome.TRIGGERED, "watch", Who(*record.culprit), number, lanes)
        for number, record, _ in results:
            if record.fired and number:
                return self.settle(outcome, "breakpoint", number=number, lanes=self._lanes_wanted(number))
            if record.fired:
                running = warps.running_warp(self._inspector.execution)
                ended = record.follows and running and running.who != Who(*record.who)
                return self.settle(outcome, "exit" if ended else "step")
        return self.settle(outcome)

    def settle(
        self,
        outcome: Outcome,
        reason: str = "",
        who: Who | None = None,
        number: int | None = None,
        lanes: Sequence[int] = (),
    ) -> Stop:
        """Select `who` if it has not exited, or else the warp that faulted or is running. `lanes` caused the stop."""
        fault, execution = self._replay.fault, self._inspector.execution
        if fault and fault.block and fault.warp is not None:
            who, lanes = warps.who_is(execution, fault.block)._replace(warp=fault.warp), fault.lanes
        view = self._resident(who) if who else None
        view = view if view and view.state.live else warps.running_warp(execution)
        if view and view.state.live and not fault:
            # The lane that was selected stays so, for as long as it runs.
            running = lanes_in(view.paths()[0].lanes)
            lanes = [lane for lane in (*lanes, self.stop.lane) if lane is not None and lane in running]
        stop = Stop(_ENDINGS.get(outcome, reason), self._replay.position, number=number, fault=fault)
        return self.describe(stop, view, lanes[0] if lanes else None)

    def describe(self, stop: Stop, view: warps.WarpView | None, lane: int | None = None) -> Stop:
        focus, program = self._inspector.look_at(view, lane), self._inspector.info.program
        if view:
            stop = Stop(stop.reason, stop.steps, view.block, view.who.warp, number=stop.number, fault=stop.fault)
        if view and view.state.live:
            line, file = program.line_at(focus.pc)
            source = source_map(program).place_of([pc for pc, _ in focus.calls])
            lanes = tuple(lanes_in(focus.path.lanes))
            stop = replace(stop, line=line, file=file, lanes=lanes, source=source, lane=focus.lane)
            focus.level = self._first_level(stop)
        self.stop = stop
        return stop

    def _first_level(self, stop: Stop) -> int:
        """The frame to look from: the one that a breakpoint names, or else the innermost of the user's own."""
        frames = self._inspector.focus.frames
        if stop.reason == "breakpoint" and (point := self._inspector.points.get(stop.number or 0)):
            meant = (each.inlining for each in point.frames if each.pc == frames[0].pc)
            return frames[0].inlining - next(meant, frames[0].inlining)
        if not self._inspector.info.has_variables:
            return 0
        # A step that ends in a library's function was one instruction long, and is meant to show that.
        choices = [each for each in frames if stop.reason != "step" or each.depth == frames[0].depth]
        return next((level for level, each in enumerate(choices) if each.is_users), 0)

    def _lanes_wanted(self, number: int) -> Sequence[int]:
        point = self._inspector.points[number]
        if point.condition:
            return point.condition.latest.true or point.condition.latest.unknown
        return lanes_in(point.trigger.lanes) if point.trigger.lanes != ALL_LANES else ()

    def _resident(self, who: Who) -> warps.WarpView | None:
        return next((view for view in warps.resident_warps(self._inspector.execution) if view.who == who), None)
