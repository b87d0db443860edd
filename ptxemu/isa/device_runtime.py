"""CUDA's runtime as kernels call it: launches from the device, with their streams, and the steering of graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.isa.system_calls import call_for_each_thread
from ptxemu.jit import U32, U64, where
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.spaces import Address, Space
from ptxemu.runtime.device_runtime import DeviceStatus

_Meaning = TypeVar("_Meaning", bound=Callable[..., Any])


@instruction("<extern cudaGraphSetConditional>", "handle:u64, value:u32", acts=Act.ACCESSES)
def set_conditional(warp: Warp, handle: Lanes, value: Lanes) -> None:
    """The handle is the address of the word that the graph's conditional node reads."""
    access.store(warp, Address(Space.GLOBAL, handle), [value])


def _runtime(names: str, operands: str, **keywords: Any) -> Callable[[_Meaning], _Meaning]:
    """A name with `*` has a twin for programs whose default stream is each thread's own, which here is the same."""

    def declare(meaning: _Meaning) -> _Meaning:
        for name in names.split():
            for suffix in ("", "_ptsz") if name.endswith("*") else ("",):
                instruction(f"<extern __cudaCDP2{name.rstrip('*')}{suffix}>", operands, **keywords)(meaning)
        return meaning

    return declare


@_runtime("GetParameterBufferV2", "buffer:u64 = kernel:u64, gx:u32, gy:u32, gz:u32, x:u32, y:u32, z:u32, shared:u32")
def parameter_buffer(
    warp: Warp, kernel: Lanes, gx: Lanes, gy: Lanes, gz: Lanes, x: Lanes, y: Lanes, z: Lanes, shared: Lanes
) -> Lanes:
    return call_for_each_thread(warp, "parameter_buffer", kernel, gx, gy, gz, x, y, z, shared).to(U64)


@_runtime("LaunchDeviceV2*", "status:u32 = buffer:u64, stream:u64")
def launch(warp: Warp, buffer: Lanes, stream: Lanes) -> Lanes:
    return _status(warp, "launch", buffer, stream)


@_runtime("MemcpyAsync*", "status:u32 = target:u64, source:u64, size:u64, direction:u32, stream:u64")
def copy(warp: Warp, target: Lanes, source: Lanes, size: Lanes, direction: Lanes, stream: Lanes) -> Lanes:
    return _status(warp, "copy", target, source, size, direction, stream)


@_runtime("MemsetAsync*", "status:u32 = target:u64, value:u32, size:u64, stream:u64")
def fill(warp: Warp, target: Lanes, value: Lanes, size: Lanes, stream: Lanes) -> Lanes:
    return _status(warp, "fill", target, value, size, stream)


@_runtime("StreamCreateWithFlags", "status:u32 = result:u64, flags:u32", acts=Act.ACCESSES)
def new_stream(warp: Warp, result: Lanes, flags: Lanes) -> Lanes:
    return _create(warp, "new_stream", result, flags)


@_runtime("EventCreateWithFlags", "status:u32 = result:u64, flags:u32", acts=Act.ACCESSES)
def new_event(warp: Warp, result: Lanes, flags: Lanes) -> Lanes:
    return _create(warp, "new_event", result, flags)


@_runtime("StreamDestroy EventDestroy", "status:u32 = handle:u64")
def destroy(warp: Warp, handle: Lanes) -> Lanes:
    return _status(warp, "destroy", handle)


@_runtime("EventRecord*", "status:u32 = event:u64, stream:u64")
def record_event(warp: Warp, event: Lanes, stream: Lanes) -> Lanes:
    return _status(warp, "record_event", event, stream)


@_runtime("StreamWaitEvent*", "status:u32 = stream:u64, event:u64, flags:u32")
def wait_for_event(warp: Warp, event: Lanes, stream: Lanes) -> Lanes:
    return _status(warp, "wait_for_event", event, stream)


@_runtime("Malloc", "status:u32 = result:u64, size:u64", acts=Act.ACCESSES)
def allocate(warp: Warp, result: Lanes, size: Lanes) -> Lanes:
    address = call_for_each_thread(warp, "malloc", size).to(U64)
    access.store(warp, Address(Space.GENERIC, result), [address])
    return _status(warp, "check_allocation", address, size)


@_runtime("Free", "status:u32 = address:u64")
def free(warp: Warp, address: Lanes) -> Lanes:
    return _status(warp, "free", address)


@_runtime("GetLastError", "status:u32 =")
def take_last_error(warp: Warp) -> Lanes:
    return _status(warp, "take_last_error")


@_runtime("PeekAtLastError", "status:u32 =")
def peek_at_last_error(warp: Warp) -> Lanes:
    return _status(warp, "peek_at_last_error")


@_runtime("GetErrorName", "text:u64 = status:u32")
def name_of_error(warp: Warp, status: Lanes) -> Lanes:
    return call_for_each_thread(warp, "name_of_error", status).to(U64)


@_runtime("GetErrorString", "text:u64 = status:u32")
def describe_error(warp: Warp, status: Lanes) -> Lanes:
    return call_for_each_thread(warp, "describe_error", status).to(U64)


@_runtime("GetDevice", "status:u32 = result:u64", acts=Act.ACCESSES)
def get_device(warp: Warp, result: Lanes) -> Lanes:
    return _answer(warp, result, 0)


@_runtime("GetDeviceCount", "status:u32 = result:u64", acts=Act.ACCESSES)
def count_devices(warp: Warp, result: Lanes) -> Lanes:
    return _answer(warp, result, 1)


def _status(warp: Warp, name: str, *arguments: Lanes) -> Lanes:
    return call_for_each_thread(warp, name, *arguments).to(U32)


def _create(warp: Warp, name: str, result: Lanes, flags: Lanes) -> Lanes:
    handle = call_for_each_thread(warp, name, flags).to(U64)
    access.store(warp, Address(Space.GENERIC, result), [handle])
    return where(handle == 0, jit.constant(DeviceStatus.cudaErrorInvalidValue, U32), 0)


def _answer(warp: Warp, result: Lanes, value: int) -> Lanes:
    access.store(warp, Address(Space.GENERIC, result), [jit.constant(value, U32)])
    return jit.constant(DeviceStatus.cudaSuccess, U32)
