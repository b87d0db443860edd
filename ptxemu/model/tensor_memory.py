"""A block's tensor memory, and the work of the Tensor Core that reads and writes it.

It has 128 *lanes* by 512 *columns* of 32-bit *cells*. On the host a column's cells lie side by side, since every
access takes *bands* of 16 neighbouring lanes. A warp reaches a *quarter*, which is two bands.
"""

from __future__ import annotations

import enum

from ptxemu.jit import BOOL, POINTER, U32, U64, Field, Link, Number, Records, Struct
from ptxemu.model.state import WARP_SIZE, Block, WarpState

CELL_LANES, CELL_COLUMNS, CELL_BYTES = 128, 512, 4
BAND_LANES = 16
BANDS, QUARTERS = CELL_LANES // BAND_LANES, CELL_LANES // WARP_SIZE
ALL_BANDS = (1 << BANDS) - 1
BAND_BYTES, COLUMN_BYTES = BAND_LANES * CELL_BYTES, CELL_LANES * CELL_BYTES
TENSOR_MEMORY_BYTES = CELL_COLUMNS * COLUMN_BYTES
ALLOCATION_COLUMNS = 32
LOW_HALF = 0xFFFF

WORK_QUEUE_LENGTH = 256
RECIPES_REMEMBERED = 32
COLLECTORS = 5
_MOST_WARPS = 32


def lane_of(address: Number) -> Number:
    return address >> 16


def column_of(address: Number) -> Number:
    return address & 0xFFFF


def cell_offset(lane: Number | int, column: Number) -> Number:
    """In bytes, on the host."""
    return column * COLUMN_BYTES + lane * CELL_BYTES


class Patch(Struct):
    """Some columns of some bands. An operand that is absent has no columns."""

    column = Field(U32)
    columns = Field(U32)
    bands = Field(U32)  # bit i is band i
    bits = Field(U32)  # those of each cell that count


class PatchRole(enum.IntEnum):
    """The operands that a piece of work can have in tensor memory. It writes the first, and reads the others."""

    D = 0
    A = enum.auto()
    METADATA = enum.auto()
    A_SCALES = enum.auto()
    B_SCALES = enum.auto()


class SharedTile(Struct):
    """One block's share of an operand in shared memory, as its rows lie there. One that is absent has no rows."""

    descriptor = Field(U64)
    rows = Field(U32)
    row_bytes = Field(U32)
    used_bytes = Field(U32)  # of each 16, where the rest is padding
    element_bytes = Field(U32)
    transposed = Field(BOOL)


class TensorWork(Struct):
    """A `tcgen05.mma` or a `tcgen05.cp` in flight, or else a `tcgen05.commit`, which has only a `barrier`."""

    land = Field(POINTER)  # the function that tells observers, and calls the next
    compute = Field(POINTER)
    issuer = Link(lambda: WarpState)
    lane = Field(U32)
    pc = Field(U32)
    barrier = Field(POINTER)
    blocks = Link(lambda: Block)  # the issuer's, or its pair
    block_count = Field(U32)
    patches = Records(Patch, len(PatchRole))
    a = Records(SharedTile)  # or a copy's source
    b = Records(SharedTile)
    first_rows = Field(U32, BANDS)  # the row of the block's A that each band's first lane has
    first_columns = Field(U32, BANDS)  # the column of B that its first column has
    instruction_descriptor = Field(U32)
    is_product = Field(BOOL)
    accumulates = Field(BOOL)
    input_shift = Field(U32)  # D is first divided by 2 to this power
    negation = Field(U32)  # the bits to flip in each word of A
    valid_metadata = Field(U32)  # bit i: the nibble i has a meaning
    disabled = Field(U32, 2 * QUARTERS)  # a bit for each lane of each block


class StagedStores(Struct):
    """The cells that a warp's `tcgen05.st` have written and it has not waited for: a bit a column, for each band."""

    columns = Field(U32, 2 * CELL_COLUMNS // U32.bits)
    any = Field(BOOL)
    pc = Field(U32)  # of the last


class TensorUnit(Struct):
    """What a block has for `tcgen05`. The sets have a bit for every `ALLOCATION_COLUMNS`."""

    cells = Field(POINTER, fixed=True)
    staged_cells = Field(POINTER, fixed=True)
    allocated = Field(U32)
    starts = Field(U32)  # of allocations
    allocated_at = Field(U32, CELL_COLUMNS // ALLOCATION_COLUMNS)  # pcs
    has_relinquished = Field(BOOL)
    meetings = Field(U32)  # how many of its warps wait for its peer to allocate or free too

    # The entries numbered from `landed` up to `issued` are in flight, in a ring. A pair uses that of its even block.
    issued = Field(U32)
    landed = Field(U32)
    issued_before = Field(U32)  # when it last had nothing allocated
    work = Link(lambda: TensorWork, fixed=True)

    # What instruction descriptors have been decoded to
    recipe_count = Field(U32)
    recipe_keys = Field(U64, RECIPES_REMEMBERED)
    recipes = Field(POINTER, RECIPES_REMEMBERED)

    collected = Field(U64, _MOST_WARPS * COLLECTORS)  # for each warp: the operand in each buffer, inverted, or 0
    stores = Records(StagedStores, _MOST_WARPS)
