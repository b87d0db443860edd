"""Regions: what ptxas sees as one basic block when it contracts. Each is known by a number."""

from collections.abc import Mapping

from ptxemu.assembler.contraction.dataflow import Definition, Definitions, Merge
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Flow, Instruction, Style


def has_effect(instruction: Instruction) -> bool:
    form = instruction.form
    touches_memory = any(binding.style is Style.ADDRESS for binding in form.inputs)
    return touches_memory or not instruction.writes or form.flow is not Flow.NEXT or "sync" in form.modifiers


class Regions:
    """`at_first` has each instruction's region, and `at_last` its region once invariants have left their loops."""

    def __init__(self, graph: FlowGraph, definitions: Mapping[Instruction, Definitions]) -> None:
        self._graph, self._definitions = graph, definitions
        self.at_first: dict[Instruction, int] = {}
        self._at_end: dict[int, int] = {}
        for block in (0, *graph.dominators):
            region = self._continued(graph.predecessors[block] if block else [], graph.blocks[block].start)
            for pc in graph.blocks[block]:
                self.at_first[graph.instruction(pc)] = region
                if _hides_a_branch(graph.instruction(pc)):
                    region = pc + 1
            self._at_end[block] = region
        self.at_last = dict(self.at_first)
        for block in graph.dominators:
            self._hoist_from(block)

    def _continued(self, entries: list[int], otherwise: int) -> int:
        """The region that a block ends in, if that block is the only way in and leads nowhere else."""
        is_straight = len(entries) == 1 and len(self._graph.successors[entries[0]]) == 1
        return self._at_end.get(entries[0], otherwise) if is_straight else otherwise

    def _hoist_from(self, block: int) -> None:
        """Only from the head of a loop that stays rolled: the copies of any other have new blocks before them."""
        graph, pcs = self._graph, self._graph.blocks[block]
        entries = [each for each in graph.predecessors[block] if each < block]
        if entries == graph.predecessors[block] or not graph.instruction(pcs.start).nounroll:
            return
        above = self._continued(entries, -pcs.start)
        varying: set[Definition] = set()

        def varies(definition: Definition) -> bool:
            return definition in varying or (isinstance(definition, Merge) and definition.block in (block, None))

        for instruction in map(graph.instruction, pcs):
            if (
                has_effect(instruction)
                or instruction.guard
                or any(map(varies, self._definitions[instruction].values()))
            ):
                varying.add(instruction)
            else:
                self.at_last[instruction] = above


def _hides_a_branch(instruction: Instruction) -> bool:
    """Whether ptxas has turned the instruction into branches or a call by the time that it fuses."""
    form = instruction.form
    if form.flow is Flow.CALL or (instruction.guard and form.flow is not Flow.BRANCH and has_effect(instruction)):
        return True
    if form.opcode in ("div", "rem", "rcp", "sqrt"):
        return {"u32", "approx", "full"}.isdisjoint(form.modifiers)
    if form.opcode in ("membar", "fence"):
        return {"proxy", "mbarrier_init"}.isdisjoint(form.modifiers)
    return form.name == "rsqrt.approx.f64"
