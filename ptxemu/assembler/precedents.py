"""Most instructions are like an earlier one but for their registers and numbers, and need not be checked again."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ptxemu.assembler.binding import Setting, bind
from ptxemu.assembler.literals import literal_bits
from ptxemu.assembler.matching import Candidate
from ptxemu.assembler.operands import Resolved, Term
from ptxemu.assembler.restrictions import ON_VALUES, restriction
from ptxemu.base.source import Position
from ptxemu.isa.signature import Slot, Syntax
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.model.program import Form, Operand, parameter_names
from ptxemu.syntax import nodes


class _Precedent(NamedTuple):
    """`types` has that of each operand."""

    form: Form
    types: list[PtxType]


class Precedents:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._known: dict[Hashable, _Precedent] = {}

    def bind(
        self, candidates: tuple[Candidate, ...], operands: Sequence[Resolved], at: Position
    ) -> tuple[Form, tuple[Operand, ...]]:
        """As `binding.bind`."""
        terms: list[Term] = []
        if (likeness := _likeness(operands, terms, _heeds_values(candidates))) is None:
            return bind(candidates, operands, self._setting, at)
        if precedent := self._known.get((candidates, likeness)):
            return precedent.form, tuple(map(_operand, terms, precedent.types))
        form, bound = bind(candidates, operands, self._setting, at)
        if [term.register for term in terms] == [operand.register for operand in bound]:
            names = {index: each.type_name for each in (*form.inputs, *form.outputs) for index in each.operands}
            if all(term.register or names.get(index) for index, term in enumerate(terms)):
                types = [TYPES[names.get(index) or "b64"] for index in range(len(terms))]
                self._known[candidates, likeness] = _Precedent(form, types)
        return form, bound


def _operand(term: Term, type: PtxType) -> Operand:
    return Operand(None, literal_bits(term.literal, type)) if term.literal else Operand(term.register, term.offset)


def _likeness(operands: Sequence[Resolved], terms: list[Term], with_values: bool) -> Hashable:
    """All that binding could go by. None unless they are plain registers and numbers, which are added to `terms`."""
    found: list[Hashable] = []
    for each in operands:
        if not isinstance(each, Term):
            is_bare_address = each.shape == "[]" and isinstance(each.items[0], Term) and each.items[0].literal
            if is_bare_address or (inner := _likeness(each.items, terms, with_values)) is None:
                return None
            found.append((each.shape, inner))
            continue
        register, literal = each.register, each.literal
        if each.symbol or each.selector or each.inverted or each.negated:
            return None
        if register:
            found.append((register.declared, not each.offset, "." in register.name))
        elif isinstance(literal, nodes.Integer):
            found.append(("integer", literal.value if with_values else None))
        elif literal:
            found.append(("float", literal.width, literal.bits if with_values else None))
        else:
            return None
        terms.append(each)
    return tuple(found)


@functools.lru_cache(maxsize=1 << 14)
def _heeds_values(candidates: tuple[Candidate, ...]) -> bool:
    """Whether the value of a number could decide between them, or be refused."""

    def heeds(candidate: Candidate, slot: Slot) -> bool:
        is_limited = bool(restriction(candidate, slot.name) & ON_VALUES)
        return is_limited or slot.syntax is Syntax.CONSTANT or any(heeds(candidate, part) for part in slot.parts)

    declarations = [candidate.declaration for candidate in candidates]
    asked = [name for each in declarations if each.check for name in parameter_names(each.check)]
    slots = ((each, slot) for each in candidates for slot in each.signature)
    return any(name.endswith(("_literal", "_literals")) for name in asked) or any(heeds(*pair) for pair in slots)
