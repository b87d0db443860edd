"""A block's two clocks, for shared and for global memory. One that has run out stands still, which orders nothing."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import POINTER, U32, Value, when
from ptxemu.model.state import Cluster, WarpState
from ptxemu.observers.filter.stamps import Now
from ptxemu.observers.filter.state import BULK_LOADED, FILTER_SLOT, WARP_SHIFT, Clock, Ledger


def ledger_of(state: WarpState) -> Ledger:
    return Ledger(jit.load(ledger_link(state), POINTER, invariant=True))


def ledger_link(state: WarpState) -> Value:
    return state.address_of("observer_state") + FILTER_SLOT * POINTER.size


def now_in(state: WarpState, *, is_global: bool) -> Now:
    ledger = ledger_of(state)
    clock = ledger.global_clock if is_global else ledger.shared_clock
    base = _time_of(state, clock) | (state.index << WARP_SHIFT)
    return Now(clock.start, clock.floor, clock.end, base, ledger.tick, is_global)


def start(ledger: Ledger, cluster: Cluster) -> None:
    """No other block sees its shared memory, so there it has all the times."""
    first = ledger.tick + cluster.index.to(U32) * ledger.span
    for clock, begin, end in (
        (ledger.shared_clock, ledger.tick, -ledger.tick),
        (ledger.global_clock, first, first + ledger.span),
    ):
        clock.start = clock.floor = clock.latest = begin
        clock.end, clock.warp_times = end, 0
    ledger.shared_clock.start = BULK_LOADED


def pass_barrier(ledger: Ledger) -> None:
    for clock in ledger.shared_clock, ledger.global_clock:
        with when((time := clock.latest + ledger.tick) < clock.end):
            clock.floor = clock.latest = time


@jit.routine
def pass_warp_barrier(state: WarpState) -> None:
    ledger = ledger_of(state)
    for clock in ledger.shared_clock, ledger.global_clock:
        with when((time := _time_of(state, clock) + ledger.tick) < clock.end):
            _warp_times(clock)[state.index] = time
            clock.latest = jit.maximum(clock.latest, time)


def _time_of(state: WarpState, clock: Clock) -> Value:
    return jit.maximum(_warp_times(clock)[state.index], clock.floor)


def _warp_times(clock: Clock) -> jit.Array:
    return jit.Array(clock.address_of("warp_times"), U32)
