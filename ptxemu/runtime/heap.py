"""The device heap. Each block of `malloc` has a slot to itself, so an overrun or a use after `free` is caught."""

from ptxemu.base import limits
from ptxemu.runtime.allocations import Allocation, Slots
from ptxemu.runtime.pages import host_address
from ptxemu.runtime.unwritten import FollowedBytes

_SMALLEST_BLOCK = 64


class Heap:
    """Python's threads may launch at once, so hold `forks.LOCK` to change it."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self.blocks: dict[int, Allocation] = {}
        self.capacity = limits.HEAP_BYTES
        self._bytes_in_use = 0

    @property
    def room(self) -> int:
        return self.capacity - self._bytes_in_use

    def has_room_for(self, size: int) -> bool:
        return max(size, _SMALLEST_BLOCK) <= self.room

    def add(self, block: Allocation, slot: int | None = None) -> int:
        slot = self._slots.add(block, slot)
        self.blocks[slot] = block
        self._bytes_in_use += max(block.size, _SMALLEST_BLOCK)
        return slot

    def remove(self, slot: int, fate: str) -> Allocation:
        block = self.blocks.pop(slot)
        self._slots.remove(slot, f"{block.name}, which {fate}")
        self._bytes_in_use -= max(block.size, _SMALLEST_BLOCK)
        return block


def heap_block(name: str, size: int, buffer: FollowedBytes) -> Allocation:
    return Allocation(name, host_address(buffer), size, writable=True, owner=buffer, followed=buffer, on_heap=True)
