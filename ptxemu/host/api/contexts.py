"""The driver's contexts. Each thread has a stack of them, and works in the one on top."""

from ptxemu.host.arguments import Address, Int, Out, Size, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Context, Stream
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_context_flags, check_device, check_flags
from ptxemu.host.status import ApiError, Refusal, Status, require

_API_VERSION = 3020


@api("cuCtxCreate_v2")
def create(call: Call, result: Out[Context], flags: UInt, device: Int) -> None:
    check_device(device)
    check_context_flags(flags)
    result.set(context := Context(flags))
    context.retain()
    call.thread.contexts.append(context)


@api("cuCtxCreate_v3")
def create_with_affinity(call: Call, result: Out[Context], _: Address, count: Int, flags: UInt, device: Int) -> None:
    if count:
        raise Refusal("a context with only some of the GPU")
    create(call, result, flags, device)


@api("cuCtxCreate_v4")
def create_with(call: Call, result: Out[Context], parameters: Address, flags: UInt, device: Int) -> None:
    affinities, _, graphics = call.memory.words(parameters, 3) if parameters else (0, 0, 0)
    if affinities or graphics:
        raise Refusal("a context with parameters")
    create(call, result, flags, device)


@api("cuCtxDestroy cuCtxDestroy_v2")
def destroy(call: Call, context: Context | None) -> None:
    if not context:
        raise ApiError(Status.INVALID_VALUE, "the context is null")
    require(context is not call.process.primary_context, "it is the primary context", Status.INVALID_CONTEXT)
    _reset(call, context)
    call.process.handles.remove(context)
    if call.thread.contexts[-1:] == [context]:
        call.thread.contexts.pop()


@api("cuCtxAttach")
def attach(call: Call, result: Out[Context], flags: UInt) -> None:
    check_flags(flags, 0)
    result.set(context := call.current_context)
    if context is not call.process.primary_context:
        context.retain()


@api("cuCtxDetach")
def detach(call: Call, context: Context) -> None:
    require(context is call.current_context, "it is not the current context", Status.INVALID_CONTEXT)
    if context is not call.process.primary_context:
        context.retained -= 1
        if not context.retained:
            destroy(call, context)


@api("cuDevicePrimaryCtxRetain")
def retain_primary(call: Call, result: Out[Context], device: Int) -> None:
    result.set(context := _primary(call, device))
    context.retain()


@api("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2")
def release_primary(call: Call, device: Int) -> None:
    context = _primary(call, device)
    require(context.retained, "the primary context has not been retained", Status.INVALID_CONTEXT)
    context.retained -= 1
    if not context.retained:
        _reset(call, context)


@api("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2")
def reset_primary(call: Call, device: Int) -> None:
    """Those who have retained it must still release it."""
    _reset(call, _primary(call, device))


@api("cuDevicePrimaryCtxGetState")
def get_primary_state(call: Call, device: Int, flags: Out[UInt], is_active: Out[Int]) -> None:
    context = _primary(call, device)
    flags.set(context.flags)
    is_active.set(context.is_active)


@api("cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2", has_effect=False)
def set_primary_flags(call: Call, device: Int, flags: UInt) -> None:
    check_context_flags(flags)
    _primary(call, device).flags = flags


@api("cuCtxSetCurrent")
def set_current(call: Call, context: Context | None) -> None:
    call.thread.contexts[-1:] = [context] if context else []


@api("cuCtxGetCurrent")
def get_current(call: Call, result: Out[Context | None]) -> None:
    result.set(call.thread.contexts[-1] if call.thread.contexts else None)


@api("cuCtxPushCurrent cuCtxPushCurrent_v2")
def push(call: Call, context: Context | None) -> None:
    if not context:
        raise ApiError(Status.INVALID_VALUE, "the context is null")
    call.thread.contexts.append(context)


@api("cuCtxPopCurrent cuCtxPopCurrent_v2")
def pop(call: Call, result: Out[Context] | None) -> None:
    require(call.thread.contexts, "the thread has no current context", Status.INVALID_CONTEXT)
    context = call.thread.contexts.pop()
    if result:
        result.set(context)


@api("cuCtxGetDevice_v2")
def get_device_of(call: Call, device: Out[Int], context: Context | None) -> None:
    require(context or call.thread.contexts, "the thread has no current context", Status.INVALID_CONTEXT)
    device.set(0)


@api("cuCtxGetDevice")
def get_device(call: Call, device: Out[Int]) -> None:
    get_device_of(call, device, None)


@api("cuCtxGetApiVersion")
def get_api_version(call: Call, context: Context | None, version: Out[UInt]) -> None:
    _or_current(call, context)
    version.set(_API_VERSION)


@api("cuCtxGetId")
def get_id(call: Call, context: Context | None, id: Out[Size]) -> None:
    """A primary context that has been reset is a new one, as its legacy stream is."""
    id.set(call.process.handles.number(_or_current(call, context).legacy_stream))


@api("cuCtxSynchronize_v2")
def synchronize(call: Call, context: Context | None) -> None:
    call.synchronize(_or_current(call, context))


@api("cuStreamGetCtx")
def get_context_of_stream(call: Call, stream: Stream, result: Out[Context]) -> None:
    result.set(stream.context)


@api("cuStreamGetCtx_v2")
def get_contexts_of_stream(call: Call, stream: Stream, result: Out[Context] | None, green: Out[Address] | None) -> None:
    if result:
        result.set(stream.context)
    if green:
        green.set(0)


@api("cuStreamGetGreenCtx")
def get_green_context_of_stream(call: Call, stream: Stream, green: Out[Address]) -> None:
    green.set(0)


@api("cuCtxEnablePeerAccess")
def enable_peer(call: Call, peer: Context) -> None:
    raise ApiError(Status.PEER_ACCESS_UNSUPPORTED, "there is no other device")


@api("cuDeviceGetP2PAttribute")
def get_peer_attribute(call: Call) -> None:
    raise ApiError(Status.INVALID_DEVICE, "there is no other device")


@api("cuCtxDisablePeerAccess")
def disable_peer(call: Call, peer: Context) -> None:
    raise ApiError(Status.PEER_ACCESS_NOT_ENABLED, "there is no other device")


def _primary(call: Call, device: int) -> Context:
    check_device(device)
    return call.process.primary_context


def _or_current(call: Call, context: Context | None) -> Context:
    context = context or call.current_context
    require(context.is_active, "the context has been destroyed", Status.CONTEXT_IS_DESTROYED)
    return context


def _reset(call: Call, context: Context) -> None:
    call.process.reset(context, call.site)
    call.show_printed()
