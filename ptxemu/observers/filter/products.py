"""The tiles that a `wgmma` reads. They must have been through a proxy fence, and stay as they are until it is done.

Stamps do not say who is reading them. Instead each group of products has a set of the *chunks* of shared memory that it
may read, and those stay *busy* until their warp has waited and a barrier has come. Its registers are the business of
`runtime/accumulators.py`.
"""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import U32, Value, Variable, when, where
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.model.state import WARP_SIZE, WarpState
from ptxemu.observers.filter import clocks, stamping
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.shared_memory import holds
from ptxemu.observers.filter.state import GROUPS_IN_FLIGHT, STAMPS_AT_ONCE, Ledger, ProductLedger, WarpProducts

_CHUNK_BYTES = 256  # A set of chunks is a vector of 32 words, which is enough for any block's shared memory.


def start_block(ledger: Ledger, warp_count: Value) -> None:
    with when(ledger.products.pointer != jit.NULL):
        jit.clear(ledger.products.pointer, ProductLedger.ctype.warps.offset + warp_count * WarpProducts.SIZE)
        ledger.products.fenced = ledger.shared_clock.floor


@jit.routine
def read_tile(state: WarpState, start: Value, low: Value, high: Value) -> None:
    """The descriptor has this `start`, and all the bytes that the warp reads lie between the other two."""
    ledger, own, queue = clocks.ledger_of(state), _own(state), state.multiplications
    suspect_if((high > state.launch.shared_bytes) | (low >= high), "a tile outside shared memory")
    with jit.for_range(ledger.shared_variable_count) as index:
        variable = ledger.shared_variables[index]
        suspect_if(holds(variable, start, 1) & ~holds(variable, low, high - low), "a tile that overruns its variable")

    shift, newest = jit.trailing_zeros(ledger.shared_granule), Variable(jit.constant(0, U32, STAMPS_AT_ONCE))
    with jit.for_range(stop := high >> shift, start=low >> shift, step=STAMPS_AT_ONCE) as index:
        some = jit.load(stamping.stamp_at(ledger.shared_stamps, index, 1), U32, STAMPS_AT_ONCE)
        newest.value = jit.maximum(newest.value, where(index + jit.iota(STAMPS_AT_ONCE) < stop, some, 0))
    fenced = jit.maximum(ledger.products.fenced, own.fenced)
    suspect_if(jit.any_of(newest.value >= fenced), "a tile that is not written, settled and fenced")

    suspect_if(queue.committed - queue.awaited >= GROUPS_IN_FLIGHT, "too many groups of products in flight")
    first, stop = (_chunks_below(each) for each in (low // _CHUNK_BYTES, jit.divide_up(high, _CHUNK_BYTES)))
    own.groups[queue.committed % GROUPS_IN_FLIGHT].chunks |= stop & ~first
    ledger.products.busy |= stop & ~first


@jit.routine
def check_write(state: WarpState, at: Lanes, mask: Value, size: int) -> None:
    """Of shared memory, by a thread or a `cp.async`."""
    busy = clocks.ledger_of(state).products.busy
    for chunk in at // _CHUNK_BYTES, (at + (size - 1)) // _CHUNK_BYTES:
        is_busy = ((jit.permute(busy, chunk // U32.bits) >> (chunk % U32.bits)) & 1) != 0
        suspect_if((mask & lane_set(is_busy)) != 0, "a write to a tile that a product may be reading")
    with when(mask != 0):
        note_write(state)


def note_write(state: WarpState) -> None:
    clocks.ledger_of(state).products.unfenced_warps |= 1 << state.index


def fence(state: WarpState, lanes: Value) -> None:
    """A proxy fence covers all that was settled, and its own threads' writes."""
    ledger = clocks.ledger_of(state)
    with when(lanes == state.threads):
        _own(state).fenced = ledger.shared_clock.floor
        ledger.products.unfenced_warps &= ~(1 << state.index)
        ledger.products.has_fence = True


@jit.routine
def finish_groups(state: WarpState, pending: Value) -> None:
    queue, own = state.multiplications, _own(state)
    with when(queue.committed > pending), jit.for_range(queue.committed - pending, start=queue.awaited) as group:
        own.groups[group % GROUPS_IN_FLIGHT].chunks = 0


@jit.routine
def pass_barrier(ledger: Ledger, warp_count: Value, old_floor: Value) -> None:
    """The clocks have moved on."""
    products = ledger.products
    with when(products.has_fence | (products.fenced == old_floor)):
        products.fenced = where(products.unfenced_warps == 0, ledger.shared_clock.floor, old_floor)
    products.has_fence, products.unfenced_warps = False, 0
    with when(jit.any_of(products.busy != 0)):
        busy = Variable(jit.constant(0, U32, WARP_SIZE))
        with jit.for_range(warp_count) as index:
            for group in range(GROUPS_IN_FLIGHT):
                busy.value |= products.warps[index].groups[group].chunks
        products.busy = busy.value


def _own(state: WarpState) -> WarpProducts:
    return clocks.ledger_of(state).products.warps[state.index]


def _chunks_below(chunk: Value) -> Lanes:
    count = jit.clamp((chunk - LANE * U32.bits).signed, 0, U32.bits)
    return (jit.constant(1, U32) << count) - 1
