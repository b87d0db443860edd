"""`ptxemu.Debugger`: a launch under control, from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.base.options import check_type, whole_number
from ptxemu.base.places import SourcePlace
from ptxemu.base.source import printable
from ptxemu.debugger import warps
from ptxemu.debugger.code_places import find_code
from ptxemu.debugger.expressions.conditions import BreakCondition
from ptxemu.debugger.expressions.showing import as_arrays
from ptxemu.debugger.focus import Focus
from ptxemu.debugger.inspector import Inspector, Point
from ptxemu.debugger.navigator import Navigator
from ptxemu.debugger.replay import Replay
from ptxemu.debugger.stop import Stop
from ptxemu.debugger.tensor_memory import is_tensor_address
from ptxemu.debugger.triggers import Trigger, Who
from ptxemu.launch.given import Given
from ptxemu.launch.kernel import Kernel, Result, executable_of, result_of
from ptxemu.launch.preparation import Options, give, prepare
from ptxemu.launch.shapes import ShapeLike
from ptxemu.model.chips import chip_named
from ptxemu.model.spaces import LOCAL_SLOT, SHARED_SLOT, SLOT_BITS
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Shape
from ptxemu.observers.steps import BlockLike, block_in, number_below
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in, spell_numbers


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
        self._given = given = give(compiled, args, self._options)
        self._replay = Replay(
            lambda first: prepare(executable, grid, block, given, self._options, [first, *others]), given.device
        )
        self._inspector = Inspector(compiled, self._replay)
        self._navigator = Navigator(self._inspector)

    @property
    def stop(self) -> Stop:
        """The latest."""
        return self._navigator.stop

    # Breakpoints and watches

    def break_at(
        self,
        where: int | str,
        *,
        block: BlockLike | None = None,
        warp: int | None = None,
        lane: int | None = None,
        condition: str | None = None,
    ) -> int:
        """Stop before a line, a label, a function or a `file:line`. Returns the breakpoint's number.

        `condition` is a C expression, which must hold in at least one lane.
        """
        check_type("condition", condition, str | None, "a C expression")
        info, who, lanes, test = self._inspector.info, Who(), ALL_LANES, None
        found = find_code(self._inspector, where)
        words = [found.describe(info.program)]
        if block is not None:
            who = warps.who_is(self._execution, block := self._block(block))
            words.append(f"block {block}")
        if warp is not None:
            who = who._replace(warp=self._warp(warp))
            words.append(f"warp {warp}")
        if lane is not None:
            lanes = 1 << number_below(WARP_SIZE, lane, "lane", "lane")
            words.append(f"lane {lane}")
        if condition is not None:
            test = BreakCondition(condition, info, self._execution, found.frames)
            words.append(f"if {printable(condition)}")
        trigger = Trigger(who, [frame.pc for frame in found.frames], lanes, condition=test)
        return self._inspector.add(Point(", ".join(words), trigger, condition=test, frames=found.frames))

    def watch(
        self, where: int | str, dtype: DTypeLike | None = None, count: int | None = None, *, reads: bool = False
    ) -> int:
        """Stop after memory is written, or with `reads` after it is read. A name stands for all that it holds.

        Shared memory is that of the selected block, and local memory that of the selected lane.
        """
        focus = self._focus
        if is_tensor_address(str(where)):
            hint = "`why tensor:[LANE,COLUMN]` finds what wrote a cell"
            raise LaunchError("tensor memory cannot be watched", hint=hint)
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
        """Run `count` source lines of the selected warp if the kernel was compiled with `-G`, and else instructions.

        Other warps run meanwhile, if the schedule has them do so.
        """
        return self._by_line(self._navigator.step_line, count, over_calls=False) or self.step_instruction(count)

    def next(self, count: int = 1) -> Stop:
        """The same, but it does not stop in what is called."""
        return self._by_line(self._navigator.step_line, count, over_calls=True) or self.next_instruction(count)

    def step_instruction(self, count: int = 1) -> Stop:
        """Run `count` instructions of the selected warp."""
        return self._navigator.step(self._navigator.stepper(), whole_number("count", count, 1))

    def next_instruction(self, count: int = 1) -> Stop:
        """The same, but a call counts as one instruction."""
        return self._navigator.step(self._navigator.stepper(self._focus.depth), whole_number("count", count, 1))

    def finish(self) -> Stop:
        """Run until the selected warp returns from its function."""
        focus, navigator = self._focus, self._navigator
        if focus.view and focus.source_frame.inlining:
            call, spots = focus.source_frame.scopes[0], self._inspector.source_steps.spots
            return navigator.step(navigator.stepper(focus.depth, [pc for pc in spots if pc not in call.pcs]))
        if not focus.depth:
            raise LaunchError("this is the kernel itself, which has no caller to return to")
        return navigator.step(navigator.stepper(focus.depth - 1))

    def resume(self) -> Stop:
        """Run to the next breakpoint or watch, or to the end."""
        return self._navigator.resume()

    def reverse_step(self, count: int = 1) -> Stop:
        """Take back what `step` runs, and all that other warps have done since."""
        stop = self._by_line(self._navigator.reverse_line, count, over_calls=False)
        return stop or self.reverse_step_instruction(count)

    def reverse_next(self, count: int = 1) -> Stop:
        """Take back what `next` runs."""
        stop = self._by_line(self._navigator.reverse_line, count, over_calls=True)
        return stop or self._navigator.reverse({None: self._navigator.stepper(self._focus.depth)}, count)

    def reverse_step_instruction(self, count: int = 1) -> Stop:
        """Take back `count` instructions of the selected warp."""
        return self._navigator.reverse({None: self._navigator.stepper()}, whole_number("count", count, 1))

    def reverse_resume(self) -> Stop:
        """Go back to the previous breakpoint or watch, or to the start."""
        return self._navigator.reverse({number: point.trigger for number, point in self._inspector.points.items()})

    def go_to(self, step: int) -> Stop:
        """Go forwards or backwards to just before a step, as a trace numbers them, past any breakpoints."""
        return self._navigator.go_to(whole_number("step", step, 1) - 1)

    def select(
        self,
        *,
        block: BlockLike | None = None,
        warp: int | None = None,
        lane: int | None = None,
        frame: int | None = None,
    ) -> Stop:
        """Choose what to step and to inspect. If the block is not running now, go to that warp's first step.

        A `lane` or a `frame` alone is one of the selected warp. Frames are numbered as in `backtrace`.
        """
        current, navigator = self._focus.view, self._navigator
        if block is not None or warp is not None or (lane is None and frame is None):
            coordinates = self._block(block) if block is not None or not current else current.block
            navigator.select(warps.who_is(self._execution, coordinates)._replace(warp=self._warp(warp or 0)))
        if lane is not None:
            if whole_number("lane", lane, 0) not in (alive := lanes_in(self._focus.warp.state.live)):
                raise LaunchError(f"lane {lane} is not running: only {spell_numbers('lane', alive)} are")
            navigator.describe(self.stop, self._focus.view, lane)
        if frame is not None:
            if whole_number("frame", frame, 0) >= (count := len(self._focus.frames)):
                raise LaunchError(f"there is no frame {frame}: the outermost is {count - 1}")
            self._focus.level = frame
        return self.stop

    # Inspecting

    def evaluate(self, expression: str) -> Any:
        """A C expression, as a masked array whose first axis is the 32 lanes. A struct is a dictionary of those.

        Lanes are masked if they are elsewhere in the code, or if the value is not live or not yet written.
        """
        check_type("expression", expression, str, "a C expression")
        return as_arrays(self._focus.vantage, self._focus.evaluate(expression))

    def locals(self) -> dict[str, Any]:
        """The parameters and variables of the selected frame, each as `evaluate` gives it."""
        vantage = self._focus.vantage
        return {name: as_arrays(vantage, vantage.value_of(each)) for name, each in self._focus.variables().items()}

    def backtrace(self) -> list[SourcePlace | None]:
        """Where each frame of the selected lane is, innermost first. It is None for one that has no source line."""
        return [frame.place for frame in self._focus.frames]

    def register(self, name: str, type: str | None = None) -> NDArray[Any]:
        """A register of the selected warp, by lane. `type` is a PTX type such as "f32"; by default it is its own."""
        check_type("name", name, str, "a register's name")
        found = [each.values for each in self._focus.registers(name, type)]
        return found[0].copy() if len(found) == 1 else np.stack(found, axis=1)

    def memory(self, where: int | str, dtype: DTypeLike | None = None, count: int | None = None) -> NDArray[Any]:
        """A copy of memory. `where` is a generic address, or text such as "y[3]", "shared:1024" or "tensor:[0,8]"."""
        return self._focus.memory(str(where), dtype, count)[1]

    def matrix(self, which: str, type: str | None = None) -> NDArray[Any]:
        """The matrix that a fragment holds: "a", "b" or "c" of the next product, "d" of the last, or a register's."""
        return self._focus.matrices(which, type)[0].values

    def why(self, where: str) -> str:
        """Where a value came from, as a tree. It is an element such as "out[95,0]", or a register such as "%f3[5]"."""
        from ptxemu.debugger.why import explain

        check_type("where", where, str, "an element or a register")
        return explain(self._inspector, self._given, where)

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

    def _by_line(self, move: Callable[..., Stop], count: int, *, over_calls: bool) -> Stop | None:
        """Nothing happens without `-G`."""
        count = whole_number("count", count, 1)
        if not self._inspector.info.has_variables:
            return None
        for _ in range(count):
            if move(over_calls=over_calls).reason != "step":
                break
        return self.stop


def inspector_of(debugger: Debugger) -> Inspector:
    return debugger._inspector  # noqa: SLF001 - the console sees more than a `Debugger` shows its users
