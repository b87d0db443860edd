"""Where a transfer into shared memory goes: to one block of the cluster or, as a multicast, to several."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import Value
from ptxemu.machine.asynchronous import mbarriers, transfers
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access, cluster_memory
from ptxemu.machine.warp import Warp
from ptxemu.model.memory_model import Ordering, Use
from ptxemu.model.spaces import Address, Space
from ptxemu.model.state import Transfer
from ptxemu.runtime import faults

_AT_BARRIER = Ordering("relaxed", "cluster")


class Receiver(NamedTuple):
    """Where a lane sends data: `size` bytes at `destination`, to be counted at `barrier` in the same block.

    If it `is_paired`, the barrier may be in the other block of that one's pair.
    """

    destination: Address
    barrier: Address
    size: Lanes
    alignment: int
    is_paired: bool = False


@contextmanager
def for_each_transfer(
    warp: Warp, receiver: Receiver, move: transfers.Move, multicast: Lanes | None = None, use: Use = Use.STORE
) -> Iterator[tuple[Value, Transfer]]:
    """Issue each lane's transfer, and yield the lane with it. Under `multicast` there is one for each block named."""
    destination = cluster_memory.in_shared(warp, receiver.destination, remote=True)
    barrier = cluster_memory.in_shared(warp, receiver.barrier, remote=True)
    if multicast is None:
        ranks = cluster_memory.rank_of(warp, destination), cluster_memory.rank_of(warp, barrier)
        message = "the data goes to the block of rank {}, but its mbarrier is in the block of rank {}"
        warp.fault_if((ranks[0] ^ ranks[1]) > int(receiver.is_paired), faults.invalid_operand, message, *ranks)
        with _issue_each(warp, warp.mask, receiver._replace(destination=destination, barrier=barrier), move, use) as it:
            yield it
        return
    with cluster_memory.for_each_receiver(warp, multicast) as (rank, lanes):
        counter = (rank & ~1) | (cluster_memory.rank_of(warp, barrier) & 1) if receiver.is_paired else rank
        there = receiver._replace(
            destination=Address(Space.CLUSTER, cluster_memory.in_block(destination.value, rank)),
            barrier=Address(Space.CLUSTER, cluster_memory.in_block(barrier.value, counter)),
        )
        with _issue_each(warp, lanes, there, move, use) as it:
            yield it


@contextmanager
def _issue_each(
    warp: Warp, lanes: Value, receiver: Receiver, move: transfers.Move, use: Use
) -> Iterator[tuple[Value, Transfer]]:
    size = receiver.size
    destinations = access.locate(warp, receiver.destination, size, use, alignment=receiver.alignment, mask=lanes)
    barriers = mbarriers.locate(warp, receiver.barrier, Use.ATOMIC, _AT_BARRIER, remote=True, mask=lanes)
    with jit.for_each_bit(lanes) as lane:
        mbarriers.require_valid(warp.state, 1 << lane, barriers[lane])
        transfer = transfers.issue(warp, 1 << lane, move, size[lane], barriers[lane])
        transfer.destination = destinations[lane]
        yield lane, transfer
