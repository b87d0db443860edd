"""Registered memory stays in the program's own pages, so a kernel works on a copy, and its changes are written back."""

import numpy as np

from ptxemu.host.core.buffers import ApiBuffer
from ptxemu.host.core.memory import AddressSpace
from ptxemu.runtime.pages import Bytes


class Mirrors:
    """The registered buffers that one launch has touched, each with its contents when they last agreed."""

    def __init__(self, memory: AddressSpace) -> None:
        self._memory = memory
        self._agreed: dict[ApiBuffer, Bytes] = {}

    def fetch(self, slot: int) -> None:
        if buffer := self._memory.registered.get(slot):
            self._fetch(buffer)

    def store(self) -> None:
        """Only what the kernel changed, since the host may be writing the rest."""
        for buffer, agreed in self._agreed.items():
            changed = buffer.contents != agreed
            edges = np.flatnonzero(np.diff(changed, prepend=False, append=False)).reshape(-1, 2).tolist()
            pieces = [(buffer.address + start, stop - start) for start, stop in edges]
            self._memory.client.write_from(buffer.contents[changed], pieces)

    def exchange(self) -> None:
        """For a kernel that waits for the host, or the host for it."""
        self.store()
        for buffer in self._agreed:
            self._fetch(buffer)

    def _fetch(self, buffer: ApiBuffer) -> None:
        self._memory.client.read_into(buffer.contents, [(buffer.address, buffer.size)])
        self._agreed[buffer] = buffer.contents.copy()
