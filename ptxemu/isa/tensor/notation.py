"""What the declarations of `mma`, `wmma` and `wgmma` have in common."""

from typing import Any

from ptxemu.isa.declaration import Since
from ptxemu.isa.tensor.layouts import Layout
from ptxemu.isa.tensor.products import Family, Product
from ptxemu.isa.types import PtxType
from ptxemu.model.conduct import Act

ON_FRAGMENTS = Act.TENSOR_CORE | Act.CONVERGES
ORDERS = "row col"


def register_type(type: PtxType) -> str:
    """Narrow elements come packed in 32 bits."""
    return type.name if type.name in ("f32", "f64", "s32") else "b32"


def fragment(name: str, layout: Layout, type: PtxType) -> str:
    """The operand that holds a fragment."""
    return f"{{{name}:{register_type(type)}*{layout.registers}}}"


def fragments(product: Product) -> str:
    """The operands of a product that has them all in registers."""
    factors = f"{fragment('a', product.a, product.atype)}, {fragment('b', product.b, product.btype)}"
    operands = f"{fragment('d', product.d, product.dtype)} = {factors}, {fragment('c', product.c, product.ctype)}"
    if product.is_sparse:
        operands += ", metadata:b32, #selector"
    if product.scaling:
        operands += ", a_scales:b32, {a_choice:u16*2}, b_scales:b32, {b_choice:u16*2}"
    return operands


def check_selector(product: Product, selector: int) -> str | None:
    choices = range(product.metadata.copies)
    return None if selector in choices else f"the sparsity selector must be {' or '.join(map(str, choices))}"


def options(family: Family) -> str:
    """The part of a pattern that gives the modifier `option`, if the family has one."""
    if family.factors == "b1":
        return ".option.popc"
    return "{.option}" if family.accumulators in ("f64", "s32") else ""


def choices(family: Family) -> dict[str, Any]:
    """The keywords for the declaration of a family's product."""
    return {
        "shape": family.shapes,
        "a_order": ORDERS,
        "b_order": ORDERS,
        "atype": family.factors,
        "btype": family.factors,
        "ctype": family.accumulators,
        "dtype": family.accumulators,
        "option": {"f64": "rn rz rm rp", "b1": "and xor"}.get(family.factors, "satfinite"),
        "sm": family.since.sm,
        "ptx": family.since.ptx,
        "newer": {"and": Since(80, 7.1), "sp::ordered_metadata": Since(80, 8.5), "e3m2 e2m3 e2m1": Since("120f", 8.7)},
    }
