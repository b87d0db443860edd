"""Beginning, ending and looking into a stream's capture."""

import struct

from ptxemu.host.api.graphs.lifetime import discard_graph
from ptxemu.host.api.graphs.structure import EdgeData, Nodes, read_dependencies
from ptxemu.host.arguments import Address, Int, Out, Size, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.capture import CaptureMode, StreamCapture
from ptxemu.host.core.graphs import Graph, GraphNode
from ptxemu.host.core.streams import NON_BLOCKING, Stream
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_flags
from ptxemu.host.status import ApiError, Status, require

_NONE, _ACTIVE, _INVALIDATED = range(3)
_REPLACE = 1

_Heading = tuple[Stream, Out[Int], Out[Size] | None, Out[Graph] | None]
_Array = Out[Address] | None


@api("cudaStreamBeginCapture cuStreamBeginCapture_v2")
def begin(call: Call, stream: Stream, mode: Int) -> None:
    _begin(call, stream, mode, Graph(), {}).owns_graph = True


@api("cuStreamBeginCapture")
def begin_v1(call: Call, stream: Stream) -> None:
    begin(call, stream, CaptureMode.GLOBAL)


@api("cudaStreamBeginCaptureToGraph cuStreamBeginCaptureToGraph")
def begin_in(call: Call, stream: Stream, graph: Graph, nodes: Nodes, data: EdgeData, count: Size, mode: Int) -> None:
    graph.check_has(first := read_dependencies(nodes, data, count))
    _begin(call, stream, mode, graph, first)


@api("cudaStreamEndCapture cuStreamEndCapture")
def end(call: Call, stream: Stream, result: Out[Graph | None] | None) -> None:
    if result:
        result.set(None)
    capture = _capture_of(stream)
    if stream is not capture.origin:
        raise capture.forbid("an end in another stream than the first", Status.CAPTURE_UNMATCHED)
    try:
        capture.end(call.thread.id)
    except ApiError:
        if capture.owns_graph:
            discard_graph(call, capture.graph)
        raise
    if result:
        result.set(capture.graph)


@api("cudaStreamIsCapturing cuStreamIsCapturing")
def get_status(call: Call, stream: Stream, status: Out[Int]) -> None:
    get_identity(call, stream, status, None)


@api("cudaStreamGetCaptureInfo@12 cuStreamGetCaptureInfo")
def get_identity(call: Call, stream: Stream, status: Out[Int], id: Out[Size] | None) -> None:
    get_details(call, (stream, status, id, None), None, None, None)


@api("cudaStreamGetCaptureInfo_v2 cuStreamGetCaptureInfo_v2")
def get_plain_details(call: Call, heading: _Heading, nodes: _Array, count: Out[Size] | None) -> None:
    get_details(call, heading, nodes, None, count)


@api("cudaStreamGetCaptureInfo@13 cudaStreamGetCaptureInfo_v3 cuStreamGetCaptureInfo_v3")
def get_details(call: Call, heading: _Heading, nodes: _Array, data: _Array, count: Out[Size] | None) -> None:
    stream, status, id, graph = heading
    if stream.is_legacy:
        is_implicit = any(each.capture and not each.flags & NON_BLOCKING for each in stream.context.streams)
        require(not is_implicit, "a blocking stream is being captured", Status.CAPTURE_IMPLICIT)
    if not isinstance(capture := stream.capture, StreamCapture):
        status.set(_NONE)
        return
    status.set(_INVALIDATED if capture.is_invalidated else _ACTIVE)
    frontier, number = capture.frontiers[stream], call.process.handles.number
    if id:
        id.set(capture.id)
    if graph:
        graph.set(capture.graph)
    for array, words in (nodes, map(number, frontier)), (data, frontier.values()):
        if array:
            array.set(call.caller.constant(struct.pack(f"<{len(frontier)}Q", *words)))
    if count:
        count.set(len(frontier))


@api(
    "cudaStreamUpdateCaptureDependencies@13 cudaStreamUpdateCaptureDependencies_v2 cuStreamUpdateCaptureDependencies_v2"
)
def set_frontier(call: Call, stream: Stream, nodes: Nodes, data: EdgeData, count: Size, flags: UInt) -> None:
    check_flags(flags, _REPLACE)
    capture = _capture_of(stream)
    capture.check()
    capture.graph.check_has(given := read_dependencies(nodes, data, count))
    capture.frontiers[stream] = given if flags else capture.frontiers[stream] | given


@api("cudaStreamUpdateCaptureDependencies@12 cuStreamUpdateCaptureDependencies")
def set_plain_frontier(call: Call, stream: Stream, nodes: Nodes, count: Size, flags: UInt) -> None:
    set_frontier(call, stream, nodes, None, count, flags)


@api("cudaThreadExchangeStreamCaptureMode cuThreadExchangeStreamCaptureMode")
def exchange_mode(call: Call, mode: Out[Int]) -> None:
    _check_mode(wanted := mode.get())
    mode.set(call.thread.capture_mode)
    call.thread.capture_mode = wanted


def _begin(call: Call, stream: Stream, mode: int, graph: Graph, first: dict[GraphNode, int]) -> StreamCapture:
    _check_mode(mode)
    require(not stream.is_legacy, "the legacy stream cannot be captured", Status.CAPTURE_UNSUPPORTED)
    require(not stream.capture, "the stream is being captured already", Status.ILLEGAL_STATE)
    return StreamCapture(graph, stream, mode, call.thread.id, first)


def _check_mode(mode: int) -> None:
    require(mode in set(CaptureMode), f"there is no mode {mode}")


def _capture_of(stream: Stream) -> StreamCapture:
    if not isinstance(stream.capture, StreamCapture):
        raise ApiError(Status.ILLEGAL_STATE, "the stream is not being captured")
    return stream.capture
