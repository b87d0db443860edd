"""The wording of faults in tensor memory."""

from __future__ import annotations

import ctypes
from typing import NoReturn

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.state import Block, WarpState
from ptxemu.model.tensor_memory import (
    ALLOCATION_COLUMNS,
    CELL_COLUMNS,
    CELL_LANES,
    Patch,
    PatchRole,
    TensorUnit,
    lane_of,
)
from ptxemu.model.unwritten import looks_unwritten
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import make_fault, spell_numbers

ROLE_NAMES = {
    PatchRole.D: "D",
    PatchRole.A: "A",
    PatchRole.METADATA: "the sparse metadata",
    PatchRole.A_SCALES: "the scales of A",
    PatchRole.B_SCALES: "the scales of B",
}
_UNSEEN_ADDRESS = "`tcgen05.alloc` writes the address to shared memory: other warps may read it only after a barrier"


def allocated_columns(block: Host[Block]) -> list[int]:
    allocated = TensorUnit.host(block.tensor_unit).allocated
    return [column for column in range(CELL_COLUMNS) if (allocated >> (column // ALLOCATION_COLUMNS)) & 1]


def describe_allocations(block: Host[Block]) -> str:
    columns = allocated_columns(block)
    return f"holds {spell_numbers('column', columns)}" if columns else "holds no tensor memory"


@jit.callback
def unallocated(
    execution: Execution, warp: Host[WarpState], lanes: int, block: Host[Block], patch: Host[Patch], role: int
) -> NoReturn:
    """`role` is a `PatchRole`, if the instruction is a product."""
    what = ROLE_NAMES[PatchRole(role)] if role < len(PatchRole) else "this access"
    columns = spell_numbers("column", range(patch.column, patch.column + patch.columns))
    holder = "the block" if ctypes.addressof(block) == warp.block else "the other block of the pair"
    notes = [f"{what} would take {columns}, but {holder} {describe_allocations(block)}"]
    message = "access to tensor memory that is not allocated"
    raise make_fault(execution, warp, lanes, "out-of-bounds", message, notes=notes)


@jit.callback
def bad_lane(execution: Execution, warp: Host[WarpState], lanes: int, address: int, alignment: int) -> NoReturn:
    message = f"the tensor memory address {address:#x} names lane {lane_of(address)}"
    if lane_of(address) >= CELL_LANES:
        hint = _UNSEEN_ADDRESS if looks_unwritten(address) else "an address is 65536 x lane + column"
        raise make_fault(execution, warp, lanes, "out-of-bounds", f"{message}, of {CELL_LANES}", hint=hint)
    raise make_fault(execution, warp, lanes, "misaligned", f"{message}, which is not a multiple of {alignment}")


@jit.callback
def bad_operand_lane(
    execution: Execution, warp: Host[WarpState], lanes: int, address: int, role: int, wanted: int
) -> NoReturn:
    what = ROLE_NAMES[PatchRole(role)] if role < len(PatchRole) else "the copy"
    message = f"{what} must start at lane {wanted} of tensor memory, but {address:#x} names lane {lane_of(address)}"
    hint = "only a product that fills half of the lanes may start at lane 16, with D, A and the metadata alike"
    hint = _UNSEEN_ADDRESS if looks_unwritten(address) else hint
    raise make_fault(execution, warp, lanes, "invalid-operand", message, hint=hint)


@jit.callback
def bad_free(execution: Execution, warp: Host[WarpState], lanes: int, address: int, columns: int) -> NoReturn:
    message = f"the {columns} columns of tensor memory at {address:#x} are not what a `tcgen05.alloc` gave"
    notes = [f"the block {describe_allocations(Block.host(warp.block))}"]
    raise make_fault(execution, warp, lanes, "invalid-free", message, notes=notes)


@jit.callback
def leaked(execution: Execution, warp: Host[WarpState], lanes: int) -> NoReturn:
    block = Block.host(warp.block)
    unit, first = TensorUnit.host(block.tensor_unit), allocated_columns(block)[0] // ALLOCATION_COLUMNS
    message = "the block ends without freeing this tensor memory"
    notes, hint = [f"it still {describe_allocations(block)}"], "one warp must run `tcgen05.dealloc` before the end"
    raise make_fault(execution, warp, lanes, "leak", message, notes=notes, hint=hint, stack=[unit.allocated_at[first]])
