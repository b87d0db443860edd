"""Which instructions may have written the value that an instruction reads (reaching definitions)."""

from collections.abc import Iterator

from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Instruction, Register

Writers = dict[Register, frozenset[Instruction | None]]
"""For each register, the instructions that may have written it last. None means that it may be unwritten."""


def find_writers(graph: FlowGraph) -> dict[Instruction, Writers]:
    """For each instruction that can be reached, in program order, the writers of the registers that it reads."""
    registers = list(graph.register_bits)
    live = [[registers[bit] for bit in _bits_in(mask)] for mask in graph.live_in]
    entering: dict[int, Writers] = {0: dict.fromkeys(live[0], frozenset([None]))}
    found: dict[int, Writers] = {}
    waiting = {0}
    while waiting:
        waiting.remove(block := min(waiting))
        writers = dict(entering[block])
        for pc in graph.blocks[block]:
            instruction = graph.instruction(pc)
            found[pc] = {register: writers[register] for register in instruction.reads}
            for register in instruction.writes:
                survivors = writers.get(register, ()) if instruction.guard else ()
                writers[register] = frozenset([instruction, *survivors])
        for successor in graph.successors[block]:
            known = entering.get(successor, {})
            merged = {register: writers[register].union(known.get(register, ())) for register in live[successor]}
            if merged != entering.get(successor):
                entering[successor] = merged
                waiting.add(successor)
    return {graph.instruction(pc): found[pc] for pc in sorted(found)}


def _bits_in(mask: int) -> Iterator[int]:
    while mask:
        yield (bit := mask.bit_length() - 1)
        mask ^= 1 << bit
