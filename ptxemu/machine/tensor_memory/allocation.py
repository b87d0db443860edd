"""Allocates tensor memory, upwards from column 0. Each block has all of it to itself."""

import functools

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, otherwise, when, where
from ptxemu.machine.memory.unwritten import forget
from ptxemu.machine.tensor_memory import stores
from ptxemu.machine.tensor_memory.cells import allocation_bits, cell, unit_of
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.state import Block, WarpState
from ptxemu.model.tensor_memory import ALLOCATION_COLUMNS, CELL_COLUMNS, COLLECTORS, COLUMN_BYTES
from ptxemu.runtime import faults, tensor_faults


def is_legal_count(columns: Value, *, exclusive: bool) -> Value:
    is_whole = columns % ALLOCATION_COLUMNS == 0 if exclusive else jit.count_ones(columns) == 1
    return is_whole & (columns >= ALLOCATION_COLUMNS) & (columns <= CELL_COLUMNS)


def find_room(warp: Warp, columns: Value, *, exclusive: bool) -> Value:
    """Returns the first column. The warp waits until there is room, or if it is `exclusive`, until all is free."""
    state, unit = warp.state, unit_of(warp.block)
    message = "the block allocates tensor memory after it has run `tcgen05.relinquish_alloc_permit`"
    warp.fault_if(unit.has_relinquished, faults.invalid_operand, message)
    first = _first_fit(warp.block, jit.constant(CELL_COLUMNS, U32) if exclusive else columns)
    with warp.rarely(first == CELL_COLUMNS):
        state.blocked, state.wanted_columns = True, columns
        state.barrier_pc = state.pc = warp.step.pc
        warp.suspend()
    return first


def allocate(warp: Warp, first: Value, columns: Value) -> None:
    unit = unit_of(warp.block)
    warp.block.on_exit = jit.pointer_to(_leaving())
    unit.issued_before = where(unit.allocated == 0, unit.issued, unit.issued_before)
    unit.allocated |= allocation_bits(first, columns)
    unit.starts |= 1 << (first // ALLOCATION_COLUMNS)
    jit.Array(unit.address_of("allocated_at"), U32)[first // ALLOCATION_COLUMNS] = warp.step.pc
    forget(cell(warp.block, 0, first), columns * COLUMN_BYTES)
    for hook in warp.hooks:
        hook.columns_allocated(warp, first, columns)


def require_freeable(warp: Warp, address: Value, columns: Value) -> None:
    unit = unit_of(warp.block)
    is_start = (address % ALLOCATION_COLUMNS == 0) & (((unit.starts >> (address // ALLOCATION_COLUMNS)) & 1) != 0)
    is_whole = (columns % ALLOCATION_COLUMNS == 0) & (columns - 1 < CELL_COLUMNS)
    is_held = (allocation_bits(address, columns) & ~unit.allocated) == 0
    warp.fault_if(~((address < CELL_COLUMNS) & is_start & is_whole & is_held), tensor_faults.bad_free, address, columns)
    for hook in warp.hooks:
        hook.freeing_columns(warp, address, columns)


def free(warp: Warp, first: Value, columns: Value) -> None:
    """Stores land, since the columns may next be another allocation's, and warps that wait for room try again."""
    unit = unit_of(warp.block)
    unit.allocated &= ~allocation_bits(first, columns)
    unit.starts &= unit.allocated
    with jit.for_range(warp.cluster.warps_per_block) as index:
        other = warp.block.warps[index]
        stores.land(other)
        with when(other.wanted_columns != 0):
            other.blocked, other.wanted_columns = False, 0


def relinquish(warp: Warp) -> None:
    unit_of(warp.block).has_relinquished = True
    warp.block.on_exit = jit.pointer_to(_leaving())


def meet_peer(warp: Warp) -> None:
    """A pair allocates and frees together. A GPU may make the first warp wait for the second, so here it does."""
    state, peer = warp.state, warp.cluster.blocks[warp.block.rank ^ 1]
    own, other = unit_of(warp.block), unit_of(peer)
    with when(other.meetings == 0):
        own.meetings += 1
        state.waits_for_peer = True
        warp.sleep()
    with otherwise():
        other.meetings -= 1
        _wake_one(peer)


@jit.routine
def _wake_one(block: Block) -> None:
    with jit.for_range(block.warps.cluster.warps_per_block) as index:
        with when(block.warps[index].waits_for_peer):
            block.warps[index].blocked = block.warps[index].waits_for_peer = False
            jit.leave()


@jit.routine
def _first_fit(block: Block, columns: Value) -> Value:
    """`CELL_COLUMNS` if there is none."""
    first = Variable(jit.constant(0, U32))
    with jit.forever() as search:
        search.exit_if(first.value == CELL_COLUMNS)
        search.exit_if((allocation_bits(first.value, columns) & unit_of(block).allocated) == 0)
        first.value += columns
    return first.value


@functools.cache
def _leaving() -> jit.Compiled:
    """Called through a pointer, so that kernels without tensor memory never compile it."""
    return jit.draft(_leave, [WarpState]).compile()


def _leave(state: WarpState) -> None:
    """The warp has exited. The last of its block leaves the unit as new."""
    block, unit = state.block, unit_of(state.block)
    stores.land(state)
    own_collectors = COLLECTORS * U64.size
    jit.clear(unit.address_of("collected") + state.index * own_collectors, own_collectors)
    with when(block.live_warps == 0):
        fault(tensor_faults.leaked, state, where(unit.allocated != 0, state.threads, 0))
        unit.has_relinquished = False
