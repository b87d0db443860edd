"""Bulk copies and TMA, between a block's own shared memory and global memory.

A load is stamped as if it were long done, but has a place in a table, which `tiles.py` consults at every access. It
lands, its mbarrier's phase completes, and a warp sees that. From then on that warp may touch it, and after the next
barrier anyone may. Its source must be bytes that are only read, and a store's destination bytes that nothing else
touches.
"""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import NULL, U8, U32, U64, Value, when, where
from ptxemu.machine.asynchronous import boxes
from ptxemu.machine.lanes import LANE, Lanes, for_each_value, lane_set
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.model.state import WARP_SIZE, Box, Transfer, WarpState
from ptxemu.model.tensor_maps import GRAIN
from ptxemu.observers.filter import clocks, global_memory, shared_memory, tiles
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.stamping import Manner
from ptxemu.observers.filter.state import BULK_LOADED, Deed, Ledger, Limits

# Loads


@jit.routine
def start_load(state: WarpState, limits: Limits, at: Lanes, sizes: Lanes, mask: Value) -> None:
    ledger = clocks.ledger_of(state)
    proxy = ledger.proxy
    _check_limits(limits, at, sizes, mask)
    with jit.for_each_bit(mask) as lane:
        low, high, place = at[lane], at[lane] + sizes[lane], jit.trailing_zeros(~proxy.loads)
        suspect_if(place == WARP_SIZE, "too many loads in flight")
        tiles.check_overwrite(state, low, high)
        tiles.set_stamps(ledger, low, high, BULK_LOADED)
        proxy.loads |= 1 << place
        proxy.load_starts = where(place == LANE, low, proxy.load_starts)
        proxy.load_ends = where(place == LANE, high, proxy.load_ends)


@jit.routine
def note_swizzle(state: WarpState, box: Box) -> None:
    start, end = box.shared_address, box.shared_address + box.footprint
    suspect_if((start > end) | (end > state.launch.shared_bytes), "a box outside shared memory")
    with jit.for_range(end, start=start, step=boxes.SHARED_ALIGNMENT) as offset:
        swizzles = tiles.swizzles_of(clocks.ledger_of(state))
        swizzles[offset // boxes.SHARED_ALIGNMENT] = jit.maximum(box.swizzle, GRAIN).to(U8)


def land(transfer: Transfer) -> None:
    proxy, state = clocks.ledger_of(transfer.issuer).proxy, transfer.issuer
    load = proxy.loads & lane_set(proxy.load_starts == _offset_of(state, transfer.destination))
    proxy.load_barriers = where(jit.from_bitmask(load), _offset_of(state, transfer.barrier), proxy.load_barriers)
    proxy.landed |= load


def complete_phase(state: WarpState, barrier: Value) -> None:
    proxy = clocks.ledger_of(state).proxy
    proxy.completed |= proxy.landed & lane_set(proxy.load_barriers == _offset_of(state, barrier))


@jit.routine
def see_phase(state: WarpState, lanes: Value, barriers: Lanes) -> None:
    proxy = clocks.ledger_of(state).proxy
    with for_each_value(barriers, lanes) as (barrier, alike):
        loads = proxy.completed & lane_set(proxy.load_barriers == _offset_of(state, barrier))
        proxy.seen |= loads
        tiles.tiles_of(state).loads_seen |= where(alike == state.threads, loads, 0)


@jit.routine
def pass_barrier(ledger: Ledger, warp_count: Value) -> None:
    proxy = ledger.proxy
    with when((seen := proxy.seen) != 0):
        proxy.loads &= ~seen
        proxy.landed &= ~seen
        proxy.completed &= ~seen
        proxy.seen = 0
        with jit.for_range(warp_count) as index:
            proxy.warps[index].loads_seen = 0


# Stores


@jit.routine
def start_store(state: WarpState, limits: Limits, at: Lanes, sizes: Lanes, mask: Value) -> None:
    own = tiles.tiles_of(state)
    _check_limits(limits, at, sizes, mask)
    with jit.for_each_bit(mask) as lane:
        own.stored |= tiles.read(state, at[lane], at[lane] + sizes[lane])
    own.storing |= mask
    own.uncommitted |= mask


def commit_stores(state: WarpState, lanes: Value) -> None:
    tiles.tiles_of(state).uncommitted &= ~lanes


def finish_stores(state: WarpState, lanes: Value) -> None:
    """The lanes wait for all their groups, at least to have read. A wait that leaves some pending frees nothing."""
    own = tiles.tiles_of(state)
    own.storing &= ~lanes | own.uncommitted
    with when(own.storing == 0):
        own.stored = 0


@jit.routine
def check_exit(state: WarpState, lanes: Value) -> None:
    suspect_if((lanes & tiles.tiles_of(state).storing) != 0, "an exit with a bulk store in flight")
    with when(state.block.live_warps == 1), jit.for_range(state.cluster.transfer_count) as index:
        suspect_if(state.cluster.transfers[index].barrier != NULL, "an exit with a bulk load in flight")


# Their ends in global memory


@jit.routine
def check_global(state: WarpState, at: Lanes, sizes: Lanes, mask: Value, deed: Deed, granule: int) -> None:
    with jit.for_each_bit(mask) as lane:
        _check_range(state, at[lane], sizes[lane], deed, granule)


@jit.routine
def check_box(state: WarpState, slot: Value, box: Box, deed: Deed, granule: int) -> None:
    region = region_of(state.launch, slot)
    with when(~global_memory.allows(state, slot, deed) | (box.limit != region.host_address + region.readable)):
        with boxes.for_each_row(box) as (row, start, stop, _), when(start < stop):
            suspect_if(box.limit != region.host_address + region.readable, "a box in another array than its tensor")
            offset = (row + start).view(U64) - region.host_address.view(U64)
            _check_range(state, (slot << SLOT_BITS) + offset, stop - start, deed, granule)


@jit.routine
def _check_range(state: WarpState, start: Value, size: Value, deed: Deed, granule: int) -> None:
    """A piece to each lane. A store would spill over from a part of one."""
    suspect_if((size % GRAIN != 0) & (not deed.reads), "a store of part of a piece")
    with jit.for_range(size, step=WARP_SIZE * GRAIN) as first:
        offsets = first + LANE * GRAIN
        manner = Manner(deed, GRAIN, granule, is_global=True)
        global_memory.check_anywhere(state, start + offsets.to(U64), lane_set(offsets < size), manner)


def _check_limits(limits: Limits, at: Lanes, sizes: Lanes, mask: Value) -> None:
    fits = shared_memory.holds(limits, at, sizes) & ((at | sizes) % GRAIN == 0) & (sizes != 0)
    suspect_if((mask & ~lane_set(fits)) != 0, "a bulk copy outside its variable")


def _offset_of(state: WarpState, pointer: Value) -> Value:
    return (pointer.view(U64) - state.block.shared.view(U64)).to(U32)
