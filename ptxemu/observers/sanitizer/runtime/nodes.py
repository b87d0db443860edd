"""The memory that views are made of, and its garbage collector."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ptxemu.jit import Host
from ptxemu.observers.sanitizer.state import Knowledge
from ptxemu.runtime.pages import host_address

NODE = 1 << 31
DIGIT_BITS = 5
BRANCHES = 1 << DIGIT_BITS
MERGES_REMEMBERED = 1 << 14

_FIRST_CAPACITY = 1 << 14
_LEAST_FREE = 3 / 4  # A collection costs by the nodes that are live, so it should free many more.


class Nodes:
    """Serves a `Knowledge` record."""

    def __init__(self, record: Host[Knowledge], block_count: int) -> None:
        self._record = record
        self._nodes: NDArray[np.uint32] = np.empty((_FIRST_CAPACITY, BRANCHES), np.uint32)
        record.block_digits = -(-(block_count - 1).bit_length() // DIGIT_BITS)
        self._merged = np.zeros((MERGES_REMEMBERED, 4), np.uint32)
        record.merged = host_address(self._merged)
        self._offer(np.arange(_FIRST_CAPACITY))

    def grow(self) -> None:
        count = len(self._nodes)
        free = self._free[: self._record.free_count]
        self._nodes, old = np.empty((2 * count, BRANCHES), np.uint32), self._nodes
        self._nodes[:count] = old
        self._offer(np.concatenate([free, np.arange(count, 2 * count)]))

    def collect(self, records: Iterable[NDArray[np.uint8]]) -> None:
        """Any word of these records that looks like a view keeps its nodes. That is cautious, and so safe."""
        free = np.zeros(len(self._nodes), bool)
        free[self._free[: self._record.free_count]] = True
        unreached = ~free
        found = np.concatenate([each.view(np.uint32) for each in records])
        cost = found.size // BRANCHES
        while found.size:
            reached = np.zeros(len(free), bool)
            reached[found[found - NODE < len(free)] - NODE] = True
            numbers = np.flatnonzero(reached & unreached)
            unreached[numbers] = False
            found = self._nodes[numbers].ravel()
        free |= unreached
        joins = np.flatnonzero(self._merged[:, 1])
        self._merged[joins[_names_any(self._merged[joins], free)]] = 0
        self._offer(np.flatnonzero(free))
        if self._record.free_count < max(len(free) * _LEAST_FREE, cost):
            self.grow()

    def _offer(self, numbers: NDArray[np.intp]) -> None:
        self._free = numbers[::-1].astype(np.uint32)
        record = self._record
        # Nothing can be collected in the middle of a barrier, so what is left must see the largest one through.
        record.reserve = len(self._nodes) // 8
        record.nodes, record.free, record.free_count = host_address(self._nodes), host_address(self._free), len(numbers)


def _names_any(rows: NDArray[np.uint32], nodes: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each row of views, whether it has one of a set of nodes."""
    return np.asarray(((rows >= NODE) & nodes[np.maximum(rows, NODE) - NODE]).any(axis=1))
