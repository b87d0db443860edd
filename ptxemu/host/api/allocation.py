"""Allocating and freeing memory."""

from ptxemu.host.arguments import Address, Out, Size, UInt
from ptxemu.host.core.buffers import ApiBuffer, MemoryKind
from ptxemu.host.core.call import Call
from ptxemu.host.core.memory import REGISTERED_READ_ONLY
from ptxemu.host.core.pools import Freeing, MemoryPool, release
from ptxemu.host.core.streams import NON_BLOCKING
from ptxemu.host.declaration import api
from ptxemu.host.parameters import Extent, PitchedPointer, check_flags
from ptxemu.host.status import InvalidFree, Status, require
from ptxemu.jit import round_up

_PITCH_GRAIN = 512
_ATTACH_GLOBAL, _ATTACH_HOST = 1, 2
_PINNING_FLAGS = 0b111  # For all contexts, mapped, and write-combined or for I/O. None makes a difference here.


@api("cudaMalloc cuMemAlloc_v2")
def allocate_on_device(call: Call, result: Out[Address], size: Size) -> None:
    result.set(_allocate(call, MemoryKind.DEVICE, size))


@api("cudaMallocPitch")
def allocate_rows(call: Call, result: Out[Address], pitch: Out[Size], width: Size, height: Size) -> None:
    """Each row is padded, so that all start well aligned."""
    pitch.set(padded := round_up(width, _PITCH_GRAIN) if height else 0)
    allocate_on_device(call, result, padded * height)


@api("cuMemAllocPitch_v2")
def driver_allocate_rows(
    call: Call, result: Out[Address], pitch: Out[Size], width: Size, height: Size, element_bytes: UInt
) -> None:
    require(element_bytes in (4, 8, 16), f"an element is 4, 8 or 16 bytes, not {element_bytes}")
    allocate_rows(call, result, pitch, width, height)


@api("cudaMalloc3D")
def allocate_slices(call: Call, result: Out[PitchedPointer], extent: Extent) -> None:
    pitch = round_up(extent.width, _PITCH_GRAIN)
    address = _allocate(call, MemoryKind.DEVICE, pitch * extent.height * extent.depth)
    result.set(PitchedPointer(address, pitch if address else 0, extent.width, extent.height))


@api("cudaMallocManaged cuMemAllocManaged")
def allocate_managed(call: Call, result: Out[Address], size: Size, flags: UInt) -> None:
    require(flags in (_ATTACH_GLOBAL, _ATTACH_HOST), f"the flags cannot be {flags}")
    result.set(_allocate(call, MemoryKind.MANAGED, size, flags))


@api("cudaHostAlloc cuMemHostAlloc")
def allocate_pinned_with(call: Call, result: Out[Address], size: Size, flags: UInt) -> None:
    check_flags(flags, _PINNING_FLAGS)
    call.context.check()
    result.set(_allocate(call, MemoryKind.PINNED, size, flags) if size else 0)


@api("cudaMallocHost cuMemAllocHost_v2")
def allocate_pinned(call: Call, result: Out[Address], size: Size) -> None:
    allocate_pinned_with(call, result, size, 0)


@api("cudaHostRegister cuMemHostRegister_v2")
def register(call: Call, address: Address, size: Size, flags: UInt) -> None:
    check_flags(flags, _PINNING_FLAGS | REGISTERED_READ_ONLY)
    require(0 < size <= call.process.memory.capacity, f"{size} bytes cannot be registered")
    call.process.memory.register(address, size, call.site, call.context, flags)


@api("cudaFree cuMemFree_v2")
def free_on_device(call: Call, address: Address) -> None:
    call.check_capture_allows(call.context)
    if address:
        _free(call, address, MemoryKind.DEVICE, MemoryKind.MANAGED)


@api("cudaFreeHost cuMemFreeHost")
def free_pinned(call: Call, address: Address) -> None:
    call.context.check()
    if address:
        _free(call, address, MemoryKind.PINNED)


@api("cudaHostUnregister cuMemHostUnregister")
def unregister(call: Call, address: Address) -> None:
    require(call.process.memory.find(address), f"{address:#x} is not registered", Status.NOT_REGISTERED)
    _free(call, address, MemoryKind.REGISTERED)


@api("cudaMemGetInfo cuMemGetInfo_v2")
def get_room(call: Call, free: Out[Size] | None, total: Out[Size] | None) -> None:
    call.context.check()
    memory = call.process.memory
    if free:
        free.set(memory.capacity - memory.device_bytes_in_use)
    if total:
        total.set(memory.capacity)


def free_when_idle(call: Call, *buffers: ApiBuffer) -> None:
    """It first waits for the whole device, which may still be using the memory."""
    call.check_capture_allows(context := call.context)
    call.wait(context.frontier(), context)
    for buffer in buffers:
        release(buffer)
        call.process.memory.free(buffer, call.site)


def _allocate(call: Call, kind: MemoryKind, size: int, flags: int = 0) -> int:
    context = call.context
    call.check_capture_allows(context)
    if not size:
        require(not call.is_driver, "the size is 0")
        return 0
    return call.process.memory.allocate(kind, size, call.site, context, flags).address


def _free(call: Call, address: int, *kinds: MemoryKind) -> None:
    buffer = call.process.memory.starting_at(address)
    if not buffer or buffer.is_released or buffer.kind not in kinds:
        raise InvalidFree(address, f"{address:#x} is not the start of an allocation of {kinds[0].value} memory")
    if buffer.kind is MemoryKind.DEVICE and MemoryPool in buffer.notes and not call.process.memory.is_reserved(buffer):
        _free_at_once(call, buffer)
    else:
        free_when_idle(call, buffer)


def _free_at_once(call: Call, buffer: ApiBuffer) -> None:
    """CUDA waits for nothing before it frees what came from a pool. The program must have done that."""
    release(buffer)
    stream = call.context.new_stream(NON_BLOCKING)
    try:
        call.submit(Freeing(call.process.memory, buffer), stream, wait=True)
    finally:
        stream.destroy()
