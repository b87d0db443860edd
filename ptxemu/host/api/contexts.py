"""The driver's contexts. Each thread has a stack of them, and works in the one on top."""

from ptxemu.host.arguments import Address, Int, Out, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Context
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_device
from ptxemu.host.status import Refusal, Status, require


@api("cuInit")
def initialize(call: Call, flags: UInt) -> None:
    require(flags == 0, "the flags must be 0")


@api("cuDeviceGet")
def get_device(call: Call, device: Out[Int], ordinal: Int) -> None:
    check_device(ordinal)
    device.set(ordinal)


@api("cuCtxCreate_v2")
def create(call: Call, result: Out[Context], flags: UInt, device: Int) -> None:
    check_device(device)
    result.set(context := Context(flags))
    context.is_active = True
    call.thread.contexts.append(context)


@api("cuCtxCreate_v4")
def create_with(call: Call, result: Out[Context], parameters: Address, flags: UInt, device: Int) -> None:
    if parameters and any(call.memory.words(parameters, 3)[::2]):
        raise Refusal("a context with parameters")
    create(call, result, flags, device)


@api("cuCtxDestroy_v2")
def destroy(call: Call, context: Context) -> None:
    require(context is not call.process.primary_context, "it is the primary context", Status.INVALID_CONTEXT)
    call.process.reset(context, call.site)
    call.process.handles.remove(context)
    call.show_printed()
    if call.thread.contexts[-1:] == [context]:
        call.thread.contexts.pop()


@api("cuDevicePrimaryCtxRetain")
def retain_primary(call: Call, result: Out[Context], device: Int) -> None:
    check_device(device)
    result.set(context := call.process.primary_context)
    context.is_active, context.retained = True, context.retained + 1


@api("cuCtxSetCurrent")
def set_current(call: Call, context: Context | None) -> None:
    call.thread.contexts[-1:] = [context] if context else []


@api("cuCtxGetCurrent")
def get_current(call: Call, result: Out[Context | None]) -> None:
    result.set(call.thread.contexts[-1] if call.thread.contexts else None)
