"""The device heap. Each block of `malloc` has a slot to itself, so an overrun or a use after `free` is caught."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxemu.base import limits
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.runtime.allocations import Allocation, Bytes, Memory

# Above the arguments of most launches, which so keep their addresses whatever is on the heap.
_FIRST_SLOT = 1 << 10
# A freed slot stays empty for this many more calls of `free`, and a stale pointer faults for that long.
_QUARANTINE = 1 << 14
_SMALLEST_BLOCK = 64

LOCK = threading.RLock()
"""Hold it to change a heap, which is shared by the launches of one module that Python's threads run at once."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


class _Block(NamedTuple):
    name: str
    size: int
    buffer: Bytes | None  # None once it is freed

    @property
    def allocation(self) -> Allocation:
        if self.buffer is None:
            return Allocation(self.name, 0, 0, writable=False, owner=None, freed=True)
        return Allocation.of(self.name, self.buffer[: self.size])


class Heap:
    def __init__(self) -> None:
        self._blocks: dict[int, _Block] = {}
        self._freed_slots: deque[int] = deque()
        self._next_slot = _FIRST_SLOT
        self._bytes_in_use = 0
        # An asynchronous copy may still point into a freed buffer, so the host never gets one back.
        self._spare_buffers: dict[int, list[Bytes]] = defaultdict(list)

    def allocations(self) -> Iterator[tuple[int, Allocation]]:
        """By slot, for a new launch's memory. Another thread may be allocating, and only `copy` is atomic."""
        return ((slot, block.allocation) for slot, block in self._blocks.copy().items())

    def allocate(self, memory: Memory, size: int, line: int) -> int:
        """The address of `size` zeros, or null if the heap is full."""
        room = max(size, _SMALLEST_BLOCK)
        if self._bytes_in_use + room > limits.HEAP_BYTES:
            return 0
        self._bytes_in_use += room
        if len(self._freed_slots) > _QUARANTINE:
            slot = self._freed_slots.popleft()
        else:
            slot = memory.vacant_slot(self._next_slot)
            self._next_slot = slot + 1
        return self._put(memory, slot, _Block(f"the block from `malloc` on line {line}", size, self._buffer(room)))

    def is_allocated(self, address: int) -> bool:
        """Whether `malloc` returned this address, and it has not been freed."""
        slot, offset = divmod(address, 1 << SLOT_BITS)
        return offset == 0 and slot in self._blocks and self._blocks[slot].buffer is not None

    def free(self, memory: Memory, address: int, line: int) -> None:
        name, size, buffer = self._blocks[slot := address >> SLOT_BITS]
        assert buffer is not None
        self._bytes_in_use -= max(size, _SMALLEST_BLOCK)
        self._spare_buffers[buffer.size].append(buffer)
        self._freed_slots.append(slot)
        self._put(memory, slot, _Block(f"{name}, which was freed on line {line}", 0, None))

    def _put(self, memory: Memory, slot: int, block: _Block) -> int:
        self._blocks[slot] = block
        return memory.add(block.allocation, slot)

    def _buffer(self, size: int) -> Bytes:
        """Sizes are powers of two, so that spare buffers soon find a use."""
        capacity = 1 << (size - 1).bit_length()
        if not self._spare_buffers[capacity]:
            return np.zeros(capacity, np.uint8)
        buffer = self._spare_buffers[capacity].pop()
        buffer[:size] = 0
        return buffer
