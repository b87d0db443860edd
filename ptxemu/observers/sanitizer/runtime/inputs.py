"""Which arrays a launch can only read, as far as its text and its parameters tell.

Reads matter only to a later write, and their history is most of the sanitizer's memory. So once that has grown large,
no more is kept for these arrays.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ptxemu.jit import POINTER
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Instruction, Program, Register
from ptxemu.model.spaces import PARAM_SLOT, SLOT_BITS, Space
from ptxemu.runtime.execution import Execution

_MEMORY = -1
"""Among the offsets of the parameters that a value depends on: it depends on what could be a loaded pointer."""


def slots_written(execution: Execution) -> set[int] | None:
    """Those that it may write, or None if that could be any."""
    program, memory = execution.program, execution.memory
    if (addresses := program.derived(_sources_of_writes)) is None:
        return None
    window = memory.allocations[PARAM_SLOT].contents
    words = window[: window.size & -POINTER.size].view(np.uint64) >> np.uint64(SLOT_BITS)
    written = {operand.number >> SLOT_BITS for each in program.instructions for operand in each.operands}
    for sources in addresses:
        slots = {int(each) for at in sources - {_MEMORY} for each in words[at // POINTER.size :][:1]}
        if _MEMORY in sources and not any(map(memory.find, slots)):
            return None
        written |= slots
    return written


def _sources_of_writes(program: Program) -> set[frozenset[int]] | None:
    """For each address that may be written in global memory, the parameters that it depends on."""
    instructions, readers = program.instructions, defaultdict[Register, list[Instruction]](list)
    for instruction in instructions:
        for register in () if Act.LOADS in instruction.form.acts else instruction.reads:
            readers[register].append(instruction)

    sources: dict[Register, set[int]] = defaultdict(set)
    pending = [each for instruction in instructions for each in _loaded(instruction)]
    while pending:
        register, source = pending.pop()
        if source not in sources[register]:
            sources[register].add(source)
            pending += [(each, source) for reader in readers[register] for each in reader.writes if each.type.bits > 1]

    found = set()
    for instruction in instructions:
        form = instruction.form
        if form.acts & (Act.ACCESSES | Act.DISCARDS) and Act.SAMPLES not in form.acts:
            return None
        if form.acts & (Act.STORES | Act.UPDATES) or form.queue is Queue.BULK_COPIES:
            if (target := form.inputs[0]).name == "map":
                return None
            if target.space in (Space.GLOBAL, Space.GENERIC):
                base = instruction.operands[target.operands[0]].register
                found.add(frozenset(sources[base] if base else ()))
    return found


def _loaded(instruction: Instruction) -> list[tuple[Register, int]]:
    form = instruction.form
    if not form.acts & (Act.LOADS | Act.UPDATES):
        return []
    address = instruction.operands[form.inputs[0].operands[0]]
    if form.inputs[0].space is not Space.PARAM or address.register:
        return [(each, _MEMORY) for each in instruction.writes if each.type.size == POINTER.size]
    results = (instruction.operands[each].register for each in form.outputs[0].operands)
    size = form.kinds[form.outputs[0].operands[0]].type.size
    return [(register, address.number + index * size) for index, register in enumerate(results) if register]
