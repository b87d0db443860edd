"""Makes a kernel's warp program: the functions that it can reach, end to end, with every address filled in."""

import functools
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate
from typing import NamedTuple

from ptxemu.assembler import symbols
from ptxemu.assembler.binding import hidden_instruction
from ptxemu.assembler.contraction.rewriting import replacements
from ptxemu.assembler.contraction.rule import Contraction, find_contractions
from ptxemu.assembler.modules import ModuleAssembler
from ptxemu.assembler.symbols import Body, LabelSymbol, VariableSymbol
from ptxemu.base import limits
from ptxemu.base.errors import AssemblyError, located
from ptxemu.jit import round_up
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Flow, Function, Instruction, NamedVariable, Operand, Placed, Program, Register
from ptxemu.model.spaces import RESERVED_SHARED_BYTES, Space
from ptxemu.model.state import HOST_CACHE_LINE, WARP_SIZE, Frame


class _Code(NamedTuple):
    """A function's instructions, and the index of the one after each label."""

    instructions: Sequence[Instruction]
    labels: dict[LabelSymbol, int]


def _reachable(module: ModuleAssembler, kernel: symbols.FunctionSymbol) -> dict[symbols.FunctionSymbol, Body]:
    """The kernel first. An indirect call can reach any function whose address is taken."""
    found: dict[symbols.FunctionSymbol, Body] = {}
    pending = [kernel]
    while pending:
        function = pending.pop()
        if function.body and function not in found:
            found[function] = function.body
            pending += _callees(module, function.body)
    return found


def _lay_out_shared(
    module: ModuleAssembler, bodies: Mapping[symbols.FunctionSymbol, Body]
) -> tuple[dict[VariableSymbol, int], int, int]:
    """Only the variables in use take room. Returns their offsets, the static size, and where dynamic memory starts."""
    used = {operand.symbol for body in bodies.values() for each in body.instructions for operand in each.operands}
    variables = [variable for variable in module.variables if variable.space is Space.SHARED and variable in used]
    offsets, size = {}, RESERVED_SHARED_BYTES
    for variable in variables:
        if not variable.is_extern:
            offsets[variable] = round_up(size, variable.alignment)
            size = offsets[variable] + variable.size
            if size - RESERVED_SHARED_BYTES > limits.MAX_STATIC_SHARED_BYTES:
                message = (
                    f"with `{variable.name}`, shared variables take more than {limits.MAX_STATIC_SHARED_BYTES} bytes"
                )
                raise located(AssemblyError(message, variable.at), module.source)
    dynamic = [variable for variable in variables if variable.is_extern]
    start = round_up(size, max((max(variable.alignment, 16) for variable in dynamic), default=1))
    return offsets | dict.fromkeys(dynamic, start), size, start


def link(module: ModuleAssembler, kernel: symbols.FunctionSymbol, *, fmad: bool = False) -> Program:
    bodies = _reachable(module, kernel)
    for refusal in (module.unsupported, *(body.unsupported for body in bodies.values())):
        if refusal:
            raise located(refusal, module.source).with_traceback(None)
    shared, static_bytes, dynamic_offset = _lay_out_shared(module, bodies)
    alignment = max(body.local_alignment for body in bodies.values())

    instructions: list[Instruction] = []
    functions = []
    for function, body in bodies.items():
        start = len(instructions)
        code = _contracted(module, body, shared) if fmad else _as_written(body)
        linked, labels = _link_body(code, start, shared)
        instructions += linked
        registers, frame_bytes, zeroed_bytes = _lay_out_frame(FlowGraph(linked, start))
        # Even a function with no variables takes room on the stack, so that endless recursion overflows it.
        local_bytes = round_up(body.local_bytes if function.is_kernel else max(body.local_bytes, 1), alignment)
        argument_bytes = 0 if function.is_kernel else function.prototype.size
        functions.append(
            Function(
                name=function.name,
                index=function.index,
                pcs=range(start, len(instructions)),
                labels=labels,
                registers=registers,
                frame_bytes=frame_bytes,
                zeroed_bytes=zeroed_bytes,
                argument_bytes=argument_bytes,
                variable_bytes=body.local_bytes - argument_bytes,
                local_bytes=local_bytes,
                local_variables=body.local_variables,
                supplied=body.supplied,
            )
        )

    stack_limit = sum(function.local_bytes for function in functions)
    if _recurses(module, bodies) or any(each.form.opcode == "alloca" for each in instructions):
        stack_limit += limits.STACK_BYTES
    stack_limit = min(stack_limit, limits.MAX_LOCAL_BYTES)
    local_bytes = round_up(stack_limit + max(body.outgoing_bytes for body in bodies.values()), alignment)
    placed = [Placed(each.name, offset, each.size) for each, offset in shared.items() if not each.is_extern]
    return Program(
        source=module.source,
        instructions=instructions,
        functions=functions,
        shared_variables=placed,
        static_shared_bytes=static_bytes,
        dynamic_shared_offset=dynamic_offset,
        local_bytes=local_bytes,
        stack_limit=stack_limit,
        stack_alignment=alignment,
    )


def _callees(module: ModuleAssembler, body: Body) -> list[symbols.FunctionSymbol]:
    if not body.calls_indirectly:
        return body.callees
    return body.callees + [each for each in module.functions if each.address_taken and not each.is_kernel]


def _recurses(module: ModuleAssembler, bodies: Mapping[symbols.FunctionSymbol, Body]) -> bool:
    try:
        TopologicalSorter({function: _callees(module, body) for function, body in bodies.items()}).prepare()
    except CycleError:
        return True
    return False


def contractions(module: ModuleAssembler, kernel: symbols.FunctionSymbol) -> list[Contraction]:
    """Those that `fmad` makes in a kernel and in all that it can call."""
    bodies = _reachable(module, kernel)
    shared = _lay_out_shared(module, bodies)[0]
    drafts = (_resolved(body.instructions, shared, _as_written(body).labels) for body in bodies.values())
    return [each for draft in drafts for each in _contractions_in(module, draft)]


def _contractions_in(module: ModuleAssembler, draft: Sequence[Instruction]) -> list[Contraction]:
    return [] if "debug" in module.target.options else find_contractions(FlowGraph(draft))


def _as_written(body: Body) -> _Code:
    return _Code(body.instructions, {label: label.index for label in body.labels})


def _contracted(module: ModuleAssembler, body: Body, shared: Mapping[VariableSymbol, int]) -> _Code:
    # The frame will be laid out differently, so it cannot share registers with the program as written.
    own = functools.cache(lambda register: register and replace(register))
    instructions = [
        replace(
            each, operands=tuple(x._replace(register=own(x.register)) for x in each.operands), guard=own(each.guard)
        )
        for each in body.instructions
    ]
    draft = _resolved(instructions, shared, _as_written(body).labels)
    replaced = replacements(_contractions_in(module, draft))
    groups = [replaced.get(drafted, [each]) for drafted, each in zip(draft, instructions, strict=True)]
    starts = [0, *accumulate(map(len, groups))]
    return _Code([each for group in groups for each in group], {label: starts[label.index] for label in body.labels})


def _link_body(
    code: _Code, start: int, shared: Mapping[VariableSymbol, int]
) -> tuple[list[Instruction], dict[str, int]]:
    """Put a join at each reconvergence point, and give labels and shared variables their addresses."""
    draft = _resolved(code.instructions, shared, code.labels)
    joins = FlowGraph(draft).reconvergence_points()
    joins |= {index: index + 1 for index, each in enumerate(draft) if each.form.flow is Flow.CALL and each.reads}
    places = set(joins.values())
    points = sorted(places)

    def pc_before(index: int) -> int:
        return start + index + bisect_left(points, index)

    pcs = {label: pc_before(index) for label, index in code.labels.items()}
    linked = []
    for index, instruction in enumerate(_resolved(code.instructions, shared, pcs)):
        if index in places:
            linked.append(hidden_instruction("<join>", [], instruction.at, instruction.origin))
        instruction.join = pc_before(joins[index]) if index in joins else None
        linked.append(instruction)
    return linked, {label.name: pc for label, pc in pcs.items() if label.name}


def _resolved(
    instructions: Sequence[Instruction], shared: Mapping[VariableSymbol, int], pcs: Mapping[LabelSymbol, int]
) -> list[Instruction]:
    def resolved(operand: Operand) -> Operand:
        if isinstance(variable := operand.symbol, VariableSymbol):
            named = NamedVariable(
                Space.SHARED, variable.name, shared[variable], None if variable.is_extern else variable.size
            )
            return Operand(operand.register, operand.number + named.offset, variable=named)
        return Operand(number=pcs[operand.symbol]) if isinstance(operand.symbol, LabelSymbol) else operand

    return [
        Instruction(
            each.form,
            tuple(map(resolved, each.operands)),
            each.at,
            each.guard,
            each.guard_inverted,
            each.origin,
            each.hidden,
        )
        for each in instructions
    ]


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
        offset += register.type.bits * WARP_SIZE // 8
    return round_up(offset, HOST_CACHE_LINE)
