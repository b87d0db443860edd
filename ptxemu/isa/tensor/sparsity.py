"""Which sparse metadata means something. Each nibble holds the two places, of four, at which a chunk of A is stored."""

import functools
from dataclasses import replace

from ptxemu import jit
from ptxemu.isa.tensor import tiles
from ptxemu.isa.tensor.factors import COLUMNS, ROWS
from ptxemu.isa.tensor.products import Product
from ptxemu.machine.lanes import Lanes
from ptxemu.model.conduct import Unspecified

_PLACES = range(4)


def invalid_metadata(product: Product, sparsity: str | None = None) -> Unspecified | None:
    """A nibble that the manual gives no meaning spoils its row of D."""
    if not product.is_sparse:
        return None
    pairs = [(first, second) for first in _PLACES for second in _PLACES if first != second]
    if product.atype.name == "tf32":
        pairs = [(0, 1), (2, 3)]  # An element takes two places.
    elif sparsity == "sp::ordered_metadata":
        pairs = [(first, second) for first, second in pairs if first < second]
    valid = sum(1 << (first + len(_PLACES) * second) for first, second in pairs)
    part = replace(product, m=ROWS, n=COLUMNS)
    return Unspecified("a product with invalid sparse metadata", functools.partial(_spoilt, part, valid))


def depth_met(product: Product, stored: int, nibbles: int) -> int:
    """The row of B that a stored element of a sparse A meets. Two bits choose among four units, for each unit."""
    bits = product.factor_bits
    unit_bits = 16 if bits >= 16 else 8
    unit, within = divmod(stored * bits, unit_bits)
    return ((unit // 2 * 4 + ((nibbles >> (2 * unit)) & 3)) * unit_bits + within) // bits


def _spoilt(part: Product, valid: int, metadata: Lanes, selector: int) -> list[Lanes]:
    """For each register of 8 columns of D."""
    nibbles = tiles.metadata_tile(part.metadata, metadata, selector)
    meaningless = jit.constant(~valid, nibbles.type)
    found = functools.reduce(Lanes.__or__, (meaningless >> ((nibbles >> at) & 15) for at in range(0, 64, 4)))
    return [(found[rows.tolist()] & 1) != 0 for rows in part.d.places[:, :, 0] // COLUMNS]
