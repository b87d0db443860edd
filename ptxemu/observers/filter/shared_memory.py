"""Accesses to a block's own shared memory. Its stamps start afresh with each block, as undefined."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import POINTER, U32, U64, Value, when
from ptxemu.machine.asynchronous import queues
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory.patterns import pattern_of
from ptxemu.model.state import WARP_SIZE, Launch, WarpState
from ptxemu.observers.filter import clocks, stamping, stamps
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.stamping import Manner, Stencil
from ptxemu.observers.filter.state import Ledger, Limits


def start_block(ledger: Ledger, launch: Launch) -> None:
    jit.clear(ledger.shared_stamps, jit.divide_up(launch.shared_bytes, ledger.shared_granule) * U32.size, 0xFF)


def check(state: WarpState, limits: Limits, at: Lanes, mask: Value, manner: Manner) -> None:
    pattern = pattern_of(at, manner.size)
    if pattern and (stencil := stamping.stencil_of(pattern.offsets, manner)):
        span = jit.constant(pattern.span, U32)
        is_done = _check_pattern(state, limits, pattern.start, span, list(stencil), mask, manner)
        with when(~is_done, unlikely=True):
            check_anywhere(state, limits, at.broadcast(WARP_SIZE), mask, manner)
    else:
        check_anywhere(state, limits, at.broadcast(WARP_SIZE), mask, manner)


@jit.routine
def check_anywhere(state: WarpState, limits: Limits, at: Lanes, mask: Value, manner: Manner) -> None:
    with when(mask != 0):
        suspect_if((mask & ~lane_set(holds(limits, at, manner.size))) != 0, "an overrun of a shared variable")
        stamping.stamp_anywhere(state, clocks.ledger_of(state).shared_stamps, at, mask, manner)


def holds(limits: Limits, at: Value, size: Value | int) -> Value:
    return (at - limits.start <= limits.size - size) & (limits.size >= size)


@jit.routine
def finish_copies(state: WarpState, lanes: Value, pending: Value) -> None:
    """What a lane has waited for is as if it had just written that itself."""
    ledger, now = clocks.ledger_of(state), clocks.now_in(state, is_global=False)
    shift = jit.trailing_zeros(ledger.shared_granule)
    with jit.for_range(state.copy_count) as index:
        copy = state.copies[index]
        due = copy.lanes & lanes & lane_set(queues.is_awaited(copy.group, state.copy_group, pending))
        destinations, count = jit.Array(copy.address_of("destination"), POINTER), copy.size >> shift
        with jit.for_each_bit(due) as lane:
            offset = destinations[lane].view(U64) - state.block.shared.view(U64)
            own = jit.Array(ledger.shared_stamps + (offset >> shift) * U32.size, U32)
            with jit.for_range(count) as granule:
                own[granule] = stamps.of_write(now, lane)


@jit.routine
def _check_pattern(
    state: WarpState, limits: Limits, start: Value, span: Value, fields: list[Value], mask: Value, manner: Manner
) -> Value:
    """Returns whether it could: even the lanes that take no part must be inside the limits."""
    stencil = Stencil(*fields)
    with when(fits := holds(limits, start, span) & ((start & stencil.phase) == 0)):
        first = stamping.stamp_at(clocks.ledger_of(state).shared_stamps, start, manner.granule)
        stamping.stamp_pattern(state, first, stencil, mask, manner)
    return fits
