"""Hints about where managed memory should live and how a stream should run. They are checked and remembered."""

import ctypes
import mmap
from typing import NamedTuple

import numpy as np

from ptxemu.host.arguments import Address, Int, Out, Size, UInt
from ptxemu.host.core.buffers import MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Stream, Work
from ptxemu.host.declaration import api
from ptxemu.host.launch_attributes import ATTRIBUTE_VALUE_BYTES, LaunchAttribute
from ptxemu.host.parameters import check_device, check_flags
from ptxemu.host.status import ApiError, Refusal, Status, require

_CPU, _NOWHERE = -1, -2
_ON_DEVICE, _LAST_LOCATION_TYPE = 1, 4
_READ_MOSTLY, _PREFERRED_LOCATION, _ACCESSED_BY, _LAST_PREFETCH = range(1, 5)
_ACCESSED_BY_CPU = 0
_ATTACH_GLOBAL, _ATTACH_HOST, _ATTACH_SINGLE = 1, 2, 4

_STREAM_ATTRIBUTES = {
    LaunchAttribute.ACCESS_POLICY_WINDOW,
    LaunchAttribute.SYNCHRONIZATION_POLICY,
    LaunchAttribute.PRIORITY,
    LaunchAttribute.MEMORY_SYNC_DOMAIN_MAP,
    LaunchAttribute.MEMORY_SYNC_DOMAIN,
}


class _Advice(NamedTuple):
    attribute: int
    sets: bool
    names_a_place: bool


_ADVICE = {
    1: _Advice(_READ_MOSTLY, sets=True, names_a_place=False),
    2: _Advice(_READ_MOSTLY, sets=False, names_a_place=False),
    3: _Advice(_PREFERRED_LOCATION, sets=True, names_a_place=True),
    4: _Advice(_PREFERRED_LOCATION, sets=False, names_a_place=False),
    5: _Advice(_ACCESSED_BY, sets=True, names_a_place=True),
    6: _Advice(_ACCESSED_BY, sets=False, names_a_place=True),
}


class MemoryLocation(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("id", ctypes.c_int))

    @property
    def device(self) -> int:
        """As the older calls give a location."""
        require(_ON_DEVICE <= self.type <= _LAST_LOCATION_TYPE, f"there is no type of location {self.type}")
        return int(self.id) if self.type == _ON_DEVICE else _CPU


class _Pages:
    """What has been said of each page in a range of managed memory: a row for each attribute."""

    def __init__(self, call: Call, address: int, size: int) -> None:
        call.context.check()
        buffer = call.process.memory.area(address, size).buffer
        if not (size and buffer and buffer.kind is MemoryKind.MANAGED):
            raise ApiError(Status.INVALID_VALUE, f"{address:#x} is not managed memory")
        if _Pages not in buffer.notes:
            buffer.notes[_Pages] = np.full((_LAST_PREFETCH + 1, buffer.size // mmap.PAGESIZE + 1), _NOWHERE, np.int8)
        table, offset = np.asarray(buffer.notes[_Pages]), address - buffer.address
        self.said = table[:, offset // mmap.PAGESIZE : (offset + size - 1) // mmap.PAGESIZE + 1]

    def common(self, attribute: int) -> int:
        row = self.said[attribute]
        return int(row[0]) if (row == row[0]).all() else _NOWHERE


@api("cudaMemAdvise@12 cuMemAdvise", has_effect=False)
def advise(call: Call, address: Address, size: Size, advice: UInt, device: Int) -> None:
    require(advice in _ADVICE, f"there is no advice {advice}")
    attribute, sets, names_a_place = _ADVICE[advice]
    device = device if names_a_place else 0
    _check_processor(device)
    row = _ACCESSED_BY_CPU if (attribute, device) == (_ACCESSED_BY, _CPU) else attribute
    _Pages(call, address, size).said[row] = device if sets else _NOWHERE


@api("cudaMemAdvise@13 cudaMemAdvise_v2 cuMemAdvise_v2", has_effect=False)
def advise_of_location(call: Call, address: Address, size: Size, advice: UInt, location: MemoryLocation) -> None:
    names_a_place = advice in _ADVICE and _ADVICE[advice].names_a_place
    advise(call, address, size, advice, location.device if names_a_place else 0)


@api("cudaMemPrefetchAsync@12 cuMemPrefetchAsync", has_effect=False)
def prefetch(call: Call, address: Address, size: Size, device: Int, stream: Stream) -> None:
    _check_processor(device)
    _Pages(call, address, size).said[_LAST_PREFETCH] = device
    call.submit(Work(), stream)


@api("cudaMemPrefetchAsync@13 cudaMemPrefetchAsync_v2 cuMemPrefetchAsync_v2", has_effect=False)
def prefetch_to_location(
    call: Call, address: Address, size: Size, location: MemoryLocation, flags: UInt, stream: Stream
) -> None:
    check_flags(flags, 0)
    prefetch(call, address, size, location.device, stream)


@api("cudaMemRangeGetAttribute cuMemRangeGetAttribute")
def get_advice(call: Call, result: Out[Int], room: Size, attribute: UInt, address: Address, size: Size) -> None:
    pages = _Pages(call, address, size)
    if attribute > _LAST_PREFETCH:
        raise Refusal(f"attribute {attribute} of a range")
    most_room = 4096 if attribute == _ACCESSED_BY else 4
    require(attribute and room % 4 == 0 and 4 <= room <= most_room, "the size is wrong")
    if attribute == _ACCESSED_BY:
        devices = [each for each in map(pages.common, (_ACCESSED_BY, _ACCESSED_BY_CPU)) if each != _NOWHERE]
        result.write([*devices, *[_NOWHERE] * room][: room // 4])
    else:
        result.set(pages.common(attribute) != _NOWHERE if attribute == _READ_MOSTLY else pages.common(attribute))


@api("cudaMemRangeGetAttributes cuMemRangeGetAttributes")
def get_all_advice(
    call: Call,
    results: Out[Out[Int]],
    rooms: Out[Size],
    attributes: Out[UInt],
    count: Size,
    address: Address,
    size: Size,
) -> None:
    for result, room, attribute in zip(results.read(count), rooms.read(count), attributes.read(count), strict=True):
        get_advice(call, result, room, attribute, address, size)


@api("cudaStreamAttachMemAsync cuStreamAttachMemAsync", has_effect=False)
def attach(call: Call, stream: Stream, address: Address, size: Size, flags: UInt) -> None:
    buffer = call.process.memory.find(address)
    is_whole = buffer and buffer.kind is MemoryKind.MANAGED and buffer.address == address and size in (0, buffer.size)
    require(is_whole, f"{address:#x} is not a whole allocation of managed memory")
    is_allowed = flags in (_ATTACH_GLOBAL, _ATTACH_HOST) or (flags == _ATTACH_SINGLE and not stream.is_legacy)
    require(is_allowed, f"the flags cannot be {flags}")
    call.submit(Work(), stream)


@api("cudaStreamSetAttribute cuStreamSetAttribute", has_effect=False)
def set_stream_attribute(call: Call, stream: Stream, attribute: Int, value: Address) -> None:
    require(attribute in _STREAM_ATTRIBUTES, f"a stream has no attribute {attribute}")
    stream.attributes[attribute] = call.memory.read(value, ATTRIBUTE_VALUE_BYTES)


@api("cudaStreamGetAttribute cuStreamGetAttribute")
def get_stream_attribute(call: Call, stream: Stream, attribute: Int, value: Address) -> None:
    require(attribute in _STREAM_ATTRIBUTES, f"a stream has no attribute {attribute}")
    default = {LaunchAttribute.PRIORITY: stream.priority, LaunchAttribute.SYNCHRONIZATION_POLICY: -1}
    unset = default.get(LaunchAttribute(attribute), 0).to_bytes(4, "little", signed=True)
    call.memory.write(value, stream.attributes.get(attribute, unset.ljust(ATTRIBUTE_VALUE_BYTES, b"\0")))


@api("cudaStreamCopyAttributes cuStreamCopyAttributes", has_effect=False)
def copy_stream_attributes(call: Call, target: Stream, source: Stream) -> None:
    target.attributes = dict(source.attributes)


def _check_processor(device: int) -> None:
    if device != _CPU:
        check_device(device)
