"""Device memory that the processes of one program share. All of it is in the server, so they only need its name."""

import ctypes
import os
import weakref
from collections import Counter
from dataclasses import dataclass, replace

from ptxemu.host.arguments import Address, Out, UInt
from ptxemu.host.core.buffers import ApiBuffer, MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.core.pools import MemoryPool
from ptxemu.host.core.process import Process
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_flags
from ptxemu.host.status import ApiError, Status, require
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.runtime.allocations import Allocation

_LAZY_PEER_ACCESS = 1


class _Token(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


@dataclass(eq=False)
class _Offer:
    token: bytes
    process: Process
    buffer: weakref.ref[ApiBuffer]
    """Weak, since the buffer holds the offer, and its memory must go when it is freed."""
    allocation: Allocation


_offers = weakref.WeakValueDictionary[bytes, _Offer]()


class _Opened:
    """Opening the same memory again gives the same address, which must then be closed as often."""

    def __init__(self, process: Process) -> None:
        self.addresses: dict[bytes, int] = {}
        self.counts = Counter[int]()


@api("cudaIpcGetMemHandle cuIpcGetMemHandle")
def offer(call: Call, token: Out[_Token], address: Address) -> None:
    call.context.check()
    buffer = call.process.memory.find(address)
    allocation = call.process.memory.device.slots.find(address >> SLOT_BITS)
    if not (buffer and allocation and can_be_shared(buffer)):
        raise ApiError(Status.INVALID_VALUE, f"{address:#x} is not plain device memory")
    made = buffer.notes.setdefault(_Offer, _Offer(os.urandom(64), call.process, weakref.ref(buffer), allocation))
    assert isinstance(made, _Offer)
    _offers[made.token] = made
    token.set(_Token.from_buffer_copy(made.token))


@api("cudaIpcOpenMemHandle cuIpcOpenMemHandle cuIpcOpenMemHandle_v2")
def open_memory(call: Call, result: Out[Address], token: _Token, flags: UInt) -> None:
    call.context.check()
    check_flags(flags, _LAZY_PEER_ACCESS)
    found, opened = _offers.get(bytes(token)), call.process.part(_Opened)
    if not (found and (buffer := found.buffer())) or buffer.is_freed or found.process.client.memory.is_gone:
        raise ApiError(Status.INVALID_HANDLE, "no process under this `ptxemu exec` has such memory")
    require(found.process is not call.process, "the memory is this process's own", Status.INVALID_CONTEXT)
    if not opened.counts[opened.addresses.get(found.token, 0)]:
        allocation = replace(found.allocation, name=f"the buffer from `{call.site.function}`")
        opened.addresses[found.token] = call.process.memory.device.slots.add(allocation) << SLOT_BITS
    result.set(address := opened.addresses[found.token])
    opened.counts[address] += 1


@api("cudaIpcCloseMemHandle cuIpcCloseMemHandle")
def close_memory(call: Call, address: Address) -> None:
    counts = call.process.part(_Opened).counts
    call.synchronize()
    require(counts[address], f"{address:#x} is not another process's memory")
    counts[address] -= 1
    if not counts[address]:
        call.process.memory.device.slots.remove(address >> SLOT_BITS, f"memory that `{call.site.function}` has closed")


def can_be_shared(buffer: ApiBuffer) -> bool:
    return buffer.kind is MemoryKind.DEVICE and bool(buffer.site) and MemoryPool not in buffer.notes
