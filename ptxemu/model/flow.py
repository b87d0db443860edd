"""A function's control-flow graph: where diverged lanes meet again, and which registers are live."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise

from ptxemu.base.forks import lazy
from ptxemu.model.program import Flow, Instruction, Register

_ENDS = (Flow.EXIT, Flow.RETURN, Flow.TRAP)


class FlowGraph:
    """Basic blocks of instructions whose branch targets are pcs. The first instruction's pc is `start`."""

    def __init__(self, instructions: Sequence[Instruction], start: int = 0) -> None:
        self._instructions, self._start = instructions, start
        leaders = {start, start + len(instructions)}
        for pc, instruction in enumerate(instructions, start):
            branches = instruction.form.flow is Flow.BRANCH and not instruction.leads_on
            if branches or instruction.form.flow in _ENDS:
                leaders.update((pc + 1, *instruction.targets))
        self.blocks = [range(first, stop) for first, stop in pairwise(sorted(leaders))]
        self.block_at = {block.start: index for index, block in enumerate(self.blocks)}
        self.successors = [[self.block_at[pc] for pc in self._next_pcs(block)] for block in self.blocks]

    def instruction(self, pc: int) -> Instruction:
        return self._instructions[pc - self._start]

    def block_of(self, pc: int) -> int:
        return bisect_right(self.blocks, pc, key=lambda block: block.start) - 1

    @lazy
    def predecessors(self) -> list[list[int]]:
        return _reversed(self.successors)

    @lazy
    def dominators(self) -> dict[int, int]:
        """For each block that can be reached, but the first, its immediate dominator, which is listed before it."""
        parent: dict[int, int] = {}
        _search(0, 0, self.successors, parent)
        return _immediate_dominators(parent, self.predecessors)

    def reconvergence_points(self) -> dict[int, int]:
        """For the pc of each branch that can split a warp, that of its immediate post-dominator, if it has one."""
        return self._meeting_points(self._lasting_successors())

    def sure_joins(self) -> dict[int, int]:
        """The same, but counting the paths that only exit or trap, so that no lane can miss the point."""
        return self._meeting_points(self.successors)

    def _meeting_points(self, edges: list[list[int]]) -> dict[int, int]:
        """Where a loop has no way out, lanes meet by its next round: a copy of its head stands in for the end."""
        onward, starts = list(edges), [block.start for block in self.blocks]
        for head, *body in _endless_loops(edges):
            latches = [block for block in sorted([head, *body]) if head in edges[block]]
            # As for ptxas, if one way back is the loop's test for its exit, the others only repeat an inner loop.
            tests = [block for block in latches if self._follows_an_exit(block, edges)]
            for block in tests[-1:] or latches:
                onward[block] = [len(onward) if each == head else each for each in edges[block]]
            onward.append([])
            starts.append(starts[head])
        dominators = _immediate_post_dominators(onward)
        return {
            block[-1]: starts[dominator]
            for block, successors, dominator in zip(self.blocks, edges, dominators, strict=False)
            if len(successors) > 1 and dominator < len(starts)
        }

    def _follows_an_exit(self, block: int, edges: list[list[int]]) -> bool:
        """Whether the last thing that lanes did, by the end of a block, was to pass a way out that `edges` lacks."""
        if self._is_bare_jump(block) and len(self.predecessors[block]) == 1:
            block = self.predecessors[block][0]
        return edges[block] != self.successors[block] or self._last_flow(block) in _ENDS

    def between(self, branch: int, join: int | None) -> list[int]:
        """The pcs that may run on the way from the branch at one pc to the block at another, or else to the end."""
        seen = set() if join is None else {self.block_at[join]}
        roots = self.successors[self.block_of(branch)]
        blocks = [block for root in roots if root not in seen for block in postorder(root, self.successors, seen)]
        return [pc for block in blocks for pc in self.blocks[block]]

    def written_between(self, branch: int, join: int) -> set[Register]:
        return {register for pc in self.between(branch, join) for register in self.instruction(pc).writes}

    @lazy
    def register_bits(self) -> dict[Register, int]:
        """Sets of registers are bitmasks: this is each one's bit number, in order of appearance."""
        used = dict.fromkeys(operand.register for each in self._instructions for operand in each.operands)
        used |= dict.fromkeys(each.guard for each in self._instructions)
        return {register: bit for bit, register in enumerate(filter(None, used))}

    @lazy
    def live_in(self) -> list[int]:
        """For each block, the registers that may be read from its start on before they are written."""
        bits, summaries = self.register_bits, []
        for block in self.blocks:
            read: set[Register] = set()
            written: set[Register] = set()
            for instruction in map(self.instruction, block):
                read.update(register for register in instruction.reads if register not in written)
                if not instruction.guard:
                    written.update(instruction.writes)
            summaries.append([sum(1 << bits[register] for register in each) for each in (read, written)])
        # One order carries a read out of a nest of loops in a single sweep, and the other carries it in.
        blocks = range(len(self.blocks))
        orders = cycle(
            [_all_in_postorder(blocks, self.successors), _all_in_postorder(blocks[::-1], self.predecessors)[::-1]]
        )
        live, changed = [0] * len(self.blocks), True
        while changed:
            changed = False
            for index in next(orders):
                needed, killed = summaries[index]
                for successor in self.successors[index]:
                    needed |= live[successor] & ~killed
                changed |= needed != live[index]
                live[index] = needed
        return live

    def live_within(self, block: int) -> Iterator[tuple[int, int]]:
        """Each pc of a block from the last to the first, with the registers that are live before it."""
        bits, live = self.register_bits, 0
        for successor in self.successors[block]:
            live |= self.live_in[successor]
        for pc in reversed(self.blocks[block]):
            instruction = self.instruction(pc)
            for register in () if instruction.guard else instruction.writes:
                live &= ~(1 << bits[register])
            for register in instruction.reads:
                live |= 1 << bits[register]
            yield pc, live

    def _next_pcs(self, block: range) -> list[int]:
        last = self.instruction(block[-1])
        falls_through = last.guard or not (last.form.flow is Flow.BRANCH or last.form.flow in _ENDS)
        return list(dict.fromkeys([*last.targets, block.stop] if falls_through else last.targets))

    def _last_flow(self, block: int) -> Flow:
        return self.instruction(self.blocks[block][-1]).form.flow

    def _is_bare_jump(self, block: int) -> bool:
        return self._last_flow(block) is Flow.BRANCH and len(self.blocks[block]) == len(self.successors[block]) == 1

    def _only_ends(self, block: int) -> bool:
        """Whether it traps, or does nothing but exit."""
        flow = self._last_flow(block)
        is_bare_exit = flow is Flow.EXIT and len(self.blocks[block]) == 1
        return not self.successors[block] and (flow is Flow.TRAP or is_bare_exit)

    def _lasting_successors(self) -> list[list[int]]:
        """The graph without the edges on which lanes just exit or trap: nobody should wait for those."""
        pending = list(filter(self._only_ends, range(len(self.blocks))))
        doomed = set(pending)
        # Unoptimised code gets to its one exit by a chain of bare jumps.
        while pending:
            jumps = list(filter(self._is_bare_jump, self.predecessors[pending.pop()]))
            doomed.update(jumps)
            pending += jumps
        return [[each for each in successors if each not in doomed] or successors for successors in self.successors]


def _reversed(successors: Sequence[Sequence[int]]) -> list[list[int]]:
    predecessors: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(node)
    return predecessors


def _endless_loops(successors: list[list[int]]) -> Iterator[list[int]]:
    """Each set of nodes that all reach each other and nothing else, starting with the one by which it is entered."""
    nodes, predecessors = range(len(successors)), _reversed(successors)
    settled: dict[int, int] = {}  # those that reach an end, or a loop that has been found
    for node in nodes:
        if not successors[node]:
            _search(node, node, predecessors, settled)
    if len(settled) == len(nodes):
        return
    rank = {node: number for number, node in enumerate(_all_in_postorder(nodes, successors))}
    # As in Kosaraju's algorithm, this order comes to a loop before anything that leads to it.
    for node in reversed(_all_in_postorder(nodes, predecessors)):
        if node not in settled:
            _search(node, node, predecessors, settled)
            yield sorted(postorder(node, successors, {node}), key=rank.__getitem__, reverse=True)


def _immediate_post_dominators(successors: list[list[int]]) -> list[int]:
    """The dominators of the reversed graph, to which a last node is added as the exit. Every node must reach one."""
    end = len(successors)
    successors = [targets or [end] for targets in successors] + [[]]
    parent: dict[int, int] = {}
    _search(end, end, _reversed(successors), parent)
    dominators = _immediate_dominators(parent, successors)
    return [dominators[node] for node in range(end)]


def _search(root: int, above: int, edges: Sequence[Sequence[int]], parent: dict[int, int]) -> None:
    """Depth first. Notes each new node's parent, in the order of discovery."""
    stack = [(root, above)]
    while stack:
        node, came_from = stack.pop()
        if node not in parent:
            parent[node] = came_from
            stack += ((each, node) for each in edges[node])


def _immediate_dominators(parent: dict[int, int], predecessors: Sequence[Sequence[int]]) -> dict[int, int]:
    """Lengauer and Tarjan's algorithm, given the tree of a `_search`."""
    order = list(parent)
    semi = {node: number for number, node in enumerate(order)}
    ancestor: dict[int, int] = {}
    least = {node: node for node in order}

    def least_on_path(node: int) -> int:
        """The node of lowest semidominator between this one and the root of its tree so far."""
        path = [node]
        while ancestor.get(path[-1]) in ancestor:
            path.append(ancestor[path[-1]])
        for above, below in pairwise(reversed(path)):
            least[below], ancestor[below] = min(least[below], least[above], key=semi.__getitem__), ancestor[above]
        return least[node]

    dominators = dict.fromkeys(order[1:], order[0])
    waiting: dict[int, list[int]] = defaultdict(list)
    for node in reversed(order[1:]):
        semi[node] = min(semi[least_on_path(each)] for each in predecessors[node] if each in parent)
        waiting[order[semi[node]]].append(node)
        ancestor[node] = parent[node]
        for each in waiting.pop(parent[node], ()):
            rival = least_on_path(each)
            dominators[each] = rival if semi[rival] < semi[each] else parent[node]
    for node in order[1:]:
        if dominators[node] != order[semi[node]]:
            dominators[node] = dominators[dominators[node]]
    return dominators


def _all_in_postorder(roots: Sequence[int], edges: Sequence[Sequence[int]]) -> list[int]:
    seen: set[int] = set()
    order: list[int] = []
    for root in roots:
        if root not in seen:
            seen.add(root)
            order += postorder(root, edges, seen)
    return order


def postorder(root: int, edges: Sequence[Sequence[int]], seen: set[int]) -> Iterator[int]:
    stack = [(root, iter(edges[root]))]
    while stack:
        following = next((each for each in stack[-1][1] if each not in seen), None)
        if following is None:
            yield stack.pop()[0]
        else:
            seen.add(following)
            stack.append((following, iter(edges[following])))
