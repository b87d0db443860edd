"""Local memory cannot race, so it needs no stamps. For each byte, a warp keeps the lanes that have written it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U32, Value, Variable, when, where
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.model.state import Callee, Cluster, Frame, WarpState
from ptxemu.observers.filter import clocks
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.shared_memory import holds
from ptxemu.observers.filter.state import Ledger, SiteLimits


def start_block(ledger: Ledger, cluster: Cluster) -> None:
    with when(ledger.local_reach != 0), jit.for_range(cluster.warp_count) as index:
        jit.clear(ledger.local_lanes + index * cluster.launch.local_bytes * U32.size, ledger.local_reach * U32.size)
    ledger.local_reach = 0


@jit.routine
def start_frame(state: WarpState, lanes: Value, frame: Frame, callee: Callee, result_bytes: Value) -> None:
    """Of all that a function has on the stack, only its arguments are defined."""
    with for_each_value(frame.locals, lanes) as (base, alike):
        written = jit.Array(_lanes_at(state, base), U32)
        for start, stop in (0, result_bytes), (callee.argument_bytes, callee.local_bytes):
            with jit.for_range(stop, start=start) as byte:
                written[byte] &= ~alike


@jit.routine
def check(state: WarpState, frame: Frame, site: SiteLimits, at: Lanes, mask: Value, size: int, is_store: bool) -> None:
    _check_limits(state, frame, site, at, mask, size)
    with _for_each_address(at, mask) as (address, lanes):
        written = jit.load(place := _lanes_at(state, address), U32, size)
        if is_store:
            jit.store(place, written | lanes)
            _reach(state, address + size)
        else:
            suspect_if(jit.any_of((lanes & ~written) != 0), "a read of local memory that is undefined")


@jit.routine
def copy(
    state: WarpState, frame: Frame, site: SiteLimits, destination: Lanes, source: Lanes, size: Value, mask: Value
) -> None:
    """An argument or a result is passed. It may be a struct with padding, which stays undefined."""
    _check_limits(state, frame, site, destination, mask, size)
    _check_window(state, source, mask, size)
    with _for_each_address(destination, mask) as (target, going), _for_each_address(source, going) as (origin, lanes):
        suspect_if((target < origin + size) & (origin < target + size), "a parameter that is passed onto itself")
        into, out_of = (jit.Array(_lanes_at(state, each), U32) for each in (target, origin))
        with jit.for_range(size) as byte:
            into[byte] = (into[byte] & ~lanes) | (out_of[byte] & lanes)
        _reach(state, target + size)


def _check_limits(state: WarpState, frame: Frame, site: SiteLimits, at: Lanes, mask: Value, size: Value | int) -> None:
    _check_window(state, at, mask, size)
    with when(site.is_local):
        owner = Variable(frame.pointer)
        with jit.for_range(site.depth):
            suspect_if(owner.value == state.kernel_frame.pointer, "a pointer to a frame that is not there")
            owner.value = Frame(owner.value).caller.pointer
        inside = holds(site.local, at - Frame(owner.value).locals, size)
        suspect_if((mask & ~lane_set(inside)) != 0, "an overrun of a local variable")


def _check_window(state: WarpState, at: Lanes, mask: Value, size: Value | int) -> None:
    window = state.launch.local_bytes
    suspect_if((mask & ~lane_set((at <= window - size) & (window >= size))) != 0, "an access outside local memory")


@contextmanager
def _for_each_address(at: Lanes, mask: Value) -> Iterator[tuple[Value, Value]]:
    if at.count == 1:
        with when(mask != 0):
            yield at, mask
    else:
        with for_each_value(at, mask) as found:
            yield found


def _lanes_at(state: WarpState, address: Value) -> Value:
    return clocks.ledger_of(state).local_lanes + (state.index * state.launch.local_bytes + address) * U32.size


def _reach(state: WarpState, end: Value) -> None:
    ledger = clocks.ledger_of(state)
    ledger.local_reach = where(end > ledger.local_reach, end, ledger.local_reach)
