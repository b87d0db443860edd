"""`setmaxnreg`: warps give registers back to their block, and wait to take more.

A multiprocessor's registers are in four files, and each warp of a warpgroup lives in a different one. So a warp trades
only with those that have its place in the other warpgroups. A warp that exits keeps what it holds.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import S32, Variable, when
from ptxemu.machine.warp import Warp
from ptxemu.model.chips import REGISTER_FILES
from ptxemu.model.state import WarpState
from ptxemu.runtime import faults


def reallocate(warp: Warp, registers: int, *, grows: bool) -> None:
    state, at_entry = warp.state, warp.launch.entry_registers
    with when(at_entry != 0):
        held = at_entry + state.extra_registers
        message = f"`setmaxnreg.{'inc' if grows else 'dec'}` to {registers} registers, but the warp holds {{}}"
        warp.fault_if(held > registers if grows else held < registers, faults.invalid_operand, message, held)
        state.wanted_registers = registers - held
        state.waits_for_registers = True
        warp.sleep()
        _grant(state)


@jit.routine
def _grant(state: WarpState) -> None:
    """This warp's wish goes first, as it may be to give some back."""
    free = Variable(jit.constant(0, S32))
    with _for_each_rival(state) as rival:
        free.value -= rival.extra_registers
    _grant_if_free(state, free)
    with _for_each_rival(state) as rival:
        _grant_if_free(rival, free)


def _grant_if_free(state: WarpState, free: Variable) -> None:
    with when(state.waits_for_registers & (state.wanted_registers <= free.value)):
        free.value -= state.wanted_registers
        state.extra_registers += state.wanted_registers
        state.blocked = state.waits_for_registers = False


@contextmanager
def _for_each_rival(state: WarpState) -> Iterator[WarpState]:
    with jit.for_range(state.cluster.warps_per_block, start=state.index % REGISTER_FILES, step=REGISTER_FILES) as index:
        yield state.block.warps[index]
