"""Spells out contractions: a sum becomes an `fma` of its product's factors, which hidden registers keep if need be."""

from collections.abc import Sequence
from dataclasses import replace

from ptxemu.assembler.binding import hidden_instruction
from ptxemu.assembler.code import Code
from ptxemu.assembler.contraction.rule import Contraction, flushes, sources, type_of
from ptxemu.assembler.operands import Term
from ptxemu.isa.types import TYPES
from ptxemu.machine.floats.formats import SINGLE
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Instruction, Operand, Register
from ptxemu.syntax import nodes


def contracted(code: Code, contractions: Sequence[Contraction]) -> Code:
    """A product still runs, so that its register shows its value."""
    if not contractions:
        return code
    replaced: dict[Instruction, list[Instruction]] = {}
    factors: dict[Instruction, list[Operand]] = {}
    at_risk = _factors_at_risk(code.instructions, contractions)
    for each in contractions:
        if (product := each.product) not in factors:
            factors[product], steps = _keep_factors(product, at_risk[product])
            replaced[product] = [*steps, product]
        replaced[each.sum] = _fused(each, *factors[product])
    return code.spliced([replaced.get(each, [each]) for each in code.instructions])[0]


def _factors_at_risk(
    instructions: Sequence[Instruction], contractions: Sequence[Contraction]
) -> dict[Instruction, set[Register]]:
    """For each product, the factors that may be overwritten on the way to one of its sums."""
    product_of = {each.sum: each.product for each in contractions}
    at_risk: dict[Instruction, set[Register]] = {product: set() for product in product_of.values()}
    for block in FlowGraph(instructions).blocks:
        products: dict[Instruction, int] = {}
        last_write: dict[Register, int] = {}
        for pc in block:
            if product := product_of.get(instruction := instructions[pc]):
                made = products.get(product, -1)
                at_risk[product].update(each for each in product.reads if last_write.get(each, -1) >= made)
            if instruction in at_risk:
                products[instruction] = pc
            last_write.update(dict.fromkeys(instruction.writes, pc))
    return at_risk


def _keep_factors(product: Instruction, at_risk: set[Register]) -> tuple[list[Operand], list[Instruction]]:
    """Where its sums find the factors, and the steps that put them there."""
    form, given = product.form, sources(product)
    if form.opcode == "mul":
        copies = {each: _temporary(product) for each in given if each.register in at_risk}
        move = f"mov.b{TYPES[type_of(product)].bits}"
        steps = [_make(move, [copy, factor], product) for factor, copy in copies.items()]
        return [copies.get(each, each) for each in given], steps
    factors = [_temporary(product), _temporary(product)]
    is_full = form.opcode == "rcp" or "full" in form.modifiers
    is_constant = any(name.endswith("_is_constant") for name, _ in form.constants)
    flags = {"full": is_full, "ftz": flushes(product), "constant": is_constant}
    name = ".".join(["<factors>", *(flag for flag in flags if flags[flag]), "f32"])
    numerator = [Operand(number=SINGLE.one_bits)] if form.opcode == "rcp" else []
    return factors, [_make(name, [*factors, *numerator, *given], product)]


def _fused(contraction: Contraction, a: Operand, b: Operand) -> list[Instruction]:
    total, side, steps = contraction.sum, contraction.side, []

    def negated(operand: Operand) -> Operand:
        opcode = "<negate>" if type_of(total) == "f32x2" else "neg"
        steps.append(_make(f"{opcode}.{type_of(total)}", [result := _temporary(total), operand], total))
        return result

    subtracts, addend = total.form.opcode == "sub", sources(total)[1 - side]
    if contraction.negated != (subtracts and side == 1):
        a = negated(a)
    if subtracts and side == 0:
        addend = negated(addend)
    fma = _make(".".join(("fma.rn", *total.form.modifiers)), [total.operands[0], a, b, addend], total)
    return [*steps, replace(total, form=fma.form, operands=fma.operands, is_contracted=True)]


def _temporary(beside: Instruction) -> Operand:
    type = TYPES[type_of(beside)]
    return Operand(Register("", f"b{type.bits}", type.lanes))


def _make(name: str, operands: Sequence[Operand], beside: Instruction) -> Instruction:
    at, width = beside.at, TYPES[type_of(beside)].bits
    terms = [
        Term(at, each.register) if each.register else Term(at, literal=nodes.Float(at, each.number, width))
        for each in operands
    ]
    return hidden_instruction(name, terms, at, beside.origin)
