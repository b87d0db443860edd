"""Works out what may be so at each basic block, by going round a function until nothing changes."""

from collections.abc import Callable
from typing import TypeVar

from ptxemu.model.flow import FlowGraph

_State = TypeVar("_State")


def flow_forward(
    graph: FlowGraph,
    start: _State,
    after: Callable[[range, _State], _State],
    merged: Callable[[_State, _State], _State],
) -> dict[int, _State]:
    """The state on entering each block that can be reached, by its index. `after` takes one through a block's pcs."""
    entries, pending = {0: start}, {0}
    while pending:
        pending.remove(index := min(pending))
        state = after(graph.blocks[index], entries[index])
        for successor in graph.successors[index]:
            new = merged(entries.get(successor, state), state)
            if new != entries.get(successor):
                entries[successor] = new
                pending.add(successor)
    return entries
