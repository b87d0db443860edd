"""One epoch that a replay has written down, to be searched backwards."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.forks import lazy
from ptxemu.model.state import Shape
from ptxemu.observers.why.pages import Pages
from ptxemu.observers.why.records import EPOCH_SHIFT, RowRole
from ptxemu.observers.why.terms import Actor, Occasion

_STEP_FIELDS = ["cluster", "detail", "block", "warp", "pc", "mask", "depth", "data", "first_row", "is_landing"]
_STEPS_WITH_ROWS = 64
_ROW_FIELDS = ["key", "source", "size", "step", "data", "lane", "role"]


class PastRow(NamedTuple):
    """It came just after `time`. The rest is a `RowRecord`."""

    time: int
    key: int
    source: int
    size: int
    step: int
    data: int
    lane: int
    role: int


class PastStep(NamedTuple):
    """It came just after `time`. The rest is a `StepRecord`."""

    epoch: Epoch
    time: int
    cluster: int
    detail: int
    block: Shape
    warp: int
    pc: int
    mask: int
    depth: int
    data: int
    first_row: int
    is_landing: bool

    @property
    def row_time(self) -> int:
        """Memory as the step found it."""
        start: int = self.epoch.start
        return start + self.first_row

    @property
    def rows(self) -> list[PastRow]:
        return self.epoch.rows_of(self.time - self.epoch.start)

    def actor(self, lane: int) -> Actor:
        return Actor(self.cluster, self.warp, lane, self.depth)

    def event(self, lane: int) -> Occasion:
        return Occasion(self.time, self.pc, self.actor(lane), self.block)

    def bits_at(self, offset: int, size: int) -> int:
        return self.epoch.bits_at(self.data + offset, size)


class Epoch:
    def __init__(self, pages: Pages) -> None:
        self.pages, logbook = pages, pages.logbook
        self.number, self.start, self.last_position = logbook.epoch, logbook.epoch << EPOCH_SHIFT, logbook.position
        self._steps, self._rows = pages.steps[: logbook.step_count], pages.rows[: logbook.row_count]
        self._step_fields, self._row_fields = self._steps[_STEP_FIELDS], self._rows[_ROW_FIELDS]
        self._data = pages.data.data
        self._recent_rows: dict[int, list[PastRow]] = {}
        self._by_warp: dict[tuple[int, int], NDArray[np.intp]] = {}
        self._runs: dict[tuple[int, int, tuple[int, ...]], NDArray[np.intp]] = {}

    def times_at(self, position: int) -> tuple[int, int]:
        """That of steps and that of rows, once so many steps of the launch have run."""
        index = int(np.searchsorted(self._steps["position"], np.uint64(position), side="right"))
        first_row = self._steps["first_row"][index] if index < len(self._steps) else len(self._rows)
        return self.start + index, self.start + int(first_row)

    def covers(self, position: int) -> bool:
        return bool(len(self._steps) and self._steps["position"][0] <= position < self.last_position)

    def step(self, index: int) -> PastStep:
        cluster, detail, block, *rest = self._step_fields[index].item()
        return PastStep(self, self.start + index, cluster, detail, tuple(block.tolist()), *rest)

    def rows_of(self, index: int) -> list[PastRow]:
        """One step is often asked about many times in a row."""
        if index not in self._recent_rows:
            if len(self._recent_rows) >= _STEPS_WITH_ROWS:
                self._recent_rows.clear()
            first, *following = self._steps["first_row"][index : index + 2].tolist()
            fields = self._row_fields[first : following[0] if following else None].tolist()
            self._recent_rows[index] = [PastRow(time, *each) for time, each in enumerate(fields, self.start + first)]
        return self._recent_rows[index]

    def bits_at(self, offset: int, size: int) -> int:
        return int.from_bytes(self._data[offset : offset + size], "little")

    def runs_before(self, actor: Actor, pcs: tuple[int, ...], time: int) -> Iterator[PastStep]:
        """The steps at these pcs that the thread took part in, the latest first."""
        if (key := (actor.cluster, actor.warp, pcs)) not in self._runs:
            if (warp := key[:2]) not in self._by_warp:
                is_own = (self._steps["cluster"] == actor.cluster) & (self._steps["warp"] == actor.warp)
                self._by_warp[warp] = np.flatnonzero(is_own)
            own, is_wanted = self._by_warp[warp], np.zeros(self.pages.logbook.pc_count, bool)
            is_wanted[list(pcs)] = True
            self._runs[key] = own[is_wanted[self._steps["pc"][own]]]
        runs, masks = self._runs[key], self._steps["mask"]
        for place in reversed(range(bisect_left(runs, time - self.start))):
            if (masks.item(index := runs.item(place)) >> actor.lane) & 1:
                yield self.step(index)

    def write_before(self, key: int, size: int, time: int) -> PastRow | None:
        """The last that touches any of these bytes."""
        indices, starts, stops, longest = self._writes
        first, last = np.searchsorted(starts, np.array([max(key - longest, 0), key + size], np.uint64))
        found = indices[first:last][stops[first:last] > key]
        if not len(found := found[found < time - self.start]):
            return None
        index = int(found.max())
        return PastRow(self.start + index, *self._row_fields[index].item())

    @lazy
    def _writes(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], int]:
        """Their indices, starts and stops in the order of the starts, and the size of the longest."""
        indices = np.flatnonzero(self._rows["role"] != RowRole.READ)
        indices = indices[np.argsort(self._rows["key"][indices])]
        starts, sizes = self._rows["key"][indices], self._rows["size"][indices]
        return indices, starts, starts + sizes, int(sizes.max(initial=0))
