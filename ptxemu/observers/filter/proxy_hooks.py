"""The hooks of a program that uses the async proxy. Threads' accesses, fences and barriers then have more to do."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from ptxemu import jit
from ptxemu.jit import U32, Value
from ptxemu.machine.hooks import Hooks, Intent, WatchedWarp
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import WEAK, Ordering, Queue, Use
from ptxemu.model.program import Flow
from ptxemu.model.spaces import CONST_SLOT, PARAM_SLOT, SHARED_SLOT, SLOT_BITS, WINDOW_BASES, Address, Space
from ptxemu.model.state import WARP_SIZE, Block, Box, Transfer, WarpState
from ptxemu.observers.filter import clocks, convergence, mbarriers, tiles, transfers
from ptxemu.observers.filter.accesses import site_of
from ptxemu.observers.filter.doubt import suspect, suspect_if
from ptxemu.observers.filter.hooks import BarrierHooks, LightHooks
from ptxemu.observers.filter.state import Deed


class ProductHooks(LightHooks):
    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        for descriptor in (each for each in arguments.values() if isinstance(each, Value) and each.type.bits == 64):
            convergence.check_uniform(warp, descriptor)

    @classmethod
    def tile_spanned(cls, warp: WatchedWarp, descriptor: Value, low: Value, high: Value) -> None:
        tiles.multiply(warp.state, descriptor, low, high)

    @classmethod
    def groups_awaited(cls, warp: WatchedWarp, queue: Queue, pending: int) -> None:
        tiles.finish_groups(warp.state, jit.constant(pending, U32))


class MbarrierHooks(LightHooks):
    """The groups of bulk stores are tracked with these too."""

    @classmethod
    def addressing(cls, warp: WatchedWarp, intent: Intent) -> None:
        state, limits, at = warp.state, site_of(warp).shared, _offsets_of(intent.address)
        if Act.INITIALIZES in warp.form.acts:
            mbarriers.begin(state, limits, at, intent.mask)
        else:
            mbarriers.use(state, limits, at, intent.mask, intent.use is Use.STORE)

    @classmethod
    def phase_completed(cls, state: WarpState, barrier: Value) -> None:
        transfers.complete_phase(state, barrier)

    @classmethod
    def phase_seen(cls, warp: WatchedWarp, lanes: Value, barriers: Value, ordering: Ordering) -> None:
        if ordering.semantics == "acquire":
            transfers.see_phase(warp.state, lanes, barriers)

    @classmethod
    def group_committed(cls, warp: WatchedWarp, queue: Queue) -> None:
        transfers.commit_stores(warp.state, warp.mask)

    @classmethod
    def groups_awaited(cls, warp: WatchedWarp, queue: Queue, pending: int) -> None:
        if pending == 0:
            transfers.finish_stores(warp.state, warp.mask)


@functools.cache
def transfer_hooks(granule: int) -> type[Hooks]:
    class TransferHooks(LightHooks):
        @classmethod
        def addressing(cls, warp: WatchedWarp, intent: Intent) -> None:
            _check_transfer(warp, intent, granule)

        @classmethod
        def box_accessed(cls, warp: WatchedWarp, tensor: Value, box: Box, use: Use) -> None:
            transfers.check_box(warp.state, tensor >> SLOT_BITS, box, _deed_of(use), granule)
            if use is Use.LOAD:
                transfers.note_swizzle(warp.state, box)

        @classmethod
        def transfer_landed(cls, transfer: Transfer) -> None:
            transfers.land(transfer)

        @classmethod
        def phase_completed(cls, state: WarpState, barrier: Value) -> None:
            transfers.complete_phase(state, barrier)

    return TransferHooks


class BesideProxyHooks(LightHooks):
    """For threads' accesses, waits for `cp.async`, and fences."""

    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        if (fence := warp.form.fence) and fence.proxy == "async" and fence.space is not Space.GLOBAL:
            tiles.fence(warp.state, warp.mask)

    @classmethod
    def addressing(cls, warp: WatchedWarp, intent: Intent) -> None:
        (space, at), lanes = intent.address, intent.mask
        if space is Space.GENERIC:
            lanes &= lane_set((at >> SLOT_BITS) == SHARED_SLOT)
        if space in (Space.SHARED, Space.CLUSTER, Space.GENERIC):
            assert isinstance(intent.size, int)
            check = tiles.check_read if intent.use is Use.LOAD else tiles.check_write
            check(warp.state, _offsets_of(intent.address), lanes, intent.size)

    @classmethod
    def awaiting_copies(cls, warp: WatchedWarp, pending: Value) -> None:
        tiles.note_write(warp.state)


class ProxyBarrierHooks(BarrierHooks):
    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        super().executing(warp, arguments)
        if warp.form.flow is Flow.EXIT:
            transfers.check_exit(warp.state, warp.mask)

    @classmethod
    def barrier_opened(cls, block: Block, number: Value) -> None:
        ledger, warp_count = clocks.ledger_of(block.warps), block.warps.cluster.warp_count
        old_floor = ledger.shared_clock.floor
        super().barrier_opened(block, number)
        tiles.pass_barrier(ledger, warp_count, old_floor)
        transfers.pass_barrier(ledger, warp_count)


def _check_transfer(warp: WatchedWarp, intent: Intent, granule: int) -> None:
    """It announces its map, its two ends and its mbarrier. Only the ends have sizes that are known as it runs."""
    state, (space, at), size, use, mask = warp.state, intent.address, intent.size, intent.use, intent.mask
    is_load = warp.form.queue is None
    if intent.ordering is not WEAK:
        mbarriers.use(state, clocks.ledger_of(state).whole_shared, _offsets_of(intent.address), mask, False)
    elif isinstance(size, int):
        _check_map(intent)
    elif use is Use.ATOMIC:
        suspect("a bulk reduction")
    elif space is Space.GLOBAL:
        transfers.check_global(state, at.broadcast(WARP_SIZE), size.broadcast(WARP_SIZE), mask, _deed_of(use), granule)
    elif is_load == (use is Use.STORE):
        start = transfers.start_load if is_load else transfers.start_store
        start(state, site_of(warp).shared, _offsets_of(intent.address), size.broadcast(WARP_SIZE), mask)
    else:
        suspect("a bulk copy within shared memory")


def _check_map(intent: Intent) -> None:
    """One that could be edited needs fences of its own."""
    space, at = intent.address
    if space not in (Space.PARAM, Space.CONST):
        is_fixed = lane_set(((at >> SLOT_BITS) == PARAM_SLOT) | ((at >> SLOT_BITS) == CONST_SLOT))
        suspect_if((intent.mask & ~is_fixed) != 0, "a tensor map outside the parameters")


def _deed_of(use: Use) -> Deed:
    if use is Use.ATOMIC:
        suspect("a bulk reduction")
    return Deed.LATE_READ if use is Use.LOAD else Deed.BULK_WRITE


def _offsets_of(address: Address) -> Lanes:
    at = address.value - WINDOW_BASES[Space.SHARED] if address.space is Space.GENERIC else address.value
    return at.to(U32).broadcast(WARP_SIZE)
