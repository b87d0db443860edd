"""A graph's nodes and edges, whatever the nodes do."""

from collections.abc import Sequence
from typing import Any

from ptxemu.base.limits import MAX_ARRAY_LENGTH
from ptxemu.host.api.graphs.lifetime import discard_graph, discard_node
from ptxemu.host.arguments import Int, Out, Size, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.graphs import PLAIN_EDGE, Graph, GraphNode, NodeType, check_edge
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_flags
from ptxemu.host.status import Status, check_limit, require

Nodes = Out[GraphNode] | None
EdgeData = Out[Size] | None
MEMORY_NODES = NodeType.ALLOCATE, NodeType.FREE


def read_dependencies(nodes: Nodes, data: EdgeData, count: int) -> dict[GraphNode, int]:
    dependencies = dict(zip(_read(nodes, count), _read_data(data, count), strict=True))
    require(len(dependencies) == count, "a dependency is listed twice")
    return dependencies


def check_can_be_copied(graph: Graph) -> None:
    reason = "a graph that allocates, frees or has conditional nodes cannot be copied"
    require(not graph.has(*MEMORY_NODES, NodeType.CONDITIONAL), reason, Status.NOT_SUPPORTED)


@api("cudaGraphCreate cuGraphCreate")
def create(call: Call, result: Out[Graph], flags: UInt) -> None:
    check_flags(flags, 0)
    result.set(Graph())


@api("cudaGraphDestroy cuGraphDestroy")
def destroy(call: Call, graph: Graph) -> None:
    require(not graph.is_nested, "the graph belongs to a node of another")
    discard_graph(call, graph)


@api("cudaGraphClone cuGraphClone")
def clone(call: Call, result: Out[Graph], graph: Graph) -> None:
    check_can_be_copied(graph)
    result.set(graph.copy())


@api("cudaGraphNodeFindInClone cuGraphNodeFindInClone")
def find_in_clone(call: Call, result: Out[GraphNode], original: GraphNode, graph: Graph) -> None:
    found = [node for node in graph.all_nodes() if node.original is original]
    require(found, "the graph has no copy of that node")
    result.set(found[0])


@api("cudaGraphDestroyNode cuGraphDestroyNode")
def destroy_node(call: Call, node: GraphNode) -> None:
    _check_can_shrink(graph := node.graph)
    graph.nodes.remove(node)
    for each in graph.nodes:
        each.dependencies.pop(node, None)
    discard_node(call, node)


@api("cudaGraphNodeGetType cuGraphNodeGetType")
def get_type(call: Call, node: GraphNode, result: Out[Int]) -> None:
    result.set(node.type)


@api("cudaGraphNodeGetContainingGraph cuGraphNodeGetContainingGraph")
def get_graph(call: Call, node: GraphNode, result: Out[Graph]) -> None:
    result.set(node.graph)


@api("cudaGraphGetNodes cuGraphGetNodes")
def get_nodes(call: Call, graph: Graph, nodes: Nodes, count: Out[Size]) -> None:
    _list(call, count, (nodes, graph.nodes))


@api("cudaGraphGetRootNodes cuGraphGetRootNodes")
def get_roots(call: Call, graph: Graph, nodes: Nodes, count: Out[Size]) -> None:
    _list(call, count, (nodes, [node for node in graph.nodes if not node.dependencies]))


@api("cudaGraphGetEdges@13 cudaGraphGetEdges_v2 cuGraphGetEdges_v2")
def get_edges(call: Call, graph: Graph, starts: Nodes, ends: Nodes, data: EdgeData, count: Out[Size]) -> None:
    require(bool(starts) == bool(ends), "there is room for only one end of the edges")
    columns = list(zip(*graph.edges(), strict=True)) or [(), (), ()]
    _check_nothing_is_lost(starts, data, columns[2])
    _list(call, count, *zip((starts, ends, data), columns, strict=True))


@api("cudaGraphGetEdges@12 cuGraphGetEdges")
def get_plain_edges(call: Call, graph: Graph, starts: Nodes, ends: Nodes, count: Out[Size]) -> None:
    get_edges(call, graph, starts, ends, None, count)


@api("cudaGraphNodeGetDependencies@13 cudaGraphNodeGetDependencies_v2 cuGraphNodeGetDependencies_v2")
def get_dependencies(call: Call, node: GraphNode, nodes: Nodes, data: EdgeData, count: Out[Size]) -> None:
    _list_neighbours(call, node.dependencies, nodes, data, count)


@api("cudaGraphNodeGetDependencies@12 cuGraphNodeGetDependencies")
def get_plain_dependencies(call: Call, node: GraphNode, nodes: Nodes, count: Out[Size]) -> None:
    get_dependencies(call, node, nodes, None, count)


@api("cudaGraphNodeGetDependentNodes@13 cudaGraphNodeGetDependentNodes_v2 cuGraphNodeGetDependentNodes_v2")
def get_dependents(call: Call, node: GraphNode, nodes: Nodes, data: EdgeData, count: Out[Size]) -> None:
    dependents = {each: each.dependencies[node] for each in node.graph.nodes if node in each.dependencies}
    _list_neighbours(call, dependents, nodes, data, count)


@api("cudaGraphNodeGetDependentNodes@12 cuGraphNodeGetDependentNodes")
def get_plain_dependents(call: Call, node: GraphNode, nodes: Nodes, count: Out[Size]) -> None:
    get_dependents(call, node, nodes, None, count)


@api("cudaGraphAddDependencies@13 cudaGraphAddDependencies_v2 cuGraphAddDependencies_v2")
def add_edges(call: Call, graph: Graph, starts: Nodes, ends: Nodes, data: EdgeData, count: Size) -> None:
    """A cycle shows only when the graph is instantiated."""
    edges = _read_edges(graph, starts, ends, data, count)
    require(not any(start is end or start in end.dependencies for start, end in edges), "an edge exists, or is a loop")
    for (start, end), kind in edges.items():
        check_edge(kind, start.work, end.work)
    for (start, end), kind in edges.items():
        end.dependencies[start] = kind


@api("cudaGraphAddDependencies@12 cuGraphAddDependencies")
def add_plain_edges(call: Call, graph: Graph, starts: Nodes, ends: Nodes, count: Size) -> None:
    add_edges(call, graph, starts, ends, None, count)


@api("cudaGraphRemoveDependencies@13 cudaGraphRemoveDependencies_v2 cuGraphRemoveDependencies_v2")
def remove_edges(call: Call, graph: Graph, starts: Nodes, ends: Nodes, data: EdgeData, count: Size) -> None:
    edges = _read_edges(graph, starts, ends, data, count)
    _check_can_shrink(graph)
    require(all(end.dependencies.get(start) == kind for (start, end), kind in edges.items()), "there is no such edge")
    for start, end in edges:
        del end.dependencies[start]


@api("cudaGraphRemoveDependencies@12 cuGraphRemoveDependencies")
def remove_plain_edges(call: Call, graph: Graph, starts: Nodes, ends: Nodes, count: Size) -> None:
    remove_edges(call, graph, starts, ends, None, count)


@api("cudaGraphDebugDotPrint cuGraphDebugDotPrint")
def draw(call: Call, graph: Graph, path: str) -> None:
    """Whatever the flags ask for, a node shows just its type. The program itself writes the file."""
    numbers = {node: number for number, node in enumerate(graph.all_nodes())}
    lines = [f'{number} [label="{number}: {node.type.name}"];' for node, number in numbers.items()]
    lines += [f"{numbers[start]} -> {numbers[end]};" for each in graph.family() for start, end, _ in each.edges()]
    text = "\n".join(["digraph dot {", *lines, "}\n"]).encode()
    file = call.caller.call("fopen", call.caller.constant(path), call.caller.constant("w"))
    require(file, f"{path} cannot be written", Status.OPERATING_SYSTEM)
    written = call.caller.call("fwrite", text, 1, len(text), file)
    is_closed = not call.caller.call_for_int("fclose", file)
    require(is_closed and written == len(text), f"{path} cannot be written", Status.OPERATING_SYSTEM)


def _check_can_shrink(graph: Graph) -> None:
    require(not graph.has(*MEMORY_NODES), "a graph that allocates or frees only grows", Status.NOT_SUPPORTED)


def _read(nodes: Nodes, count: int) -> list[GraphNode]:
    require(nodes or not count, "a list of nodes is null")
    return nodes.read(count) if nodes else []


def _read_data(data: EdgeData, count: int) -> list[int]:
    return data.read(count) if data else [PLAIN_EDGE] * count


def _read_edges(
    graph: Graph, starts: Nodes, ends: Nodes, data: EdgeData, count: int
) -> dict[tuple[GraphNode, GraphNode], int]:
    pairs = list(zip(_read(starts, count), _read(ends, count), strict=True))
    graph.check_has(node for pair in pairs for node in pair)
    require(len(set(pairs)) == count, "an edge is listed twice")
    return dict(zip(pairs, _read_data(data, count), strict=True))


def _list_neighbours(call: Call, found: dict[GraphNode, int], nodes: Nodes, data: EdgeData, count: Out[int]) -> None:
    _check_nothing_is_lost(nodes, data, list(found.values()))
    _list(call, count, (nodes, list(found)), (data, list(found.values())))


def _check_nothing_is_lost(nodes: Nodes, data: EdgeData, kinds: Sequence[int]) -> None:
    require(data or not nodes or not any(kinds), "an edge has data, and there is no room for it", Status.LOSSY_QUERY)


def _list(call: Call, count: Out[int], *columns: tuple[Out[Any] | None, Sequence[Any]]) -> None:
    """Without arrays it only counts. With them, `count` comes in as their length, and spare places are cleared."""
    first, found = columns[0]
    room = count.get() if first else len(found)
    check_limit(room, MAX_ARRAY_LENGTH, "elements in an array")
    for array, values in columns:
        if array:
            array.write(values[:room])
            call.memory.write(array.address + 8 * len(values), bytes(8 * max(room - len(values), 0)))
    count.set(min(room, len(found)))
