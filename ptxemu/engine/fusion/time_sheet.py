"""Where a program's time has gone, and so what fusing some of its segments would gain."""

from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from ptxemu.engine.fusion.gates import LET_DOWN
from ptxemu.engine.tables import Tables
from ptxemu.model.state import VISIT_COUNTS

# Seconds that emitting takes: for a region, and for each line of its instructions' handlers.
_EMITTING = 1e-3, 1.5e-6
_FUSED_STEPS_PER_STEP = 6  # in the time that they take
_LET_DOWN_SECONDS = 1e-7
_BEARABLE_SHARE = 0.05  # of the time, for the failures of one guess
_FEWEST_VISITS = 50


class TimeSheet:
    """For each pc and kind of visit: how many there were, and their seconds, that no region has been charged to."""

    def __init__(self, tables: Tables, segments: Iterable[range]) -> None:
        count = len(tables.steps)
        self._lengths, self._lines = np.zeros((2, count), np.int64)
        for segment in segments:
            self._lengths[segment.start] = len(segment)
            self._lines[segment.start] = sum(tables.handlers[pc].lines for pc in segment)
        self._visits, self._spent = np.zeros((2, count, VISIT_COUNTS))

    def enter(self, visits: NDArray[np.int64], steps: int, seconds: float) -> set[tuple[int, int]]:
        """Share some time among the segments, which charges an `mma` for what it costs. Returns those that ran."""
        unfused = visits[:, :LET_DOWN] * self._lengths[:, None]
        total = unfused.sum() + max(steps - unfused.sum(), 0) / _FUSED_STEPS_PER_STEP
        self._spent[:, :LET_DOWN] += unfused * (seconds / max(total, 1))
        lost = visits[:, LET_DOWN] * _LET_DOWN_SECONDS
        self._spent[:, LET_DOWN] += np.where(lost > _BEARABLE_SHARE * seconds, lost, 0)
        self._visits += visits
        return {(pc, version) for pc, version in np.argwhere(unfused).tolist()}

    def failing_guesses(self, seconds: float) -> set[int]:
        """The pcs at which they have cost more than is bearable in so much time."""
        return set(np.flatnonzero(self._spent[:, LET_DOWN] > seconds * _BEARABLE_SHARE).tolist())

    def hot_segments(self, version: int) -> list[int]:
        starts: list[int] = np.flatnonzero(self._visits[:, version] >= _FEWEST_VISITS).tolist()
        return starts

    def gain(self, segments: Collection[int], version: int) -> float:
        """The time that they have taken, over what emitting them would. The version for a whole warp serves both."""
        rows = list(segments)
        return float(self._spent[rows, : version + 1].sum() / (_EMITTING[0] + _EMITTING[1] * self._lines[rows].sum()))

    def charge(self, segments: Collection[int], version: int) -> None:
        """A region stands for them from now on."""
        rows = list(segments)
        self._visits[rows, : version + 1] = self._spent[rows, : version + 1] = 0
