"""The end of graphs, and the user objects that they keep alive until then."""

from ptxemu.host.arguments import Address, Out, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.callbacks import HostFunction
from ptxemu.host.core.graphs import Graph, GraphNode, UserObject
from ptxemu.host.core.streams import NON_BLOCKING, Operation
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_flags
from ptxemu.host.status import require

_NO_DESTRUCTOR_SYNC = _MOVE = 1


class _Destructor(HostFunction):
    """It runs even after a fault."""

    def skip(self, operation: Operation) -> None:
        self.run(operation)


def discard_graph(call: Call, graph: Graph, last_use: Operation | None = None) -> None:
    call.process.handles.remove(graph)
    for node in graph.nodes:
        discard_node(call, node, last_use)
    while graph.objects:
        _drop(call, *graph.objects.popitem(), last_use)


def discard_node(call: Call, node: GraphNode, last_use: Operation | None = None) -> None:
    call.process.handles.remove(node)
    for graph in node.graphs:
        discard_graph(call, graph, last_use)


@api("cudaUserObjectCreate cuUserObjectCreate")
def create(call: Call, result: Out[UserObject], data: Address, destructor: Address, count: UInt, flags: UInt) -> None:
    require(destructor and flags == _NO_DESTRUCTOR_SYNC, "it needs a destructor, and the flag that nothing awaits that")
    _check_count(count)
    call.process.lent_thread.start(call.caller)
    result.set(UserObject(_Destructor(call.process, destructor, data), count))


@api("cudaUserObjectRetain cuUserObjectRetain")
def retain(call: Call, held: UserObject, count: UInt) -> None:
    _check_count(count)
    held.references += count


@api("cudaUserObjectRelease cuUserObjectRelease")
def release(call: Call, held: UserObject, count: UInt) -> None:
    _check_count(count, held.references)
    _drop(call, held, count)


@api("cudaGraphRetainUserObject cuGraphRetainUserObject")
def retain_in_graph(call: Call, graph: Graph, held: UserObject, count: UInt, flags: UInt) -> None:
    check_flags(flags, _MOVE)
    _check_count(count)
    graph.objects[held] += count
    held.references += 0 if flags else count


@api("cudaGraphReleaseUserObject cuGraphReleaseUserObject")
def release_from_graph(call: Call, graph: Graph, held: UserObject, count: UInt) -> None:
    _check_count(count, graph.objects[held])
    graph.objects[held] -= count
    graph.objects = +graph.objects
    _drop(call, held, count)


def _check_count(count: int, most: int = (1 << 31) - 1) -> None:
    require(0 < count <= most, f"the count must be 1 to {most}")


def _drop(call: Call, held: UserObject, count: int, last_use: Operation | None = None) -> None:
    """The destructor runs soon and on another thread, since this one may hold a lock that it needs."""
    held.references -= count
    held.last_uses = [each for each in (*held.last_uses, last_use) if each and not each.is_done]
    if not held.references:
        process = call.process
        process.handles.remove(held)
        stream = (call.thread.contexts or [process.primary_context])[-1].new_stream(NON_BLOCKING)
        operation = stream.last = Operation(held.destructor, stream, call.site, held.last_uses)
        process.scheduler.submit(operation)
        process.scheduler.query([operation])
        stream.destroy()
