"""Turns an instruction descriptor into a *recipe*: an entry for the queue, which lacks only the other operands.

A descriptor is a number in a register, so the code for its types is compiled when a launch first uses it.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

from ptxemu import jit
from ptxemu.isa.tensor.descriptors import CHUNK_BYTES
from ptxemu.isa.tensor.factors import COLUMNS, ROWS
from ptxemu.isa.tensor.multiplier import arithmetic_of
from ptxemu.isa.tensor.shared_tiles import SharedMatrix
from ptxemu.isa.tensor.tcgen05 import landing
from ptxemu.isa.tensor.tcgen05.instruction_descriptors import DescribedProduct, ProductVariant, describe
from ptxemu.isa.tensor.tcgen05.landing import LandingPlan
from ptxemu.isa.tensor.tcgen05.layouts import metadata_pieces
from ptxemu.jit import U32, divide_up
from ptxemu.model.chips import B200
from ptxemu.model.state import WARP_SIZE
from ptxemu.model.tensor_memory import ALL_BANDS, LOW_HALF, Patch, PatchRole, SharedTile, TensorWork

# Those that the manual gives a meaning
_VALID_NIBBLES = 0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b0110, 0b1110
_VALID_TF32_NIBBLES = 0b0100, 0b1110


class RecipeReader(NamedTuple):
    variant: ProductVariant

    def recipe(self, descriptor: int) -> Any:
        return _recipe(self.variant, descriptor)


@functools.cache
def _recipe(variant: ProductVariant, descriptor: int) -> Any:
    described = describe(variant, descriptor)
    product, layout, plan = described.product, described.accumulator, _plan(described)
    work = TensorWork.ctype(instruction_descriptor=descriptor, is_product=True)
    work.compute = _code(plan)
    work.negation = _sign_bits(described) * described.negates
    corners = layout.corners()
    for band, (row, column) in corners.items():
        for each in (band, band + 1) if layout.is_half else (band,):
            work.first_rows[each], work.first_columns[each] = row, column

    bands, whole = sum(1 << band for band in corners), U32.highest
    work.patches[PatchRole.D] = Patch.ctype(0, layout.width, bands, LOW_HALF if product.dtype.bits == 16 else whole)
    work.b = _tile(plan.b, product.n // variant.block_count)
    if plan.a:
        work.a = _tile(plan.a, layout.rows)
    else:
        work.patches[PatchRole.A] = Patch.ctype(0, plan.arithmetic.words, bands, whole)
    if variant.is_sparse:
        columns = len(metadata_pieces(is_wide=described.is_wide)) // 2
        work.patches[PatchRole.METADATA] = Patch.ctype(described.selector, columns, bands, whole)
        work.valid_metadata = sum(1 << x for x in (_VALID_TF32_NIBBLES if variant.kind == "tf32" else _VALID_NIBBLES))
    if variant.scale_count:
        bits = (1 << (8 * variant.scale_count)) - 1
        for role, count, first in (
            (PatchRole.A_SCALES, layout.rows, described.first_a_scale),
            (PatchRole.B_SCALES, layout.width, described.first_b_scale),
        ):
            work.patches[role] = Patch.ctype(0, divide_up(count, WARP_SIZE), ALL_BANDS, bits << (8 * first))
    return work


@functools.cache
def _code(plan: LandingPlan) -> int:
    return jit.remembered(lambda: landing.compiled(plan)).address


def _plan(described: DescribedProduct) -> LandingPlan:
    product = described.product
    option = "satfinite" if described.saturates else None
    arithmetic = arithmetic_of(replace(product, m=ROWS, n=COLUMNS), B200, option)  # No other chip has this instruction.
    size, padded = described.element_bytes, described.padded_bits
    a = SharedMatrix(arithmetic.words, described.transposes_a, size, padded(product.atype), is_tcgen05=True)
    b = SharedMatrix(arithmetic.b_words, described.transposes_b, size, padded(product.btype), is_tcgen05=True)
    return LandingPlan(arithmetic, None if described.variant.a_in_cells else a, b)


def _tile(matrix: SharedMatrix, lines: int) -> Any:
    size, line_bytes = matrix.element_bytes, 4 * matrix.words
    rows, row_bytes = (line_bytes // size, lines * size) if matrix.transposed else (lines, line_bytes)
    used_bytes = CHUNK_BYTES * (matrix.padded_bits or 8) // 8
    return SharedTile.ctype(0, rows, row_bytes, used_bytes, size, matrix.transposed)


def _sign_bits(described: DescribedProduct) -> int:
    """Of a word of A, as the multiplier takes it. A 4- or 6-bit element in a byte ends at bit 5."""
    bits = described.product.factor_bits
    sign = 5 if described.padded_bits(described.product.atype) else bits - 1
    return sum(1 << bit for bit in range(sign, 32, bits))
