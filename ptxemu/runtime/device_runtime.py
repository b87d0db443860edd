"""CUDA's runtime as one thread of a kernel calls it. Most functions return a status, as the host's do."""

import ctypes
import enum
import itertools
from collections.abc import Callable, Hashable

import numpy as np

from ptxemu.base.errors import UnsupportedError
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, SLOT_BITS
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.children import ChildCopy, ChildFill, ChildLaunch, Children, ChildWork, QueuedChild
from ptxemu.runtime.thread_memory import ThreadMemory

_TAIL, _FIRE_AND_FORGET = 3, 4
_NON_BLOCKING, _DISABLE_TIMING, _DEVICE_TO_DEVICE, _INFERRED = 1, 2, 3, 4
_handles = itertools.count(0x7D << 48, 16)


class DeviceStatus(enum.IntEnum):
    cudaSuccess = 0
    cudaErrorInvalidValue = 1
    cudaErrorMemoryAllocation = 2
    cudaErrorInvalidConfiguration = 9
    cudaErrorInvalidMemcpyDirection = 21
    cudaErrorInvalidDeviceFunction = 98


_DESCRIPTIONS = {
    0: "no error",
    1: "invalid argument",
    2: "out of memory",
    9: "invalid configuration argument",
    21: "invalid copy direction for memcpy",
    98: "invalid device function",
}
_UNKNOWN = "unrecognized error code"

SERVICES: dict[str, Callable[..., int]] = {}


def _service(function: Callable[..., int]) -> Callable[..., int]:
    """It takes the thread, and then the call's arguments."""
    SERVICES[function.__name__] = function
    return function


@_service
def parameter_buffer(thread: ThreadMemory, kernel: int, *sizes: int) -> int:
    """`kernel<<<...>>>(x)` is this, stores of the arguments into the buffer, and `launch`."""
    grid_x, grid_y, grid_z, x, y, z, shared_bytes = sizes
    children = _children(thread)
    if (size := children.parameter_bytes(kernel)) is None:
        _fail(thread, DeviceStatus.cudaErrorInvalidDeviceFunction)
        return 0
    address = _place(thread, "the parameters of a launch from the device", bytes(size))
    children.buffers[address] = ChildLaunch(kernel, (grid_x, grid_y, grid_z), (x, y, z), shared_bytes)
    return address


@_service
def launch(thread: ThreadMemory, buffer: int, stream: int) -> int:
    children = _children(thread)
    if not (child := children.buffers.pop(buffer, None)):
        return _fail(thread, DeviceStatus.cudaErrorInvalidValue)
    if not children.can_launch(child):
        return _fail(thread, DeviceStatus.cudaErrorInvalidConfiguration)
    return _submit(thread, child._replace(parameters=thread.bytes_from(buffer).tobytes()), stream)


@_service
def copy(thread: ThreadMemory, target: int, source: int, size: int, direction: int, stream: int) -> int:
    if direction not in (_DEVICE_TO_DEVICE, _INFERRED):
        return _fail(thread, DeviceStatus.cudaErrorInvalidMemcpyDirection)
    if not (_is_global(thread, target, size, writes=True) and _is_global(thread, source, size)):
        return _fail(thread, DeviceStatus.cudaErrorInvalidValue)
    return _submit(thread, ChildCopy(target, source, size), stream)


@_service
def fill(thread: ThreadMemory, target: int, value: int, size: int, stream: int) -> int:
    if not _is_global(thread, target, size, writes=True):
        return _fail(thread, DeviceStatus.cudaErrorInvalidValue)
    return _submit(thread, ChildFill(target, value & 0xFF, size), stream)


@_service
def new_stream(thread: ThreadMemory, flags: int) -> int:
    return _new_handle(thread, "stream", flags in (0, _NON_BLOCKING))


@_service
def new_event(thread: ThreadMemory, flags: int) -> int:
    return _new_handle(thread, "event", flags == _DISABLE_TIMING)


@_service
def destroy(thread: ThreadMemory, handle: int) -> int:
    return 0 if _children(thread).handles.pop(handle, None) else _fail(thread, DeviceStatus.cudaErrorInvalidValue)


@_service
def record_event(thread: ThreadMemory, event: int, stream: int) -> int:
    """Work keeps the order that it was asked for in. So events matter only to the sanitizer of a whole program."""
    frontiers = _children(thread).frontiers
    if not _can_use_event(thread, event, stream):
        return _fail(thread, DeviceStatus.cudaErrorInvalidValue)
    frontiers[event] = frontiers.get(_stream_meant(thread, stream), ())
    return 0


@_service
def wait_for_event(thread: ThreadMemory, event: int, stream: int) -> int:
    frontiers, waiting = _children(thread).frontiers, _stream_meant(thread, stream)
    if not _can_use_event(thread, event, stream):
        return _fail(thread, DeviceStatus.cudaErrorInvalidValue)
    frontiers[waiting] = [*{*frontiers.get(waiting, ()), *frontiers.get(event, ())}]
    return 0


@_service
def check_allocation(thread: ThreadMemory, address: int, size: int) -> int:
    return 0 if address or not size else _fail(thread, DeviceStatus.cudaErrorMemoryAllocation)


@_service
def take_last_error(thread: ThreadMemory) -> int:
    return _children(thread).last_errors.pop(_identity(thread), 0)


@_service
def peek_at_last_error(thread: ThreadMemory) -> int:
    return _children(thread).last_errors.get(_identity(thread), 0)


@_service
def name_of_error(thread: ThreadMemory, status: int) -> int:
    return _text(thread, DeviceStatus(status).name if status in _DESCRIPTIONS else _UNKNOWN)


@_service
def describe_error(thread: ThreadMemory, status: int) -> int:
    return _text(thread, _DESCRIPTIONS.get(status, _UNKNOWN))


def _children(thread: ThreadMemory) -> Children:
    if not thread.execution.children:
        hint = "run the whole program, or call the kernel from Python without `trace` and `profile`"
        raise UnsupportedError("dynamic parallelism in this kind of launch", hint=hint)
    return thread.execution.children


def _identity(thread: ThreadMemory) -> tuple[int, ...]:
    """A warp's record serves one cluster after another."""
    return thread.execution.residents[thread.warp.cluster].cluster.index, ctypes.addressof(thread.warp), thread.lane


def _fail(thread: ThreadMemory, status: DeviceStatus) -> int:
    _children(thread).last_errors[_identity(thread)] = status
    return status


def _submit(thread: ThreadMemory, work: ChildWork, stream: int) -> int:
    children = _children(thread)
    if stream > _FIRE_AND_FORGET and children.handles.get(stream) != "stream":
        return _fail(thread, DeviceStatus.cudaErrorInvalidValue)
    if stream == _TAIL:
        children.tail.append(work)
    elif stream == _FIRE_AND_FORGET:
        children.work.append(QueuedChild(work, ()))
    else:
        meant = _stream_meant(thread, stream)
        children.work.append(QueuedChild(work, children.frontiers.get(meant, ())))
        children.frontiers[meant] = [len(children.work) - 1]
    return 0


def _stream_meant(thread: ThreadMemory, stream: int) -> Hashable:
    """Each block has a default stream of its own."""
    cluster, _, _ = _identity(thread)
    return (cluster, thread.warp.block) if stream < _TAIL else stream


def _can_use_event(thread: ThreadMemory, event: int, stream: int) -> bool:
    handles = _children(thread).handles
    return handles.get(event) == "event" and (stream < _TAIL or handles.get(stream) == "stream")


def _new_handle(thread: ThreadMemory, kind: str, has_valid_flags: bool) -> int:
    if not has_valid_flags:
        _fail(thread, DeviceStatus.cudaErrorInvalidValue)
        return 0
    _children(thread).handles[handle := next(_handles)] = kind
    return handle


def _is_global(thread: ThreadMemory, address: int, size: int, *, writes: bool = False) -> bool:
    slot, offset = divmod(address, 1 << SLOT_BITS)
    allocation = thread.execution.memory.find(slot) if slot >= FIRST_GLOBAL_SLOT else None
    return bool(allocation and offset + size <= allocation.size and (allocation.writable or not writes))


def _text(thread: ThreadMemory, text: str) -> int:
    texts = _children(thread).texts
    if text not in texts:
        texts[text] = _place(thread, "the text of an error", text.encode() + b"\0")
    return texts[text]


def _place(thread: ThreadMemory, name: str, data: bytes) -> int:
    slot = thread.execution.memory.device.slots.add(Allocation.of(name, np.frombuffer(bytearray(data), np.uint8)))
    _children(thread).slots.append(slot)
    return slot << SLOT_BITS
