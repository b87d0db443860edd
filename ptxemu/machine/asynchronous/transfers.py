"""A cluster's queue of work that goes on behind its threads' backs: bulk copies, TMA, `st.async` and the like.

A transfer reports to an mbarrier, or belongs to its thread's bulk group. It lands only when somebody waits for that,
when the queue is full, or when the cluster can get no further without it. So a missing wait reads stale data.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import BOOL, NULL, S64, U16, U32, Value, Variable, otherwise, when
from ptxemu.machine.asynchronous import copies, mbarriers, queues
from ptxemu.machine.asynchronous.mbarriers import Change
from ptxemu.machine.hooks import HookSet, following_landings
from ptxemu.machine.warp import Warp
from ptxemu.model.state import STAGING_BYTES, TRANSFER_QUEUE_LENGTH, Cluster, Transfer, WarpState
from ptxemu.model.tensor_maps import GRAIN
from ptxemu.model.traits import Trait
from ptxemu.model.unwritten import UNWRITTEN

Move = Callable[[Transfer], None]
"""Emits what one kind of transfer does to memory."""


def issue(warp: Warp, lanes: Value, move: Move, size: Value | int, barrier: Value = NULL) -> Transfer:
    """Queue a transfer of `size` bytes for some lanes, usually one. The caller fills in what `move` needs."""
    warp.traits.add(Trait.TRANSFERS)
    cluster = warp.cluster
    with when(cluster.transfer_count == TRANSFER_QUEUE_LENGTH, unlikely=True):
        land_all(cluster)
    transfer = cluster.transfers[cluster.transfer_count]
    cluster.transfer_count += 1
    transfer.land = jit.pointer_to(_landing(move, warp.hooks))  # type: ignore[arg-type]
    transfer.issuer, transfer.lanes, transfer.pc = warp.state, lanes, warp.step.pc
    transfer.barrier, transfer.group = barrier, warp.state.bulk_group[jit.trailing_zeros(lanes)]
    transfer.size = transfer.source_size = size
    transfer.source, transfer.combine, transfer.staged = NULL, NULL, False
    for hook in warp.hooks:
        hook.transfer_issued(warp, transfer)
    return transfer


@functools.cache
def _landing(move: Move, hooks: HookSet) -> jit.Compiled:
    def land(transfer: Transfer) -> None:
        for hook in following_landings(hooks):
            hook.transfer_moving(transfer, move)
        if move is finish_copies:
            finish_copies(transfer, hooks)
        else:
            move(transfer)
        for hook in following_landings(hooks):
            hook.transfer_moved(transfer, move)
        # A kernel may invalidate a barrier and end, with no interest in the copies that were still under way.
        with when(transfer.barrier != NULL), when(mbarriers.read(transfer.barrier).is_valid):
            for hook in hooks:
                hook.transfer_landed(transfer)
            change = Change(arrivals=1) if move is finish_copies else Change(bytes=-transfer.size.signed)
            with jit.for_each_bit(transfer.lanes) as lane:
                mbarriers.update(transfer.issuer, lane, transfer.pc, transfer.barrier, change, hooks)

    return jit.draft(land, [Transfer], optimize=True).compile()


# The kinds of transfer. Those of TMA are in `boxes.py`.


def move_bytes(transfer: Transfer) -> None:
    deliver(transfer, transfer.destination, transfer.source, transfer.source_size)


def move_trimmed(transfer: Transfer) -> None:
    with jit.for_range(transfer.size, step=U16.size) as at:
        jit.store(transfer.destination + (at.to(S64) - transfer.skipped.to(S64)), jit.constant(UNWRITTEN, U16))
    move_bytes(transfer)


def move_masked(transfer: Transfer) -> None:
    with for_each_masked_run(transfer.byte_mask, transfer.size) as (at, length):
        jit.copy(transfer.destination + at, transfer.source + at, length)


@contextmanager
def for_each_masked_run(mask: Value, size: Value) -> Iterator[tuple[Value, Value]]:
    """The offset and the length of each run of bytes that a mask, repeated every 16, lets through."""
    with jit.for_range(size, step=GRAIN) as piece, jit.for_each_bit(mask & ~(mask << 1)) as first:
        yield piece + first, jit.trailing_zeros(~(mask >> first))


def move_payload(transfer: Transfer) -> None:
    deliver(transfer, transfer.destination, transfer.address_of("payload"), transfer.size)


def finish_copies(transfer: Transfer, hooks: HookSet = ()) -> None:
    """Its lanes' earlier `cp.async` copies land, and then each lane arrives at the barrier."""
    copies.land_earlier(transfer.issuer, transfer.lanes, transfer.copies_issued, hooks)


def deliver(transfer: Transfer, destination: Value, source: Value, size: Value) -> None:
    with when(transfer.combine == NULL):
        jit.copy(destination, source, size)
    with otherwise():
        jit.call_pointer(transfer.combine, None, destination, source, size)


# The ways of waiting


@jit.routine
def land_until_complete(cluster: Cluster, barrier: Value) -> None:
    """Land the transfers that report to a barrier, oldest first, but none after its phase is complete."""
    parity = mbarriers.read(barrier).parity
    _land_those(cluster, lambda transfer: (transfer.barrier == barrier) & (mbarriers.read(barrier).parity == parity))


def commit_group(warp: Warp) -> None:
    warp.state.bulk_group += warp.executing.to(U32)


@jit.routine
def wait_groups(state: WarpState, lanes: Value, pending: Value) -> None:
    """Land each lane's committed groups, but for the newest `pending`."""
    _land_those(state.cluster, lambda transfer: _is_awaited(transfer, state, lanes, pending))


@jit.routine
def wait_groups_read(state: WarpState, lanes: Value, pending: Value, hooks: HookSet) -> None:
    """Those groups read their sources, which may then be reused. What they read stays on its way."""
    cluster = state.cluster
    with jit.forever() as attempts:
        with jit.for_range(cluster.transfer_count) as index:
            transfer = cluster.transfers[index]
            with when(_is_awaited(transfer, state, lanes, pending) & ~transfer.staged):
                full = cluster.staged_bytes + transfer.source_size > STAGING_BYTES
                with when(full):
                    _land_those(cluster, lambda each: each.staged)
                attempts.continue_if(full)
                staged = cluster.staging + cluster.staged_bytes
                for hook in hooks:
                    hook.transfer_staging(transfer, staged)
                jit.copy(staged, transfer.source, transfer.source_size)
                transfer.source, transfer.staged = staged, True
                cluster.staged_bytes += transfer.source_size
        attempts.exit()


@jit.routine
def land_all(cluster: Cluster) -> None:
    _land_those(cluster, lambda _: jit.constant(True, BOOL))


def _is_awaited(transfer: Transfer, state: WarpState, lanes: Value, pending: Value) -> Value:
    mine = (transfer.barrier == NULL) & (transfer.issuer.pointer == state.pointer) & ((transfer.lanes & lanes) != 0)
    return mine & queues.is_awaited(transfer.group, state.bulk_group[jit.trailing_zeros(transfer.lanes)], pending)


def _land_those(cluster: Cluster, is_due: Callable[[Transfer], Value]) -> None:
    staging_in_use = Variable(jit.constant(False, BOOL))

    def land_if_due(transfer: Transfer) -> Value:
        due = is_due(transfer)
        with when(due):
            jit.call_pointer(transfer.land, None, transfer)
        staging_in_use.value |= ~due & transfer.staged
        return ~due

    cluster.transfer_count = queues.sweep(cluster.transfers, cluster.transfer_count, land_if_due)
    cluster.staged_bytes = jit.where(staging_in_use.value, cluster.staged_bytes, 0)
