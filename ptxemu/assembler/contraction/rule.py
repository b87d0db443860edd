"""Which products ptxas contracts with the sums that use them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxemu.assembler.contraction.dataflow import Definition, Merge, find_definitions
from ptxemu.assembler.contraction.regions import Regions, has_effect
from ptxemu.machine.floats.formats import format_named
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Form, Instruction, Operand, Style
from ptxemu.model.spaces import Space

_ROUNDINGS = {"rn", "rz", "rm", "rp"}
_SCALARS = {"f16", "bf16", "f32", "f64"}
_PAIRS = {"f16x2", "bf16x2", "f32x2"}
_FLOATS = _SCALARS | _PAIRS
_FOLDED = {"neg", "abs", "min", "max", "add", "sub", "mul", "fma"}


class Contraction(NamedTuple):
    """`sum` is an `add` or `sub`. Its operand number `side` (0 or 1) is the result of `product`, perhaps negated.

    A product is a `mul`, or an approximate `div` or `rcp`, whose last step is a multiplication.
    """

    sum: Instruction
    side: int
    product: Instruction
    negated: bool


def has_candidates(instructions: Sequence[Instruction]) -> bool:
    """A quick look, for a product and a sum of one type."""
    forms = {instruction.form for instruction in instructions}
    return not _types(filter(_may_be_product, forms)).isdisjoint(_types(filter(_may_be_sum, forms)))


def find_contractions(instructions: Sequence[Instruction]) -> list[Contraction]:
    """Those of one function, whose first pc is 0."""
    return _Function(instructions).contractions()


def sources(instruction: Instruction) -> list[Operand]:
    return [instruction.operands[index] for binding in instruction.form.inputs for index in binding.operands]


def type_of(instruction: Instruction) -> str:
    """That of its result."""
    return next((binding.type_name or "" for binding in instruction.form.outputs), "")


def flushes(instruction: Instruction) -> bool:
    return "ftz" in instruction.form.modifiers


@dataclass(eq=False)
class _Product:
    instruction: Instruction
    has_fixed_factor: bool
    uses: int = 0
    must_round: bool = False
    """Something needs the rounded product, so the multiplication stays, and ptxas sees no gain in fusing it."""


class _Term(NamedTuple):
    product: _Product
    negated: bool = False


class _Constant(NamedTuple):
    """A value that ptxas knows. `bits` is None where it was computed, which is not repeated here."""

    bits: int | None


class _Parameter:
    """A value in constant memory, which an instruction can read without a register."""


_Value = _Term | _Constant | _Parameter | None


class _Function:
    def __init__(self, instructions: Sequence[Instruction]) -> None:
        graph = FlowGraph(instructions)
        # Counters and addresses are left out: in a nest of loops, each would need a merge at every level.
        carriers = (
            each for each in instructions if type_of(each) in _FLOATS or (each.form.opcode == "mov" and each.reads)
        )
        followed = {register for each in carriers for register in each.reads + each.writes}
        self._instructions = instructions
        self._definitions = find_definitions(graph, followed)
        self._regions = Regions(graph, self._definitions)
        self._results: dict[Definition, _Value] = {}
        for instruction in self._definitions:
            if instruction.guard is None and (len(instruction.writes) == 1 or _loads_parameter(instruction)):
                self._results[instruction] = self._evaluate(instruction)

    def contractions(self) -> list[Contraction]:
        """Scalar products with one use go first."""
        live = self._live()
        for merge in (each for each in live if isinstance(each, Merge)):
            for term in map(self._results.get, merge.sources):
                if isinstance(term, _Term):
                    term.product.uses += 1
                    term.product.must_round = True
        users = [each for each in self._instructions if each in live]
        sums = {each: terms for each in users if (terms := self._count_uses(each))}
        found: dict[Instruction, Contraction] = {}
        for only_simple in True, False:
            for total, terms in sums.items():
                if total not in found and (contraction := _choose(total, terms, only_simple=only_simple)):
                    found[total] = contraction
        late = (self._after_hoisting(each) for each in users if each not in found and _may_be_sum(each.form))
        return [*found.values(), *filter(None, late)]

    def _after_hoisting(self, total: Instruction) -> Contraction | None:
        """ptxas looks once more, but only at f32 and f64 products with one use."""
        region = self._regions.at_last
        for side, operand in enumerate(sources(total) if type_of(total) in ("f32", "f64") else ()):
            if isinstance(term := self._value(total, operand), _Term) and term.product.uses == 1:
                product = term.product.instruction
                if _are_alike(product, total) and region[product] == region[total]:
                    return Contraction(total, side, product, term.negated)
        return None

    def _value(self, instruction: Instruction, operand: Operand) -> _Value:
        if operand.register is None:
            is_special = any(kind.special for kind in instruction.form.kinds)
            return None if is_special else _Constant(operand.number)
        return self._results.get(self._definitions[instruction][operand.register])

    def _evaluate(self, instruction: Instruction) -> _Value:
        opcode, modifiers, type_ = instruction.form.opcode, set(instruction.form.modifiers), type_of(instruction)
        values = [self._value(instruction, operand) for operand in sources(instruction)]
        if _loads_parameter(instruction):
            return _Parameter()
        if opcode == "mov" and len(values) == 1 and instruction.form.outputs[0].style is Style.VALUE:
            return values[0]
        if type_ not in _FLOATS:
            return None
        are_constants = all(isinstance(each, _Constant) for each in values)
        if opcode in _FOLDED and type_ in ("f32", "f64") and are_constants:
            return _Constant(None)
        if opcode == "neg":
            # These forms stay instructions of their own. The others become a sign on the next one's operand.
            stays = type_ == "bf16x2" or ("ftz" in modifiers and type_ != "f32")
            return None if stays else _passed_on(instruction, values[0], negated=True)
        if opcode == "mul" and modifiers.isdisjoint({"sat", "rz", "rm", "rp"}):
            for value, factor in (values, values[::-1]) if type_ in _SCALARS else ():
                if factor in (_one(type_), _one(type_, negative=True)):
                    return _passed_on(instruction, value, negated=factor != _one(type_))
            if "rn" not in modifiers:
                return _Term(_Product(instruction, any(isinstance(each, _Constant | _Parameter) for each in values)))
        if opcode in ("div", "rcp") and type_ == "f32" and modifiers & {"approx", "full"} and not are_constants:
            # A flushing reciprocal is one step of the special function unit, with nothing to multiply.
            is_reciprocal = opcode == "rcp" or values[0] == _one(type_)
            if not (is_reciprocal and {"approx", "ftz"} <= modifiers):
                return _Term(_Product(instruction, isinstance(values[-1], _Constant)))
        return None

    def _live(self) -> set[Definition]:
        """Leaves out what only computes a value that nothing needs."""
        waiting: list[Definition] = [instruction for instruction in self._definitions if has_effect(instruction)]
        live = set(waiting)
        while waiting:
            user = waiting.pop()
            for needed in user.sources if isinstance(user, Merge) else self._definitions[user].values():
                if needed not in live:
                    live.add(needed)
                    waiting.append(needed)
        return live

    def _count_uses(self, instruction: Instruction) -> dict[int, _Term]:
        """Notes the products that an instruction reads. Returns those that it could fuse, by operand."""
        result = self._results.get(instruction)
        if isinstance(result, _Term) and result.product.instruction is not instruction:
            return {}  # a copy: its own readers are the uses
        terms: dict[int, _Term] = {}
        for side, operand in enumerate(sources(instruction)):
            if operand.register and isinstance(term := self._value(instruction, operand), _Term):
                term.product.uses += 1
                is_repeated = any(other.product is term.product for other in terms.values())
                if not is_repeated and self._can_fuse(term.product, instruction):
                    terms[side] = term
                else:
                    term.product.must_round = True
        return terms

    def _can_fuse(self, product: _Product, user: Instruction) -> bool:
        region = self._regions.at_first
        return (
            _may_be_sum(user.form)
            and _are_alike(product.instruction, user)
            # Across a branch, two factors would stay alive instead of one product, unless one needs no register.
            and (region[user] == region[product.instruction] or product.has_fixed_factor)
        )


def _choose(total: Instruction, terms: dict[int, _Term], *, only_simple: bool) -> Contraction | None:
    """Of two products in a sum, the one with fewer uses, or the left. The other must then be rounded."""
    sides = [side for side, term in terms.items() if not term.product.must_round]
    if only_simple:
        sides = [side for side in sides if terms[side].product.uses == 1 and type_of(total) not in _PAIRS]
    if not sides:
        return None
    side = min(sides, key=lambda side: terms[side].product.uses)
    if 1 - side in terms:
        terms[1 - side].product.must_round = True
    return Contraction(total, side, terms[side].product.instruction, terms[side].negated)


def _may_be_product(form: Form) -> bool:
    return form.opcode in ("mul", "div", "rcp") and _ROUNDINGS.isdisjoint(form.modifiers)


def _may_be_sum(form: Form) -> bool:
    """One that mixes two types never is."""
    return form.opcode in ("add", "sub") and _ROUNDINGS.isdisjoint(form.modifiers) and len(_types([form])) <= 1


def _are_alike(product: Instruction, total: Instruction) -> bool:
    return (type_of(product), flushes(product)) == (type_of(total), flushes(total))


def _types(forms: Iterable[Form]) -> set[str]:
    return _FLOATS & {word for form in forms for word in form.modifiers}


def _passed_on(instruction: Instruction, value: _Value, *, negated: bool) -> _Term | None:
    """The result of an instruction that at most changes a sign."""
    if not isinstance(value, _Term):
        return None
    origin = value.product.instruction
    if type_of(instruction) != type_of(origin) or (flushes(instruction) and not flushes(origin)):
        return None
    return _Term(value.product, value.negated != negated)


def _one(type_: str, *, negative: bool = False) -> _Constant:
    format = format_named(type_)
    return _Constant(format.one_bits | (format.sign_bit if negative else 0))


def _loads_parameter(instruction: Instruction) -> bool:
    form = instruction.form
    return form.opcode == "ld" and form.inputs[0].space in (Space.PARAM, Space.CONST) and not instruction.reads
