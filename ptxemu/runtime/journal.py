"""Takes back all that a launch did to its device, so that it can run again and do the same."""

from typing import NamedTuple

from ptxemu.base.forks import LOCK
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.device import Device
from ptxemu.runtime.memory import Memory
from ptxemu.runtime.pages import Bytes
from ptxemu.runtime.unwritten import Unwritten


class _Original(NamedTuple):
    allocation: Allocation
    contents: Bytes
    unwritten: Unwritten | None


class Journal:
    """`watch` the memory of each run before it starts, and `undo` that run before the next."""

    def __init__(self, device: Device) -> None:
        self._heap = device.heap
        self._earlier_blocks = set(device.heap.blocks)
        self._originals: dict[int, _Original] = {}
        self._new_blocks: dict[int, None] = {}  # in the order of `malloc`

    def watch(self, memory: Memory) -> None:
        for slot, allocation in memory.allocations.items():
            self._remember(slot, allocation)
        memory.on_map.append(self._remember)
        memory.slots_for_malloc.extend(self._new_blocks)

    def undo(self) -> None:
        with LOCK:
            for slot in self._new_blocks.keys() & self._heap.blocks.keys():
                self._heap.remove(slot, "is not allocated yet")
            # Allocations may share bytes, and then the copy that was taken first is the true one.
            for slot, (allocation, contents, unwritten) in reversed(self._originals.items()):
                allocation.contents[:] = contents
                if unwritten and allocation.followed is not None:
                    allocation.followed.unwritten = unwritten.copy()
                if allocation.on_heap and slot not in self._heap.blocks:
                    self._heap.add(allocation, slot)

    def _remember(self, slot: int, allocation: Allocation) -> None:
        if allocation.on_heap and slot not in self._earlier_blocks:
            self._new_blocks[slot] = None
        elif allocation.writable and slot not in self._originals:
            unwritten = None if allocation.followed is None else allocation.followed.unwritten
            self._originals[slot] = _Original(allocation, allocation.contents.copy(), unwritten and unwritten.copy())
