"""The memory that one replay writes to, and the callbacks that tend it."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.jit import POINTER, U32, Host, Struct
from ptxemu.observers.why import records
from ptxemu.observers.why.records import Chase, Logbook, RowRecord, StepRecord
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import host_address, zeroed_pages


class PageFull(Exception):
    """The epoch that was wanted is over, so the replay may end."""


class Pages:
    """The replay goes on to the end of epoch `last`, which it keeps if it `writes_down`."""

    def __init__(self, warps: int, pcs: int, last: int | None, chase: Host[Chase], *, writes_down: bool) -> None:
        self.last, self._writes_down = last, writes_down
        self.steps, self.rows = _array(StepRecord, records.STEP_CAPACITY), _array(RowRecord, records.ROW_CAPACITY)
        self.data = zeroed_pages(records.DATA_CAPACITY)
        self.last_runs = zeroed_pages(warps * pcs * U32.size).view(np.uint32).reshape(warps, pcs)
        self.chunks: dict[int, NDArray[np.uint32]] = {}
        self.directory = zeroed_pages(records.CHUNKS * POINTER.size).view(np.uint64)
        self.clusters_begun: list[int] = []
        """By the end of each epoch."""

        self.logbook = logbook = Logbook.ctype()
        logbook.steps, logbook.rows, logbook.data = map(host_address, (self.steps, self.rows, self.data))
        logbook.last_runs, logbook.last_writes = host_address(self.last_runs), host_address(self.directory)
        logbook.pc_count, logbook.chase, self._chase = pcs, ctypes.addressof(chase), chase
        logbook.is_recording = writes_down and last == 0

    def turn(self, clusters_begun: int) -> None:
        logbook = self.logbook
        if logbook.epoch == self.last:
            raise PageFull
        self.clusters_begun.append(clusters_begun)
        logbook.epoch += 1
        logbook.step_count = logbook.row_count = logbook.data_bytes = 0
        logbook.is_recording = self._writes_down and logbook.epoch == self.last

    def last_write(self, key: int, size: int) -> int:
        """The last epoch that may have written there without being written down, or -1."""
        start = key % (1 << records.CLUSTER_SHIFT) if key >= records.IN_CLUSTER else key
        latest = 0
        for granule in range(start >> records.GRANULE_BITS, ((start + size - 1) >> records.GRANULE_BITS) + 1):
            number, index = divmod(granule, 1 << (records.CHUNK_BITS - records.GRANULE_BITS))
            if (chunk := self.chunks.get(number % records.CHUNKS)) is not None:
                latest = max(latest, int(chunk[index]))
        return latest - 1


@jit.callback
def turn_page(execution: Execution) -> None:
    execution.attached(Pages).turn(execution.launch.next_cluster)


@jit.callback
def add_chunk(execution: Execution, number: int) -> None:
    pages = execution.attached(Pages)
    pages.chunks[number] = zeroed_pages(U32.size << (records.CHUNK_BITS - records.GRANULE_BITS)).view(np.uint32)
    pages.directory[number] = host_address(pages.chunks[number])


def _array(record: type[Struct], count: int) -> NDArray[Any]:
    fields = [(name, np.dtype(type)) for name, type, *_ in record.ctype._fields_]
    return zeroed_pages(count * record.SIZE).view(np.dtype(fields))
