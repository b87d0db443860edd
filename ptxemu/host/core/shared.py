"""Memory that the program and its kernels both reach at one address: pinned and managed memory.

It is a file in memory, which both processes map. The program maps it at its device address, and only so many slots
are free addresses there. When they run short, allocations *crowd* into one slot, and `crowds.py` checks their bounds.
"""

import mmap
import os
from collections import deque
from dataclasses import dataclass

from ptxemu.host.core.mappings import MAP_FAILED, READ_AND_WRITE, available_bytes, discard, memory_file, shared_pages
from ptxemu.host.link.caller import Caller
from ptxemu.host.status import ApiError, Refusal, Status, require
from ptxemu.jit import round_up
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.model.unwritten import UNWRITTEN_BYTES
from ptxemu.runtime.allocations import Allocation, Slots
from ptxemu.runtime.pages import Bytes
from ptxemu.runtime.unwritten import fill_with_pattern

_FREE_IN_A_PROGRAM = range(16, 1300)
_SLOTS_KEPT_FOR_CROWDS = 128
_CROWDED_SLOT_BYTES = 1 << 30
_GAP_BYTES = 64 << 10  # After each allocation in a crowd, so that an overrun does not reach the next.
_LARGE_BYTES = 64 << 20
_MAP_FIXED_NOREPLACE = 0x10_0000


@dataclass(eq=False)
class _Mapping:
    slot: int
    pages: Bytes
    used: int = 0


class SharedMemory:
    """An allocation is its address, and the same bytes as the server has them."""

    def __init__(self, slots: Slots) -> None:
        self._slots, self._vacant = slots, deque(_FREE_IN_A_PROGRAM)
        self._mappings: dict[int, _Mapping] = {}
        self._being_filled: _Mapping | None = None
        self.crowds: dict[int, dict[int, int]] = {}
        """By crowded slot, the size of each allocation by its address, in order."""

    def allocate_zeroed(self, caller: Caller, size: int, name: str) -> tuple[int, Bytes]:
        """It has a slot to itself."""
        mapping = self._map(caller, size, name)
        return mapping.slot << SLOT_BITS, mapping.pages

    def allocate_unwritten(self, caller: Caller, size: int, name: str) -> tuple[int, Bytes]:
        """Shared pages cannot get the pattern when they are first touched, so all take this computer's memory now."""
        if size >= _LARGE_BYTES and size > (room := available_bytes()):
            feature = f"{size >> 20} MiB of pinned or managed memory on a computer that has {room >> 20} MiB to spare"
            raise Refusal(feature, hint="only device memory is free until it is touched", status=Status.OUT_OF_MEMORY)
        if len(self._vacant) > _SLOTS_KEPT_FOR_CROWDS or size > _CROWDED_SLOT_BYTES:
            address, contents = self.allocate_zeroed(caller, size, name)
        else:
            address, contents = self._allocate_in_crowd(caller, size)
        contents[-1] = UNWRITTEN_BYTES[0]
        fill_with_pattern(contents[: size - size % 2])
        return address, contents

    def pages_in(self, slot: int) -> Bytes | None:
        return self._mappings[slot].pages if slot in self._mappings else None

    def free(self, caller: Caller, address: int, contents: Bytes, epitaph: str) -> None:
        mapping = self._mappings[address >> SLOT_BITS]
        crowd = self.crowds.get(mapping.slot, {})
        crowd.pop(address, None)
        discard(contents)
        if not crowd:
            if mapping is self._being_filled:
                self._being_filled = None
            caller.call("munmap", mapping.slot << SLOT_BITS, mapping.pages.size)
            self._slots.remove(mapping.slot, epitaph)
            self.crowds.pop(mapping.slot, None)
            self._vacant.append(self._mappings.pop(mapping.slot).slot)

    def _allocate_in_crowd(self, caller: Caller, size: int) -> tuple[int, Bytes]:
        mapping = self._being_filled
        if not mapping or mapping.used + size > _CROWDED_SLOT_BYTES:
            mapping = self._being_filled = self._map(caller, _CROWDED_SLOT_BYTES, "pinned and managed memory")
        offset = mapping.used
        mapping.used += round_up(size, mmap.PAGESIZE) + _GAP_BYTES
        address = (mapping.slot << SLOT_BITS) + offset
        self.crowds.setdefault(mapping.slot, {})[address] = size
        return address, mapping.pages[offset : offset + size]

    def _map(self, caller: Caller, size: int, name: str) -> _Mapping:
        descriptor = memory_file()
        try:
            os.ftruncate(descriptor, size)
            pages = shared_pages(descriptor, size)
            slot = self._map_in_program(caller, f"/proc/{os.getpid()}/fd/{descriptor}", size)
        finally:
            os.close(descriptor)
        self._slots.add(Allocation.of(name, pages), slot)
        self._mappings[slot] = _Mapping(slot, pages)
        return self._mappings[slot]

    def _map_in_program(self, caller: Caller, path: str, size: int) -> int:
        descriptor = caller.call_for_int("open", path.encode(), os.O_RDWR | os.O_CLOEXEC)
        require(descriptor >= 0, f"the program cannot open {path}", Status.OUT_OF_MEMORY)
        try:
            for tried, slot in enumerate(self._vacant, 1):
                flags = mmap.MAP_SHARED | _MAP_FIXED_NOREPLACE
                mapped = caller.call("mmap", slot << SLOT_BITS, size, READ_AND_WRITE, flags, descriptor, 0)
                if mapped == (slot << SLOT_BITS):
                    for _ in range(tried):  # The program has something of its own in those before it.
                        self._vacant.popleft()
                    return slot
                if mapped != MAP_FAILED:  # A kernel that does not know the flag takes the address as a hint.
                    caller.call("munmap", mapped, size)
        finally:
            caller.call("close", descriptor)
        raise ApiError(Status.OUT_OF_MEMORY, "the program has no free addresses for more pinned or managed memory")
