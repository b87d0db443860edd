"""Checks an instruction's operands against a declaration, and makes its form."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ptxemu.assembler import matching
from ptxemu.assembler.addresses import space_of
from ptxemu.assembler.literals import literal_bits
from ptxemu.assembler.matching import Candidate
from ptxemu.assembler.operands import Group, Resolved, Term
from ptxemu.assembler.restrictions import Only, breach, restriction
from ptxemu.assembler.symbols import FunctionSymbol, LabelSymbol, VariableSymbol
from ptxemu.assembler.targets import Target
from ptxemu.base.errors import AssemblyError, UnsupportedError
from ptxemu.base.places import Loc
from ptxemu.base.source import Position
from ptxemu.isa.declaration import Since, Unsupported, call_by_name
from ptxemu.isa.signature import Slot, Syntax
from ptxemu.isa.special_registers import SPECIAL_REGISTERS, frame_base, shared_base
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import U32, U64
from ptxemu.model.conduct import Formula
from ptxemu.model.program import (
    Binding,
    Flow,
    Form,
    Instruction,
    NamedVariable,
    Operand,
    OperandKind,
    Register,
    Style,
)
from ptxemu.model.spaces import Space
from ptxemu.syntax import nodes

_NOW_REQUIRED = {"mad": "rn", "shfl": "sync", "vote": "sync", "wmma": "aligned"}


class Setting(NamedTuple):
    """Where an instruction stands. Those that the assembler adds have no `target` to obey, and use no carry."""

    target: Target | None = None
    in_kernel: bool = False
    carry: Register | None = None


class WrongShape(AssemblyError):
    """The operands are not even laid out as this candidate's, so another candidate's complaint says more."""


class WrongCount(WrongShape):
    """There are not even as many."""


def bind(
    candidates: Sequence[Candidate], operands: Sequence[Resolved], setting: Setting, at: Position
) -> tuple[Form, tuple[Operand, ...]]:
    """The first candidate that fits the operands. If none does, the error is that of the nearest."""
    errors = []
    for candidate in candidates:
        try:
            return _Binder(candidate, setting, at).bind(operands)
        except AssemblyError as error:
            errors.append(error)
    best = min(errors, key=lambda error: (isinstance(error, WrongShape), isinstance(error, WrongCount)))
    raise AssemblyError(best.message, Position(best.line or 1, best.column or 1), hint=best.hint, notes=best.notes)


def hidden_instruction(
    name: str, operands: Sequence[Resolved], at: Position, origin: Loc | None, *, in_kernel: bool = False
) -> Instruction:
    """One that the assembler adds, such as `ld.local.b32` or `<join>`."""
    opcode, *words = name.split(".")
    form, bound = bind(matching.candidates(opcode, tuple(words)), operands, Setting(in_kernel=in_kernel), at)
    return Instruction(form, bound, at, origin=origin, hidden=True)


@functools.cache
def _form(
    candidate: Candidate,
    constants: tuple[tuple[str, Hashable], ...],
    inputs: tuple[Binding, ...],
    outputs: tuple[Binding, ...],
    kinds: tuple[OperandKind, ...],
) -> Form:
    each, wanted = candidate.declaration, candidate.wanted
    known = (*candidate.modifiers.items(), *constants)
    constants = tuple((name, value) for name, value in known if name in wanted and name != "warp")
    return Form(
        each.opcode, candidate.words, each.meaning, constants, inputs, outputs, kinds, "warp" in wanted, each.flow,
        *each.conduct(candidate.modifiers),
    )  # fmt: skip


class _Binder:
    """Matches operands to one candidate's slots. `literals` is what only the declaration's `check` may ask for."""

    def __init__(self, candidate: Candidate, setting: Setting, at: Position) -> None:
        self.candidate, self.setting, self.at = candidate, setting, at
        self.constants: dict[str, Hashable] = {}
        self.literals: dict[str, object] = {}
        self.inputs: list[Binding] = []
        self.outputs: list[Binding] = []
        self.kinds: list[OperandKind] = []
        self.operands: list[Operand] = []
        self.short_address: Position | None = None

    def bind(self, operands: Sequence[Resolved]) -> tuple[Form, tuple[Operand, ...]]:
        signature = self.candidate.signature
        written = [slot for slot in signature if slot.syntax is not Syntax.IMPLICIT]
        required = sum(not slot.optional for slot in written)
        if not required <= len(operands) <= len(written):
            count = f"{required} to {len(written)}" if required < len(written) else str(required or "no")
            message = f"`{self.candidate.name}` takes {count} operand{'' if count == '1' else 's'}, not {len(operands)}"
            raise WrongCount(message, self.at)
        spare, remaining = len(operands) - required, iter(self._without_needless_braces(operands))
        for slot in signature:
            if slot.syntax is Syntax.IMPLICIT:
                self._slot(slot, Term(self.at, register=self.setting.carry))
            elif slot.optional and not spare:
                self._absent(slot)
            else:
                spare -= slot.optional
                self._slot(slot, next(remaining))
        self._check_legality()
        self._check_address_size(operands)
        parts = tuple(self.constants.items()), tuple(self.inputs), tuple(self.outputs), tuple(self.kinds)
        return _form(self.candidate, *parts), tuple(self.operands)

    def _without_needless_braces(self, operands: Sequence[Resolved]) -> Sequence[Resolved]:
        """A `mov` of bits may have one of its operands in braces, though it is a single value."""
        signature = self.candidate.signature
        if self.candidate.declaration.opcode != "mov" or any(slot.syntax is not Syntax.SCALAR for slot in signature):
            return operands
        braced = [each for each in operands if isinstance(each, Group) and each.shape == "{}"]
        if len(braced) != 1 or len(braced[0].items) != 1 or self.candidate.words[-1][0] != "b":
            return operands
        return [braced[0].items[0] if each is braced[0] else each for each in operands]

    def _check_legality(self) -> None:
        declaration, target = self.candidate.declaration, self.setting.target
        verdict = None
        if declaration.check:
            known = self.candidate.modifiers | self.constants | self.literals
            verdict = call_by_name(declaration.check, known | {"words": self.candidate.words})
        if isinstance(verdict, str):
            raise AssemblyError(f"`{self.candidate.name}`: {verdict}", self.at)
        if isinstance(verdict, Unsupported):
            if target:
                target.require(Since(verdict.sm), verdict.feature, self.at)
            raise UnsupportedError(verdict.feature, self.at)
        if target:
            _check_target(self.candidate, verdict, target, self.at)

    def _check_address_size(self, operands: Sequence[Resolved]) -> None:
        if self.outputs and self.outputs[0].type_name in ("b32", "u32", "s32"):
            declaration, variable = self.candidate.declaration, getattr(operands[-1], "symbol", None)
            is_global = isinstance(variable, VariableSymbol) and variable.space is Space.GLOBAL
            if declaration.opcode == "cvta" or (declaration.formula is Formula.MOVE and is_global):
                self.short_address = self.at
        if self.short_address and self.setting.target and self.setting.target.address_size == 64:
            message = "under `.address_size 64`, a global or generic address needs 64 bits"
            raise AssemblyError(message, self.short_address, hint="a shared address fits in 32, if its space is named")

    def _absent(self, slot: Slot) -> None:
        if slot.is_result:
            self.outputs.append(Binding(slot.name, Style.VALUE, range(0)))
        else:
            self.constants[slot.name] = None

    def _slot(self, slot: Slot, operand: Resolved, *, may_sink: bool = False) -> None:
        if slot.syntax is Syntax.PAIR:
            self._pair(slot, operand)
        elif slot.syntax is Syntax.CONSTANT:
            if not isinstance(operand, Term) or not isinstance(operand.literal, nodes.Integer):
                raise WrongShape("expected an integer constant", operand.at)
            self.constants[slot.name] = operand.literal.value
        elif slot.is_result and self.candidate.declaration.takes_sink and operand.is_sink:
            self._absent(slot)
        else:
            self._pass(slot, operand, may_sink=may_sink)

    def _pass(self, slot: Slot, operand: Resolved, *, may_sink: bool) -> None:
        """Make the operand an argument or a result of the instruction's function."""
        start = len(self.operands)
        style, space = self._add_operands(slot, operand, may_sink=may_sink)
        self._check_restriction(slot, operand)
        type_name = slot.type.name if slot.type else None
        binding = Binding(slot.name, style, range(start, len(self.operands)), space, type_name)
        if slot.is_result:
            self.outputs.append(binding)
        if slot.name in self.candidate.wanted and not (slot.is_result and slot.syntax is Syntax.IMPLICIT):
            self.inputs.append(binding)
        if slot.syntax is Syntax.ADDRESS and isinstance(operand, Group):
            for part, item in zip(slot.parts, operand.items[1:], strict=True):
                self._slot(part, item)

    def _add_operands(self, slot: Slot, operand: Resolved, *, may_sink: bool) -> tuple[Style, Space | None]:
        if slot.syntax is Syntax.ADDRESS:
            return Style.ADDRESS, self._address(slot, operand)
        if slot.type is TYPES["b128"]:
            if not isinstance(operand, Group) or operand.shape != "b128":
                raise WrongShape("expected a `.b128` register", operand.at)
            for half in operand.items:
                self._value(slot._replace(type=TYPES["b64"]), half)
            return Style.LIST, None
        if slot.syntax in (Syntax.LIST, Syntax.INDEXABLE):
            start = len(self.operands)
            self._list(slot, operand)
            numbers = [None if each.register or each.symbol else each.number for each in self.operands[start:]]
            self.literals[f"{slot.name}_length"], self.literals[f"{slot.name}_literals"] = len(numbers), numbers
            return Style.LIST if slot.syntax is Syntax.LIST else Style.INDEXABLE, None
        self._value(slot, operand, may_sink=may_sink)
        is_literal = isinstance(operand, Term) and operand.literal
        self.literals[f"{slot.name}_literal"] = self.operands[-1].number if is_literal else None
        self.literals[f"{slot.name}_is_sink"] = operand.is_sink
        return Style.VALUE, None

    def _check_restriction(self, slot: Slot, operand: Resolved) -> None:
        only = restriction(self.candidate, slot.name)
        if not only or (Only.UNLESS_FLOAT in only and slot.type and slot.type.is_float):
            return
        if problem := breach(only, operand, slot.type.bits if slot.type else 0):
            raise AssemblyError(problem, operand.at)

    def _pair(self, slot: Slot, operand: Resolved) -> None:
        first, second = slot.parts
        if isinstance(operand, Group) and operand.shape == "|":
            if all(each.is_sink for each in operand.items):
                raise AssemblyError("at least one result must be a register", operand.at)
            self._slot(first, operand.items[0], may_sink=self.candidate.declaration.opcode not in ("shfl", "mbarrier"))
            self._slot(second, operand.items[1], may_sink=True)
        elif second.optional:
            self._slot(first, operand)
            self._absent(second)
        else:
            raise WrongShape("expected two results joined by `|`", operand.at)

    def _list(self, slot: Slot, operand: Resolved) -> None:
        items = operand.items if isinstance(operand, Group) and operand.shape == "{}" else (operand,)
        if slot.length not in (0, len(items)):
            wanted = "one value" if slot.length == 1 else f"a list of {slot.length} in braces"
            raise WrongShape(f"`{self.candidate.name}` needs {wanted} here, not {len(items)}", operand.at)
        if items[0] is operand and slot.length and not slot.wider and "vec" not in self.candidate.modifiers:
            raise WrongShape(f"`{self.candidate.name}` needs braces here, even around one value", operand.at)
        start, may_sink = len(self.kinds), slot.syntax is Syntax.LIST and self.candidate.declaration.opcode != "tcgen05"
        sinks = [item.is_sink for item in items]
        if (key := f"{slot.name}_sinks") in self.candidate.wanted:
            self.constants[key] = sum(is_sink << index for index, is_sink in enumerate(sinks))
        for item, is_sink in zip(items, sinks, strict=True):
            if is_sink and key in self.constants and slot.type and not slot.is_result:
                self._add(OperandKind(slot.type.lanes, has_number=True), Operand())
            else:
                self._value(slot, item, may_sink=may_sink and len(items) > 1)
        self._check_list(slot, operand, self.kinds[start:])

    def _check_list(self, slot: Slot, operand: Resolved, kinds: Sequence[OperandKind]) -> None:
        terms = [each for each in operand.items if isinstance(each, Term)] if isinstance(operand, Group) else []
        if len({kind.register.bits for kind in kinds if kind.register}) > 1:
            raise AssemblyError("the registers of a list must all have one width", operand.at)
        if slot.type is None and isinstance(operand, Term):
            raise AssemblyError("expected the label of a `.branchtargets`", operand.at)
        if slot.syntax is Syntax.INDEXABLE and slot.type and not all(kind.register for kind in kinds):
            raise AssemblyError("expected a list of registers", operand.at)
        if slot.type and (named := next((each for each in terms if each.symbol), None)):
            raise AssemblyError("an address cannot be in a list", named.at, hint="`mov` it to a register first")
        if any(each.literal for each in terms) and any("." in (each.special or "") for each in terms):
            message = "an element of a special register cannot be in a list with a constant"
            raise AssemblyError(message, operand.at, hint="`mov` it to a register first")
        if slot.is_result and not any(kind.register for kind in kinds):
            raise AssemblyError("at least one result must be a register", operand.at)

    def _value(self, slot: Slot, term: Resolved, *, may_sink: bool = False) -> None:
        if isinstance(term, Group):
            hint = "only `ld` and `st` and their kin touch memory" if term.shape == "[]" else None
            raise WrongShape("expected a register or a constant", term.at, hint=hint)
        if slot.type is None:
            if not isinstance(term.symbol, LabelSymbol):
                raise AssemblyError("expected a label", term.at)
            self._add(OperandKind(U32, has_number=True), Operand(symbol=term.symbol))
            return
        self._decorations(slot, term)
        type = slot.type
        if term.is_sink:
            if not (may_sink and slot.is_result):
                raise AssemblyError("`_` is not allowed here", term.at)
            self._add(OperandKind(type.lanes), Operand())
        elif slot.is_result and (not term.register or term.offset or term.inverted or term.symbol):
            raise AssemblyError("the result must go to a register", term.at, hint="the destination comes first")
        elif term.literal:
            # A texture's coordinates are declared as bits only because a layer's number stands among the floats.
            is_raw = type.kind == "b" and self.candidate.declaration.opcode not in ("tex", "tld4")
            if isinstance(term.literal, nodes.Float) and is_raw and term.literal.width != type.bits:
                message = f"this constant has {term.literal.width} bits, so it cannot be a `.{type}` operand"
                raise AssemblyError(message, term.at, hint="a constant of 32 bits is written as `0f3F800000`")
            self._add(OperandKind(type.lanes, has_number=True), Operand(number=literal_bits(term.literal, type)))
        elif term.special:
            self._special(type, term, slot.wider)
        elif term.symbol or term.base:
            if not self._takes_address(term):
                raise AssemblyError("an address cannot be used here", term.at, hint="`mov` it to a register first")
            if type.is_float or type.bits < 32 or type.count > 1:
                raise AssemblyError(f"an address is not a `.{type}`", term.at)
            self._sum(type, term)
        else:
            assert term.register
            self._check_register(term, type, slot.wider)
            if term.offset and type.kind not in ("b", "u", "s"):
                raise AssemblyError(f"an integer cannot be added to a `.{type}`", term.at)
            self._sum(type, term)

    def _takes_address(self, term: Term) -> bool:
        """ptxas takes a function or a sum for a constant anywhere, but a bare variable only in a few instructions."""
        declaration, variable = self.candidate.declaration, term.symbol
        if isinstance(variable, VariableSymbol) and declaration.takes_names and "space" in self.candidate.modifiers:
            space_of(term, self.candidate.modifiers["space"], self.candidate, in_kernel=self.setting.in_kernel)
        if isinstance(variable, VariableSymbol) and variable.on_stack and not variable.is_formal:
            raise AssemblyError(f"`{variable.name}` is passed in a call, so it has no address", term.at)
        is_constant = isinstance(variable, FunctionSymbol) or (bool(term.offset) and not term.indexed)
        return is_constant or (declaration.takes_names and declaration.opcode != "cvt")

    def _decorations(self, slot: Slot, term: Term) -> None:
        for name, value, text in (("selector", term.selector, "a selector"), ("negated", term.negated, "`-`")):
            if (key := f"{slot.name}_{name}") in self.candidate.wanted:
                self.constants[key] = value
            elif value:
                raise AssemblyError(f"`{self.candidate.name}` does not allow {text} on this operand", term.at)
        if term.inverted and slot.type is not TYPES["pred"]:
            raise AssemblyError("`!` applies only to predicates", term.at)

    def _check_register(self, term: Term, type: PtxType, wider: bool) -> None:
        assert term.register
        if not type.fits_in(TYPES[term.register.declared], wider=wider):
            held = f"`{term.register.name}` is `.{term.register.declared}`"
            raise AssemblyError(f"{held}, but `{self.candidate.name}` needs a `.{type}` here", term.at)

    def _special(self, type: PtxType, term: Term, wider: bool) -> None:
        assert term.special
        special = SPECIAL_REGISTERS[term.special]
        if not self.candidate.declaration.takes_names:
            raise AssemblyError(f"`{term.special}` cannot be used here", term.at, hint="`mov` it to a register first")
        if not type.fits_in(special.type, wider=wider or special.narrower):
            raise AssemblyError(f"`{term.special}` is `.{special.type}`, not `.{type}`", term.at)
        if self.setting.target:
            self.setting.target.require(special.since, f"`{term.special}`", term.at)
        kind = OperandKind(type.lanes, special=special.read, has_number=bool(term.offset), inverted=term.inverted)
        self._add(kind, Operand(number=term.offset))

    def _address(self, slot: Slot, operand: Resolved) -> Space:
        assert slot.space
        bracketed = isinstance(operand, Group) and operand.shape == "[]" and len(operand.items) == 1 + len(slot.parts)
        term = operand.items[0] if isinstance(operand, Group) and bracketed else operand
        if isinstance(term, Group) or not (bracketed or (term.indexed and self._takes_element())):
            wanted = "an address in brackets, with coordinates" if slot.parts else "an address in brackets"
            raise WrongShape(f"expected {wanted}", operand.at)
        if isinstance(term.literal, nodes.Integer):
            if slot.space is not Space.LOCAL:
                raise AssemblyError(
                    "only a `.local` address can be a bare integer", term.at, hint="`mov` it to a register"
                )
            term = Term(term.at, offset=term.literal.value)
        elif term.is_sink or term.literal or term.special or term.inverted or term.negated or term.selector:
            raise AssemblyError("an address is a register, a variable or an integer, plus a constant", term.at)
        if term.register and (not term.register.type.is_integer or term.register.declared.startswith("f")):
            raise AssemblyError(f"`{term.register.name}` is `.{term.register.declared}`, not an address", term.at)
        if slot.space is Space.TENSOR and (term.symbol or not term.register or term.register.type.bits != 32):
            raise AssemblyError("an address in tensor memory is a 32-bit register, plus a constant", term.at)
        space = space_of(term, slot.space, self.candidate, in_kernel=self.setting.in_kernel)
        if space.address_type is U64 and term.register and not term.symbol and term.register.type.bits < 64:
            self.short_address = term.at
        self._sum(TYPES["u64" if space.address_type is U64 else "u32"], term)
        return space

    def _takes_element(self) -> bool:
        """Whether `array[index]` may stand for an address."""
        is_plain = {"async", "bulk"}.isdisjoint(self.candidate.words)
        return is_plain and self.candidate.declaration.opcode in ("ld", "ldu", "st")

    def _sum(self, type: PtxType, term: Term) -> None:
        """A register, an address or both, plus a constant. Only locals and parameters are placed before linking."""
        base, number, symbol, named = term.base, term.offset, term.symbol, None
        if isinstance(symbol, FunctionSymbol):
            symbol.address_taken |= self.candidate.declaration.flow is not Flow.CALL
        elif isinstance(symbol, VariableSymbol) and symbol.space is Space.SHARED:
            base = shared_base
        elif isinstance(symbol, VariableSymbol) and symbol.space not in (Space.GLOBAL, Space.CONST):
            in_frame = not self.setting.in_kernel and (symbol.on_stack or symbol.space is Space.LOCAL)
            if symbol.space is Space.LOCAL:
                named = NamedVariable(Space.LOCAL, symbol.name, symbol.address, symbol.size)
            base = frame_base if in_frame else None
            number, symbol = number + symbol.address, None
        register = term.register.type if term.register else None
        has_number = bool(number or symbol or not register)
        kind = OperandKind(type.lanes, register, base, has_number, term.scale, term.inverted)
        self._add(kind, Operand(term.register, number, symbol, named))

    def _add(self, kind: OperandKind, operand: Operand) -> None:
        self.kinds.append(kind)
        self.operands.append(operand)


def _check_target(candidate: Candidate, also: Since | None, target: Target, at: Position) -> None:
    declaration = candidate.declaration
    for since in (declaration.since, also, *map(declaration.newer.get, candidate.words)):
        if since and not target.allows(since):
            target.require(since, f"`{candidate.name}`", at)
    if (removed := declaration.removed) and target.allows(removed):
        message = f"`{candidate.name}` is gone from PTX {removed.ptx} on"
        if removed.sm:
            message += f", for sm_{removed.sm} and later"
        raise AssemblyError(message, at, hint=f"use the `.{_NOW_REQUIRED[declaration.opcode]}` form")
