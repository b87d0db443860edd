"""An mbarrier orders nothing here but the bulk loads that report to it, which `transfers.py` follows.

While it lives, its bytes are nobody's, and the stamp that they would have is kept in a table. Every operation on it
counts as an atomic.
"""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.model.mbarrier_bits import MBARRIER_BYTES
from ptxemu.model.state import WarpState
from ptxemu.observers.filter import clocks, shared_memory, stamps, tiles
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.state import IN_FLIGHT, Deed, Limits, ProxyLedger


@jit.routine
def begin(state: WarpState, limits: Limits, at: Lanes, mask: Value) -> None:
    ledger, now = clocks.ledger_of(state), clocks.now_in(state, is_global=False)
    _check_limits(limits, at, mask)
    tiles.check_write(state, at, mask, MBARRIER_BYTES)
    with jit.for_each_bit(mask) as lane:
        low, high = at[lane], at[lane] + MBARRIER_BYTES
        with tiles.for_each_strip(ledger, low, high) as (_, old, is_inside):
            ruling = stamps.judge(Deed.WRITE, old, now, lane, jit.constant(False, BOOL))
            suspect_if(jit.any_of(is_inside & ~ruling.is_harmless), "an mbarrier in bytes that are in use")
        tiles.set_stamps(ledger, low, high, IN_FLIGHT)
        place = _place_of(ledger.proxy, jit.constant(0, U32))
        _column(ledger.proxy, "mbarriers")[place] = low
        _column(ledger.proxy, "mbarrier_stamps")[place] = stamps.of_write(now, lane)


@jit.routine
def use(state: WarpState, limits: Limits, at: Lanes, mask: Value, ends_it: bool) -> None:
    ledger, now = clocks.ledger_of(state), clocks.now_in(state, is_global=False)
    proxy, deed = ledger.proxy, Deed.WRITE if ends_it else Deed.BLOCK_UPDATE
    _check_limits(limits, at, mask)
    with for_each_value(at, mask) as (address, lanes):
        place, kept = _place_of(proxy, address), _column(proxy, "mbarrier_stamps")
        ruling = stamps.judge(deed, kept[place], now, jit.trailing_zeros(lanes), (lanes & (lanes - 1)) != 0)
        suspect_if(~ruling.is_harmless, "a race on an mbarrier")
        kept[place] = ruling.stamp
        if ends_it:
            is_ours = lane_set(proxy.load_barriers == address) | ~proxy.landed
            suspect_if((proxy.loads & is_ours) != 0, "an mbarrier that may be in use")
            _column(proxy, "mbarriers")[place] = 0
            tiles.set_stamps(ledger, address, address + MBARRIER_BYTES, ruling.stamp)
            tiles.note_write(state)


def _check_limits(limits: Limits, at: Lanes, mask: Value) -> None:
    fits = shared_memory.holds(limits, at, MBARRIER_BYTES) & (at % MBARRIER_BYTES == 0) & (at != 0)
    suspect_if((mask & ~lane_set(fits)) != 0, "an mbarrier outside its variable")


def _place_of(proxy: ProxyLedger, address: Value) -> Value:
    """A vacant place has the address 0."""
    found = lane_set(proxy.mbarriers == address)
    suspect_if(found == 0, "an mbarrier that does not live, or too many that do")
    return jit.trailing_zeros(found)


def _column(proxy: ProxyLedger, name: str) -> jit.Array:
    return jit.Array(proxy.address_of(name), U32)
