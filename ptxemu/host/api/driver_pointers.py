"""What the driver says of an address."""

import enum
import itertools
import struct

from ptxemu.host.api.sharing import can_be_shared
from ptxemu.host.arguments import Address, Int, Out, Size, UInt, pointer_to
from ptxemu.host.core.buffers import ApiBuffer, MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.core.pools import MemoryPool
from ptxemu.host.core.streams import Context
from ptxemu.host.declaration import api
from ptxemu.host.status import ApiError, Refusal, Status, require

_HOST, _DEVICE, _NO_DEVICE, _READ_AND_WRITE = 1, 2, -2, 3
_ids = itertools.count(1)


class PointerAttribute(enum.IntEnum):
    CONTEXT, MEMORY_TYPE, DEVICE_POINTER, HOST_POINTER, PEER_TOKENS, SYNCHRONIZES, BUFFER_ID = range(1, 8)
    IS_MANAGED, DEVICE, CAN_BE_SHARED, RANGE_START, RANGE_SIZE, IS_MAPPED, HANDLE_TYPES = range(8, 15)
    CAN_DO_RDMA, ACCESS, POOL, MAPPING_SIZE, MAPPING_START, BLOCK_ID, CAN_DECOMPRESS = range(15, 22)


_Of = PointerAttribute
_INTS = _Of.MEMORY_TYPE, _Of.SYNCHRONIZES, _Of.IS_MANAGED, _Of.DEVICE, _Of.CAN_BE_SHARED, _Of.IS_MAPPED
_SMALL = {*_INTS, _Of.CAN_DO_RDMA, _Of.ACCESS, _Of.CAN_DECOMPRESS}
"""These have 32 bits, and the others 64."""


@api("cuPointerGetAttribute")
def get_attribute(call: Call, result: Address, attribute: Int, address: Address) -> None:
    buffer = _buffer_at(call, address, Status.INVALID_VALUE)
    require(attribute != _Of.HOST_POINTER or buffer.kind is not MemoryKind.DEVICE, "the host cannot reach it")
    _give(call, result, attribute, buffer, address)


@api("cuPointerGetAttributes")
def get_attributes(call: Call, count: UInt, attributes: Out[Int], results: Out[Address], address: Address) -> None:
    """Unlike its twin, it takes any address."""
    for attribute, result in zip(attributes.read(count), results.read(count), strict=True):
        _give(call, result, attribute, call.process.memory.find(address), address)


@api("cuPointerSetAttribute", has_effect=False)
def set_attribute(call: Call, value: Address, attribute: Int, address: Address) -> None:
    require(attribute == _Of.SYNCHRONIZES, f"attribute {attribute} cannot be set")
    buffer = _buffer_at(call, address, Status.INVALID_VALUE)
    buffer.notes[_Of.SYNCHRONIZES] = bool(pointer_to(Int, call, value).get())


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
    require(attribute in set(PointerAttribute), f"a pointer has no attribute {attribute}")
    if attribute == _Of.PEER_TOKENS:
        raise Refusal("tokens for a kernel module")
    unknown = {_Of.DEVICE: _NO_DEVICE, _Of.HOST_POINTER: address}
    value = (_attributes(call, buffer, address) if buffer else unknown).get(PointerAttribute(attribute), 0)
    call.memory.write(result, struct.pack("<i" if attribute in _SMALL else "<Q", value))


def _attributes(call: Call, buffer: ApiBuffer, address: int) -> dict[PointerAttribute, int]:
    """Those that are left out are 0."""
    handles, offset, is_managed = call.process.handles, buffer.offset_of(address), buffer.kind is MemoryKind.MANAGED
    context = buffer.context if isinstance(buffer.context, Context) else call.process.primary_context
    id = buffer.notes.setdefault(_Of.BUFFER_ID, next(_ids)) if buffer.site else buffer.address
    assert isinstance(id, int)
    return {
        _Of.CONTEXT: handles.number(context),
        _Of.MEMORY_TYPE: _DEVICE if is_managed or buffer.kind is MemoryKind.DEVICE else _HOST,
        _Of.DEVICE_POINTER: buffer.device_address + offset,
        _Of.HOST_POINTER: 0 if buffer.kind is MemoryKind.DEVICE else buffer.address + offset,
        _Of.SYNCHRONIZES: bool(buffer.notes.get(_Of.SYNCHRONIZES, is_managed)),
        _Of.IS_MANAGED: is_managed,
        _Of.CAN_BE_SHARED: can_be_shared(buffer),
        _Of.IS_MAPPED: True,
        _Of.POOL: handles.number(pool) if isinstance(pool := buffer.notes.get(MemoryPool), MemoryPool) else 0,
        _Of.ACCESS: _READ_AND_WRITE,
        **dict.fromkeys([_Of.BUFFER_ID, _Of.BLOCK_ID], id),
        **dict.fromkeys([_Of.RANGE_START, _Of.MAPPING_START], address - offset),
        **dict.fromkeys([_Of.RANGE_SIZE, _Of.MAPPING_SIZE], buffer.size),
    }
