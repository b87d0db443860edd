"""Changing an executable graph. Its shape stays, and launches that have been submitted are not affected."""

import ctypes
import enum
from dataclasses import replace
from typing import NamedTuple

from ptxemu.host.api.graphs.lifetime import discard_graph
from ptxemu.host.arguments import Int, Out, UInt
from ptxemu.host.core.call import Call
from ptxemu.host.core.graph_launch import GraphExec
from ptxemu.host.core.graphs import Graph, GraphNode, Nested, NodeType
from ptxemu.host.core.streams import Work
from ptxemu.host.core.transfers import Copying, Filling
from ptxemu.host.declaration import api
from ptxemu.host.status import Status, require


class _UpdateResult(enum.IntEnum):
    SUCCESS, TOPOLOGY_CHANGED, NODE_TYPE_CHANGED, PARAMETERS_CHANGED = 0, 2, 3, 5


class _Difference(NamedTuple):
    result: _UpdateResult
    node: GraphNode | None = None


class _UpdateReport(ctypes.Structure):
    _fields_ = (("result", ctypes.c_int), ("node", ctypes.c_size_t), ("dependency", ctypes.c_size_t))


@api("cudaGraphExecUpdate cuGraphExecUpdate_v2")
def update(call: Call, executable: GraphExec, graph: Graph, report: Out[_UpdateReport]) -> None:
    result, node = _update(call, executable, graph)
    report.set(_UpdateReport(result, call.process.handles.number(node) if node else 0))
    require(not result, f"the graphs differ: {result.name}", Status.GRAPH_UPDATE_FAILURE)


@api("cuGraphExecUpdate")
def update_v1(call: Call, executable: GraphExec, graph: Graph, culprit: Out[GraphNode | None], why: Out[Int]) -> None:
    result, node = _update(call, executable, graph)
    culprit.set(node)
    why.set(result)
    require(not result, f"the graphs differ: {result.name}", Status.GRAPH_UPDATE_FAILURE)


@api("cudaGraphNodeSetEnabled cuGraphNodeSetEnabled")
def set_enabled(call: Call, executable: GraphExec, node: GraphNode, is_enabled: UInt) -> None:
    _switchable(executable, node).is_enabled = bool(is_enabled)


@api("cudaGraphNodeGetEnabled cuGraphNodeGetEnabled")
def get_enabled(call: Call, executable: GraphExec, node: GraphNode, is_enabled: Out[UInt]) -> None:
    is_enabled.set(_switchable(executable, node).is_enabled)


def update_node(call: Call, executable: GraphExec, node: GraphNode, work: Work) -> None:
    try:
        require(not _difference_in(node.work, work), "an executable graph cannot be changed in that way")
        _take_work(call, executable, node, work)
    finally:
        for graph in work.graphs if isinstance(work, Nested) else ():
            discard_graph(call, graph)


def _update(call: Call, executable: GraphExec, graph: Graph) -> _Difference:
    if difference := _difference(executable.graph, graph):
        return difference
    _take_graph(call, executable, executable.graph, graph)
    return _Difference(_UpdateResult.SUCCESS)


def _difference(old: Graph, new: Graph) -> _Difference | None:
    """Nodes are paired in the order that they were made."""
    if len(old.nodes) != len(new.nodes):
        return _Difference(_UpdateResult.TOPOLOGY_CHANGED)
    partners = dict(zip(old.nodes, new.nodes, strict=True))
    for node, partner in partners.items():
        if [(partners[each], data) for each, data in node.dependencies.items()] != [*partner.dependencies.items()]:
            return _Difference(_UpdateResult.TOPOLOGY_CHANGED, partner)
        if node.type is not partner.type:
            return _Difference(_UpdateResult.NODE_TYPE_CHANGED, partner)
        if difference := _difference_in(node.work, partner.work):
            return _Difference(difference.result, difference.node or partner)
    return None


def _difference_in(old: Work, new: Work) -> _Difference | None:
    if isinstance(old, Nested) and isinstance(new, Nested):
        if len(old.graphs) != len(new.graphs):
            return _Difference(_UpdateResult.PARAMETERS_CHANGED)
        return next(filter(None, map(_difference, old.graphs, new.graphs)), None)
    return _Difference(_UpdateResult.PARAMETERS_CHANGED) if _fixed_part(old) != _fixed_part(new) else None


def _fixed_part(work: Work) -> object:
    """Only a copy or fill of a single row can change its size."""
    rows = work.target.rows if isinstance(work, Copying | Filling) else None
    return rows if rows and rows.height * rows.depth > 1 else None


def _take_graph(call: Call, executable: GraphExec, own: Graph, new: Graph) -> None:
    former = Graph(objects=own.objects)
    own.objects, own.conditions = new.share_objects(), list(new.conditions)
    discard_graph(call, former, executable.last)
    for node, partner in zip(own.nodes, new.nodes, strict=True):
        _take_work(call, executable, node, partner.work)


def _take_work(call: Call, executable: GraphExec, node: GraphNode, work: Work) -> None:
    if isinstance(work, Nested):
        for own, new in zip(node.graphs, work.graphs, strict=True):
            _take_graph(call, executable, own, new)
        work = replace(work, graphs=node.graphs)
    node.work = work


def _switchable(executable: GraphExec, original: GraphNode) -> GraphNode:
    node = executable.node_for(original)
    require(node.type in (NodeType.KERNEL, NodeType.MEMCPY, NodeType.MEMSET), "that type of node is always enabled")
    return node
