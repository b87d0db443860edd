"""Checks the addresses that `tcgen05.mma` and `tcgen05.cp` have in tensor memory, and puts them in their entry."""

from ptxemu import jit
from ptxemu.jit import U32, Value, where
from ptxemu.machine.tensor_memory import cells
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.state import Block
from ptxemu.model.tensor_memory import ALL_BANDS, BAND_LANES, PatchRole, TensorWork, column_of, lane_of
from ptxemu.runtime import faults, tensor_faults

# CUTLASS keeps the number of the first scale in the top two bits of the scales' address.
_SCALE_ADDRESS = (1 << 30) - 1


def live_group(warp: Warp, count: int) -> Block:
    blocks = cells.group_of(warp, count)
    if count == 2:
        has_exited = (blocks[0].live_warps == 0) | (blocks[1].live_warps == 0)
        warp.fault_if(has_exited, faults.invalid_operand, "the other block of the pair has exited")
    return blocks


@jit.routine
def place(work: TensorWork, role: PatchRole, address: Value) -> None:
    """D comes first. If it leaves half of the lanes idle it may start at lane 16, and then A and the metadata must."""
    patch, lanes = work.patches[role], 1 << work.lane
    if role is PatchRole.D:
        wanted = where((patch.bands != ALL_BANDS) & (lane_of(address) == BAND_LANES), lane_of(address), 0)
    elif role in (PatchRole.A_SCALES, PatchRole.B_SCALES):
        address, wanted = address & _SCALE_ADDRESS, jit.constant(0, U32)
    else:
        wanted = jit.trailing_zeros(work.patches[PatchRole.D].bands) * BAND_LANES
    named = where(work.is_product, jit.constant(role, U32), U32.highest)
    guilty = where(lane_of(address) != wanted, lanes, 0)
    fault(tensor_faults.bad_operand_lane, work.issuer, guilty, address, named, wanted)
    patch.column += column_of(address)
    patch.bands <<= wanted // BAND_LANES
    with jit.for_range(work.block_count) as index:
        cells.require_allocated(work.issuer, lanes, work.blocks[index], patch, named)
