"""Asking what an address is."""

import struct

from ptxemu.host.arguments import Address, Out, UInt
from ptxemu.host.core.buffers import ApiBuffer, MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_flags
from ptxemu.host.status import ApiError, Status

_ATTRIBUTES = struct.Struct("<iiQQ")
_TYPES = {MemoryKind.PINNED: 1, MemoryKind.REGISTERED: 1, MemoryKind.DEVICE: 2, MemoryKind.MANAGED: 3}
_UNREGISTERED, _NO_DEVICE, _MAPPED = 0, -2, 2


@api("cudaPointerGetAttributes")
def get_attributes(call: Call, result: Address, address: Address) -> None:
    """Its kind and its device, and the same place as the device and the host address it."""
    call.context.check()
    if buffer := call.process.memory.find(address):
        offset = buffer.offset_of(address)
        for_host = 0 if buffer.kind is MemoryKind.DEVICE else buffer.address + offset
        attributes = _TYPES[buffer.kind], 0, buffer.device_address + offset, for_host
    else:
        attributes = _UNREGISTERED, _NO_DEVICE, 0, address
    call.memory.write(result, _ATTRIBUTES.pack(*attributes))


@api("cudaHostGetDevicePointer cuMemHostGetDevicePointer_v2")
def get_device_address(call: Call, result: Out[Address], address: Address, flags: UInt) -> None:
    check_flags(flags, 0)
    buffer = _host_buffer(call, address)
    result.set(buffer.device_address + buffer.offset_of(address))


@api("cudaHostGetFlags cuMemHostGetFlags")
def get_flags(call: Call, flags: Out[UInt], address: Address) -> None:
    flags.set(_host_buffer(call, address).flags | _MAPPED)


def _host_buffer(call: Call, address: int) -> ApiBuffer:
    call.context.check()
    if not (buffer := call.process.memory.find(address)) or buffer.kind in (MemoryKind.DEVICE, MemoryKind.MANAGED):
        raise ApiError(Status.INVALID_VALUE, f"{address:#x} is not pinned or registered memory")
    return buffer
