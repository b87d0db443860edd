"""The shared memory of a cluster's blocks, which each can reach. The top of an address is its block's rank."""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import U32, Value, when
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.warp import Warp
from ptxemu.model.mbarrier_bits import MBARRIER_BYTES
from ptxemu.model.spaces import RANK_SHIFT, WINDOW_BASES, Address, Space
from ptxemu.model.state import WARP_SIZE, Cluster
from ptxemu.runtime import faults

_OFFSET = (1 << RANK_SHIFT) - 1


def in_shared(warp: Warp, address: Address, *, remote: bool) -> Address:
    """An operand that must point into the block's shared memory or, if it may be `remote`, into the cluster's."""
    if address.space is not Space.GENERIC:
        return address
    inner = address.value - WINDOW_BASES[Space.CLUSTER]
    outside = (inner >> 32) != 0 if remote else (inner >> RANK_SHIFT) != warp.block.rank.to(inner.type)
    message = f"the generic address {{:#x}} is not in the {'cluster' if remote else 'block'}'s shared memory"
    warp.fault_if(outside, faults.invalid_operand, message, address.value)
    return Address(Space.CLUSTER if remote else Space.SHARED, inner.to(U32))


def rank_of(warp: Warp, address: Address) -> Lanes:
    """Which block a shared address belongs to."""
    return warp.block.rank if address.space is Space.SHARED else address.value >> RANK_SHIFT


def in_block(address: Lanes, rank: Lanes) -> Lanes:
    """The same place in the shared memory of another block."""
    return (address & _OFFSET) | (rank.to(address.type) << RANK_SHIFT)


@contextmanager
def for_each_receiver(warp: Warp, multicast: Lanes) -> Iterator[tuple[Value, Value]]:
    """The rank of each block that a multicast mask names, with the lanes whose mask names it."""
    blocks, count = multicast.to(U32), warp.cluster.block_count
    message = "the multicast mask {:#b} names a block that a cluster of {} does not have"
    warp.fault_if((blocks >> count) != 0, faults.invalid_operand, message, blocks, count)
    with jit.for_each_bit(jit.reduce("or", jit.where(warp.executing, blocks, 0))) as rank:
        yield rank, warp.mask & lane_set(((blocks >> rank) & 1) != 0)


@contextmanager
def without_departed(warp: Warp, barrier: Address) -> Iterator[None]:
    """Leaves out of `warp.mask` the lanes whose mbarrier's block has exited. An H100 lets such a last arrival pass."""
    everyone, barrier = warp.mask, in_shared(warp, barrier, remote=True)
    if barrier.space is Space.CLUSTER:
        ranks, offsets = rank_of(warp, barrier).broadcast(WARP_SIZE), barrier.value & _OFFSET
        is_barrier = (offsets < warp.launch.shared_bytes) & (offsets % MBARRIER_BYTES == 0)
        late = everyone & lane_set(is_barrier) & _in_exited_blocks(warp.cluster, ranks)
        for hook in warp.hooks:
            hook.mbarrier_missed(warp, late, ranks)
        warp.mask = everyone & ~late
    yield
    warp.mask = everyone


@jit.routine
def _in_exited_blocks(cluster: Cluster, ranks: Lanes) -> Value:
    lanes = jit.Variable(jit.constant(0, U32))
    with jit.for_range(cluster.block_count) as rank, when(cluster.blocks[rank].live_warps == 0):
        lanes.value |= lane_set(ranks == rank)
    return lanes.value
