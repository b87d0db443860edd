"""Carries out a `tcgen05.mma`, one band of 16 lanes at a time: that is a tile of the multiplier."""

import functools
from typing import NamedTuple

from ptxemu import jit
from ptxemu.isa.tensor import shared_tiles
from ptxemu.isa.tensor.factors import BIAS, COLUMNS, ROWS
from ptxemu.isa.tensor.multiplier import Arithmetic, multiply
from ptxemu.isa.tensor.products import WIDEST_N
from ptxemu.isa.tensor.shared_tiles import SharedMatrix
from ptxemu.isa.tensor.tcgen05.layouts import METADATA_NIBBLES, metadata_pieces, metadata_place, scale_place
from ptxemu.isa.types import TYPES, bits_below
from ptxemu.jit import F32, U16, U32, U64, Value, where
from ptxemu.machine.floats.formats import HALF
from ptxemu.machine.floats.rounding import narrow
from ptxemu.machine.tensor_memory.cells import cell
from ptxemu.model.state import Block
from ptxemu.model.tensor_memory import (
    BAND_BYTES,
    BAND_LANES,
    BANDS,
    CELL_BYTES,
    Patch,
    PatchRole,
    TensorWork,
    cell_offset,
)
from ptxemu.model.unwritten import UNWRITTEN

_E2M1_IN_A_BYTE = bits_below(TYPES["e2m1"], 8)


class LandingPlan(NamedTuple):
    """What the code depends on. The shape is not part of it. Without `a`, that is in tensor memory."""

    arithmetic: Arithmetic
    a: SharedMatrix | None
    b: SharedMatrix


@functools.cache
def compiled(plan: LandingPlan) -> jit.Compiled:
    return jit.draft(functools.partial(_land, plan), [TensorWork], optimize=True).compile()


def enabled_lanes(work: TensorWork, index: Value, band: Value) -> Value:
    """Which lanes of a band of the `index`th block the product writes."""
    return jit.from_bitmask(~jit.Array(work.address_of("disabled"), U16)[index * BANDS + band])


def first_row(work: TensorWork, band: Value) -> Value:
    return jit.Array(work.address_of("first_rows"), U32)[band]


def first_column(work: TensorWork, band: Value) -> Value:
    return jit.Array(work.address_of("first_columns"), U32)[band]


def metadata_of(cells: Value, band: Value, *, is_wide: bool) -> Value:
    """Each row's nibbles in a u64. `cells` points to lane 0 of the metadata's first column."""
    nibbles, lanes = jit.constant(0, U64, ROWS), band * BAND_LANES + jit.iota(ROWS)
    for piece in metadata_pieces(is_wide=is_wide):
        lane, column, bit = metadata_place(lanes, piece, is_wide=is_wide)
        word = jit.gather(cells + cell_offset(lane, column), U32)
        nibbles |= (word >> bit).to(U16).to(U64) << (4 * METADATA_NIBBLES * piece)
    return nibbles


def scale_cells(block: Block, patch: Patch, band: Value, index: Value) -> Value:
    """A pointer to the scales that a band takes for the rows or columns from `index` on."""
    lane, column = scale_place(band * BAND_LANES, index)
    return cell(block, lane, patch.column + column)


def _land(plan: LandingPlan, work: TensorWork) -> None:
    arithmetic, d = plan.arithmetic, work.patches[PatchRole.D]
    line_bytes = plan.b.words * 4
    b, sums = jit.scratch(WIDEST_N * line_bytes), jit.scratch(WIDEST_N * BAND_BYTES)
    lines = work.b.row_bytes // plan.b.element_bytes if plan.b.transposed else work.b.rows
    with jit.for_range(work.block_count) as index:
        own = b + index * lines * line_bytes
        shared_tiles.read_lines(work.blocks[index].warps, plan.b, work.b.descriptor, jit.constant(0, U32), lines, own)
    if plan.b.padded_bits == 4:
        with jit.for_range(work.block_count * lines * line_bytes, step=BAND_BYTES) as at:
            jit.store(b + at, jit.load(b + at, U32, ROWS) << _E2M1_IN_A_BYTE)

    with jit.for_range(work.block_count) as index, jit.for_each_bit(d.bands) as band:
        block, enabled = work.blocks[index], enabled_lanes(work, index, band)
        with jit.for_range(d.columns) as column:
            c = jit.load(cell(block, band * BAND_LANES, d.column + column), U32, ROWS)
            jit.store(sums + column * BAND_BYTES, where(work.accumulates, _as_sum(arithmetic, work, c), 0))
        metadata = None
        if arithmetic.is_sparse:
            start = cell(block, 0, work.patches[PatchRole.METADATA].column)
            metadata = metadata_of(start, band, is_wide=plan.b.element_bytes > 1)
        a = jit.spill(_left_factor(plan, work, block, band) ^ work.negation)
        scales = _scales(work, block, band) if arithmetic.scaling else ()
        multiply(arithmetic, a, b + first_column(work, band) * line_bytes, sums, d.columns, metadata, *scales)
        with jit.for_range(d.columns) as column:
            place, result = cell(block, band * BAND_LANES, d.column + column), sums + column * BAND_BYTES
            jit.store(place, where(enabled, _as_cell(arithmetic, result), jit.load(place, U32, ROWS)))


def _left_factor(plan: LandingPlan, work: TensorWork, block: Block, band: Value) -> Value:
    """[word][row], which is how tensor memory holds it."""
    if plan.a:
        words = shared_tiles.a_tile(block.warps, plan.a, work.a.descriptor, first_row(work, band))
        return words << _E2M1_IN_A_BYTE if plan.a.padded_bits == 4 else words
    first = work.patches[PatchRole.A].column
    columns = (cell(block, band * BAND_LANES, first + word) for word in range(plan.arithmetic.words))
    return jit.concatenate([jit.load(each, U32, ROWS) for each in columns])


def _scales(work: TensorWork, block: Block, band: Value) -> tuple[Value, Value]:
    """Those of the band's rows, and a pointer to those of its columns."""

    def read(role: PatchRole, first: Value, count: int) -> Value:
        patch = work.patches[role]
        return jit.load(scale_cells(block, patch, band, first), U32, count) >> jit.trailing_zeros(patch.bits)

    of_columns = jit.scratch(WIDEST_N * CELL_BYTES)
    with jit.for_range(work.patches[PatchRole.D].columns, step=COLUMNS) as column:
        jit.store(of_columns + column * CELL_BYTES, read(PatchRole.B_SCALES, column, COLUMNS))
    return read(PatchRole.A_SCALES, first_row(work, band), ROWS), of_columns


def _as_sum(arithmetic: Arithmetic, work: TensorWork, cells: Value) -> Value:
    if not arithmetic.result.is_float:
        return cells
    c = jit.widen_half(cells.to(U16)) if arithmetic.result.bits == 16 else cells.view(F32)
    return (c * ((BIAS - work.input_shift) << 23).view(F32)).unsigned


def _as_cell(arithmetic: Arithmetic, sums: Value) -> Value:
    """Nothing says what an f16 result leaves in the upper half of its cell."""
    if arithmetic.result.bits == 16:
        return narrow(jit.load(sums, F32, ROWS), HALF).to(U32) | (UNWRITTEN << 16)
    return jit.load(sums, U32, ROWS)
