"""Launching a graph. Each node becomes an operation that has the node's own edges, and no others."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ptxemu.host.core.call import Call
from ptxemu.host.core.graphs import Condition, Conditional, EventRecord, EventWait, Graph, GraphNode, Nested
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.pools import Allocating, Freeing, Pools, release
from ptxemu.host.core.streams import NON_BLOCKING, Operation, Stream, Work, WorkPart
from ptxemu.host.status import Status, require

AUTO_FREE = 1
"""The flag of an executable graph that frees what its last launch left allocated."""


@dataclass(eq=False)
class GraphExec(Handle):
    """It has a copy of the graph, which later changes to the `source` do not reach."""

    if_invalid = Status.INVALID_VALUE

    source: Graph
    graph: Graph
    flags: int
    last: Operation | None = None
    """The end of its last launch, which its next waits for."""
    branches: list[Stream] = field(default_factory=list)
    """Nodes that may run side by side get streams of their own."""

    def __post_init__(self) -> None:
        self._copies = {node.original: node for node in self.graph.all_nodes()}

    def node_for(self, original: GraphNode) -> GraphNode:
        require(original in self._copies, "the node was not in the graph when that was instantiated")
        return self._copies[original]


def launch_graph(call: Call, executable: GraphExec, stream: Stream) -> None:
    graph, frees = executable.graph, _frees_before(executable)
    conditions = [each for member in graph.family() for each in member.conditions]
    for work in *frees, _Resetting(conditions) if conditions else Work():
        start = call.submit(work, stream, after=[executable.last] if executable.last else [])
    assert start
    for work in frees:
        release(work.buffer)
    end = _Submission(call, executable, start).of_graph(graph, [start])
    executable.last = call.submit(Work(), stream, after=end)


def _frees_before(executable: GraphExec) -> list[Freeing]:
    """It also checks that the launch allocates nothing twice, and frees nothing twice."""
    works = [node.work for node in executable.graph.all_nodes()]
    allocations = [each for each in works if isinstance(each, Allocating)]
    left = [Freeing(each.memory, each.buffer) for each in allocations if not each.buffer.is_released]
    require(not left or executable.flags & AUTO_FREE, "what the graph's last launch allocated has not been freed")
    own = {each.buffer for each in allocations}
    for buffer in (each.buffer for each in works if isinstance(each, Freeing)):
        require(buffer in own or not buffer.is_released, "the graph frees memory that is not allocated")
    return left


class _Submission:
    def __init__(self, call: Call, executable: GraphExec, start: Operation) -> None:
        self._call, self._context = call, start.stream.context
        self._tails = {start}
        self._spare_branches = self._branches(executable.branches)

    def of_graph(self, graph: Graph, after: list[Operation]) -> list[Operation]:
        """Returns the operations that end it."""
        ends: dict[GraphNode, list[Operation]] = {}
        for node in graph.in_order():
            before = [each for dependency in node.dependencies for each in ends[dependency]]
            overlapped = [each for dependency in node.programmatic_dependencies for each in ends[dependency]]
            ends[node] = self._of_node(node, list(dict.fromkeys(before)) or after, overlapped)
        awaited = {each for node in graph.nodes for each in node.dependencies}
        return [each for node in graph.nodes if node not in awaited for each in ends[node]] or after

    def _of_node(self, node: GraphNode, after: list[Operation], overlapped: list[Operation]) -> list[Operation]:
        work, process = node.work if node.is_enabled else Work(), self._call.process
        match work:
            case Conditional():
                return [self._submit(_step_of(node), after)]
            case Nested():
                return self.of_graph(work.graphs[0], after)
            case EventWait():
                return [self._submit(Work(), [*after, work.event.recorded] if work.event.recorded else after)]
            case EventRecord():
                work.event.recorded, work.event.capture = self._submit(Work(), after), None
                return [work.event.recorded]
            case Allocating():
                process.part(Pools).of_graphs.take(work.buffer)
            case Freeing():
                release(work.buffer)
        return [self._submit(work, after, overlapped)]

    def _submit(self, work: Work, after: list[Operation], overlapped: Sequence[Operation] = ()) -> Operation:
        """It carries on the stream of a predecessor, unless another node has done so."""
        tail = next((each for each in after if each in self._tails), None)
        stream = tail.stream if tail else next(self._spare_branches)
        operation = Operation(work, stream, self._call.site, after, overlapped=overlapped)
        self._tails.difference_update([tail])
        self._tails.add(operation)
        self._call.process.scheduler.submit(operation)
        return operation

    def _branches(self, branches: list[Stream]) -> Iterator[Stream]:
        branches[:] = [each for each in branches if each.context is self._context]
        for index in itertools.count():
            if index == len(branches):
                branches.append(Stream(self._context, NON_BLOCKING))
            yield branches[index]


@dataclass(eq=False)
class _Resetting(Work):
    conditions: list[Condition]

    def run(self, operation: Operation) -> None:
        for each in self.conditions:
            each.cell[0] = each.initial


@dataclass(eq=False)
class _Body(Work):
    """A graph in a conditional node, as it was at the launch: its nodes in order, each with its dependencies."""

    steps: dict[GraphNode, tuple[Work, list[GraphNode]]]

    @classmethod
    def of(cls, graph: Graph) -> _Body:
        return cls({node: (_step_of(node), list(node.dependencies)) for node in graph.in_order()})

    def run(self, operation: Operation) -> Iterable[WorkPart]:
        parts: dict[GraphNode, WorkPart] = {}
        for node, (work, dependencies) in self.steps.items():
            parts[node] = WorkPart(work, [parts[each] for each in dependencies])
        return parts.values()


@dataclass(eq=False)
class _Choosing(Work):
    """A conditional node. Which of its bodies run is known only then, so they are parts of its one operation."""

    node: Conditional
    bodies: list[_Body]

    def run(self, operation: Operation) -> Iterator[WorkPart]:
        cell = self.node.condition.cell
        if self.node.form == Conditional.Form.WHILE:
            last_round: list[WorkPart] = []
            while cell[0]:
                yield (this_round := WorkPart(self.bodies[0], last_round))
                this_round.after, last_round = (), [this_round]  # Or each round would keep all earlier ones alive.
        else:
            index = int(cell[0] if self.node.form == Conditional.Form.SWITCH else not cell[0])
            yield from map(WorkPart, self.bodies[index : index + 1])


def _step_of(node: GraphNode) -> Work:
    work = node.work
    if not isinstance(work, Nested):
        return work if node.is_enabled else Work()
    bodies = [_Body.of(graph) for graph in work.graphs]
    return _Choosing(work, bodies) if isinstance(work, Conditional) else bodies[0]
