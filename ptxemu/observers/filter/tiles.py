"""Shared memory as the async proxy sees it: the tiles that a `wgmma` or a bulk store reads.

Threads' writes reach it only through a proxy fence, so a block keeps the time up to which all have been fenced. And
stamps do not say who is reading a tile. Instead each warp has sets of the *chunks* of shared memory that its work may
be reading, and those stay *busy* until it has waited and a barrier has come. The registers of a `wgmma` are the
business of `runtime/accumulators.py`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.isa.tensor.descriptors import MatrixDescriptor
from ptxemu.jit import U8, U32, Value, Variable, when, where
from ptxemu.machine.asynchronous.boxes import SHARED_ALIGNMENT
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.model.state import WARP_SIZE, WarpState
from ptxemu.observers.filter import clocks, stamping
from ptxemu.observers.filter.doubt import suspect_if
from ptxemu.observers.filter.shared_memory import holds
from ptxemu.observers.filter.state import (
    GROUPS_IN_FLIGHT,
    STAMPS_AT_ONCE,
    UNDEFINED,
    Ledger,
    ProxyLedger,
    WarpTiles,
)

_CHUNK_BYTES = 256  # A set of chunks is a vector of 32 words, which is enough for any block's shared memory.


def start_block(ledger: Ledger, warp_count: Value) -> None:
    with when(ledger.proxy.pointer != jit.NULL):
        jit.clear(ledger.proxy.pointer, ProxyLedger.ctype.warps.offset + warp_count * WarpTiles.SIZE)
        ledger.proxy.writes_fenced = ledger.proxy.all_fenced = ledger.shared_clock.floor


def tiles_of(state: WarpState) -> WarpTiles:
    return clocks.ledger_of(state).proxy.warps[state.index]


# What the async proxy does


@jit.routine
def multiply(state: WarpState, descriptor: Value, low: Value, high: Value) -> None:
    """All the bytes that the warp's `wgmma` reads lie between two addresses."""
    ledger, queue = clocks.ledger_of(state), state.multiplications
    fields = MatrixDescriptor.of(descriptor.to(U32), (descriptor >> 32).to(U32))
    suspect_if((high > state.launch.shared_bytes) | (low >= high), "a tile outside shared memory")
    with jit.for_range(ledger.shared_variable_count) as index:
        variable = ledger.shared_variables[index]
        suspect_if(holds(variable, fields.start, 1) & ~holds(variable, low, high - low), "a tile past its variable")
    swizzle = swizzles_of(ledger)[fields.start // SHARED_ALIGNMENT].to(U32)
    suspect_if((swizzle != 0) & (swizzle != (1 << fields.width_bits)), "a tile that TMA swizzled otherwise")

    suspect_if(queue.committed - queue.awaited >= GROUPS_IN_FLIGHT, "too many groups of products in flight")
    tiles_of(state).groups[queue.committed % GROUPS_IN_FLIGHT].chunks |= read(state, low, high)


@jit.routine
def read(state: WarpState, low: Value, high: Value) -> Lanes:
    """Returns the chunks, which the caller must keep busy."""
    ledger, own = clocks.ledger_of(state), tiles_of(state)
    fenced = jit.maximum(ledger.proxy.writes_fenced, own.fenced)
    _check_arrived(state, low, high)
    with for_each_strip(ledger, low, high) as (_, stamps, is_inside):
        suspect_if(jit.any_of(is_inside & (stamps >= fenced)), "a tile that is not settled and fenced")
    ledger.proxy.busy |= (chunks := _chunks_of(low, high))
    return chunks


def check_overwrite(state: WarpState, low: Value, high: Value) -> None:
    """Even a thread's read must have been through a fence."""
    ledger = clocks.ledger_of(state)
    suspect_if(jit.any_of((ledger.proxy.busy & _chunks_of(low, high)) != 0), "a copy onto a tile that is in use")
    suspect_if(_loads_within(ledger.proxy, low, high) != 0, "a copy onto another")
    fenced = jit.maximum(ledger.proxy.all_fenced, tiles_of(state).fenced)
    with for_each_strip(ledger, low, high) as (_, stamps, is_inside):
        is_recent = (stamps >= fenced) & (stamps != UNDEFINED)
        suspect_if(jit.any_of(is_inside & is_recent), "a copy onto what is not settled and fenced")


@jit.routine
def finish_groups(state: WarpState, pending: Value) -> None:
    queue, own = state.multiplications, tiles_of(state)
    with when(queue.committed > pending), jit.for_range(queue.committed - pending, start=queue.awaited) as group:
        own.groups[group % GROUPS_IN_FLIGHT].chunks = 0


# What threads do


@jit.routine
def check_read(state: WarpState, at: Lanes, mask: Value, size: int) -> None:
    proxy = clocks.ledger_of(state).proxy
    proxy.readers |= (mask != 0).to(U32) << state.index
    with when((mask != 0) & (proxy.loads != 0)):
        at = where(jit.from_bitmask(mask), at, at[jit.trailing_zeros(mask)])
        _check_arrived(state, jit.reduce("min", at), jit.reduce("max", at) + size)


@jit.routine
def check_write(state: WarpState, at: Lanes, mask: Value, size: int) -> None:
    """Of shared memory, by a thread or a `cp.async`."""
    check_read(state, at, mask, size)
    busy = clocks.ledger_of(state).proxy.busy
    for chunk in at // _CHUNK_BYTES, (at + (size - 1)) // _CHUNK_BYTES:
        is_busy = ((jit.permute(busy, chunk // U32.bits) >> (chunk % U32.bits)) & 1) != 0
        suspect_if((mask & lane_set(is_busy)) != 0, "a write to a tile that is in use")
    with when(mask != 0):
        note_write(state)


def note_write(state: WarpState) -> None:
    clocks.ledger_of(state).proxy.writers |= 1 << state.index


def fence(state: WarpState, lanes: Value) -> None:
    """A proxy fence covers all that was settled, and what its own threads have done."""
    ledger = clocks.ledger_of(state)
    with when(lanes == state.threads):
        tiles_of(state).fenced = ledger.shared_clock.floor
        ledger.proxy.writers &= ~(1 << state.index)
        ledger.proxy.readers &= ~(1 << state.index)
        ledger.proxy.has_fence = True


@jit.routine
def pass_barrier(ledger: Ledger, warp_count: Value, old_floor: Value) -> None:
    """The clocks have moved on."""
    proxy = ledger.proxy

    def advanced(fenced: Value, unfenced_warps: Value) -> Value:
        furthest = where(unfenced_warps == 0, ledger.shared_clock.floor, old_floor)
        return where(proxy.has_fence | (fenced == old_floor), furthest, fenced)

    proxy.all_fenced = advanced(proxy.all_fenced, proxy.readers | proxy.writers)
    proxy.writes_fenced = advanced(proxy.writes_fenced, proxy.writers)
    proxy.has_fence, proxy.readers, proxy.writers = False, 0, 0
    with when(jit.any_of(proxy.busy != 0)):
        busy = Variable(jit.constant(0, U32, WARP_SIZE))
        with jit.for_range(warp_count) as index:
            busy.value |= proxy.warps[index].stored
            for group in range(GROUPS_IN_FLIGHT):
                busy.value |= proxy.warps[index].groups[group].chunks
        proxy.busy = busy.value


@contextmanager
def for_each_strip(ledger: Ledger, low: Value, high: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Of the stamps of a range of whole granules: where some are, what they are, and which are in the range."""
    shift = jit.trailing_zeros(ledger.shared_granule)
    with jit.for_range(stop := high >> shift, start=low >> shift, step=STAMPS_AT_ONCE) as index:
        place = stamping.stamp_at(ledger.shared_stamps, index, 1)
        yield place, jit.load(place, U32, STAMPS_AT_ONCE), index + jit.iota(STAMPS_AT_ONCE) < stop


def set_stamps(ledger: Ledger, low: Value, high: Value, stamp: Value | int) -> None:
    with for_each_strip(ledger, low, high) as (place, stamps, is_inside):
        jit.store(place, where(is_inside, stamp, stamps))


def swizzles_of(ledger: Ledger) -> jit.Array:
    return jit.Array(ledger.proxy.address_of("swizzles"), U8)


def _check_arrived(state: WarpState, low: Value, high: Value) -> None:
    unseen = _loads_within(clocks.ledger_of(state).proxy, low, high) & ~tiles_of(state).loads_seen
    suspect_if(unseen != 0, "a bulk load that the warp has not waited for")


def _loads_within(proxy: ProxyLedger, low: Value, high: Value) -> Value:
    return proxy.loads & lane_set((proxy.load_starts < high) & (proxy.load_ends > low))


def _chunks_of(low: Value, high: Value) -> Lanes:
    def below(chunk: Value) -> Lanes:
        return (jit.constant(1, U32) << jit.clamp((chunk - LANE * U32.bits).signed, 0, U32.bits)) - 1

    return below(jit.divide_up(high, _CHUNK_BYTES)) & ~below(low // _CHUNK_BYTES)
