"""Where a cell of tensor memory is on the host, and the check that it is allocated."""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U32, Value, where
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.state import WARP_SIZE, Block, WarpState
from ptxemu.model.tensor_memory import (
    ALLOCATION_COLUMNS,
    BAND_BYTES,
    BAND_LANES,
    CELL_COLUMNS,
    CELL_LANES,
    QUARTERS,
    Patch,
    TensorUnit,
    cell_offset,
    column_of,
    lane_of,
)
from ptxemu.model.traits import Trait
from ptxemu.runtime import faults, tensor_faults


def unit_of(block: Block) -> TensorUnit:
    return TensorUnit(block.tensor_unit)


def cell(block: Block, lane: Value | int, column: Value) -> Value:
    return unit_of(block).cells + cell_offset(lane, column)


def group_of(warp: Warp, count: int) -> Block:
    """The first of the `count` blocks that an instruction works on: its own, or its pair."""
    warp.traits.add(Trait.TENSOR_MEMORY)
    if count == 1:
        return warp.block
    blocks = warp.cluster.block_count
    message = "`.cta_group::2` needs a cluster with an even number of blocks, not {}"
    warp.fault_if(blocks % 2 != 0, faults.invalid_operand, message, blocks)
    return warp.cluster.blocks[warp.block.rank & ~1]


def uniform(warp: Warp, value: Lanes, what: str) -> Value:
    """The value, which all the warp's lanes must give alike."""
    if value.count > 1:
        message = f"the lanes of a warp must all give one {what}, but they give {{:#x}} and {{:#x}}"
        warp.fault_if(value != value[0], faults.invalid_operand, message, value[0], value)
    return value[0]


@contextmanager
def for_each_band(patch: Patch) -> Iterator[tuple[Value, Value, Value]]:
    """Its number, its column, and the offset of its 16 cells from the first of tensor memory."""
    with jit.for_range(patch.column + patch.columns, start=patch.column) as column:
        with jit.for_each_bit(patch.bands) as band:
            yield band, column, cell_offset(0, column) + band * BAND_BYTES


def allocation_bits(column: Value, columns: Value) -> Value:
    """As `TensorUnit.allocated` has them."""
    return (1 << jit.divide_up(column + columns, ALLOCATION_COLUMNS)) - (1 << (column // ALLOCATION_COLUMNS))


@jit.routine
def require_allocated(state: WarpState, lanes: Value, block: Block, patch: Patch, role: Value) -> None:
    is_outside = patch.column + patch.columns > CELL_COLUMNS
    is_outside |= (allocation_bits(patch.column, patch.columns) & ~unit_of(block).allocated) != 0
    fault(tensor_faults.unallocated, state, where(is_outside & (patch.columns != 0), lanes, 0), block, patch, role)


def warps_patch(warp: Warp, address: Value, lanes: int, columns: int, bits: int) -> Patch:
    """What a warp's access of so many lanes touches. It gets its own quarter, whichever the address names."""
    patch, lane = Patch(jit.scratch(Patch.SIZE)), lane_of(address)
    warp.fault_if((lane % lanes != 0) | (lane >= CELL_LANES), tensor_faults.bad_lane, address, lanes)
    first = (warp.state.index % QUARTERS * WARP_SIZE + lane % WARP_SIZE) // BAND_LANES
    patch.column, patch.columns, patch.bits = column_of(address), columns, bits
    patch.bands = ((1 << (lanes // BAND_LANES)) - 1) << first
    require_allocated(warp.state, warp.mask, warp.block, patch, jit.constant(U32.highest, U32))
    return patch


def first_address(patch: Patch) -> Value:
    return ((jit.trailing_zeros(patch.bands) * BAND_LANES) << 16) + patch.column


def first_offset(patch: Patch) -> Value:
    return cell_offset(jit.trailing_zeros(patch.bands) * BAND_LANES, patch.column)
