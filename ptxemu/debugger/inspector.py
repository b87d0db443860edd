"""The state of a debugging session, which `Debugger` changes and the console shows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.forks import lazy
from ptxemu.debugger.expressions.conditions import BreakCondition
from ptxemu.debugger.focus import Focus
from ptxemu.debugger.replay import Replay
from ptxemu.debugger.source_steps import SourceSteps
from ptxemu.debugger.triggers import Trigger
from ptxemu.debugger.variables.debug_info import DebugInfo, SourceFrame
from ptxemu.debugger.warps import WarpView
from ptxemu.launch.compilation import Executable
from ptxemu.runtime.execution import Execution

_BYTE = np.dtype(np.uint8)


class Point(NamedTuple):
    """A breakpoint, or a watch on elements of `dtype`. A breakpoint has a frame for each of its pcs."""

    description: str
    trigger: Trigger
    dtype: np.dtype[Any] = _BYTE
    condition: BreakCondition | None = None
    frames: Sequence[SourceFrame] = ()


class WatchHit(NamedTuple):
    """The step that touched a watch, and what it held before. With no `lanes`, asynchronous work landed."""

    pc: int
    lanes: int
    old: NDArray[Any]


class Inspector:
    """`points` are numbered from 1."""

    focus: Focus

    def __init__(self, executable: Executable, replay: Replay) -> None:
        self.replay = replay
        self.points: dict[int, Point] = {}
        self.watch_hit: WatchHit | None = None
        self.info = DebugInfo(executable, self.execution.program)
        self._last_number = 0

    @property
    def execution(self) -> Execution:
        """It is a new one after each rewind."""
        return self.replay.execution

    @lazy
    def source_steps(self) -> SourceSteps:
        return SourceSteps(self.info)

    def add(self, point: Point) -> int:
        self._last_number += 1
        self.points[self._last_number] = point
        return self._last_number

    def look_at(self, view: WarpView | None, lane: int | None) -> Focus:
        self.focus = Focus(self.info, self.execution, view, lane)
        return self.focus
