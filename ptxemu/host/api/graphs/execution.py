"""Instantiating a graph, and launching the result."""

import ctypes

from ptxemu.host.api.graphs.conditions import check_conditionals
from ptxemu.host.api.graphs.lifetime import discard_graph
from ptxemu.host.api.graphs.structure import MEMORY_NODES
from ptxemu.host.arguments import Out, Size
from ptxemu.host.core.call import Call
from ptxemu.host.core.graph_launch import AUTO_FREE, GraphExec, launch_graph
from ptxemu.host.core.graphs import Graph, NodeType
from ptxemu.host.core.streams import Stream
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_flags
from ptxemu.host.status import Refusal, Status, require

_UPLOAD, _DEVICE_LAUNCH, _NODE_PRIORITIES = 2, 4, 8
_SUCCEEDED, _FAILED = range(2)


class _Instantiation(ctypes.Structure):
    _fields_ = (
        ("flags", ctypes.c_size_t),
        ("upload_stream", ctypes.c_size_t),
        ("culprit", ctypes.c_size_t),
        ("result", ctypes.c_int),
    )


@api("cudaGraphInstantiate cudaGraphInstantiateWithFlags cuGraphInstantiateWithFlags")
def instantiate(call: Call, result: Out[GraphExec], graph: Graph, flags: Size) -> None:
    call.check_capture_allows(call.context)
    check_flags(flags, AUTO_FREE | _DEVICE_LAUNCH | _NODE_PRIORITIES)
    if flags & _DEVICE_LAUNCH:
        raise Refusal("a graph that kernels launch")
    for each in graph.family():
        each.in_order()  # That fails if it has a cycle.
    check_conditionals(call, graph)
    if graph.has(*MEMORY_NODES, NodeType.CONDITIONAL):
        is_first = not any(each.source is graph for each in call.process.handles.every(GraphExec))
        require(is_first, "a graph with such nodes has one executable at a time", Status.NOT_SUPPORTED)
    result.set(GraphExec(graph, graph.copy(), flags))


@api("cuGraphInstantiate cuGraphInstantiate_v2")
def instantiate_with_log(call: Call, result: Out[GraphExec], graph: Graph) -> None:
    instantiate(call, result, graph, 0)


@api("cudaGraphInstantiateWithParams cuGraphInstantiateWithParams")
def instantiate_with_struct(call: Call, result: Out[GraphExec], graph: Graph, given: Out[_Instantiation]) -> None:
    fields = given.get()
    given.set(_Instantiation(fields.flags, fields.upload_stream, 0, _FAILED))
    instantiate(call, result, graph, fields.flags & ~_UPLOAD)
    given.set(_Instantiation(fields.flags, fields.upload_stream, 0, _SUCCEEDED))


@api("cudaGraphExecGetFlags cuGraphExecGetFlags")
def get_flags(call: Call, executable: GraphExec, flags: Out[Size]) -> None:
    flags.set(executable.flags)


@api("cudaGraphUpload cuGraphUpload", has_effect=False)
def upload(call: Call, executable: GraphExec, stream: Stream) -> None:
    pass


@api("cudaGraphLaunch cuGraphLaunch")
def launch(call: Call, executable: GraphExec, stream: Stream) -> None:
    if stream.capture:
        raise stream.capture.forbid(f"`{call.site.function}`")
    launch_graph(call, executable, stream)


@api("cudaGraphExecDestroy cuGraphExecDestroy")
def destroy(call: Call, executable: GraphExec) -> None:
    """Its launches still run."""
    call.process.handles.remove(executable)
    discard_graph(call, executable.graph, executable.last)
