"""Memory that the program and its kernels both reach at one address: pinned and managed memory.

It is a file in memory, which both processes map. The program maps it at its device address, and only so many slots
are free addresses there. When they run short, allocations share a slot, and kernels can overrun them unnoticed.
"""

import mmap
import os
from collections import deque
from dataclasses import dataclass

from ptxemu.host.core.mappings import MAP_FAILED, READ_AND_WRITE, discard, shared_pages
from ptxemu.host.link.caller import Caller
from ptxemu.host.status import ApiError, Status, require
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.runtime.allocations import Allocation, Slots
from ptxemu.runtime.pages import Bytes

_FREE_IN_A_PROGRAM = range(16, 1300)
_SLOTS_KEPT_FOR_SHARING = 128
_SHARED_SLOT_BYTES = 1 << 30
_ALIGNMENT = 512
_MAP_FIXED_NOREPLACE = 0x10_0000


@dataclass(eq=False)
class _Mapping:
    slot: int
    pages: Bytes
    used: int = 0
    tenants: int = 0


class SharedMemory:
    def __init__(self, slots: Slots) -> None:
        self._slots, self._vacant = slots, deque(_FREE_IN_A_PROGRAM)
        self._mappings: dict[int, _Mapping] = {}
        self._being_filled: _Mapping | None = None

    def allocate(self, caller: Caller, size: int, name: str, *, alone: bool = False) -> tuple[int, Bytes]:
        """The address, and the same bytes as the server has them."""
        if alone or len(self._vacant) > _SLOTS_KEPT_FOR_SHARING or size > _SHARED_SLOT_BYTES:
            mapping = self._map(caller, size, name)
        elif self._being_filled and self._being_filled.used + size <= _SHARED_SLOT_BYTES:
            mapping = self._being_filled
        else:
            mapping = self._being_filled = self._map(caller, _SHARED_SLOT_BYTES, "pinned and managed memory")
        offset = mapping.used
        mapping.used += size + -size % _ALIGNMENT
        mapping.tenants += 1
        return (mapping.slot << SLOT_BITS) + offset, mapping.pages[offset : offset + size]

    def pages_in(self, slot: int) -> Bytes | None:
        return self._mappings[slot].pages if slot in self._mappings else None

    def free(self, caller: Caller, address: int, contents: Bytes, epitaph: str) -> None:
        mapping = self._mappings[address >> SLOT_BITS]
        mapping.tenants -= 1
        discard(contents)
        if not mapping.tenants:
            self._being_filled = None if mapping is self._being_filled else self._being_filled
            caller.call("munmap", mapping.slot << SLOT_BITS, mapping.pages.size)
            self._slots.remove(mapping.slot, epitaph)
            self._vacant.append(self._mappings.pop(mapping.slot).slot)

    def _map(self, caller: Caller, size: int, name: str) -> _Mapping:
        descriptor = os.memfd_create("ptxemu")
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
        descriptor = caller.call("open", path.encode(), os.O_RDWR | os.O_CLOEXEC) & 0xFFFF_FFFF
        require(descriptor < (1 << 31), f"the program cannot open {path}", Status.OUT_OF_MEMORY)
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
