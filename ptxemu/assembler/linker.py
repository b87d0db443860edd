"""Makes a kernel's warp program: the functions that it can reach, end to end, with every address filled in."""

import functools
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate
from typing import NamedTuple

from ptxemu.assembler.accumulators import early_moves
from ptxemu.assembler.assembly import Assembly
from ptxemu.assembler.binding import hidden_instruction
from ptxemu.assembler.contraction.rewriting import replacements
from ptxemu.assembler.contraction.rule import Contraction, find_contractions, has_candidates
from ptxemu.assembler.contraction.unrolling import contract_alike, unrolled
from ptxemu.assembler.placement import Placement
from ptxemu.assembler.symbols import Body, FunctionSymbol, LabelSymbol, VariableSymbol
from ptxemu.assembler.targets import Target
from ptxemu.base import limits
from ptxemu.base.errors import located
from ptxemu.base.source import Source
from ptxemu.jit import round_up
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Flow, Function, Instruction, NamedVariable, Operand, Placed, Program, Register
from ptxemu.model.spaces import RESERVED_SHARED_BYTES, Space
from ptxemu.model.state import HOST_CACHE_LINE, Frame


class _Code(NamedTuple):
    """A function's instructions, which the linker is free to change, and where each named label stands."""

    instructions: list[Instruction]
    labels: list[tuple[str, int]]


def reachable(assembly: Assembly, kernel: FunctionSymbol) -> dict[FunctionSymbol, Body]:
    """The kernel first. An indirect call can reach any function whose address is taken."""
    found: dict[FunctionSymbol, Body] = {}
    pending = [kernel]
    while pending:
        function = pending.pop()
        if function.body and function not in found:
            found[function] = function.body
            pending += _callees(assembly, function.body)
    return found


def _refuse_what_cannot_run(assembly: Assembly, bodies: Mapping[FunctionSymbol, Body]) -> None:
    if refusal := assembly.unsupported or assembly.unresolved:
        raise located(refusal, assembly.source).with_traceback(None)
    for function, body in bodies.items():
        if body.unsupported:
            raise located(body.unsupported, assembly.units[function.unit].source).with_traceback(None)


def _lay_out_shared(
    assembly: Assembly, bodies: Mapping[FunctionSymbol, Body]
) -> tuple[dict[VariableSymbol, int], int, int]:
    """Only the variables in use take room. Returns their offsets, the static size, and where dynamic memory starts."""
    used = {operand.symbol for body in bodies.values() for each in body.instructions for operand in each.operands}
    variables = [variable for variable in assembly.variables if variable.space is Space.SHARED and variable in used]
    offsets, size = {}, RESERVED_SHARED_BYTES
    for variable in variables:
        if not variable.is_extern:
            offsets[variable] = round_up(size, variable.alignment)
            size = offsets[variable] + variable.size
    dynamic = [variable for variable in variables if variable.is_extern]
    start = round_up(size, max((max(variable.alignment, 16) for variable in dynamic), default=1))
    return offsets | dict.fromkeys(dynamic, start), size, start


def link(assembly: Assembly, kernel: FunctionSymbol, placement: Placement, *, fmad: bool) -> Program:
    bodies = reachable(assembly, kernel)
    _refuse_what_cannot_run(assembly, bodies)
    shared, static_bytes, dynamic_offset = _lay_out_shared(assembly, bodies)
    alignment = max(body.local_alignment for body in bodies.values())

    instructions: list[Instruction] = []
    functions = []
    for function, body in bodies.items():
        start = len(instructions)
        code = _with_landings(_resolved(body, placement, shared), assembly.units[function.unit].source)
        linked, labels = _with_joins(_contracted(assembly.units[function.unit].target, code) if fmad else code, start)
        instructions += linked
        registers, frame_bytes, unwritten_bytes = _lay_out_frame(FlowGraph(linked, start))
        # Even a function with no variables takes room on the stack, so that endless recursion overflows it.
        local_bytes = round_up(body.local_bytes if function.is_kernel else max(body.local_bytes, 1), alignment)
        argument_bytes = 0 if function.is_kernel else function.prototype.size
        functions.append(
            Function(
                name=function.name,
                source=assembly.units[function.unit].source,
                index=placement.index(function),
                pcs=range(start, len(instructions)),
                labels=dict(labels),
                registers=registers,
                frame_bytes=frame_bytes,
                unwritten_bytes=unwritten_bytes,
                result_bytes=max((each.address + each.size for each in function.prototype.results), default=0),
                argument_bytes=argument_bytes,
                variable_bytes=body.local_bytes - argument_bytes,
                local_bytes=local_bytes,
                local_variables=body.local_variables,
                supplied=body.supplied,
                files=assembly.units[function.unit].files,
            )
        )

    stack_limit = sum(function.local_bytes for function in functions)
    if _recurses(assembly, bodies) or any(each.form.opcode == "alloca" for each in instructions):
        stack_limit += limits.STACK_BYTES
    stack_limit = min(stack_limit, limits.MAX_LOCAL_BYTES)
    local_bytes = round_up(stack_limit + max(body.outgoing_bytes for body in bodies.values()), alignment)
    placed = [Placed(each.name, offset, each.size) for each, offset in shared.items() if not each.is_extern]
    return Program(
        instructions=instructions,
        functions=functions,
        shared_variables=placed,
        static_shared_bytes=static_bytes,
        dynamic_shared_offset=dynamic_offset,
        local_bytes=local_bytes,
        stack_limit=stack_limit,
        stack_alignment=alignment,
        architecture=assembly.units[kernel.unit].target.architecture,
    )


def _callees(assembly: Assembly, body: Body) -> list[FunctionSymbol]:
    if not body.calls_indirectly:
        return body.callees
    return body.callees + [each for each in assembly.functions if each.address_taken and not each.is_kernel]


def _recurses(assembly: Assembly, bodies: Mapping[FunctionSymbol, Body]) -> bool:
    try:
        TopologicalSorter({function: _callees(assembly, body) for function, body in bodies.items()}).prepare()
    except CycleError:
        return True
    return False


def contractions(assembly: Assembly, kernel: FunctionSymbol) -> dict[FunctionSymbol, list[Contraction]]:
    """Those that `fmad` makes in a kernel and in all that it can call."""
    bodies = reachable(assembly, kernel)
    shared, placement = _lay_out_shared(assembly, bodies)[0], Placement.alone(assembly)
    found = {}
    for function, body in bodies.items():
        code = _resolved(body, placement, shared)
        _, found[function] = _find_contractions(assembly.units[function.unit].target, code)
    return found


def _find_contractions(target: Target, code: _Code) -> tuple[_Code, list[Contraction]]:
    """They are those of the code that is returned, whose loops are unrolled only if that changes what contracts."""
    if "debug" in target.options or not has_candidates(code.instructions):
        return code, []
    found = find_contractions(code.instructions)
    if copy := unrolled(code.instructions):
        instructions, pcs = copy
        if not contract_alike(found, by_round := find_contractions(instructions), instructions):
            return _Code(instructions, [(name, pcs[index]) for name, index in code.labels]), by_round
    return code, found


def _contracted(target: Target, code: _Code) -> _Code:
    code, found = _find_contractions(target, code)
    if not found:
        return code
    replaced = replacements(code.instructions, found)
    return _spliced(code, [replaced.get(each, [each]) for each in code.instructions], 0)[0]


def _with_landings(code: _Code, source: Source) -> _Code:
    if not (moves := early_moves(code.instructions, and_other_uses=source.is_managed)):
        return code
    groups = [
        [hidden_instruction("<land>", [], each.at, each.origin), each] if each in moves else [each]
        for each in code.instructions
    ]
    return _spliced(code, groups, 0)[0]


def _with_joins(code: _Code, start: int) -> _Code:
    """Put a join at each reconvergence point, and move the code to its place in the program."""
    instructions = code.instructions
    joins = FlowGraph(instructions).reconvergence_points()
    joins |= {index: index + 1 for index, each in enumerate(instructions) if each.form.flow is Flow.CALL and each.reads}
    places = set(joins.values())
    groups = [
        [hidden_instruction("<join>", [], each.at, each.origin), each] if index in places else [each]
        for index, each in enumerate(instructions)
    ]
    joined, pcs = _spliced(code, groups, start)
    for index, place in joins.items():
        instructions[index].join = pcs[place]
    return joined


def _spliced(code: _Code, groups: Sequence[Sequence[Instruction]], start: int) -> tuple[_Code, list[int]]:
    """Put a group in the place of each instruction, and mend the branches. Also returns where each group starts."""
    starts = list(accumulate(map(len, groups), initial=start))
    instructions = [each for group in groups for each in group]
    for each in instructions:
        if targets := each.targets:
            each.targets = [starts[index] for index in targets]
    return _Code(instructions, [(name, starts[index]) for name, index in code.labels]), starts


def _resolved(body: Body, placement: Placement, shared: Mapping[VariableSymbol, int]) -> _Code:
    """A copy with numbers for symbols. It has registers of its own, since each program lays its frames out anew."""

    @functools.cache
    def own(register: Register | None) -> Register | None:
        return register and Register(register.name, register.declared, register.type)

    def resolved(operand: Operand) -> Operand:
        register, number, symbol, named = operand
        if symbol is None:
            return Operand(own(register), number, None, named) if register else operand
        if isinstance(symbol, LabelSymbol):
            return Operand(number=symbol.index)
        assert isinstance(symbol, VariableSymbol | FunctionSymbol)
        if isinstance(symbol, VariableSymbol) and symbol.space is Space.SHARED:
            named = NamedVariable(Space.SHARED, symbol.name, shared[symbol], None if symbol.is_extern else symbol.size)
            return Operand(own(register), number + named.offset, variable=named)
        address = placement.address(symbol)
        if isinstance(symbol, VariableSymbol) and symbol.space is Space.CONST and symbol.size:
            named = NamedVariable(Space.CONST, symbol.name, address, symbol.size)
        return Operand(own(register), number + address, variable=named)

    instructions = [
        Instruction(
            each.form,
            tuple(map(resolved, each.operands)),
            each.at,
            own(each.guard),
            each.guard_inverted,
            each.origin,
            each.hidden,
            each.nounroll,
        )
        for each in body.instructions
    ]
    return _Code(instructions, [(label.name, label.index) for label in body.labels if label.name])


def _lay_out_frame(graph: FlowGraph) -> tuple[list[Register], int, int]:
    """Registers that may be read unwritten go first, as only they are zeroed. Returns the frame's size and theirs."""
    needs_zero = {register: (graph.live_in[0] >> bit) & 1 for register, bit in graph.register_bits.items()}
    zeroed_end = _place_registers([register for register in needs_zero if needs_zero[register]], Frame.SIZE)
    end = _place_registers([register for register in needs_zero if not needs_zero[register]], zeroed_end)
    return list(graph.register_bits), end, zeroed_end - Frame.SIZE


def _place_registers(registers: Sequence[Register], offset: int) -> int:
    """Widest first, which keeps each aligned. Returns where the next may start."""
    for register in sorted(registers, key=lambda register: -register.type.bits):
        register.offset = offset
        offset += register.frame_bytes
    return round_up(offset, HOST_CACHE_LINE)
