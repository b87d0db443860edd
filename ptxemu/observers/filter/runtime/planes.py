"""Memory for stamps and saved bytes. Fresh pages cost more than the checks do, so some are kept for the next launch."""

from __future__ import annotations

from collections import deque

import numpy as np

from ptxemu.jit import round_up
from ptxemu.model.state import HOST_CACHE_LINE
from ptxemu.runtime.pages import Bytes, host_address

_MOST_BYTES_KEPT = 64 << 20
# The stamps of lanes that take no part are read too, and those may lie this far past the end.
_SLACK = 4096
_MOST_KEPT = 64

_spares: deque[Bytes] = deque(maxlen=_MOST_KEPT)  # Python's threads may take and give back at once.


class Planes:
    """Those of one run."""

    def __init__(self) -> None:
        self._taken: list[Bytes] = []

    def take(self, size: int) -> Bytes:
        """Arbitrary bytes that start on a line, and take no memory until they are touched."""
        plane = _spare(size + _SLACK)
        self._taken.append(plane := np.empty(size + _SLACK, np.uint8) if plane is None else plane)
        return plane[round_up(host_address(plane), HOST_CACHE_LINE) - host_address(plane) :][:size]

    def give_back(self) -> None:
        _spares.extend(plane for plane in self._taken if plane.size <= _MOST_BYTES_KEPT)
        self._taken = []
        while sum(plane.size for plane in _spares.copy()) > _MOST_BYTES_KEPT:
            _oldest()


def _spare(size: int) -> Bytes | None:
    for _ in range(len(_spares)):
        if (plane := _oldest()) is not None:
            if size <= plane.size <= 2 * size:
                return plane
            _spares.append(plane)
    return None


def _oldest() -> Bytes | None:
    try:
        return _spares.popleft()
    except IndexError:
        return None
