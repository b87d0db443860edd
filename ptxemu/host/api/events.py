"""Events. One stands for the place in a stream where it was last recorded."""

from ptxemu.host.arguments import Float, Out, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Event, Operation, Stream, Work
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_flags
from ptxemu.host.status import Status, require

_BLOCKING, _DISABLE_TIMING, _INTERPROCESS = 1, 2, 4
_EXTERNAL = 1


@api("cudaEventCreateWithFlags cuEventCreate")
def create_with_flags(call: Call, result: Out[Event], flags: UInt) -> None:
    check_flags(flags, _BLOCKING | _DISABLE_TIMING | _INTERPROCESS)
    require(flags & _DISABLE_TIMING or not flags & _INTERPROCESS, "an event for other processes cannot be timed")
    result.set(Event(call.context, flags))


@api("cudaEventCreate")
def create(call: Call, result: Out[Event]) -> None:
    create_with_flags(call, result, 0)


@api("cudaEventDestroy cuEventDestroy_v2")
def destroy(call: Call, event: Event) -> None:
    event.context.check()
    call.process.handles.remove(event)


@api("cudaEventRecord cuEventRecord")
def record(call: Call, event: Event, stream: Stream) -> None:
    record_with_flags(call, event, stream, 0)


@api("cudaEventRecordWithFlags cuEventRecordWithFlags")
def record_with_flags(call: Call, event: Event, stream: Stream, flags: UInt) -> None:
    _check_external(stream, flags)
    require(event.context is stream.context, "they are of different contexts", Status.INVALID_HANDLE)
    if stream.capture:
        stream.capture.record(stream, event, bool(flags))
    else:
        event.recorded, event.capture = call.submit(Work(), stream), None


@api("cudaStreamWaitEvent cuStreamWaitEvent")
def make_stream_wait(call: Call, stream: Stream, event: Event, flags: UInt) -> None:
    """Recording the event again later makes no difference to this."""
    _check_external(stream, flags)
    capture = stream.capture if flags else event.capture or stream.capture
    if capture:
        capture.wait(stream, event, bool(flags))
    elif event.recorded:
        call.submit(Work(), stream, after=[event.recorded])


@api("cudaEventSynchronize cuEventSynchronize")
def synchronize(call: Call, event: Event) -> None:
    call.wait(_recorded(call, event), event.context)


@api("cudaEventQuery cuEventQuery")
def query(call: Call, event: Event) -> None:
    call.query(_recorded(call, event), event.context)


@api("cudaEventElapsedTime cudaEventElapsedTime_v2 cuEventElapsedTime cuEventElapsedTime_v2")
def elapsed_time(call: Call, milliseconds: Out[Float], start: Event, end: Event) -> None:
    """It is the emulator's time, which says nothing of a GPU's."""
    both = [*_recorded(call, start), *_recorded(call, end)]
    require(len(both) == 2, "an event has not been recorded", Status.INVALID_HANDLE)
    require(not (start.flags | end.flags) & _DISABLE_TIMING, "an event is not timed", Status.INVALID_HANDLE)
    call.query(both, start.context)
    milliseconds.set(1000 * (both[1].ended_at - both[0].ended_at))


def _recorded(call: Call, event: Event) -> list[Operation]:
    if event.capture:
        raise event.capture.forbid(f"`{call.site.function}`", Status.CAPTURED_EVENT)
    call.check_capture_allows(event.context)
    return [event.recorded] if event.recorded else []


def _check_external(stream: Stream, flags: int) -> None:
    """With the flag, a capture makes a node of the event, and not an edge."""
    check_flags(flags, _EXTERNAL)
    require(stream.capture or not flags, "only a capture has external events", Status.ILLEGAL_STATE)
