"""A graph: pieces of work, and the edges that order them. Work is never changed, only replaced, so copies share it."""

from __future__ import annotations

import enum
import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ptxemu.base import limits
from ptxemu.host.core.callbacks import HostFunction
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.pools import Allocating, Freeing
from ptxemu.host.core.streams import Event, Operation, Work
from ptxemu.host.core.transfers import Copying, Filling
from ptxemu.host.status import ApiError, Status, check_limit, require

PLAIN_EDGE = 0
"""An edge's data, as one word: a byte each for the port that it leaves by, the one that it enters by, and its type."""
_PROGRAMMATIC = 1 << 16
_EDGES_BETWEEN_KERNELS = {port | type for port in range(3) for type in (PLAIN_EDGE, _PROGRAMMATIC)}


class NodeType(enum.IntEnum):
    KERNEL, MEMCPY, MEMSET, HOST, GRAPH, EMPTY, WAIT_EVENT, RECORD_EVENT = range(8)
    ALLOCATE, FREE = 10, 11
    CONDITIONAL = 13


@dataclass(eq=False)
class UserObject(Handle):
    """Something of the program's that graphs keep alive. Its destructor runs after its `last_uses`."""

    if_invalid = Status.INVALID_VALUE

    destructor: HostFunction
    references: int
    last_uses: list[Operation] = field(default_factory=list)


@dataclass(eq=False)
class Condition:
    """A word that kernels set, to steer a conditional node. Its handle is its address."""

    cell: NDArray[np.uint32]
    address: int
    initial: int
    """What each launch starts it at."""


@dataclass(eq=False)
class EventWait(Work):
    event: Event


@dataclass(eq=False)
class EventRecord(Work):
    event: Event


@dataclass(eq=False)
class Nested(Work):
    """A child graph, or the bodies of a conditional node."""

    graphs: list[Graph]


@dataclass(eq=False)
class Conditional(Nested):
    class Form(enum.IntEnum):
        IF, WHILE, SWITCH = range(3)

    condition: Condition
    form: int


_NODE_TYPES = {
    Copying: NodeType.MEMCPY,
    Filling: NodeType.MEMSET,
    HostFunction: NodeType.HOST,
    Conditional: NodeType.CONDITIONAL,
    Nested: NodeType.GRAPH,
    EventWait: NodeType.WAIT_EVENT,
    EventRecord: NodeType.RECORD_EVENT,
    Allocating: NodeType.ALLOCATE,
    Freeing: NodeType.FREE,
}


def check_edge(data: int, start: Work, end: Work) -> None:
    if data != PLAIN_EDGE:
        require(data in _EDGES_BETWEEN_KERNELS, f"an edge cannot have the data {data:#x}")
        require(node_type(start) is NodeType.KERNEL, "only a kernel has other ports than the default one")
        is_allowed = not data & _PROGRAMMATIC or node_type(end) is NodeType.KERNEL
        require(is_allowed, "a programmatic edge leads to a kernel")


def node_type(work: Work) -> NodeType:
    """A library's work, such as a matrix product, would be a kernel on a GPU."""
    otherwise = NodeType.EMPTY if type(work) is Work else NodeType.KERNEL
    return next((each for kind, each in _NODE_TYPES.items() if isinstance(work, kind)), otherwise)


@dataclass(eq=False)
class GraphNode(Handle):
    if_invalid = Status.INVALID_VALUE

    graph: Graph
    work: Work
    dependencies: dict[GraphNode, int]
    """With the data of each edge."""
    original: GraphNode | None = None
    """The one that it is a copy of."""
    is_enabled: bool = True

    @property
    def type(self) -> NodeType:
        return node_type(self.work)

    @property
    def programmatic_dependencies(self) -> list[GraphNode]:
        """A GPU may start it before these end. It waits for them here, and the sanitizer minds the difference."""
        return [node for node, data in self.dependencies.items() if data & _PROGRAMMATIC]

    @property
    def graphs(self) -> list[Graph]:
        return self.work.graphs if isinstance(self.work, Nested) else []


@dataclass(eq=False)
class Graph(Handle):
    if_invalid = Status.INVALID_VALUE

    nodes: list[GraphNode] = field(default_factory=list)
    objects: Counter[UserObject] = field(default_factory=Counter)
    conditions: list[Condition] = field(default_factory=list)
    depth: int = 0
    """How many graphs it lies within."""

    @property
    def is_nested(self) -> bool:
        return self.depth > 0

    def adopt(self, work: Work) -> None:
        """Take in the graphs of what is to be a node's work."""
        children = work.graphs if isinstance(work, Nested) else []
        members = [member for child in children for member in child.family()]
        require(self not in members, "a graph cannot hold itself")
        deepest = max((self.depth + 1 + member.depth for member in members), default=0)
        check_limit(deepest, limits.MAX_GRAPH_NESTING, "graphs within each other", Status.NOT_SUPPORTED)
        for member in members:
            member.depth += self.depth + 1

    def add(self, work: Work, dependencies: dict[GraphNode, int]) -> GraphNode:
        self.check_has(dependencies)
        for before, data in dependencies.items():
            check_edge(data, before.work, work)
        self.adopt(work)
        self.nodes.append(node := GraphNode(self, work, dict(dependencies)))
        return node

    def check_has(self, nodes: Iterable[GraphNode]) -> None:
        require(all(each.graph is self for each in nodes), "a node is of another graph")

    def edges(self) -> list[tuple[GraphNode, GraphNode, int]]:
        return [(before, node, data) for node in self.nodes for before, data in node.dependencies.items()]

    def family(self) -> Iterator[Graph]:
        """Itself, and the graphs in it at any depth."""
        yield self
        for node in self.nodes:
            for graph in node.graphs:
                yield from graph.family()

    def all_nodes(self) -> list[GraphNode]:
        return [node for graph in self.family() for node in graph.nodes]

    def has(self, *types: NodeType) -> bool:
        return any(node.type in types for node in self.all_nodes())

    def in_order(self) -> list[GraphNode]:
        """Each node after its dependencies."""
        try:
            return list(graphlib.TopologicalSorter({node: node.dependencies for node in self.nodes}).static_order())
        except graphlib.CycleError:
            raise ApiError(Status.INVALID_VALUE, "the graph has a cycle") from None

    def share_objects(self) -> Counter[UserObject]:
        """New references to its user objects, for another graph."""
        for each, count in self.objects.items():
            each.references += count
        return self.objects.copy()

    def as_child(self) -> Nested:
        """A copy. One graph that is added to itself doubles each time, which is why there is a limit."""
        check_limit(len(self.all_nodes()), limits.MAX_CHILD_GRAPH_NODES, "nodes in a child graph", Status.NOT_SUPPORTED)
        return Nested([self.copy()])

    def copy(self, depth: int = 0) -> Graph:
        graph = Graph([], self.share_objects(), list(self.conditions), depth)
        copies = {node: GraphNode(graph, _with_own_graphs(node.work, depth + 1), {}, node) for node in self.nodes}
        for before, node, data in self.edges():
            copies[node].dependencies[copies[before]] = data
        graph.nodes += copies.values()
        return graph


def _with_own_graphs(work: Work, depth: int) -> Work:
    if not isinstance(work, Nested):
        return work
    return replace(work, graphs=[each.copy(depth) for each in work.graphs])
