"""Adding nodes, and reading and changing what they do, in a graph or in an executable one."""

import struct
from dataclasses import replace

from ptxemu.host.api.copies import in_symbol
from ptxemu.host.api.graphs.conditions import describe_conditional, read_conditional
from ptxemu.host.api.graphs.contents import CONTENTS
from ptxemu.host.api.graphs.lifetime import discard_graph
from ptxemu.host.api.graphs.structure import MEMORY_NODES, EdgeData, Nodes, read_dependencies
from ptxemu.host.api.graphs.updates import update_node
from ptxemu.host.arguments import Address, Int, Out, Size, UInt, pointer_to
from ptxemu.host.core.call import Call
from ptxemu.host.core.graph_launch import GraphExec
from ptxemu.host.core.graphs import Conditional, Graph, GraphNode, Nested, NodeType, node_type
from ptxemu.host.core.launches import KernelLaunch
from ptxemu.host.core.pools import Freeing
from ptxemu.host.core.streams import Work
from ptxemu.host.core.transfers import Copying, Direction, check_direction
from ptxemu.host.declaration import api
from ptxemu.host.launch_attributes import ATTRIBUTE_VALUE_BYTES, LaunchAttribute, shaped_by
from ptxemu.host.status import ApiError, Refusal, Status, require

_Place = tuple[Out[GraphNode], Graph, Nodes, Size]
"""Where a new node goes: its handle, its graph, and its dependencies with their count."""

# In the struct for any type of node, that type's own starts here, and a copy's has a heading too.
_FIELDS_AT, _COPY_HEADING_BYTES, _FIELDS_BYTES = 16, 16, 240
_IS_MOVED_AT = 8  # In the fields of a child graph.


def _add(place: _Place, work: Work, data: EdgeData = None) -> None:
    result, graph, nodes, count = place
    if isinstance(work, Freeing):
        is_freed = any(isinstance(each.work, Freeing) and each.work.buffer is work.buffer for each in graph.nodes)
        require(not is_freed, "the graph frees that already")
    is_allowed = not graph.is_nested or node_type(work) not in MEMORY_NODES
    require(is_allowed, "a graph inside another cannot allocate or free", Status.NOT_SUPPORTED)
    result.set(graph.add(work, read_dependencies(nodes, data, count)))


def _set(call: Call, node: GraphNode, work: Work) -> None:
    _check_type(node, node_type(work))
    node.graph.adopt(work)
    for graph in node.graphs:
        discard_graph(call, graph)
    node.work = _keeping_attributes(node.work, work)


def _set_in(call: Call, executable: GraphExec, original: GraphNode, work: Work) -> None:
    _check_type(node := executable.node_for(original), node_type(work))
    update_node(call, executable, node, _keeping_attributes(node.work, work))


def _declare(type: NodeType, add: str, get: str, change: str = "", change_in_executable: str = "") -> None:
    """Both APIs have the same names, but for their prefix."""
    read, describe, _ = CONTENTS[type]

    def in_both(names: str) -> str:
        return " ".join(f"cuGraph{name}" + f" cudaGraph{name}" * ("_v" not in name) for name in names.split())

    @api(in_both(add))
    def add_node(call: Call, place: _Place, given: Address) -> None:
        _add(place, read(call, given))

    @api(in_both(get))
    def get_fields(call: Call, node: GraphNode, result: Address) -> None:
        _check_type(node, type)
        call.memory.write(result, describe(call, node.work))

    @api(in_both(change))
    def set_fields(call: Call, node: GraphNode, given: Address) -> None:
        _set(call, node, read(call, given))

    @api(in_both(change_in_executable))
    def set_fields_in(call: Call, executable: GraphExec, node: GraphNode, given: Address) -> None:
        _set_in(call, executable, node, read(call, given))


_USUAL = "Add{0}Node", "{0}NodeGetParams", "{0}NodeSetParams", "Exec{0}NodeSetParams"
_OF_EVENTS = "Add{0}Node", "{0}NodeGetEvent", "{0}NodeSetEvent", "Exec{0}NodeSetEvent"

_declare(NodeType.KERNEL, *(f"{name} {name}_v2".format("Kernel") for name in _USUAL))
_declare(NodeType.MEMCPY, *(name.format("Memcpy") for name in _USUAL))
_declare(NodeType.MEMSET, *(name.format("Memset") for name in _USUAL))
_declare(NodeType.HOST, *(name.format("Host") for name in _USUAL))
_declare(NodeType.WAIT_EVENT, *(name.format("EventWait") for name in _OF_EVENTS))
_declare(NodeType.RECORD_EVENT, *(name.format("EventRecord") for name in _OF_EVENTS))
_declare(NodeType.GRAPH, "AddChildGraphNode", "ChildGraphNodeGetGraph", "", "ExecChildGraphNodeSetParams")
_declare(NodeType.EMPTY, "AddEmptyNode", "")
_declare(NodeType.ALLOCATE, "AddMemAllocNode", "MemAllocNodeGetParams")
_declare(NodeType.FREE, "AddMemFreeNode", "MemFreeNodeGetParams")


@api("cudaGraphAddNode@13 cudaGraphAddNode_v2 cuGraphAddNode_v2 cuGraphAddNode_v3")
def add_any(
    call: Call, result: Out[GraphNode], graph: Graph, nodes: Nodes, data: EdgeData, count: Size, given: Address
) -> None:
    _add((result, graph, nodes, count), _read_any(call, given, is_new=True), data)


@api("cudaGraphAddNode@12 cuGraphAddNode")
def add_any_with_plain_edges(call: Call, place: _Place, given: Address) -> None:
    _add(place, _read_any(call, given, is_new=True))


@api("cudaGraphNodeSetParams cuGraphNodeSetParams cuGraphNodeSetParams_v2")
def set_any(call: Call, node: GraphNode, given: Address) -> None:
    _set(call, node, _read_any(call, given))


@api("cudaGraphExecNodeSetParams cuGraphExecNodeSetParams")
def set_any_in(call: Call, executable: GraphExec, node: GraphNode, given: Address) -> None:
    _set_in(call, executable, node, _read_any(call, given))


@api("cudaGraphNodeGetParams cuGraphNodeGetParams")
def get_any(call: Call, node: GraphNode, result: Address) -> None:
    work = node.work
    if isinstance(work, Conditional):
        own = describe_conditional(call, work)
    else:
        own = CONTENTS[node.type].describe(call, work)
    fields = bytes(_COPY_HEADING_BYTES * (node.type is NodeType.MEMCPY)) + own
    call.memory.write(result, struct.pack(f"<i{_FIELDS_AT - 4}x{_FIELDS_BYTES}s", node.type, fields))


@api("cudaGraphAddMemcpyNode1D")
def add_flat_copy(call: Call, place: _Place, given: tuple[Address, Address, Size, Int]) -> None:
    _add(place, _flat_copy(call, *given))


@api("cudaGraphMemcpyNodeSetParams1D")
def set_flat_copy(call: Call, node: GraphNode, given: tuple[Address, Address, Size, Int]) -> None:
    _set(call, node, _flat_copy(call, *given))


@api("cudaGraphExecMemcpyNodeSetParams1D")
def set_flat_copy_in(
    call: Call, executable: GraphExec, node: GraphNode, given: tuple[Address, Address, Size, Int]
) -> None:
    _set_in(call, executable, node, _flat_copy(call, *given))


_SymbolCopy = tuple[Address, Address, Size, Size, Int]


def _declare_for_symbols(suffix: str, crossing: Direction) -> None:
    def copying(call: Call, target: int, source: int, size: int, offset: int, direction: int) -> Work:
        if crossing is Direction.HOST_TO_DEVICE:
            target = in_symbol(call, target, offset, size, direction, crossing)
        else:
            source = in_symbol(call, source, offset, size, direction, crossing)
        return _flat_copy(call, target, source, size, direction)

    @api(f"cudaGraphAddMemcpyNode{suffix}")
    def add_copy(call: Call, place: _Place, given: _SymbolCopy) -> None:
        _add(place, copying(call, *given))

    @api(f"cudaGraphMemcpyNodeSetParams{suffix}")
    def set_copy(call: Call, node: GraphNode, given: _SymbolCopy) -> None:
        _set(call, node, copying(call, *given))

    @api(f"cudaGraphExecMemcpyNodeSetParams{suffix}")
    def set_copy_in(call: Call, executable: GraphExec, node: GraphNode, given: _SymbolCopy) -> None:
        _set_in(call, executable, node, copying(call, *given))


_declare_for_symbols("ToSymbol", Direction.HOST_TO_DEVICE)
_declare_for_symbols("FromSymbol", Direction.DEVICE_TO_HOST)


@api("cudaGraphKernelNodeSetAttribute cuGraphKernelNodeSetAttribute")
def set_kernel_attribute(call: Call, node: GraphNode, attribute: Int, value: Address) -> None:
    launch = _launch_of(node)
    node.work = _with_attributes(
        launch, launch.attributes | {attribute: call.memory.read(value, ATTRIBUTE_VALUE_BYTES)}
    )


@api("cudaGraphKernelNodeGetAttribute cuGraphKernelNodeGetAttribute")
def get_kernel_attribute(call: Call, node: GraphNode, attribute: Int, value: Address) -> None:
    require(attribute in set(LaunchAttribute), f"a node has no attribute {attribute}")
    call.memory.write(value, _attributes_of(_launch_of(node)).get(attribute, bytes(ATTRIBUTE_VALUE_BYTES)))


@api("cudaGraphKernelNodeCopyAttributes cuGraphKernelNodeCopyAttributes")
def copy_kernel_attributes(call: Call, target: GraphNode, source: GraphNode) -> None:
    target.work = _with_attributes(_launch_of(target), _attributes_of(_launch_of(source)))


def _read_any(call: Call, address: int, *, is_new: bool = False) -> Work:
    type, fields = pointer_to(UInt, call, address).get(), address + _FIELDS_AT
    require(is_new or type not in (*MEMORY_NODES, NodeType.CONDITIONAL), "it cannot be changed", Status.NOT_SUPPORTED)
    if type == NodeType.CONDITIONAL:
        return read_conditional(call, fields)
    if type not in CONTENTS:
        require(type < NodeType.CONDITIONAL, f"there is no type of node {type}")
        raise Refusal("a node for semaphores or for operations on words of memory")
    if type == NodeType.GRAPH and pointer_to(UInt, call, fields + _IS_MOVED_AT).get():
        return _moved_child(pointer_to(Graph, call, fields).get())
    contents = CONTENTS[NodeType(type)]
    fields += _COPY_HEADING_BYTES * (type == NodeType.MEMCPY)
    return contents.read(call, call.memory.word(fields) if contents.is_one_word else fields)


def _moved_child(graph: Graph) -> Work:
    require(not graph.is_nested, "the graph belongs to another node")
    return Nested([graph])


def _flat_copy(call: Call, target: int, source: int, size: int, direction: int) -> Work:
    require(size, "it copies nothing")
    work = Copying(call.process.memory.area(target, size), call.process.memory.area(source, size))
    check_direction(work.target, work.source, direction)
    return work


def _check_type(node: GraphNode, type: NodeType) -> None:
    require(node.type is type, f"it is a node of type {node.type.name}")


def _launch_of(node: GraphNode) -> KernelLaunch:
    if not isinstance(node.work, KernelLaunch):
        raise ApiError(Status.INVALID_VALUE, "the node launches no kernel of the program's")
    return node.work


def _attributes_of(launch: KernelLaunch) -> dict[int, bytes]:
    cooperative = launch.geometry.cooperative.to_bytes(ATTRIBUTE_VALUE_BYTES, "little")
    return {LaunchAttribute.COOPERATIVE: cooperative, **launch.attributes}


def _with_attributes(launch: KernelLaunch, attributes: dict[int, bytes]) -> KernelLaunch:
    attributes = _attributes_of(launch) | attributes
    return replace(launch, geometry=shaped_by(attributes, launch.geometry), attributes=attributes)


def _keeping_attributes(old: Work, new: Work) -> Work:
    if isinstance(old, KernelLaunch) and isinstance(new, KernelLaunch):
        return _with_attributes(new, _attributes_of(old))
    return new
