"""Which variable each address comes from, so that an overrun into a neighbour is told from a use of that neighbour.

Pointers are followed through registers, arguments and results. A function is traced once for each set of variables
that its callers pass to it. Where the text does not tell, a register may: see `RootedPointer`.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxemu.isa.special_registers import frame_base, stack_top
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Binding, Flow, Function, Instruction, NamedVariable, Operand, Program, Register, Style
from ptxemu.model.spaces import Space

_KEEP_POINTER = Formula.MOVE, Formula.ADDRESS, Formula.CONVERSION, Formula.SUM, Formula.MASK, Formula.LOGIC
_KEEP_PLACE = Formula.MOVE, Formula.ADDRESS, Formula.CONVERSION
_KEEP_LOADED = *_KEEP_PLACE, Formula.SUM
_LOW_BITS = 0xFFFF
_POINTER_SIZES = (4, 8)
_DEEPEST_CALL = 16
_MOST_RETRACED = 20_000
"""Instructions. Past this, further calls are traced as if they passed no pointers."""


class VariablePointer(NamedTuple):
    variable: NamedVariable
    depth: int = 0  # how many calls up the frame of a local variable is
    is_start: bool = False


class RootedPointer(NamedTuple):
    """It comes from the register `root`, so from the shared variable at whose very start that points, if any.

    The root was chosen among such starts, or else `is_loaded` from memory, and may then be no pointer at all.
    """

    root: Register
    is_loaded: bool
    is_start: bool = True


class Unknown(enum.Enum):
    SOME_VARIABLE = enum.auto()


class StackSlot(NamedTuple):
    """Where an argument or a result lies on the stack. See `assembler/calling.py`."""

    base: object
    offset: int


Provenance = VariablePointer | RootedPointer | Unknown | None
"""None is a plain number, or a pointer that has been lost sight of."""
Provenances = dict[Register | StackSlot, Provenance]


@dataclass(eq=False)
class TracedFunction:
    """One function with one set of arguments. `addressed` has, by pc, the first address outside global memory."""

    function: Function
    addressed: dict[int, Provenance] = field(default_factory=dict)
    calls: dict[int, TracedFunction | None] = field(default_factory=dict)
    results: Provenances = field(default_factory=dict)


def traces(program: Program) -> list[TracedFunction]:
    """For each function, when nothing is known of its arguments. Get them by `Program.derived`."""
    tracer = _Tracer(program)
    return [tracer.trace(function, {}) for function in program.functions]


def variable_addressed(program: Program, pc: int) -> NamedVariable | None:
    source = next(each for each in program.derived(traces) if pc in each.function.pcs).addressed.get(pc)
    return source.variable if isinstance(source, VariablePointer) else None


class _Tracer:
    def __init__(self, program: Program) -> None:
        self._program, self._budget = program, _MOST_RETRACED
        self._done: dict[tuple[int, frozenset[object]], TracedFunction] = {}
        self._callers: list[int] = []

    def trace(self, function: Function, arguments: Provenances) -> TracedFunction:
        key = function.index, frozenset(arguments.items())
        if key in self._done:
            return self._done[key]
        if arguments and self._budget < len(function.pcs):
            return self.trace(function, {})
        self._budget -= len(function.pcs) if arguments else 0
        trace = self._done[key] = TracedFunction(function)
        body = self._program.instructions[function.pcs.start : function.pcs.stop]
        names_variables = any(operand.variable for each in body for operand in each.operands)
        if arguments or self._program.shared_variables or names_variables:
            self._callers.append(function.index)
            start = {} if any(map(exposes_parameter, body)) else arguments
            self._follow(trace, FlowGraph(body, function.pcs.start), start)
            self._callers.pop()
        return trace

    def _follow(self, trace: TracedFunction, graph: FlowGraph, arguments: Provenances) -> None:
        entries, pending, roots = {0: arguments}, {0}, set[Register]()
        while pending:
            pending.remove(index := min(pending))
            sources = dict(entries[index])
            for pc in graph.blocks[index]:
                instruction = graph.instruction(pc)
                if instruction.form.flow is Flow.CALL:
                    trace.calls[pc] = self._call(instruction, sources)
                elif instruction.form.flow is Flow.RETURN:
                    trace.results = _rebased(sources, frame_base, stack_top, -1)
                elif not _use_slots(instruction, sources):
                    trace.addressed[pc] = _step(instruction, sources)
                _reroot(instruction, sources, roots, takes_loads=bool(self._program.shared_variables))
            for successor in graph.successors[index]:
                live, bits = graph.live_in[successor], graph.register_bits
                merged = {
                    key: each for key, each in sources.items() if isinstance(key, StackSlot) or (live >> bits[key]) & 1
                }
                if (old := entries.get(successor)) is not None:
                    merged = {key: _either(old.get(key), merged.get(key), key) for key in old | merged}
                    roots.update(each.root for each in merged.values() if isinstance(each, RootedPointer))
                if merged != old:
                    entries[successor] = merged
                    pending.add(successor)

    def _call(self, instruction: Instruction, sources: Provenances) -> TracedFunction | None:
        arguments = _rebased(sources, stack_top, frame_base, 1)
        for slot in arguments:
            assert isinstance(slot, StackSlot)
            del sources[StackSlot(stack_top, slot.offset)]
        callee = self._program.callee_of(instruction)
        if not callee or callee.index in self._callers or len(self._callers) > _DEEPEST_CALL:
            return None
        trace = self.trace(callee, arguments)
        sources |= trace.results
        return trace


def _rebased(sources: Provenances, old: object, new: object, deeper: int) -> Provenances:
    """The slots of one side of a call, as the other side sees them."""

    def seen(source: Provenance) -> Provenance:
        if isinstance(source, RootedPointer):
            return None  # The other side loads it, and so has a root of its own.
        if not isinstance(source, VariablePointer) or source.variable.space is not Space.LOCAL:
            return source
        return source._replace(depth=source.depth + deeper) if source.depth + deeper >= 0 else Unknown.SOME_VARIABLE

    slots = ((key, source) for key, source in sources.items() if isinstance(key, StackSlot))
    return {StackSlot(new, slot.offset): seen(source) for slot, source in slots if slot.base is old}


def exposes_parameter(instruction: Instruction) -> bool:
    """Through its address, a parameter can change unseen."""
    operands = zip(instruction.operands, instruction.form.kinds, strict=True)
    takes_address = instruction.form.formula in (Formula.MOVE, Formula.ADDRESS)
    return takes_address and any(kind.special is frame_base and not each.variable for each, kind in operands)


def slot_of(instruction: Instruction, binding: Binding) -> StackSlot | None:
    index = binding.operands[0]
    operand = instruction.operands[index]
    if binding.style is not Style.ADDRESS or binding.space is not Space.LOCAL or operand.register or operand.variable:
        return None
    return StackSlot(instruction.form.kinds[index].special, operand.number)


def _use_slots(instruction: Instruction, sources: Provenances) -> bool:
    """Apply an instruction if it loads, stores or copies a parameter."""
    form, operands = instruction.form, instruction.operands
    if not (form.acts & (Act.LOADS | Act.STORES | Act.PASSES)):
        return False
    if not (slot := slot_of(instruction, form.inputs[0])):
        return False
    if Act.PASSES in form.acts:
        size, origin = operands[2].number, slot_of(instruction, form.inputs[1])
        stored = (
            {key.offset - origin.offset: sources[key] for key in _slots_in(sources, origin, size)} if origin else {}
        )
    else:
        data = (form.outputs[0] if Act.LOADS in form.acts else form.inputs[1]).operands
        each = form.kinds[data[0]].type.size
        size, parts = each * len(data), {each * position: operands[index] for position, index in enumerate(data)}
        if Act.LOADS in form.acts:
            for offset, part in parts.items():
                loaded = sources.get(StackSlot(slot.base, slot.offset + offset)) if each in _POINTER_SIZES else None
                _assign(instruction, sources, part.register, loaded)
            return True
        stored = {offset: _source_of(part, sources) for offset, part in parts.items() if each in _POINTER_SIZES}
    for offset in {key.offset - slot.offset for key in _slots_in(sources, slot, size)} | stored.keys():
        _assign(instruction, sources, StackSlot(slot.base, slot.offset + offset), stored.get(offset))
    return True


def _slots_in(sources: Provenances, start: StackSlot, size: int) -> list[StackSlot]:
    slots = (key for key in sources if isinstance(key, StackSlot))
    return [slot for slot in slots if slot.base is start.base and 0 <= slot.offset - start.offset < size]


def _source_of(operand: Operand, sources: Provenances) -> Provenance:
    variable, held = operand.variable, sources.get(operand.register) if operand.register else None
    if variable and not operand.register:
        return VariablePointer(variable, is_start=operand.number == variable.offset)
    return _sum([VariablePointer(variable), held]) if variable else _moved(held) if operand.number else held


def _reroot(instruction: Instruction, sources: Provenances, roots: set[Register], *, takes_loads: bool) -> None:
    """The instruction has been applied. What it overwrites is no longer the root of anything else."""
    for register in instruction.writes:
        own = sources.get(register)
        if register in roots:
            for key, each in list(sources.items()):
                if isinstance(each, RootedPointer) and each.root is register:
                    sources[key] = None if each.is_loaded else Unknown.SOME_VARIABLE
        if isinstance(own, RootedPointer) and own.is_start:
            sources[register] = own._replace(root=register)
        elif takes_loads and not own and _loads_pointer(instruction, register):
            sources[register] = RootedPointer(register, is_loaded=True)
        else:
            continue
        roots.add(register)


def _loads_pointer(instruction: Instruction, register: Register) -> bool:
    form = instruction.form
    is_load = Act.LOADS in form.acts and form.inputs[0].space not in (Space.PARAM, Space.CONST)
    return is_load and register.type.bits == 64 and not instruction.guard


def _step(instruction: Instruction, sources: Provenances) -> Provenance:
    """Apply an instruction to the sources of the registers. Returns the source of its address."""
    form, operands = instruction.form, instruction.operands
    addresses = [each for each in form.inputs if each.style is Style.ADDRESS and each.space is not Space.GLOBAL]
    addresses = [each for each in addresses if each.name != "map"]
    address = _source_of(operands[addresses[0].operands[0]], sources) if addresses else None
    result = None if addresses else _computed(instruction, sources)
    is_same_place = form.formula is Formula.CHOICE or (form.formula in _KEEP_PLACE and len(operands) == 2)
    for register in instruction.writes:
        _assign(instruction, sources, register, result if is_same_place else _moved(result))
    return address


def _computed(instruction: Instruction, sources: Provenances) -> Provenance:
    """A loaded value may be a mere index, so it counts as the pointer only if no other input is one."""
    form, operands = instruction.form, instruction.operands
    given = [_source_of(operands[index], sources) for each in form.inputs for index in each.operands]
    inputs = [None if _is_loaded(each) else each for each in given]
    if not any(inputs):
        loaded = [each for each in given if each]
        is_added = form.formula is Formula.MULTIPLY_ADD and _is_loaded(given[2])
        return loaded[0] if len(loaded) == 1 and (form.formula in _KEEP_LOADED or is_added) else None
    if form.formula is Formula.MASK and any(not each.register and each.number <= _LOW_BITS for each in operands):
        return Unknown.SOME_VARIABLE
    if form.formula is Formula.CHOICE:
        return _either(inputs[0], inputs[1], next(iter(instruction.writes), None))
    if form.formula in _KEEP_POINTER or (form.formula is Formula.DIFFERENCE and not any(inputs[1:])):
        return _sum(inputs)
    if form.formula is Formula.MULTIPLY_ADD and not any(inputs[:2]):
        return inputs[2]
    return Unknown.SOME_VARIABLE


def _assign(
    instruction: Instruction, sources: Provenances, place: Register | StackSlot | None, source: Provenance
) -> None:
    if place is None:
        return
    if new := _either(sources.get(place), source, place) if instruction.guard else source:
        sources[place] = new
    else:
        sources.pop(place, None)


def _sum(terms: list[Provenance]) -> Provenance:
    pointers = [term for term in terms if term and not _is_loaded(term)]
    return Unknown.SOME_VARIABLE if len(pointers) > 1 else next(iter(pointers), None)


def _either(a: Provenance, b: Provenance, place: Register | StackSlot | None) -> Provenance:
    """What a place holds, if that is one of the two."""
    if a == b:
        return a
    if _moved(a) == _moved(b):
        return _moved(a)
    if all(not each or _is_loaded(each) for each in (a, b)):
        return None
    if isinstance(place, Register) and _is_shared_start(a) and _is_shared_start(b):
        return RootedPointer(place, is_loaded=False)
    return Unknown.SOME_VARIABLE


def _moved(source: Provenance) -> Provenance:
    return source._replace(is_start=False) if isinstance(source, VariablePointer | RootedPointer) else source


def _is_loaded(source: Provenance) -> bool:
    return isinstance(source, RootedPointer) and source.is_loaded


def _is_shared_start(source: Provenance) -> bool:
    if isinstance(source, VariablePointer):
        return source.is_start and source.variable.space is Space.SHARED
    return isinstance(source, RootedPointer) and source.is_start and not source.is_loaded
