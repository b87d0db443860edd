"""Checked reads of device memory from Python, through one thread's generic addresses."""

from __future__ import annotations

from typing import NamedTuple, NoReturn

import numpy as np

from ptxemu.jit import U32, Host
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import LOCAL_SLOT, RANK_SHIFT, SHARED_SLOT, SLOT_BITS, WINDOW_BASES, Space
from ptxemu.model.state import WARP_SIZE, WarpState
from ptxemu.runtime import faults
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import Bytes, host_bytes

_SEARCH_STEP = 4096


class ThreadMemory(NamedTuple):
    execution: Execution
    warp: Host[WarpState]
    lane: int

    def read(self, address: int, size: int) -> bytes:
        if len(data := self.bytes_from(address)[:size]) < size:
            self._fault(address, size)
        return self._taken(data)

    def string(self, address: int, longest: int | None = None) -> bytes:
        """The bytes before a zero. No more than `longest` are read."""
        data = self.bytes_from(address)[:longest]
        for start in range(0, len(data), _SEARCH_STEP):
            if (end := data[start : start + _SEARCH_STEP].tobytes().find(0)) >= 0:
                return self._taken(data[: start + end + 1])[:-1]
        if len(data) != longest:
            self._fault(address + len(data), 1)
        return self._taken(data)

    def bytes_from(self, address: int) -> Bytes:
        """All that lies between an address and the end of its window or allocation. It may be a copy."""
        slot = address >> SLOT_BITS
        if slot == LOCAL_SLOT:
            return _from(self._local_bytes(), address - WINDOW_BASES[Space.LOCAL])
        if slot == SHARED_SLOT:
            rank, offset = divmod(address - WINDOW_BASES[Space.SHARED], 1 << RANK_SHIFT)
            return _from(self._shared_bytes(rank), offset)
        return self.execution.memory.bytes_from(address)

    def _local_bytes(self) -> Bytes:
        launch = self.execution.launch
        of_warp = host_bytes(self.warp.local, WARP_SIZE * launch.local_bytes)
        if launch.interleaves_locals:
            return of_warp.reshape(-1, WARP_SIZE, U32.size)[:, self.lane].ravel()
        return of_warp[self.lane * launch.local_bytes :][: launch.local_bytes]

    def _shared_bytes(self, rank: int) -> Bytes:
        blocks = self.execution.residents[self.warp.cluster].blocks
        if rank not in range(len(blocks)):
            return np.zeros(0, np.uint8)
        return host_bytes(blocks[rank].shared, self.execution.launch.shared_bytes)

    def _taken(self, data: Bytes) -> bytes:
        for listener in self.execution.on_read:
            listener(self.execution, self.warp, self.lane, data)
        return data.tobytes()

    def _fault(self, address: int, size: int) -> NoReturn:
        faults.bad_access(self.execution, self.warp, 1 << self.lane, Space.GENERIC, Use.LOAD, address, size, 1)


def _from(window: Bytes, offset: int) -> Bytes:
    return window[offset:] if offset >= 0 else window[:0]
