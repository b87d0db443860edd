"""A `tcgen05.st` lands as late as the rules allow: it writes a second copy of tensor memory, until its warp waits."""

from ptxemu import jit
from ptxemu.jit import U32, Value, when
from ptxemu.machine.tensor_memory.cells import unit_of
from ptxemu.model.state import WarpState
from ptxemu.model.tensor_memory import BAND_BYTES, BAND_LANES, CELL_COLUMNS, QUARTERS, Patch, cell_offset

_WORDS = CELL_COLUMNS // U32.bits


@jit.routine
def stage(state: WarpState, patch: Patch, pc: Value) -> None:
    staged = unit_of(state.block).stores[state.index]
    words = jit.Array(staged.address_of("columns"), U32)
    with jit.for_each_bit(patch.bands) as band, jit.for_range(patch.columns) as index:
        column = patch.column + index
        words[band % 2 * _WORDS + column // U32.bits] |= 1 << (column % U32.bits)
    staged.any, staged.pc = True, pc


@jit.routine
def land(state: WarpState) -> None:
    unit = unit_of(state.block)
    staged = unit.stores[state.index]
    with when(staged.any):
        words = jit.Array(staged.address_of("columns"), U32)
        with jit.for_range(2 * _WORDS) as word, jit.for_each_bit(words[word]) as bit:
            band = state.index % QUARTERS * 2 + word // _WORDS
            offset = cell_offset(band * BAND_LANES, word % _WORDS * U32.bits + bit)
            jit.copy(unit.cells + offset, unit.staged_cells + offset, BAND_BYTES)
        staged.columns, staged.any = 0, False
