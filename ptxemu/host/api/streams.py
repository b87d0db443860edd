"""Streams, and the host's functions in them."""

from ptxemu.host.arguments import Address, Int, Out, Size, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.callbacks import HostFunction, StreamCallback
from ptxemu.host.core.properties import STREAM_PRIORITIES
from ptxemu.host.core.streams import NON_BLOCKING, Operation, Stream
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_flags
from ptxemu.host.status import Status, require


@api("cudaStreamCreateWithPriority cuStreamCreateWithPriority")
def create_with_priority(call: Call, result: Out[Stream], flags: UInt, priority: Int) -> None:
    check_flags(flags, NON_BLOCKING)
    result.set(call.context.new_stream(flags, min(max(priority, STREAM_PRIORITIES[0]), STREAM_PRIORITIES[-1])))


@api("cudaStreamCreateWithFlags cuStreamCreate")
def create_with_flags(call: Call, result: Out[Stream], flags: UInt) -> None:
    create_with_priority(call, result, flags, 0)


@api("cudaStreamCreate")
def create(call: Call, result: Out[Stream]) -> None:
    create_with_priority(call, result, 0, 0)


@api("cudaStreamDestroy cuStreamDestroy_v2")
def destroy(call: Call, stream: Stream) -> None:
    is_default = stream.is_legacy or stream in call.thread.own_streams.values()
    require(not is_default, "a default stream cannot be destroyed", Status.INVALID_HANDLE)
    call.process.handles.remove(stream)
    stream.destroy()


@api("cudaStreamSynchronize cuStreamSynchronize")
def synchronize(call: Call, stream: Stream) -> None:
    call.wait(_work_in(call, stream), stream.context)


@api("cudaStreamQuery cuStreamQuery")
def query(call: Call, stream: Stream) -> None:
    call.query(_work_in(call, stream), stream.context)


@api("cudaStreamGetFlags cuStreamGetFlags")
def get_flags(call: Call, stream: Stream, flags: Out[UInt]) -> None:
    flags.set(stream.flags)


@api("cudaStreamGetPriority cuStreamGetPriority")
def get_priority(call: Call, stream: Stream, priority: Out[Int]) -> None:
    priority.set(stream.priority)


@api("cudaStreamGetId cuStreamGetId")
def get_id(call: Call, stream: Stream, id: Out[Size]) -> None:
    id.set(call.process.handles.number(stream))


@api("cudaStreamGetDevice cuStreamGetDevice")
def get_device(call: Call, stream: Stream, device: Out[Int]) -> None:
    device.set(0)


@api("cudaLaunchHostFunc cuLaunchHostFunc cuLaunchHostFunc_v2")
def launch_host_function(call: Call, stream: Stream, function: Address, data: Address) -> None:
    require(function, "the function is null")
    call.submit(HostFunction(call.process, function, data), stream)


@api("cudaStreamAddCallback cuStreamAddCallback")
def add_callback(call: Call, stream_number: Address, function: Address, data: Address, flags: UInt) -> None:
    check_flags(flags, 0)
    require(function, "the function is null")
    if (stream := call.stream(stream_number)).capture:
        raise stream.capture.forbid(f"`{call.site.function}`")
    call.submit(StreamCallback(call.process, function, data, stream_number), stream)


def _work_in(call: Call, stream: Stream) -> list[Operation]:
    """That of the legacy stream includes that of the blocking streams."""
    if stream.capture:
        raise stream.capture.forbid(f"`{call.site.function}`")
    call.check_not_implicit(stream)
    call.check_capture_allows(stream.context)
    if stream.is_legacy:
        return stream.frontier()
    return [stream.last] if stream.last else []
