"""The state of a debugging session, which `Debugger` changes and the console shows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.debugger.focus import Focus
from ptxemu.debugger.replay import Replay
from ptxemu.debugger.triggers import Trigger
from ptxemu.debugger.warps import WarpView
from ptxemu.launch.compilation import Executable
from ptxemu.observers.registers import RegisterTypes
from ptxemu.runtime.execution import Execution

_BYTE = np.dtype(np.uint8)


class Point(NamedTuple):
    """A breakpoint, or a watch on elements of `dtype`."""

    description: str
    trigger: Trigger
    dtype: np.dtype[Any] = _BYTE


class WatchHit(NamedTuple):
    """The step that touched a watch, and what it held before. With no `lanes`, asynchronous work landed."""

    pc: int
    lanes: int
    old: NDArray[Any]


class Inspector:
    """`points` are numbered from 1. `aliases` are other names for the kernel's parameters."""

    focus: Focus

    def __init__(self, executable: Executable, replay: Replay) -> None:
        self.replay = replay
        self.points: dict[int, Point] = {}
        self.watch_hit: WatchHit | None = None
        self.aliases: dict[str, str] = {}
        self._executable, self._types = executable, RegisterTypes(self.execution.program)
        self._last_number = 0

    @property
    def execution(self) -> Execution:
        """It is a new one after each rewind."""
        return self.replay.execution

    def add(self, point: Point) -> int:
        self._last_number += 1
        self.points[self._last_number] = point
        return self._last_number

    def look_at(self, view: WarpView | None, lane: int | None) -> Focus:
        self.focus = Focus(self._executable, self.execution, self._types, self.aliases, view, lane)
        return self.focus
