"""`ptxemu.Debugger`: a launch under control, from Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.options import check_type, whole_number
from ptxemu.debugger import places, warps
from ptxemu.debugger.focus import Focus
from ptxemu.debugger.inspector import Inspector, Point, WatchHit
from ptxemu.debugger.replay import Outcome, Replay
from ptxemu.debugger.triggers import ANY, NEVER, Trigger, Who
from ptxemu.launch.given import Given
from ptxemu.launch.kernel import Kernel, Result, executable_of, result_of
from ptxemu.launch.preparation import Options, give, prepare
from ptxemu.launch.shapes import ShapeLike
from ptxemu.model.chips import chip_named
from ptxemu.model.spaces import LOCAL_SLOT, SHARED_SLOT, SLOT_BITS
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Shape
from ptxemu.observers.steps import BlockLike, block_in, number_below
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in


@dataclass(frozen=True)
class Stop:
    """Why the launch stopped, after `steps` steps. `lanes` of the selected `warp` are about to run `line`.

    `reason` is start, step, breakpoint, watch, exit (of the warp being stepped), interrupt, fault or finished.
    `number` is that of the breakpoint or watch. `file` is None if the line is in the kernel's own file.
    """

    reason: str
    steps: int
    block: Shape | None = None
    warp: int | None = None
    line: int | None = None
    lanes: tuple[int, ...] = ()
    number: int | None = None
    fault: KernelFault | None = None
    file: str | None = None


class Debugger:
    """Starts a launch and stops before its first step. It takes a kernel, and then what a launch of it takes.

    Going backwards puts the arrays and the module's variables back as they were, and runs the launch again.
    """

    def __init__(
        self, kernel: Kernel, grid: ShapeLike, block: ShapeLike, args: Sequence[Any] | Given = (), **options: Any
    ) -> None:
        executable, others = executable_of(kernel), options.pop("observers", ())
        self._options = Options(**options)
        compiled = executable.compiled_for(chip_named(self._options.chip))
        given = give(compiled, args, self._options)
        self._replay = Replay(
            lambda first: prepare(executable, grid, block, given, self._options, [first, *others]), given.device
        )
        self._inspector = Inspector(compiled, self._replay)
        self._settle(Outcome.ARRIVED, "start")

    # Breakpoints and watches

    def break_at(
        self, where: int | str, *, block: BlockLike | None = None, warp: int | None = None, lane: int | None = None
    ) -> int:
        """Stop before a line, a label, a function or a `file:line`. Returns the breakpoint's number."""
        program, who, lanes = self._execution.program, Who(), ALL_LANES
        pcs = places.find_code(program, where)
        words = [f"line {', '.join(str(program.line_at(pc)) for pc in pcs)}"]
        if block is not None:
            who = warps.who_is(self._execution, block := self._block(block))
            words.append(f"block {block}")
        if warp is not None:
            who = who._replace(warp=self._warp(warp))
            words.append(f"warp {warp}")
        if lane is not None:
            lanes = 1 << number_below(WARP_SIZE, lane, "lane", "lane")
            words.append(f"lane {lane}")
        return self._inspector.add(Point(", ".join(words), Trigger(who, pcs, lanes)))

    def watch(
        self, where: int | str, dtype: DTypeLike | None = None, count: int | None = None, *, reads: bool = False
    ) -> int:
        """Stop after memory is written, or with `reads` after it is read. A name stands for all that it holds.

        Shared memory is that of the selected block, and local memory that of the selected lane.
        """
        focus = self._focus
        address, values = focus.memory(str(where), dtype, count)
        trigger = Trigger(Who(), address=address, size=values.nbytes, on_reads=reads)
        description = f"{where}, {values.nbytes} bytes"
        if (address >> SLOT_BITS) in (SHARED_SLOT, LOCAL_SLOT):
            who = focus.warp.who if (address >> SLOT_BITS) == LOCAL_SLOT else Who(focus.warp.who.cluster)
            trigger = replace(trigger, who=who, local_lane=focus.lane)
            description += f" of block {focus.warp.block}"
        return self._inspector.add(Point(description, trigger, values.dtype))

    def delete(self, number: int) -> None:
        """Remove a breakpoint or a watch."""
        if not self._inspector.points.pop(number, None):
            raise LaunchError(f"there is no breakpoint or watch {number}")

    # Moving

    def step(self, count: int = 1) -> Stop:
        """Run `count` instructions of the selected warp. Other warps run meanwhile, if the schedule has them do so."""
        return self._step(count, ANY)

    def next(self, count: int = 1) -> Stop:
        """The same, but a call counts as one instruction."""
        return self._step(count, self._focus.depth)

    def finish(self) -> Stop:
        """Run until the selected warp returns from its function."""
        if not self._focus.depth:
            raise LaunchError("this is the kernel itself, which has no caller to return to")
        return self._step(1, self._focus.depth - 1)

    def resume(self) -> Stop:
        """Run to the next breakpoint or watch, or to the end."""
        return self._run({number: (point.trigger, 0) for number, point in self._inspector.points.items()})

    def reverse_step(self, count: int = 1) -> Stop:
        """Take back `count` instructions of the selected warp, and all that other warps have done since."""
        return self._reverse({None: self._stepper(ANY)}, whole_number("count", count, 1))

    def reverse_next(self, count: int = 1) -> Stop:
        """The same, but a call counts as one instruction."""
        return self._reverse({None: self._stepper(self._focus.depth)}, whole_number("count", count, 1))

    def reverse_resume(self) -> Stop:
        """Go back to the previous breakpoint or watch, or to the start."""
        return self._reverse({number: point.trigger for number, point in self._inspector.points.items()}, 1)

    def go_to(self, step: int) -> Stop:
        """Go forwards or backwards to just before a step, as a trace numbers them, past any breakpoints."""
        if (position := whole_number("step", step, 1) - 1) < self._replay.runner.worker.steps:
            self._replay.rewind()
        return self._settle(self._replay.run([], [], until=position), "step" if position else "start")

    def select(self, *, block: BlockLike | None = None, warp: int | None = None) -> Stop:
        """Choose the warp to step and to inspect. If its block is not running now, go to that warp's first step."""
        current = self._focus.view
        coordinates = self._block(block) if block is not None or not current else current.block
        wanted = warps.who_is(self._execution, coordinates)._replace(warp=self._warp(warp or 0))
        if view := self._resident(wanted):
            return self._describe(self.stop if self.stop.fault else Stop("step", self.stop.steps), view)
        if self._replay.fault or wanted.cluster < self._execution.launch.next_cluster:
            self._replay.rewind()
        return self._run({None: (replace(self._stepper(ANY), who=wanted), 0)})

    # Inspecting

    def register(self, name: str, type: str | None = None) -> NDArray[Any]:
        """A register of the selected warp, by lane. `type` is a PTX type such as "f32"; by default it is its own."""
        check_type("name", name, str, "a register's name")
        found = [each.values for each in self._focus.registers(name, type)]
        return found[0].copy() if len(found) == 1 else np.stack(found, axis=1)

    def memory(self, where: int | str, dtype: DTypeLike | None = None, count: int | None = None) -> NDArray[Any]:
        """A copy of memory. `where` is a generic address, or text such as "tile", "y[3]", "%rd1+8" or "shared:1024"."""
        return self._focus.memory(str(where), dtype, count)[1]

    def matrix(self, which: str, type: str | None = None) -> NDArray[Any]:
        """The matrix that a fragment holds: "a", "b" or "c" of the next product, "d" of the last, or a register's."""
        return self._focus.matrices(which, type)[0][1]

    @property
    def result(self) -> Result | None:
        """What the launch returned, once it has finished."""
        return result_of(self._execution, self._options) if self._replay.finished else None

    def close(self) -> None:
        """Leave the launch where it is, and close its trace if it has one."""
        self._replay.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def _execution(self) -> Execution:
        return self._replay.execution

    @property
    def _focus(self) -> Focus:
        return self._inspector.focus

    def _block(self, block: BlockLike | None) -> Shape:
        return block_in(self._execution.configuration.grid, 0 if block is None else block, "block")

    def _warp(self, warp: int) -> int:
        return number_below(self._execution.plan.warps_per_block, warp, "warp", "warp")

    def _resident(self, who: Who) -> warps.WarpView | None:
        return next((view for view in warps.resident_warps(self._execution) if view.who == who), None)

    def _stepper(self, depth: int) -> Trigger:
        who = self._focus.view.who if self._focus.view else Who()
        return Trigger(who, range(len(self._execution.program.instructions)), depth=depth)

    def _step(self, count: int, depth: int) -> Stop:
        skip, view = whole_number("count", count, 1) - 1, self._focus.view
        if not view or self._replay.fault:
            return self.resume()
        state, running = self._focus.warp.state, warps.running_warp(self._execution)
        # Another warp is at its instruction already, so it must get past that, unless it is only waiting to get there.
        skip += running is not None and running.who != view.who and not state.blocked
        triggers: dict[int | None, tuple[Trigger, int]] = {}
        for number, (_, trigger, _) in self._inspector.points.items():
            if trigger.size or trigger.who.covers(view.who):
                triggers[number] = (trigger if trigger.size else replace(trigger, who=view.who)), 0
        return self._run(triggers | {None: (replace(self._stepper(depth), follows=True), skip)})

    def _reverse(self, triggers: dict[int | None, Trigger], count: int) -> Stop:
        """One replay counts the hits up to here, and another stops at the right one."""
        replay, position, who = self._replay, self._replay.position, self._stepper(ANY).who
        replay.rewind()
        if replay.run(list(triggers.values()), [NEVER] * len(triggers), until=position) is Outcome.INTERRUPTED:
            return self._settle(Outcome.INTERRUPTED)
        records = dict(zip(triggers, replay.triggers.records, strict=True))
        if not any(record.hits for record in records.values()):
            return self._settle(Outcome.ARRIVED, "start", who) if None in triggers else self.go_to(1)
        key = max(records, key=lambda key: (records[key].hits > 0, records[key].last_position))
        replay.rewind()
        return self._run({key: (triggers[key], max(records[key].hits - count, 0))})

    def _run(self, triggers: dict[int | None, tuple[Trigger, int]]) -> Stop:
        """The triggers and the hits to skip, by the number of their breakpoint or watch."""
        outcome = self._replay.run([each for each, _ in triggers.values()], [skip for _, skip in triggers.values()])
        armed = self._replay.triggers
        results = list(zip(triggers, armed.records, armed.old_bytes, strict=True))
        for number, record, old in results:
            # The launch's very last step has none after it to stop at.
            if number and record.size and (record.fired or (record.due and outcome is Outcome.FINISHED)):
                old = old.view(self._inspector.points[number].dtype)
                self._inspector.watch_hit = WatchHit(record.culprit_pc, record.culprit_lanes, old)
                return self._settle(Outcome.TRIGGERED, "watch", Who(*record.culprit), number)
        for number, record, _ in results:
            if record.fired:
                running = warps.running_warp(self._execution)
                ended = record.follows and running and running.who != Who(*record.who)
                return self._settle(outcome, "breakpoint" if number else "exit" if ended else "step", number=number)
        return self._settle(outcome)

    def _settle(self, outcome: Outcome, reason: str = "", who: Who | None = None, number: int | None = None) -> Stop:
        """Select `who` if it has not exited, or else the warp that faulted or is running."""
        endings = {Outcome.INTERRUPTED: "interrupt", Outcome.FAULTED: "fault", Outcome.FINISHED: "finished"}
        fault, lane = self._replay.fault, None
        if fault and fault.block and fault.warp is not None:
            who = warps.who_is(self._execution, fault.block)._replace(warp=fault.warp)
            lane = fault.lanes[0] if fault.lanes else None
        view = self._resident(who) if who else None
        view = view if view and view.state.live else warps.running_warp(self._execution)
        return self._describe(
            Stop(endings.get(outcome, reason), self._replay.position, number=number, fault=fault), view, lane
        )

    def _describe(self, stop: Stop, view: warps.WarpView | None, lane: int | None = None) -> Stop:
        focus = self._inspector.look_at(view, lane)
        if view:
            stop = replace(stop, block=view.block, warp=view.who.warp, line=None, file=None, lanes=())
        if view and view.state.live:
            line, file = self._execution.program.line_at(focus.pc)
            stop = replace(stop, line=line, file=file, lanes=tuple(lanes_in(focus.path.lanes)))
        self.stop = stop
        return stop


def inspector_of(debugger: Debugger) -> Inspector:
    return debugger._inspector  # noqa: SLF001 - the console sees more than a `Debugger` shows its users
