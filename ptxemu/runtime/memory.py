"""A launch's view of its device's memory.

It starts with the launch's arguments. Anything else, such as an array that a saved pointer leads to, is mapped when a
thread first touches it, as after a page fault. What is mapped cannot be freed under the launch, and what is not costs
the launch nothing.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ptxemu.base.forks import LOCK
from ptxemu.jit import Host
from ptxemu.model.spaces import CONST_SLOT, HALF_SLOT, PARAM_SLOT, REGION_ROWS, SLOT_BITS
from ptxemu.model.state import Launch, Region
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.device import Device
from ptxemu.runtime.heap import heap_block
from ptxemu.runtime.pages import Bytes, host_address, zeroed_pages
from ptxemu.runtime.unwritten import FollowedBytes

# Mapping a table takes longer than a small launch does. These are empty.
_spare_tables: deque[Bytes] = deque(maxlen=4)


class Nearest(NamedTuple):
    """The slot that an address is in or was probably meant for. If nothing is there now, `name` is what was."""

    name: str
    offset: int
    allocation: Allocation | None


class WriteGuard(Protocol):
    def allow(self, slot: int, allocation: Allocation, end: int) -> int:
        """How many of the allocation's bytes native code may write from now on: at least `end`, or else all."""


class Memory:
    """`allocations` is what has been mapped, by slot. Native code reads the same from a table of `Region`s."""

    def __init__(self, device: Device, allocations: Mapping[int, Allocation]) -> None:
        self.device = device
        self.allocations = dict(allocations)
        self.on_map: list[Callable[[int, Allocation], None]] = []
        """Each hears of what is mapped during the launch, before a thread touches it."""
        self.on_unmap: list[Callable[[int], None]] = []
        self.slots_for_malloc: deque[int] = deque()
        """Those to hand out first, for a launch that repeats an earlier one."""
        self.write_guard: WriteGuard | None = None
        self._table: Bytes | None = None
        # An asynchronous copy may still point into a freed block, so the host gets none back before the launch ends.
        self._freed_buffers: dict[int, list[FollowedBytes]] = defaultdict(list)

    def open(self, launch: Host[Launch]) -> None:
        """Show it to native code."""
        try:
            self._table = _spare_tables.pop()
        except IndexError:
            self._table = zeroed_pages(REGION_ROWS * Region.SIZE)
        self._rows = launch.regions = host_address(self._table)
        for slot, allocation in self.allocations.items():
            self._publish(slot, allocation)
        for window, slot in (launch.const_window, CONST_SLOT), (launch.param_window, PARAM_SLOT):
            window.host_address, window.size = self.allocations[slot].host, self.allocations[slot].size

    def close(self) -> None:
        """No thread runs any more, so let go of all arrays. They can still be found, while they live."""
        if self._table is not None:
            for slot in self.allocations:
                self._withdraw(slot)
            _spare_tables.append(self._table)
        self._table, self.on_map, self.on_unmap, self.write_guard = None, [], [], None
        self.allocations = {slot: self.allocations[slot] for slot in (CONST_SLOT, PARAM_SLOT)}
        self._freed_buffers.clear()

    def guard_writes(self, guard: WriteGuard) -> None:
        """Call it when the memory is open, and no thread has run."""
        self.write_guard = guard
        for slot, allocation in self.allocations.items():
            self._publish(slot, allocation)

    def allow_writes(self, slot: int, end: int) -> None:
        """A thread wants to write the bytes of a mapped allocation up to `end`."""
        with LOCK:
            if self.write_guard and (allocation := self.allocations.get(slot)) and allocation.writable:
                self.region(slot).writable = self.write_guard.allow(slot, allocation, end)

    def region(self, slot: int) -> Host[Region]:
        return Region.host(self._rows + slot % REGION_ROWS * Region.SIZE)

    def find(self, slot: int) -> Allocation | None:
        return self.allocations.get(slot) or self.device.slots.find(slot)

    def reach(self, slot: int) -> Allocation | None:
        """Map what the device has in a slot, if anything."""
        with LOCK:
            if slot not in self.allocations and (allocation := self.device.slots.find(slot)):
                self._map(slot, allocation)
            return self.allocations.get(slot)

    def malloc(self, size: int, name: str) -> int:
        """The address of `size` unwritten bytes, or null if the heap is full."""
        with LOCK:
            if not self.device.heap.has_room_for(size):
                return 0
            block = heap_block(name, size, self._buffer(size))
            slot = self.device.heap.add(block, self.slots_for_malloc.popleft() if self.slots_for_malloc else None)
            self._map(slot, block)
            return slot << SLOT_BITS

    def use_buffers(self, buffers: Sequence[FollowedBytes]) -> None:
        """For a launch that repeats an earlier one: `malloc` takes that one's host memory, in the same order."""
        for buffer in reversed(buffers):
            self._freed_buffers[buffer.size].append(buffer)

    def free(self, address: int, fate: str) -> bool:
        """Returns whether `malloc` gave this address, and it had not been freed."""
        slot, offset = divmod(address, 1 << SLOT_BITS)
        with LOCK:
            if offset or slot not in self.device.heap.blocks:
                return False
            self.reach(slot)
            self.allow_writes(slot, self.allocations[slot].size)
            block = self.device.heap.remove(slot, fate)
            for listener in self.on_unmap:
                listener(slot)
            self._withdraw(slot)
            del self.allocations[slot]
            assert block.followed is not None
            self._freed_buffers[block.followed.size].append(block.followed)
            return True

    def bytes_from(self, address: int) -> Bytes:
        """All that lies between a generic address and the end of its allocation."""
        slot, offset = divmod(address, 1 << SLOT_BITS)
        allocation = self.find(slot) if self._table is None else self.reach(slot)
        return allocation.contents[offset:] if allocation else np.zeros(0, np.uint8)

    def nearest(self, address: int) -> Nearest | None:
        # The upper half of a slot lies just before the next one, unless a huge allocation reaches into it.
        own = self.find(address >> SLOT_BITS)
        slot = (address + (0 if own and own.size >= HALF_SLOT else HALF_SLOT)) >> SLOT_BITS
        allocation = self.find(slot)
        name = allocation.name if allocation else self.device.slots.epitaph(slot)
        return Nearest(name, address - (slot << SLOT_BITS), allocation) if name else None

    def _map(self, slot: int, allocation: Allocation) -> None:
        for listener in self.on_map:
            listener(slot, allocation)
        self.allocations[slot] = allocation
        self._publish(slot, allocation)

    def _publish(self, slot: int, allocation: Allocation) -> None:
        region = self.region(slot)
        region.origin, region.host_address, region.image = slot << SLOT_BITS, allocation.host, allocation.image
        allowed = self.write_guard.allow(slot, allocation, 0) if self.write_guard else allocation.size
        region.readable, region.writable = allocation.size, allowed if allocation.writable else 0

    def _withdraw(self, slot: int) -> None:
        ctypes.memset(ctypes.addressof(self.region(slot)), 0, Region.SIZE)

    def _buffer(self, size: int) -> FollowedBytes:
        """Sizes are powers of two, so that freed buffers soon find a use."""
        capacity = 1 << max(size - 1, 15).bit_length()
        if not self._freed_buffers[capacity]:
            return FollowedBytes.of(capacity)
        buffer = self._freed_buffers[capacity].pop()
        buffer.renew()
        return buffer
