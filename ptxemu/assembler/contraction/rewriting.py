"""Spells out contractions: a product's factors are kept in two hidden registers, and its sum becomes an `fma`."""

from collections.abc import Sequence
from dataclasses import replace

from ptxemu.assembler.binding import hidden_instruction
from ptxemu.assembler.contraction.rule import Contraction, flushes, sources, type_of
from ptxemu.assembler.operands import Term
from ptxemu.isa.types import TYPES
from ptxemu.machine.floats.formats import SINGLE
from ptxemu.model.program import Instruction, Operand, Register
from ptxemu.syntax import nodes


def replacements(contractions: Sequence[Contraction]) -> dict[Instruction, list[Instruction]]:
    """What stands in the place of each product and sum. A product still runs, so that its register shows its value."""
    replaced: dict[Instruction, list[Instruction]] = {}
    factors: dict[Instruction, list[Operand]] = {}
    for each in contractions:
        if (product := each.product) not in factors:
            factors[product] = [_temporary(product, "factor") for _ in range(2)]
            replaced[product] = [*_keep_factors(product, factors[product]), product]
        replaced[each.sum] = _fused(each, *factors[product])
    return replaced


def _keep_factors(product: Instruction, factors: list[Operand]) -> list[Instruction]:
    form, given = product.form, sources(product)
    if form.opcode == "mul":
        move = f"mov.b{TYPES[type_of(product)].bits}"
        return [_make(move, pair, product) for pair in zip(factors, given, strict=True)]
    is_full = form.opcode == "rcp" or "full" in form.modifiers
    is_constant = any(name.endswith("_is_constant") for name, _ in form.constants)
    flags = {"full": is_full, "ftz": flushes(product), "constant": is_constant}
    name = ".".join(["<factors>", *(flag for flag in flags if flags[flag]), "f32"])
    numerator = [Operand(number=SINGLE.one_bits)] if form.opcode == "rcp" else []
    return [_make(name, [*factors, *numerator, *given], product)]


def _fused(contraction: Contraction, a: Operand, b: Operand) -> list[Instruction]:
    total, side, steps = contraction.sum, contraction.side, []

    def negated(operand: Operand) -> Operand:
        steps.append(_make(f"neg.{type_of(total)}", [result := _temporary(total, "negated"), operand], total))
        return result

    subtracts, addend = total.form.opcode == "sub", sources(total)[1 - side]
    if contraction.negated != (subtracts and side == 1):
        a = negated(a)
    if subtracts and side == 0:
        addend = negated(addend)
    fma = _make(".".join(("fma.rn", *total.form.modifiers)), [total.operands[0], a, b, addend], total)
    return [*steps, replace(total, form=fma.form, operands=fma.operands)]


def _temporary(beside: Instruction, name: str) -> Operand:
    type = TYPES[type_of(beside)]
    return Operand(Register(f"{name} of line {beside.at.line}", f"b{type.bits}", type.lanes))


def _make(name: str, operands: Sequence[Operand], beside: Instruction) -> Instruction:
    at, width = beside.at, TYPES[type_of(beside)].bits
    terms = [
        Term(at, each.register) if each.register else Term(at, literal=nodes.Float(at, each.number, width))
        for each in operands
    ]
    return hidden_instruction(name, terms, at, beside.origin)
