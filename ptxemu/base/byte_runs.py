"""Sets of bytes as sorted runs, so that they are exact, and cost by their shape and not by their size."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Numbers = NDArray[np.int64]


class ByteRuns(NamedTuple):
    """They are in order, and do not overlap. Each has a label, which is above 0."""

    starts: Numbers
    stops: Numbers
    labels: Numbers

    @classmethod
    def of(cls, starts: ArrayLike, stops: ArrayLike, labels: ArrayLike = 1) -> ByteRuns:
        """From runs in any order. Where some overlap, the label is that of one of them."""
        columns = np.broadcast_arrays(*(np.array(each, np.int64, ndmin=1) for each in (starts, stops, labels)))
        order = np.argsort(columns[0], kind="stable")
        starts, stops, labels = (each[order] for each in columns)
        starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(stops)[:-1])
        return cls(starts, stops, labels).only(starts < stops).joined()

    @classmethod
    def of_flags(cls, flags: NDArray[np.bool_]) -> ByteRuns:
        edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
        return cls(edges[::2], edges[1::2], np.ones(len(edges) // 2, np.int64))

    @property
    def sizes(self) -> Numbers:
        return self.stops - self.starts

    def only(self, kept: NDArray[np.bool_]) -> ByteRuns:
        return ByteRuns(self.starts[kept], self.stops[kept], self.labels[kept])

    def joined(self) -> ByteRuns:
        """With one run for neighbours that have the same label."""
        if len(self.starts) < 2:
            return self
        parts = (self.starts[1:] != self.stops[:-1]) | (self.labels[1:] != self.labels[:-1])
        firsts, lasts = np.append(True, parts), np.append(parts, True)
        return ByteRuns(self.starts[firsts], self.stops[lasts], self.labels[firsts])

    def labels_at(self, addresses: Numbers) -> Numbers:
        """0 where there is no run. There must be at least one."""
        index = self.starts.searchsorted(addresses, "right") - 1
        return np.where((index >= 0) & (addresses < self.stops[index]), self.labels[index], 0)


class ByteMap:
    """A label for every byte, which is 0 at first."""

    def __init__(self) -> None:
        self._edges, self._labels = np.array([-1], np.int64), np.zeros(1, np.int64)

    @property
    def runs(self) -> ByteRuns:
        return ByteRuns(self._edges[:-1], self._edges[1:], self._labels[:-1]).only(self._labels[:-1] != 0)

    def paint(self, runs: ByteRuns) -> None:
        first, last, edges, old = self._cut_by(runs)
        new = runs.labels_at(edges)
        labels = np.where(new != 0, new, old)
        changes = labels != np.append(self._labels[first - 1], labels[:-1])
        self._edges = np.concatenate([self._edges[:first], edges[changes], self._edges[last:]])
        self._labels = np.concatenate([self._labels[:first], labels[changes], self._labels[last:]])

    def first_above(self, least: int, runs: ByteRuns) -> tuple[int, int, int] | None:
        """The first byte of the runs whose label here is above `least`: its address, that label, and the run's."""
        if runs.stops[-1] <= self._edges[min(1, len(self._edges) - 1)] or runs.starts[0] >= self._edges[-1]:
            return None
        _, _, edges, ours = self._cut_by(runs)
        theirs = runs.labels_at(edges)
        found = np.flatnonzero((theirs != 0) & (ours > least))
        return (int(edges[found[0]]), int(ours[found[0]]), int(theirs[found[0]])) if found.size else None

    def _cut_by(self, runs: ByteRuns) -> tuple[int, int, Numbers, Numbers]:
        """Which of our edges lie among the runs; those edges together with the runs' own; and our labels there."""
        first, last = int(self._edges.searchsorted(runs.starts[0])), int(self._edges.searchsorted(runs.stops[-1] + 1))
        edges = np.sort(np.concatenate([self._edges[first:last], runs.starts, runs.stops]), kind="stable")
        edges = edges[np.append(True, edges[1:] != edges[:-1])]
        return first, last, edges, self._labels[self._edges.searchsorted(edges, "right") - 1]
