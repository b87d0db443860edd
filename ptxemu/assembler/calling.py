"""The calling convention.

Everything passes through local memory. The caller writes the arguments at the top of its stack, and there the callee's
frame begins; results come back the same way. So `.reg` and `.param` can stand for each other on either side, a
parameter's address is a local address, and a call through a wrong prototype can do no harm.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ptxemu.assembler.draft import BodyDraft
from ptxemu.assembler.matching import candidates
from ptxemu.assembler.operands import Group, Resolved, Term, find_symbol, resolve, undeclared, whole_group
from ptxemu.assembler.symbols import Body, FunctionSymbol, LabelSymbol, Prototype, RegisterGroup, Symbol, VariableSymbol
from ptxemu.assembler.variables import same_layout
from ptxemu.base.errors import AssemblyError, UnsupportedError
from ptxemu.base.source import Position
from ptxemu.isa.special_registers import frame_base, stack_top
from ptxemu.isa.types import TYPES
from ptxemu.jit import U16, unsigned
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.program import Register
from ptxemu.model.spaces import Space
from ptxemu.syntax import nodes

_MOVED_AS = {"f16": "b16", "f16x2": "b32"}  # `ld` and `st` lack these types.
_TOO_NARROW = "pred", "u8", "s8", "u16", "s16"
# What libcudadevrt or the driver would define.
_DEVICE_RUNTIME = re.compile(r"((__)?cuda|cnp)[A-Z]|__cuda_syscall|(vfprintf|__profile)$")


def call(draft: BodyDraft, node: nodes.Instruction) -> None:
    """`call (results), target, (arguments), prototype`, where all but the target may be missing."""
    written, at = list(node.operands), node.at
    results = _list(draft, written.pop(0)) if written and isinstance(written[0], nodes.Parentheses) else ()
    if not written:
        raise AssemblyError("`call` needs a function", at)
    target = _plain(draft, written.pop(0))
    arguments = _list(draft, written.pop(0)) if written and not isinstance(written[0], nodes.Name) else ()
    prototype = _prototype(draft, target, written, at)
    for kind, given, formals in ("result", results, prototype.results), ("argument", arguments, prototype.parameters):
        if len(given) != len(formals):
            raise AssemblyError(
                f"the function has {len(formals)} {kind}{'' if len(formals) == 1 else 's'}, not {len(given)}", at
            )
        for operand, formal in zip(given, formals, strict=True):
            _check_passed(draft, operand, formal)
    draft.body.outgoing_bytes = max(draft.body.outgoing_bytes, prototype.size)

    guard, inverted = draft.guard(node)
    if guard:
        skip = draft.add("bra", [Term(at, symbol=(after := LabelSymbol("")))], at)
        skip.guard, skip.guard_inverted = guard, not inverted
    for argument, formal in zip(arguments, prototype.parameters, strict=True):
        _move(draft, argument, formal, stack_top, to_stack=True)
    draft.add("call", [target], at, hidden=False)
    for result, formal in zip(results, prototype.results, strict=True):
        if not result.is_sink:
            _move(draft, result, formal, stack_top, to_stack=False)
    if guard:
        draft.place(after)


def listed_functions(draft: BodyDraft, directive: nodes.Directive) -> list[FunctionSymbol]:
    """Those of a `.calltargets`."""
    functions = []
    for name in map(str, directive.arguments):
        if not isinstance(function := find_symbol(nodes.Name(directive.at, name), draft.scope), FunctionSymbol):
            raise AssemblyError(f"`{name}` is not a function", directive.at)
        functions.append(function)
    return functions


def refuse_guarded_passing(operands: Sequence[Resolved]) -> None:
    """The operands are those of an `ld` or an `st` with a guard."""
    for address in (each.items[0] for each in operands if isinstance(each, Group) and each.shape == "[]"):
        variable = address.symbol if isinstance(address, Term) else None
        if isinstance(variable, VariableSymbol) and variable.on_stack and not variable.is_formal:
            raise AssemblyError(f"`{variable.name}` is passed in a call, so its use cannot have a guard", address.at)


def prologue(draft: BodyDraft, formals: Mapping[VariableSymbol, Symbol], at: Position) -> None:
    for formal in draft.function.prototype.parameters:
        if registers := _as_operand(formals.get(formal), at):
            _move(draft, registers, formal, frame_base, to_stack=False)


def epilogue(draft: BodyDraft, formals: Mapping[VariableSymbol, Symbol], at: Position) -> None:
    for formal in draft.function.prototype.results:
        if registers := _as_operand(formals.get(formal), at):
            _move(draft, registers, formal, frame_base, to_stack=True)
    draft.add("<return>", [], at)


def supply(draft: BodyDraft) -> Body | None:
    """The body of a function that the module only declares, if the ISA has an `<extern name>` for it."""
    function, at = draft.function, draft.function.at
    draft.body.supplied = True
    if not candidates(opcode := f"<extern {function.name}>", ()):
        if not _DEVICE_RUNTIME.match(function.name):
            return None
        feature = f"this function of CUDA's device runtime (`{function.name}`)"
        draft.body.unsupported = UnsupportedError(feature, at)
        return draft.body
    prototype = function.prototype
    formals = [*prototype.results, *(word for formal in prototype.parameters for word in _words_of(formal))]
    signature = candidates(opcode, ())[0].signature
    if [formal.size for formal in formals] != [slot.type and slot.type.size for slot in signature]:
        expected = ", ".join(f"{slot.name}: .{slot.type}" for slot in signature)
        raise AssemblyError(f"`{function.name}` is declared with the wrong types", at, notes=[f"it has {expected}"])
    registers = {each: Register(each.name, f"b{8 * each.size}", unsigned(8 * each.size)) for each in formals}
    for formal in formals[len(prototype.results) :]:
        _move(draft, Term(at, register=registers[formal]), formal, frame_base, to_stack=False)
    draft.add(opcode, [Term(at, register=register) for register in registers.values()], at)
    epilogue(draft, registers, at)
    return draft.body


def _words_of(formal: VariableSymbol) -> list[VariableSymbol]:
    """A struct, such as a `dim3`, reaches a supplied function as its 32-bit words."""
    if formal.size <= 8:
        return [formal]
    offsets = range(0, formal.size, 4)
    return [
        replace(formal, type=TYPES["b32"], vector=1, dimensions=(), address=formal.address + offset)
        for offset in offsets
    ]


def _list(draft: BodyDraft, node: nodes.Operand) -> Sequence[Resolved]:
    return [_plain(draft, each) for each in (node.items if isinstance(node, nodes.Parentheses) else [node])]


def _plain(draft: BodyDraft, node: nodes.Operand) -> Resolved:
    if not isinstance(node, nodes.Integer | nodes.Float) and (not isinstance(node, nodes.Name) or node.selector):
        raise AssemblyError("a call takes only plain names and constants", node.at, hint="`mov` it to a register first")
    return resolve(node, draft.scope)


def _prototype(draft: BodyDraft, target: Resolved, rest: Sequence[nodes.Operand], at: Position) -> Prototype:
    scope = draft.scope
    if isinstance(target, Term) and isinstance(function := target.symbol, FunctionSymbol) and not rest:
        if function.is_kernel:
            raise AssemblyError(f"`{function.name}` is a kernel, which cannot be called", target.at)
        draft.body.callees.append(function)
        return function.prototype
    if len(rest) != 1 or not isinstance(name := rest[0], nodes.Name):
        raise AssemblyError("expected a function, or a register and then a prototype or a list of targets", at)
    if not isinstance(target, Term) or not target.register:
        raise AssemblyError("a call with a prototype or a list of targets goes through a register", target.at)
    draft.body.calls_indirectly = True
    described = scope.find_label(name.text) or scope.find(name.text)
    if isinstance(described, Prototype):
        return described
    if isinstance(described, nodes.Directive) and described.name == "calltargets":
        first, *others = listed_functions(draft, described)
        if odd := next((each for each in others if not same_layout(each.prototype, first.prototype)), None):
            raise AssemblyError(f"`{first.name}` and `{odd.name}` have different prototypes", name.at)
        return first.prototype
    if isinstance(described, VariableSymbol):
        examples = [each.symbol for each in described.relocations[:1] if each.offset == each.addend == 0]
    else:
        raise undeclared(name, scope) if described is None else AssemblyError("expected a prototype", name.at)
    if not examples or not isinstance(examples[0], FunctionSymbol):
        raise AssemblyError(f"`{name.text}` does not list functions", name.at)
    return examples[0].prototype


def _check_passed(draft: BodyDraft, operand: Resolved, formal: VariableSymbol) -> None:
    name, at = f"the function's `{formal.name}`", operand.at
    if draft.module.has_abi and formal.type.name in _TOO_NARROW and not formal.dimensions and formal.vector == 1:
        raise AssemblyError(f"{name} is a `.{formal.type}`, which a call cannot pass", at, hint="use a `.b32`")
    variable = operand.symbol if isinstance(operand, Term) else None
    if isinstance(variable, FunctionSymbol):
        raise AssemblyError("a function cannot be passed as it is", at, hint="`mov` it to a register first")
    if not isinstance(variable, VariableSymbol) or variable.space is not Space.PARAM:
        if formal.dimensions and not operand.is_sink:
            raise AssemblyError(f"`{formal.name}` is an array, so it needs a `.param` variable", at)
        return
    if variable.is_formal:
        owner = "function" if variable.on_stack else "kernel"
        raise AssemblyError(f"a {owner}'s parameter cannot be passed on as it is", at, hint="load it first")
    _check_size(variable.size, formal, at)
    suits = bool(variable.dimensions) if formal.dimensions else formal.type.fits_in(variable.type)
    if not suits or (variable.dimensions and not formal.dimensions):
        raise AssemblyError(f"`{variable.name}` does not have the type of {name}", at)
    if variable.alignment != formal.alignment:
        message = f"`{variable.name}` is aligned to {variable.alignment}, but {name} to {formal.alignment}"
        raise AssemblyError(message, at)


def _as_operand(symbol: Symbol | None, at: Position) -> Resolved | None:
    if isinstance(symbol, RegisterGroup):
        return whole_group(symbol, at)
    return Term(at, register=symbol) if isinstance(symbol, Register) else None


def _move(
    draft: BodyDraft,
    operand: Resolved,
    formal: VariableSymbol,
    base: Callable[[Warp], Lanes],
    *,
    to_stack: bool,
) -> None:
    """Add the steps that pass one argument or result, to or from its place above `base`."""
    at = operand.at
    place = Group(at, "[]", (Term(at, base=base, offset=formal.address),))
    variable = operand.symbol if isinstance(operand, Term) else None
    if isinstance(variable, VariableSymbol) and variable.space is Space.PARAM:
        own = Group(at, "[]", (operand,))
        ends = [place, own] if to_stack else [own, place]
        draft.add("<pass>", [*ends, Term(at, literal=nodes.Integer(at, formal.size))], at)
    elif formal.type.kind == "pred":
        byte = Term(at, register=Register("", "b16", U16))
        one, zero = (Term(at, literal=nodes.Integer(at, number)) for number in (1, 0))
        if to_stack:
            draft.add("selp.b16", [byte, one, zero, operand], at)
            draft.add("st.local.b8", [place, byte], at)
        else:
            draft.add("ld.local.u8", [byte, place], at)
            draft.add("setp.ne.b16", [operand, byte, zero], at)
    else:
        if isinstance(operand, Term) and operand.register:
            _check_size(operand.register.type.size, formal, at)
        type = _MOVED_AS.get(formal.type.name, formal.type.name)
        suffix = f"local.v{formal.vector}.{type}" if formal.vector > 1 else f"local.{type}"
        draft.add(f"{'st' if to_stack else 'ld'}.{suffix}", [place, operand] if to_stack else [operand, place], at)


def _check_size(size: int, formal: VariableSymbol, at: Position) -> None:
    if size != formal.size:
        raise AssemblyError(f"this is {size} bytes, but the function's `{formal.name}` is {formal.size}", at)
