"""Accesses to a block's own shared memory. Its stamps start afresh with each block, as undefined."""

from __future__ import annotations

import functools

from ptxemu import jit
from ptxemu.jit import BOOL, POINTER, U32, U64, Value, Variable, when, where
from ptxemu.machine.asynchronous import queues
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory.patterns import Pattern, pattern_of
from ptxemu.model.state import WARP_SIZE, Launch, WarpState
from ptxemu.observers.filter import clocks, stamping, stamps
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.stamping import Manner, Stencil
from ptxemu.observers.filter.state import Deed, Ledger, Limits


def start_block(ledger: Ledger, launch: Launch) -> None:
    jit.clear(ledger.shared_stamps, jit.divide_up(launch.shared_bytes, ledger.shared_granule) * U32.size, 0xFF)


def check(state: WarpState, limits: Limits, at: Lanes, mask: Value, manner: Manner) -> None:
    with when(~check_pattern(state, limits, at, mask, manner)):
        check_anywhere(state, limits, at.broadcast(WARP_SIZE), mask, manner)


def check_pattern(state: WarpState, limits: Limits, at: Lanes, mask: Value, manner: Manner) -> Value:
    """Returns whether a quick way has done it."""
    pattern = pattern_of(at, manner.size)
    stencil = pattern and stamping.stencil_of(pattern.offsets, manner)
    if pattern and stencil and manner.deed is Deed.LONE_READ:
        return _is_settled(state, limits, pattern, stencil, mask, manner)
    if pattern and stencil:
        return _stamp(state, limits, pattern.start, jit.constant(pattern.span, U32), list(stencil), mask, manner)
    if manner.deed is Deed.LONE_READ:
        return _are_settled(state, limits, at.broadcast(WARP_SIZE), mask, manner)
    return jit.constant(False, BOOL)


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


def _is_settled(
    state: WarpState, limits: Limits, pattern: Pattern, stencil: Stencil, mask: Value, manner: Manner
) -> Value:
    """The commonest check of all, and so in line: a barrier has come since all that a lone read touches was written."""
    ledger, is_settled = clocks.ledger_of(state), Variable(jit.constant(False, BOOL))
    with when(holds(limits, pattern.start, pattern.span) & ((pattern.start & stencil.phase) == 0)):
        first = stamping.stamp_at(ledger.shared_stamps, pattern.start, manner.granule)
        is_settled.value = stamping.all_below(first, pattern.offsets, mask, ledger.shared_clock.floor, manner)
    return is_settled.value


@jit.routine
def _are_settled(state: WarpState, limits: Limits, at: Lanes, mask: Value, manner: Manner) -> Value:
    """The same for any addresses."""
    ledger, fits = clocks.ledger_of(state), holds(limits, at, manner.size) & ((at & (manner.size - 1)) == 0)
    with when(((mask & ~lane_set(fits)) != 0) | (mask == 0), unlikely=True):
        jit.leave(mask == 0)
    indices = jit.Array.of(where(jit.from_bitmask(mask), at, at[jit.trailing_zeros(mask)]) // manner.granule)
    origin, count = ledger.shared_stamps, manner.stamps_per_lane
    found = (jit.load(origin + indices[lane].to(U64) * U32.size, U32, count) for lane in range(WARP_SIZE))
    return jit.all_of(functools.reduce(jit.maximum, found) < ledger.shared_clock.floor)


@jit.routine
def _stamp(
    state: WarpState, limits: Limits, start: Value, span: Value, fields: list[Value], mask: Value, manner: Manner
) -> Value:
    """Returns whether it could: even the lanes that take no part must be inside the limits."""
    stencil = Stencil(*fields)
    with when(fits := holds(limits, start, span) & ((start & stencil.phase) == 0)):
        first = stamping.stamp_at(clocks.ledger_of(state).shared_stamps, start, manner.granule)
        stamping.stamp_pattern(state, first, stencil, mask, manner)
    return fits
