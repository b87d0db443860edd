"""Finds the product that some words name. The type of the factors is enough, and the rest is the family's first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ptxemu.isa.tensor.products import FAMILIES, SCALINGS, SHAPE, Family, Product, Scaling, dimensions
from ptxemu.isa.types import TYPES

SCALE_WORDS = {"scale", "1x", "2x", "4x", "ue8m0", "ue4m3", *SCALINGS}


def product_named(words: Sequence[str]) -> Product | None:
    """The opcode comes first. The name of a `wmma.load` or `wmma.store` gives a product that its fragment fits."""
    opcode = f"{words[0]}.sp" if "sp" in words else words[0]
    shape = next(filter(SHAPE.fullmatch, words), None)
    orders = [word for word in words if word in ("row", "col")]
    dtype, atype, btype, ctype = _types_named(words)
    for family in FAMILIES:
        factors, sums = family.factors.split(), family.accumulators.split()
        a, b = atype or factors[0], btype or factors[0]
        c, d = ctype or sums[0], dtype or sums[0]
        if family.opcode != opcode or shape not in family.shapes.split() or {a, b} - {*factors} or {c, d} - {*sums}:
            continue
        for scaling in _scalings(family, words):
            product = Product(opcode, *dimensions(shape), TYPES[a], TYPES[b], TYPES[c], TYPES[d], scaling=scaling)
            has_orders = product.batch > 1 and len(orders) == 2
            return replace(product, a_order=orders[0], b_order=orders[1]) if has_orders else product
    return None


def _scalings(family: Family, words: Sequence[str]) -> Sequence[Scaling | None]:
    """Those that agree with what the words say of the kind and the scales."""
    said = {word for word in words if word in SCALE_WORDS}
    if family.kind not in SCALINGS:
        return [] if said else [None]
    return [each for each in SCALINGS[family.kind] if said <= {"scale", family.kind, each.type.name, f"{each.blocks}x"}]


def _types_named(words: Sequence[str]) -> tuple[str | None, ...]:
    """Those of D, A, B and C, as far as they are given."""
    match [word for word in words if word in TYPES and word not in SCALE_WORDS]:
        case []:
            return None, None, None, None
        case [total] if "c" in words or "d" in words:
            return total, None, None, total
        case [factor]:
            return None, factor, factor, None
        case [d, c] if words[0] == "wmma" and {d, c} <= {"f16", "f32"}:
            return d, "f16", "f16", c
        case [total, factor]:
            return total, factor, factor, total
        case [total, a, b]:
            return total, a, b, total
        case types:
            return tuple(types[:4])
