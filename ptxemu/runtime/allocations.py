"""The table of allocations behind a launch's addresses, and Python's view of them."""

from __future__ import annotations

import ctypes
import itertools
import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.jit import Host
from ptxemu.model.images import Image
from ptxemu.model.spaces import CONST_SLOT, FIRST_GLOBAL_SLOT, PARAM_SLOT, SLOT_BITS
from ptxemu.model.state import Launch

Bytes = NDArray[np.uint8]

# An allocation stays in the lower half of its slot, so an address in the upper half lies just before the next one.
_HALF_SLOT = 1 << (SLOT_BITS - 1)


@dataclass(slots=True)
class Allocation:
    """Host memory lent to the device. `owner` keeps it alive, and `name` is how messages refer to it."""

    name: str
    host: int
    size: int
    writable: bool
    owner: object
    freed: bool = False

    @classmethod
    def of(cls, name: str, array: NDArray[Any], *, writable: bool = True) -> Allocation:
        return cls(name, host_address(array), array.nbytes, writable, array)

    @property
    def contents(self) -> Bytes:
        return host_bytes(self.host, self.size)


class Memory:
    """Which allocation is in which slot. `regions` is the same, as native code reads it; its last row is empty."""

    def __init__(self) -> None:
        self.allocations: dict[int, Allocation] = {}
        self.regions: NDArray[np.uint64] = np.zeros((32, 3), np.uint64)
        self.images: list[Host[Image]] = []
        self._next_slot = FIRST_GLOBAL_SLOT
        self._launch: Host[Launch] | None = None

    def add(self, allocation: Allocation, slot: int | None = None) -> int:
        """Put an allocation in a slot, by default a new one, and return its address."""
        if allocation.size >= _HALF_SLOT:
            raise LaunchError(f"{allocation.name} is 32 GiB or larger", limit="allocation size")
        if slot is None:
            slot = self._next_slot = self.vacant_slot(self._next_slot)
        if slot + 1 >= len(self.regions):
            grown = np.zeros((2 * slot, 3), np.uint64)
            grown[: len(self.regions)] = self.regions
            self.regions = grown
            self._publish()
        self.allocations[slot] = allocation
        self.regions[slot] = allocation.host, allocation.size, allocation.size if allocation.writable else 0
        return slot << SLOT_BITS

    def vacant_slot(self, lowest: int) -> int:
        return next(slot for slot in itertools.count(lowest) if slot not in self.allocations)

    def add_image(self, record: Host[Image]) -> int:
        """Keep the record of a texture or surface, where no address reaches it. Returns its number."""
        self.images.append(record)
        return len(self.images) - 1

    def serve(self, launch: Host[Launch]) -> None:
        """Point a `Launch` record at the table, now and whenever it moves."""
        self._launch = launch
        for window, slot in (launch.const_window, CONST_SLOT), (launch.param_window, PARAM_SLOT):
            window.host_address, window.size = self.allocations[slot].host, self.allocations[slot].size
        self._publish()
        self._image_table = (ctypes.c_void_p * len(self.images))(*map(ctypes.addressof, self.images))
        launch.images, launch.image_count = ctypes.addressof(self._image_table), len(self.images)

    def bytes_from(self, address: int) -> Bytes:
        """All that lies between a generic address and the end of its allocation."""
        slot, offset = divmod(address, 1 << SLOT_BITS)
        return self.allocations[slot].contents[offset:] if slot in self.allocations else np.zeros(0, np.uint8)

    def nearest(self, address: int) -> tuple[Allocation, int] | None:
        """The allocation that a generic address is in or was probably meant for, and the offset from its start."""
        slot = (address + _HALF_SLOT) >> SLOT_BITS
        return (self.allocations[slot], address - (slot << SLOT_BITS)) if slot in self.allocations else None

    def _publish(self) -> None:
        if self._launch:
            self._launch.regions, self._launch.last_slot = host_address(self.regions), len(self.regions) - 1


def host_address(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def host_bytes(address: int, size: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)


def zeroed_pages(size: int) -> Bytes:
    """Page-aligned zeros that cost nothing until they are touched, and that a forked child does not share."""
    try:
        return np.frombuffer(mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY), np.uint8)[:size]
    except (OSError, OverflowError) as error:
        raise LaunchError(f"this computer cannot spare {size} bytes for the launch", limit="host memory") from error
