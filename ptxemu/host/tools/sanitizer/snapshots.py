"""Finds the host's writes to memory that cannot be guarded, by comparing it with how an operation left it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ptxemu.base.byte_runs import ByteRuns
from ptxemu.host.link.memory import ClientMemory
from ptxemu.host.status import ApiError
from ptxemu.host.tools.sanitizer.history import Party
from ptxemu.host.tools.sanitizer.order import Moment
from ptxemu.observers.contacts import Contact
from ptxemu.runtime.pages import Bytes

_MOST_KEPT = 128


class _Snapshot(NamedTuple):
    moment: Moment
    contact: Contact
    runs: ByteRuns
    start: int
    contents: Bytes


class Snapshots:
    """Addresses are the host's."""

    def __init__(self, memory: ClientMemory) -> None:
        self._memory = memory
        self._kept: list[_Snapshot] = []

    def take(self, moment: Moment, contact: Contact, runs: ByteRuns, start: int, stop: int) -> None:
        """Of the part of the runs that lies between two addresses."""
        if (contents := self._read(start, stop - start)) is not None:
            self._kept = [*self._kept[-_MOST_KEPT:], _Snapshot(moment, contact, runs, start, contents)]

    def settle(self, is_due: Callable[[Moment, int, int], bool]) -> Iterator[tuple[int, Party]]:
        """Compare and drop those that are due, by operation, start and stop. Yields where each has changed."""
        for each in self._remove(is_due):
            now = self._read(each.start, each.contents.size)
            changed = np.flatnonzero(now != each.contents) + each.start if now is not None else np.array([each.start])
            labels = each.runs.labels_at(changed)
            for index in np.flatnonzero(labels)[:1]:
                yield int(changed[index]), Party(each.moment, each.contact, int(labels[index]) - 1)

    def drop(self, is_void: Callable[[Moment, int, int], bool]) -> None:
        self._remove(is_void)

    def _remove(self, is_chosen: Callable[[Moment, int, int], bool]) -> list[_Snapshot]:
        chosen, kept = list[_Snapshot](), list[_Snapshot]()
        for each in self._kept:
            (chosen if is_chosen(each.moment, each.start, each.start + each.contents.size) else kept).append(each)
        self._kept = kept
        return chosen

    def _read(self, address: int, size: int) -> Bytes | None:
        try:
            self._memory.read_into(contents := np.empty(size, np.uint8), [(address, size)])
        except ApiError:
            return None
        return contents
