"""Which variable each address comes from, so that an overrun into a neighbour is told from a use of that neighbour."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any

from ptxemu.machine.flow import FlowGraph
from ptxemu.machine.memory.spaces import Space
from ptxemu.machine.program import Instruction, Named, Operand, Program, Register, Style
from ptxemu.observers.sanitizer.state import Site

if TYPE_CHECKING:
    from ptxemu.machine.host.execution import Execution


class Unknown(enum.Enum):
    SOME_VARIABLE = enum.auto()


Source = Named | Unknown | None
"""None is a plain number, or a pointer that came through memory."""

_KEEP_POINTER = frozenset({"mov", "cvt", "cvta", "add", "and", "or", "xor", "lop3", "mapa"})
_LOW_BITS = 0xFFFF


def variables_addressed(program: Program) -> dict[int, Named]:
    """By pc, for the instructions whose first address outside global memory comes from one variable on every path."""
    if __name__ not in program.prepared:
        found: dict[int, Named] = {}
        for function in program.functions:
            body = program.instructions[function.pcs.start : function.pcs.stop]
            if any(operand.variable for each in body for operand in each.operands):
                found |= _trace(FlowGraph(body, function.pcs.start))
        program.prepared[__name__] = found
    variables: dict[int, Named] = program.prepared[__name__]
    return variables


def sites(execution: Execution) -> Any:
    instructions = execution.program.instructions
    records = (Site.ctype * len(instructions))()
    for pc, variable in variables_addressed(execution.program).items():
        site = records[pc]
        site.has_variable, site.variable_is_local = True, variable.space is Space.LOCAL
        site.variable_start, site.variable_size = variable.offset, size_of(execution, variable)
    if atomics := [pc for pc, each in enumerate(instructions) if each.form.opcode == "atom"]:
        used = {register for each in instructions for register in each.reads}
        for pc in atomics:
            records[pc].result_is_used = not used.isdisjoint(instructions[pc].writes)
    return records


def size_of(execution: Execution, variable: Named) -> int:
    return execution.configuration.dynamic_shared_bytes if variable.size is None else variable.size


def _trace(graph: FlowGraph) -> dict[int, Named]:
    entries: dict[int, dict[Register, Source]] = {0: {}}
    addressed: dict[int, Source] = {}
    pending = {0}
    while pending:
        pending.remove(index := min(pending))
        sources = dict(entries[index])
        for pc in graph.blocks[index]:
            addressed[pc] = _step(graph.instruction(pc), sources)
        for successor in graph.successors[index]:
            live, bits = graph.live_in[successor], graph.register_bits
            merged = {register: source for register, source in sources.items() if live >> bits[register] & 1}
            if (old := entries.get(successor)) is not None:
                merged = {register: _either(old.get(register), merged.get(register)) for register in old | merged}
            if merged != old:
                entries[successor] = merged
                pending.add(successor)
    return {pc: source for pc, source in addressed.items() if isinstance(source, Named)}


def _step(instruction: Instruction, sources: dict[Register, Source]) -> Source:
    """Apply an instruction to the sources of the registers. Returns the source of its address."""

    def source_of(operand: Operand) -> Source:
        return _sum([operand.variable, sources.get(operand.register) if operand.register else None])

    form, operands = instruction.form, instruction.operands
    addresses = [each for each in form.inputs if each.style is Style.ADDRESS and each.space is not Space.GLOBAL]
    addresses = [each for each in addresses if each.name != "map"]
    address = source_of(operands[addresses[0].operands[0]]) if addresses else None
    inputs = [source_of(operands[index]) for each in form.inputs for index in each.operands]
    result: Source
    if not any(inputs) or addresses:
        result = None
    elif form.opcode == "and" and any(not each.register and each.number <= _LOW_BITS for each in operands):
        result = Unknown.SOME_VARIABLE
    elif form.opcode == "selp":
        result = _either(*inputs[:2])
    elif form.opcode in _KEEP_POINTER or (form.opcode, any(inputs[1:])) == ("sub", False):
        result = _sum(inputs)
    elif form.opcode == "mad" and not any(inputs[:2]):
        result = inputs[2]
    else:
        result = Unknown.SOME_VARIABLE
    for register in instruction.writes:
        if new := _either(sources.get(register), result) if instruction.guard else result:
            sources[register] = new
        else:
            sources.pop(register, None)
    return address


def _sum(terms: list[Source]) -> Source:
    pointers = [term for term in terms if term]
    return Unknown.SOME_VARIABLE if len(pointers) > 1 else next(iter(pointers), None)


def _either(a: Source, b: Source) -> Source:
    return a if a == b else Unknown.SOME_VARIABLE
