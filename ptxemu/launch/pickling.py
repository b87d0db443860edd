"""What a pickled module takes along. Its variables may hold pointers, so a copy needs the same addresses."""

from typing import NamedTuple

from ptxemu.assembler.assembly import Assembly
from ptxemu.base.forks import LOCK
from ptxemu.launch.storage import Addresses, Storage
from ptxemu.runtime.device import Device, current_device
from ptxemu.runtime.heap import heap_block
from ptxemu.runtime.pages import Bytes
from ptxemu.runtime.unwritten import FollowedBytes


class Luggage(NamedTuple):
    """`heap` has each block's name and contents, by its slot."""

    addresses: Addresses
    values: list[Bytes]
    heap: dict[int, tuple[str, Bytes]]


def pack(storage: Storage) -> Luggage | None:
    """None if there is nothing to take."""
    storage.follow_parent()
    with LOCK:
        heap = {slot: (block.name, block.contents.copy()) for slot, block in storage.device.heap.blocks.items()}
    values = [contents.copy() for contents in storage.contents.values()]
    return Luggage(storage.addresses, values, heap) if values or heap else None


def unpack(assembly: Assembly, luggage: Luggage) -> Storage:
    """Its addresses may be taken where it arrives, so it gets a device of its own."""
    device = Device(current_device().slots.numbers)
    for slot, (name, value) in luggage.heap.items():
        block = heap_block(name, value.size, FollowedBytes.of(value.size))
        block.contents[:] = value
        device.heap.add(block, slot)
    storage = Storage(assembly, device, addresses=luggage.addresses)
    for contents, value in zip(storage.contents.values(), luggage.values, strict=True):
        contents[:] = value
    return storage
