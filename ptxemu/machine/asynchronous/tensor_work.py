"""A block's queue of `tcgen05` products, copies and commits.

They land in order, and only when somebody waits for the mbarrier of a commit behind them, when the queue is full, or
when the cluster can get no further without them. So a missing commit or wait reads stale data.
"""

import functools

from ptxemu import jit
from ptxemu.jit import NULL, Value, Variable, otherwise, when
from ptxemu.machine.asynchronous import mbarriers
from ptxemu.machine.asynchronous.mbarriers import Change
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.tensor_memory.cells import unit_of
from ptxemu.machine.warp import Warp
from ptxemu.model.state import Block, Cluster
from ptxemu.model.tensor_memory import WORK_QUEUE_LENGTH, TensorWork


def draft(warp: Warp, lane: Value, blocks: Block, block_count: int, recipe: Value | None = None) -> TensorWork:
    """The queue's next entry, as a copy of `recipe` or else empty. It is not in flight until `issue`."""
    unit = unit_of(blocks)
    with when(unit.issued - unit.landed == WORK_QUEUE_LENGTH, unlikely=True):
        _land_through(blocks, unit.landed + 1)
    work = unit.work[unit.issued % WORK_QUEUE_LENGTH]
    if recipe is None:
        jit.clear(work.pointer, TensorWork.SIZE)
    else:
        jit.copy(work.pointer, recipe, TensorWork.SIZE)
    work.land = jit.pointer_to(_landing(warp.hooks))  # type: ignore[arg-type]
    work.issuer, work.lane, work.pc, work.blocks, work.block_count = warp.state, lane, warp.step.pc, blocks, block_count
    return work


def issue(warp: Warp, work: TensorWork) -> None:
    for hook in warp.hooks:
        hook.tensor_work_issued(warp, work)
    unit_of(work.blocks).issued += 1
    warp.cluster.tensor_work_count += 1


def land_until_complete(cluster: Cluster, barrier: Value) -> None:
    """Land the commits to a barrier and all before them, but none after its phase is complete."""
    parity = mbarriers.read(barrier).parity
    with when(cluster.tensor_work_count != 0), jit.for_range(cluster.block_count) as rank:
        unit = unit_of(cluster.blocks[rank])
        number = Variable(unit.landed)
        with jit.forever() as entries:
            entries.exit_if((number.value == unit.issued) | (mbarriers.read(barrier).parity != parity))
            work = unit.work[number.value % WORK_QUEUE_LENGTH]
            number.value += 1
            with when(work.barrier == barrier):
                _land_through(cluster.blocks[rank], number.value)


def land_all(block: Block) -> None:
    _land_through(block, unit_of(block).issued)


def land_in_cluster(cluster: Cluster) -> None:
    with when(cluster.tensor_work_count != 0), jit.for_range(cluster.block_count) as rank:
        land_all(cluster.blocks[rank])


def _land_through(block: Block, stop: Value) -> None:
    unit = unit_of(block)
    with jit.for_range(stop - unit.landed):
        work = unit.work[unit.landed % WORK_QUEUE_LENGTH]
        jit.call_pointer(work.land, None, work)
        unit.landed += 1
        block.warps.cluster.tensor_work_count -= 1


@functools.cache
def _landing(hooks: HookSet) -> jit.Compiled:
    def land(work: TensorWork) -> None:
        with when(work.barrier == NULL):
            for hook in hooks:
                hook.tensor_work_landing(work)
            jit.call_pointer(work.compute, None, work)
            for hook in hooks:
                hook.tensor_work_landed(work)
        # A kernel may invalidate a barrier and end, with no interest in the commits that were still under way.
        with otherwise(), when(mbarriers.read(work.barrier).is_valid):
            for hook in hooks:
                hook.commit_landed(work)
            mbarriers.update(work.issuer, work.lane, work.pc, work.barrier, Change(arrivals=1), hooks)

    return jit.draft(land, [TensorWork], optimize=True).compile()
