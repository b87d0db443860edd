"""Makes a kernel's warp program: the functions that it can reach, end to end, with every address filled in."""

import functools
from collections.abc import Mapping

from ptxemu.assembler.accumulators import early_moves
from ptxemu.assembler.assembly import Assembly, Unit
from ptxemu.assembler.call_graph import Bodies, reachable, recurses
from ptxemu.assembler.code import Code
from ptxemu.assembler.contraction.rewriting import contracted
from ptxemu.assembler.contraction.rule import Contraction, has_candidates
from ptxemu.assembler.contraction.unrolling import contractions_by_round
from ptxemu.assembler.layout import lay_out_frame, lay_out_shared
from ptxemu.assembler.placement import Placement
from ptxemu.assembler.symbols import Body, FunctionSymbol, LabelSymbol, VariableSymbol
from ptxemu.base import limits
from ptxemu.base.errors import located
from ptxemu.jit import round_up
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Flow, Function, Instruction, NamedVariable, Operand, Placed, Program, Register
from ptxemu.model.spaces import Space


def link(assembly: Assembly, kernel: FunctionSymbol, placement: Placement, *, fmad: bool) -> Program:
    bodies = reachable(assembly, kernel)
    _refuse_what_cannot_run(assembly, bodies)
    shared = lay_out_shared(assembly, bodies)
    alignment = max(body.local_alignment for body in bodies.values())

    instructions: list[Instruction] = []
    functions = []
    for function, body in bodies.items():
        unit, start = assembly.units[function.unit], len(instructions)
        code = _with_landings(_resolved(body, placement, shared.offsets), unit)
        code = _with_joins(contracted(*_find_contractions(code, unit)) if fmad else code, start)
        instructions += code.instructions
        functions.append(_described(function, body, unit, code, start, placement.index(function), alignment))

    stack_limit = sum(function.local_bytes for function in functions)
    if recurses(assembly, bodies) or any(each.form.opcode == "alloca" for each in instructions):
        stack_limit += limits.STACK_BYTES
    stack_limit = min(stack_limit, limits.MAX_LOCAL_BYTES)
    placed = [Placed(each.name, offset, each.size) for each, offset in shared.offsets.items() if not each.is_extern]
    return Program(
        instructions=instructions,
        functions=functions,
        shared_variables=placed,
        static_shared_bytes=shared.static_bytes,
        dynamic_shared_offset=shared.dynamic_offset,
        local_bytes=round_up(stack_limit + max(body.outgoing_bytes for body in bodies.values()), alignment),
        stack_limit=stack_limit,
        stack_alignment=alignment,
        architecture=assembly.units[kernel.unit].target.architecture,
    )


def contractions(assembly: Assembly, kernel: FunctionSymbol) -> dict[FunctionSymbol, list[Contraction]]:
    """Those that `fmad` makes in a kernel and in all that it can call."""
    bodies = reachable(assembly, kernel)
    shared, placement = lay_out_shared(assembly, bodies).offsets, Placement.alone(assembly)
    return {
        function: _find_contractions(_resolved(body, placement, shared), assembly.units[function.unit])[1]
        for function, body in bodies.items()
    }


def _refuse_what_cannot_run(assembly: Assembly, bodies: Bodies) -> None:
    if refusal := assembly.unsupported or assembly.unresolved:
        raise located(refusal, assembly.source).with_traceback(None)
    for function, body in bodies.items():
        if body.unsupported:
            raise located(body.unsupported, assembly.units[function.unit].source).with_traceback(None)


def _described(
    function: FunctionSymbol, body: Body, unit: Unit, code: Code, start: int, index: int, alignment: int
) -> Function:
    frame = lay_out_frame(FlowGraph(code.instructions, start))
    argument_bytes = 0 if function.is_kernel else function.prototype.size
    return Function(
        name=function.name,
        source=unit.source,
        index=index,
        pcs=range(start, start + len(code.instructions)),
        labels=dict(code.labels),
        registers=frame.registers,
        frame_bytes=frame.size,
        unwritten_bytes=frame.unwritten_bytes,
        result_bytes=max((each.address + each.size for each in function.prototype.results), default=0),
        argument_bytes=argument_bytes,
        variable_bytes=body.local_bytes - argument_bytes,
        # Even a function with no variables takes room on the stack, so that endless recursion overflows it.
        local_bytes=round_up(body.local_bytes if function.is_kernel else max(body.local_bytes, 1), alignment),
        local_variables=body.local_variables,
        supplied=body.supplied,
        files=unit.files,
    )


def _find_contractions(code: Code, unit: Unit) -> tuple[Code, list[Contraction]]:
    if "debug" in unit.target.options or not has_candidates(code.instructions):
        return code, []
    return contractions_by_round(code)


def _with_landings(code: Code, unit: Unit) -> Code:
    moves = early_moves(code.instructions, and_other_uses=unit.source.is_managed)
    return code.with_step_before(moves, "<land>")[0] if moves else code


def _with_joins(code: Code, start: int) -> Code:
    """Put a join at each reconvergence point, and move the code to its place in the program."""
    instructions = code.instructions
    joins = FlowGraph(instructions).reconvergence_points()
    indirect_calls = (pc for pc, each in enumerate(instructions) if each.form.flow is Flow.CALL and each.reads)
    joins |= {pc: pc + 1 for pc in indirect_calls}
    joined, new_pcs = code.with_step_before({instructions[pc] for pc in joins.values()}, "<join>", start)
    for pc, place in joins.items():
        instructions[pc].join = new_pcs[place]
    return joined


def _resolved(body: Body, placement: Placement, shared: Mapping[VariableSymbol, int]) -> Code:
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
    return Code(instructions, [(label.name, label.index) for label in body.labels if label.name])
