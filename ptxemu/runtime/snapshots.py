"""A device's memory as plain data, from which another device with the very same addresses can be made."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.jit import Host
from ptxemu.model.images import FIRST_HANDLE, Image
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS, SLOT_COUNT
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.device import Device
from ptxemu.runtime.pages import Bytes, host_address
from ptxemu.runtime.unwritten import FollowedBytes


class UnwrittenPart(NamedTuple):
    """Of memory that began unwritten. It starts `lead` bytes into a grain; `bits` are None if nothing has looked."""

    dtype: np.dtype[Any] | None
    lead: int
    bits: Bytes | None


class SavedBytes(NamedTuple):
    """Host memory in one piece. Allocations that overlap lie in the same one."""

    contents: Bytes
    unwritten: UnwrittenPart | None = None


class Spot(NamedTuple):
    stretch: int
    offset: int


class SavedAllocation(NamedTuple):
    name: str
    spot: Spot
    size: int
    writable: bool
    dtype: np.dtype[Any] | None
    on_heap: bool


class SavedImage(NamedTuple):
    """A texture or surface. `levels` stand for the pointers of its record."""

    name: str
    record: Host[Image]
    levels: list[Spot]


class SavedArray(NamedTuple):
    """An array that the user has a name for."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass
class DeviceSnapshot:
    """`vacancies` say what has become of the memory that its stale pointers lead to."""

    next_slot: int
    heap_room: int
    stack_bytes: int
    stretches: list[SavedBytes] = field(default_factory=list)
    allocations: dict[int, SavedAllocation] = field(default_factory=dict)
    images: dict[int, SavedImage] = field(default_factory=dict)
    vacancies: dict[int, str] = field(default_factory=dict)
    arrays: dict[str, SavedArray] = field(default_factory=dict)

    def contents_of(self, slot: int) -> Bytes:
        saved = self.allocations[slot]
        return self.stretches[saved.spot.stretch].contents[saved.spot.offset :][: saved.size]

    def new_device(self, first_slots: tuple[int, ...] = ()) -> Device:
        """An empty one, for `restore`. It hands out `first_slots`, and then goes on where the original was."""
        device = Device(itertools.chain(first_slots, itertools.count(self.next_slot)))
        device.stack_bytes = self.stack_bytes
        return device

    def restore(self, device: Device) -> dict[int, Allocation]:
        """Put a copy of everything on the device. Variables that a module has put there get their saved values."""
        found = {slot: each for slot in self.allocations if (each := device.slots.find(slot))}
        homes = {self.allocations[slot].spot.stretch: each.contents for slot, each in found.items()}
        copies = [_copy_of(stretch, homes.get(index)) for index, stretch in enumerate(self.stretches)]
        for slot, saved in self.allocations.items():
            if slot not in found:
                contents, followed = copies[saved.spot.stretch]
                host = host_address(contents) + saved.spot.offset
                found[slot] = Allocation(
                    saved.name, host, saved.size, saved.writable, contents, saved.dtype, followed, saved.on_heap
                )
                if slot >= FIRST_GLOBAL_SLOT:
                    (device.heap if saved.on_heap else device.slots).add(found[slot], slot)
        for slot, (name, original, levels) in self.images.items():
            record = Image.ctype.from_buffer_copy(original)
            record.levels[: len(levels)] = [host_address(copies[index][0]) + offset for index, offset in levels]
            image = Allocation(name, 0, 0, writable=False, owner=(record, copies), image=ctypes.addressof(record))
            device.slots.add(image, slot)
        for slot, epitaph in self.vacancies.items():
            device.slots.remove(device.slots.add(Allocation(epitaph, 0, 0, False, None), slot), epitaph)
        device.heap.capacity += self.heap_room - device.heap.room
        return found

    def arrays_in(self, restored: dict[int, Allocation]) -> dict[str, NDArray[Any]]:
        views = {}
        for name, (address, dtype, shape, strides) in self.arrays.items():
            slot, offset = divmod(address, 1 << SLOT_BITS)
            views[name] = np.ndarray(shape, dtype, restored[slot].contents.data, offset, strides)
        return views


def level_sizes(image: Host[Image]) -> list[int]:
    """The bytes that each mip level spans."""
    sizes = []
    for level in range(image.level_count):
        width, *others = (max(side >> level, 1) for side in image.size)
        rows = math.prod(others) * max(image.layers, 1)
        sizes.append((rows * (width + image.row_padding) - image.row_padding) * image.channels * image.channel_bytes)
    return sizes


def slots_named_in(contents: Bytes) -> Iterator[tuple[int, int]]:
    """Each slot that a word would lead to if it were a pointer or a handle, with the least offset into it."""
    words = contents[: contents.size - contents.size % 8].view(np.uint64)
    slots = words >> SLOT_BITS
    pointers = np.unique(words[(slots >= FIRST_GLOBAL_SLOT) & (slots < SLOT_COUNT)])
    _, first = np.unique(pointers >> SLOT_BITS, return_index=True)
    yield from (divmod(word, 1 << SLOT_BITS) for word in pointers[first].tolist())
    handles = words[(words >= FIRST_HANDLE + FIRST_GLOBAL_SLOT) & (words < FIRST_HANDLE + SLOT_COUNT)]
    yield from ((handle - FIRST_HANDLE, 0) for handle in np.unique(handles).tolist())


def may_hold_pointers(dtype: np.dtype[Any] | None) -> bool:
    return dtype is None or (dtype.kind in "iuV" and dtype.itemsize >= 8)


def _copy_of(stretch: SavedBytes, home: Bytes | None) -> tuple[Bytes, FollowedBytes | None]:
    contents, part = stretch
    if home is not None:
        home[:] = contents
        return home, None
    if part is None:
        return contents.copy(), None
    followed, own = FollowedBytes.of(part.lead + contents.size, part.dtype), slice(part.lead, part.lead + contents.size)
    if followed.unwritten and part.bits is not None:
        followed.unwritten.undefined_bits(np.asarray(followed), 0, 0)[own] = part.bits
    followed[own] = contents
    return np.asarray(followed)[own], followed
