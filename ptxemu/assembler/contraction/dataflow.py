"""Where the value that an instruction reads was made: static single assignment, after Cytron and others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Instruction, Register


@dataclass(eq=False, slots=True)
class Merge:
    """A value that is one of several, by the path taken or by a guard. With no sources, it was never written."""

    sources: list[Definition] = field(default_factory=list)
    block: int | None = None
    """The block at whose start the paths meet, if that is known."""


Definition = Instruction | Merge
Definitions = dict[Register, Definition]


def find_definitions(graph: FlowGraph, followed: Container[Register]) -> dict[Instruction, Definitions]:
    """For each instruction that can be reached, those of the registers that it reads. It comes after its dominators.

    Only `followed` registers are traced through branches. Any other may hold whatever some block left in it.
    """
    return _Renaming(graph, followed).definitions


class _Renaming:
    """Walks down the dominator tree, keeping each register's current definition."""

    def __init__(self, graph: FlowGraph, followed: Container[Register]) -> None:
        self._graph = graph
        self.definitions: dict[Instruction, Definitions] = {}
        self._current: Definitions = defaultdict(Merge)
        self._changes: list[Register] = []
        self._changes_seen: dict[int, int] = {}
        self._merges: dict[int, dict[Register, Merge]] = defaultdict(dict)
        self._left_anywhere: dict[Register, Merge] = {}
        self._untraced: set[Register] = set()
        self._place_merges(followed)

        children = defaultdict(list)
        for block, dominator in graph.dominators.items():
            children[dominator].append(block)
        pending: list[int | Definitions] = [0]
        while pending:
            if isinstance(item := pending.pop(), int):
                pending += [self._visit(item), *children[item]]
            else:
                self._assign(item)

    def _place_merges(self, followed: Container[Register]) -> None:
        graph, frontiers = self._graph, _frontiers(self._graph)
        writing_blocks = defaultdict(list)
        for block, pcs in enumerate(graph.blocks):
            for pc in pcs:
                for register in graph.instruction(pc).writes:
                    writing_blocks[register].append(block)
        for register, blocks in writing_blocks.items():
            if len(blocks) > 1 and register in followed:
                for block in _closure(blocks, frontiers):
                    self._merges[block][register] = Merge(block=block)
            else:
                self._current[register] = self._left_anywhere[register] = Merge()
                if len(blocks) > 1:
                    self._untraced.add(register)

    def _visit(self, block: int) -> Definitions:
        """Returns the definitions that the block has covered up."""
        graph, current = self._graph, self._current
        made: Definitions = dict(self._merges[block])
        for instruction in map(graph.instruction, graph.blocks[block]):
            self.definitions[instruction] = {each: made.get(each) or current[each] for each in instruction.reads}
            for register in instruction.writes:
                old = made.get(register) or current[register]
                made[register] = Merge([instruction, old]) if instruction.guard else instruction
        for register in made.keys() & self._left_anywhere.keys():
            self._left_anywhere[register].sources.append(made[register])
        covered = {register: current[register] for register in made if register not in self._untraced}
        self._assign({register: made[register] for register in covered})
        for successor in graph.successors[block]:
            self._feed(successor)
        return covered

    def _assign(self, definitions: Definitions) -> None:
        self._current.update(definitions)
        self._changes += definitions

    def _feed(self, block: int) -> None:
        """Of many edges into a block, each need bring only what has changed since the one before."""
        merges, seen = self._merges[block], self._changes_seen.get(block)
        self._changes_seen[block] = len(self._changes)
        has_few_changes = seen is not None and len(self._changes) - seen < len(merges)
        for register in merges.keys() & self._changes[seen:] if has_few_changes else merges:
            merges[register].sources.append(self._current[register])


def _frontiers(graph: FlowGraph) -> dict[int, list[int]]:
    """For each block, the joins where its dominance ends, except for those that `_closure` finds by way of a loop."""
    dominators = graph.dominators
    frontiers: dict[int, list[int]] = defaultdict(list)
    loop_around: dict[int, int] = {}
    for join in reversed([0, *dominators]):
        for block in graph.predecessors[join]:
            climbed = []
            while (block == 0 or block in dominators) and block != dominators.get(join):
                if frontiers[block][-1:] == [join]:
                    break
                if loop_around.get(block, block) != block:
                    block = loop_around[block]
                    continue
                frontiers[block].append(join)
                climbed.append(block)
                block = dominators.get(block, -1)
            if climbed[-1:] == [join]:
                loop_around.update(dict.fromkeys(climbed[:-1], join))
    return frontiers


def _closure(blocks: list[int], edges: dict[int, list[int]]) -> Iterator[int]:
    pending, found = list(set(blocks)), set()
    while pending:
        for block in edges[pending.pop()]:
            if block not in found:
                found.add(block)
                pending.append(block)
                yield block
