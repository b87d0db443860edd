"""A process's allocations, of every kind, in one space of addresses."""

import bisect
import itertools
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from ptxemu.base.errors import LaunchError
from ptxemu.host.core.buffers import ApiBuffer, Area, MemoryKind, Rows
from ptxemu.host.core.listeners import Listener
from ptxemu.host.core.mappings import renew, unwritten_pages
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.shared import SharedMemory
from ptxemu.host.link.caller import Caller
from ptxemu.host.link.memory import ClientMemory
from ptxemu.host.status import ApiError, BadRange, Refusal, Status, require
from ptxemu.model.spaces import LARGEST_ALLOCATION, SLOT_BITS
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.device import Device
from ptxemu.runtime.pages import Bytes, host_address, zeroed_pages
from ptxemu.runtime.unwritten import FollowedBytes

REGISTERED_READ_ONLY = 8
"""The flag of registered memory that kernels may not write."""

_WORDS_SEARCHED = 32
_UNCHECKED_BYTES = 1 << 16
_FIRST_DEVICE_SLOT = 2048
_HOST_ADDRESSES = _FIRST_DEVICE_SLOT << SLOT_BITS
"""Device memory lies above every address of the host, so a program that dereferences it crashes, as it should."""


class AddressSpace:
    def __init__(self, client: ClientMemory, capacity: int, listeners: Sequence[Listener]) -> None:
        self.device = Device(itertools.count(_FIRST_DEVICE_SLOT))
        self.device.is_host_address = self._is_host_address
        self.capacity, self.device_bytes_in_use = capacity, 0
        self.shared = SharedMemory(self.device.slots)
        self.registered: dict[int, ApiBuffer] = {}
        """By the slot of the copy that kernels reach."""
        self.client, self._listeners = client, listeners
        self._buffers: dict[int, ApiBuffer] = {}
        self._addresses: list[int] = []
        self._reserved = weakref.WeakValueDictionary[int, ApiBuffer]()

    def __iter__(self) -> Iterator[ApiBuffer]:
        """What calls have allocated."""
        return iter([buffer for buffer in self._buffers.values() if buffer.site])

    def allocate(self, kind: MemoryKind, size: int, site: CallSite, context: object, flags: int = 0) -> ApiBuffer:
        self._check_room(size, self.device_bytes_in_use if kind is MemoryKind.DEVICE else 0)
        name = f"the buffer from `{site.function}`"
        if kind is MemoryKind.DEVICE:
            pages = unwritten_pages(size)
            address = self._take_slot(_followed_allocation(name, pages, size))
            contents = np.asarray(pages)[:size]
            self.device_bytes_in_use += size
        else:
            address, contents = self.shared.allocate_unwritten(site.caller, size, name)
        return self._add(ApiBuffer(kind, address, contents, site, context, flags))

    def reserve(self, size: int, site: CallSite, context: object) -> ApiBuffer:
        """An address for a graph's allocation. Nothing is there before `revive`, which can follow each `free`."""
        self._check_room(size, 0)
        pages, name = unwritten_pages(size), f"the graph's buffer from `{site.function}`"
        address = self._take_slot(allocation := _followed_allocation(name, pages, size))
        self.device.slots.remove(address >> SLOT_BITS, f"{name}, which no launch of the graph has allocated yet")
        buffer = ApiBuffer(MemoryKind.DEVICE, address, np.asarray(pages)[:size], site, context)
        buffer.notes[Allocation], buffer.is_released, buffer.is_freed = allocation, True, True
        self._reserved[address >> SLOT_BITS] = buffer
        return buffer

    def is_reserved(self, buffer: ApiBuffer) -> bool:
        return self._reserved.get(buffer.address >> SLOT_BITS) is buffer

    def revive(self, buffer: ApiBuffer) -> None:
        allocation, slot = buffer.notes[Allocation], buffer.address >> SLOT_BITS
        assert isinstance(allocation, Allocation) and allocation.followed is not None
        require(buffer.is_freed, "the graph's last allocation has not been freed")
        self._check_room(buffer.size, self.device_bytes_in_use)
        require(self.device.slots.add(allocation, slot) == slot, "the graph's address is taken", Status.OUT_OF_MEMORY)
        renew(allocation.followed)
        self.device_bytes_in_use += buffer.size
        buffer.is_freed = False
        self._add(buffer)

    def place_variable(self, caller: Caller, name: str, size: int) -> tuple[int, Bytes]:
        """The slot and the memory of a `__managed__` variable, which lasts as long as the process."""
        address, contents = self.shared.allocate_zeroed(caller, max(size, 1), name)
        self._list(ApiBuffer(MemoryKind.MANAGED, address, contents[:size]))
        return address >> SLOT_BITS, contents[:size]

    def register(self, address: int, size: int, site: CallSite, context: object, flags: int) -> ApiBuffer:
        after = bisect.bisect_left(self._addresses, address + size)
        if after and (before := self._buffers[self._addresses[after - 1]]).address + before.size > address:
            is_registered = before.kind is MemoryKind.REGISTERED
            status = Status.ALREADY_REGISTERED if is_registered else Status.INVALID_VALUE
            raise ApiError(status, f"it overlaps {before.kind.value} memory")
        self.client.check_readable(address, size)
        copy, name = zeroed_pages(size), f"the buffer given to `{site.function}`"
        device_address = self._take_slot(Allocation.of(name, copy, writable=not flags & REGISTERED_READ_ONLY))
        buffer = ApiBuffer(MemoryKind.REGISTERED, address, copy, site, context, flags, device_address)
        self.registered[device_address >> SLOT_BITS] = buffer
        return self._add(buffer)

    def free(self, buffer: ApiBuffer, site: CallSite) -> None:
        """Nothing that is still to run may use it."""
        assert buffer.site
        if self._buffers.get(buffer.address) is not buffer:
            raise ApiError(Status.INVALID_VALUE, "it has been freed already")
        for listener in self._listeners:
            listener.freed(buffer, site)
        del self._buffers[buffer.address], self._addresses[bisect.bisect_left(self._addresses, buffer.address)]
        buffer.is_freed = True
        epitaph = f"the buffer from `{buffer.site.function}`, which `{site.function}` has freed"
        if buffer.kind in (MemoryKind.PINNED, MemoryKind.MANAGED):
            self.shared.free(site.caller, buffer.address, buffer.contents, epitaph)
        else:
            self.device.slots.remove(buffer.device_address >> SLOT_BITS, epitaph)
            self.registered.pop(buffer.device_address >> SLOT_BITS, None)
            self.device_bytes_in_use -= buffer.size if buffer.kind is MemoryKind.DEVICE else 0

    def starting_at(self, address: int) -> ApiBuffer | None:
        """What a call allocated there."""
        buffer = self._buffers.get(address) or self._reserved.get(address >> SLOT_BITS)
        return buffer if buffer and buffer.site and buffer.address == address else None

    def find(self, address: int) -> ApiBuffer | None:
        """What holds the address. That may also be a module's variable, or a block of the device's heap."""
        after = bisect.bisect_right(self._addresses, address)
        if after and address < (buffer := self._buffers[self._addresses[after - 1]]).address + buffer.size:
            return buffer
        slot, offset = divmod(address, 1 << SLOT_BITS)
        if (reserved := self._reserved.get(slot)) and offset < reserved.size:
            return reserved
        if address >= _HOST_ADDRESSES and (allocation := self.device.slots.find(slot)) and offset < allocation.size:
            unlisted = ApiBuffer(
                MemoryKind.DEVICE, address - offset, allocation.contents, notes={Allocation: allocation}
            )
            return self.registered.get(slot, unlisted)
        return None

    def pointed_to_by(self, parameters: bytes) -> dict[int, Allocation]:
        """By slot, what a kernel seems to be given. It would find that by itself, but more slowly."""
        found = {}
        for word in memoryview(parameters)[: 8 * min(len(parameters) // 8, _WORDS_SEARCHED)].cast("Q"):
            buffer = self._buffers.get((word >> SLOT_BITS) << SLOT_BITS)
            if buffer and buffer.site and (allocation := self.device.slots.find(word >> SLOT_BITS)):
                found[word >> SLOT_BITS] = allocation
        return found

    def area(self, address: int, rows: Rows | int, pitch: int = 0, slice_pitch: int = 0) -> Area:
        """Without pitches, the rows lie end to end."""
        rows = Rows(rows) if isinstance(rows, int) else rows
        rows = rows if rows.size else Rows(0)  # Where one side is 0, the others may be anything.
        if not pitch or rows.height * rows.depth <= 1:
            pitch = rows.width
        if not slice_pitch or rows.depth <= 1:
            slice_pitch = pitch * rows.height
        buffer = self.find(address)
        if buffer and address >= _HOST_ADDRESSES:
            address += buffer.address - buffer.device_address
        area = Area(self.client, buffer, address, rows, pitch, slice_pitch)
        if buffer and (excess := address + area.span - buffer.address - buffer.size) > 0:
            raise BadRange(address, f"it runs {excess} bytes past the end of a buffer of {buffer.size}")
        if not buffer and area.span and not 0 < address <= _HOST_ADDRESSES - area.span:
            raise BadRange(address, f"there are no {area.span} bytes at {address:#x}")
        # Or a wild size would show only after every row had been listed, and room made for them.
        if not buffer and area.span > _UNCHECKED_BYTES:
            self.client.check_readable(address, area.span)
        return area

    def forget(self) -> None:
        """The process is gone."""
        for buffer in self:
            self.device.slots.remove(buffer.device_address >> SLOT_BITS, "memory of a process that has ended")
        self._buffers, self._addresses = {}, []

    def _check_room(self, size: int, taken: int) -> None:
        room = self.capacity - taken
        require(size <= room, f"{size} bytes are more than the {room} that are free", Status.OUT_OF_MEMORY)
        if size >= LARGEST_ALLOCATION:
            raise Refusal(f"one allocation of {LARGEST_ALLOCATION >> 30} GiB or more", status=Status.OUT_OF_MEMORY)

    def _is_host_address(self, address: int) -> bool:
        try:
            return not self.device.slots.find(address >> SLOT_BITS) and bool(self.client.read(address, 1))
        except ApiError:
            return False

    def _take_slot(self, allocation: Allocation) -> int:
        try:
            return self.device.slots.add(allocation) << SLOT_BITS
        except LaunchError as error:
            raise Refusal(f"this allocation: {error.message}", status=Status.OUT_OF_MEMORY) from None

    def _list(self, buffer: ApiBuffer) -> None:
        self._buffers[buffer.address] = buffer
        bisect.insort(self._addresses, buffer.address)

    def _add(self, buffer: ApiBuffer) -> ApiBuffer:
        self._list(buffer)
        for listener in self._listeners:
            listener.allocated(buffer)
        return buffer


def _followed_allocation(name: str, pages: FollowedBytes, size: int) -> Allocation:
    return Allocation(name, host_address(pages), size, writable=True, owner=pages, followed=pages)
