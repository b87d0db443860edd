"""What the driver says of an address."""

import enum
import itertools
import struct

from ptxemu.host.api.sharing import can_be_shared
from ptxemu.host.arguments import Address, Int, Out, Size, UInt, pointer_to
from ptxemu.host.core.buffers import ApiBuffer, MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.core.memory import REGISTERED_READ_ONLY
from ptxemu.host.core.pools import MemoryPool
from ptxemu.host.core.streams import Context
from ptxemu.host.declaration import api
from ptxemu.host.status import ApiError, Refusal, Status, require

_HOST, _DEVICE, _NO_DEVICE = 1, 2, -2
_READ, _READ_AND_WRITE = 1, 3
_ids = itertools.count(1)


class _Attribute(enum.IntEnum):
    CONTEXT, MEMORY_TYPE, DEVICE_POINTER, HOST_POINTER, PEER_TOKENS, SYNCHRONIZES, BUFFER_ID = range(1, 8)
    IS_MANAGED, DEVICE, CAN_BE_SHARED, RANGE_START, RANGE_SIZE, IS_MAPPED, HANDLE_TYPES = range(8, 15)
    CAN_DO_RDMA, ACCESS, POOL, MAPPING_SIZE, MAPPING_START, BLOCK_ID, CAN_DECOMPRESS = range(15, 22)


_OF_32_BITS = {
    _Attribute.MEMORY_TYPE, _Attribute.SYNCHRONIZES, _Attribute.IS_MANAGED, _Attribute.DEVICE, _Attribute.CAN_BE_SHARED,
    _Attribute.IS_MAPPED, _Attribute.CAN_DO_RDMA, _Attribute.ACCESS, _Attribute.CAN_DECOMPRESS,
}  # fmt: skip
"""The others have 64."""


@api("cuPointerGetAttribute")
def get_attribute(call: Call, result: Address, attribute: Int, address: Address) -> None:
    buffer = _buffer_at(call, address, Status.INVALID_VALUE)
    require(attribute != _Attribute.HOST_POINTER or buffer.kind is not MemoryKind.DEVICE, "the host cannot reach it")
    _give(call, result, attribute, buffer, address)


@api("cuPointerGetAttributes")
def get_attributes(call: Call, count: UInt, attributes: Out[Int], results: Out[Address], address: Address) -> None:
    """Unlike its twin, it takes any address."""
    for attribute, result in zip(attributes.read(count), results.read(count), strict=True):
        _give(call, result, attribute, call.process.memory.find(address), address)


@api("cuPointerSetAttribute", has_effect=False)
def set_attribute(call: Call, value: Address, attribute: Int, address: Address) -> None:
    require(attribute == _Attribute.SYNCHRONIZES, f"attribute {attribute} cannot be set")
    buffer = _buffer_at(call, address, Status.INVALID_VALUE)
    buffer.notes[_Attribute.SYNCHRONIZES] = bool(pointer_to(Int, call, value).get())


@api("cuMemGetAddressRange_v2")
def get_range(call: Call, start: Out[Address] | None, size: Out[Size] | None, address: Address) -> None:
    call.context.check()
    buffer = _buffer_at(call, address, Status.NOT_FOUND)
    if start:
        start.set(address - buffer.offset_of(address))
    if size:
        size.set(buffer.size)


def _buffer_at(call: Call, address: int, otherwise: Status) -> ApiBuffer:
    if not (buffer := call.process.memory.find(address)):
        raise ApiError(otherwise, f"{address:#x} is not memory that CUDA knows")
    return buffer


def _give(call: Call, result: int, attribute: int, buffer: ApiBuffer | None, address: int) -> None:
    require(attribute in set(_Attribute), f"a pointer has no attribute {attribute}")
    if attribute == _Attribute.PEER_TOKENS:
        raise Refusal("tokens for a kernel module")
    unknown = {_Attribute.DEVICE: _NO_DEVICE, _Attribute.HOST_POINTER: address}
    value = (_attributes(call, buffer, address) if buffer else unknown).get(_Attribute(attribute), 0)
    call.memory.write(result, struct.pack("<i" if attribute in _OF_32_BITS else "<Q", value))


def _attributes(call: Call, buffer: ApiBuffer, address: int) -> dict[_Attribute, int]:
    """Those that are left out are 0."""
    handles, offset, is_managed = call.process.handles, buffer.offset_of(address), buffer.kind is MemoryKind.MANAGED
    context = buffer.context if isinstance(buffer.context, Context) else call.process.primary_context
    id = buffer.notes.setdefault(_Attribute.BUFFER_ID, next(_ids)) if buffer.site else buffer.address
    assert isinstance(id, int)
    pool, is_read_only = buffer.notes.get(MemoryPool), buffer.flags & REGISTERED_READ_ONLY
    return {
        _Attribute.CONTEXT: handles.number(context),
        _Attribute.MEMORY_TYPE: _DEVICE if is_managed or buffer.kind is MemoryKind.DEVICE else _HOST,
        _Attribute.DEVICE_POINTER: buffer.device_address + offset,
        _Attribute.HOST_POINTER: 0 if buffer.kind is MemoryKind.DEVICE else buffer.address + offset,
        _Attribute.SYNCHRONIZES: bool(buffer.notes.get(_Attribute.SYNCHRONIZES, is_managed)),
        _Attribute.IS_MANAGED: is_managed,
        _Attribute.CAN_BE_SHARED: can_be_shared(buffer),
        _Attribute.IS_MAPPED: True,
        _Attribute.POOL: handles.number(pool) if isinstance(pool, MemoryPool) else 0,
        _Attribute.ACCESS: _READ if is_read_only else _READ_AND_WRITE,
        **dict.fromkeys([_Attribute.BUFFER_ID, _Attribute.BLOCK_ID], id),
        **dict.fromkeys([_Attribute.RANGE_START, _Attribute.MAPPING_START], address - offset),
        **dict.fromkeys([_Attribute.RANGE_SIZE, _Attribute.MAPPING_SIZE], buffer.size),
    }
