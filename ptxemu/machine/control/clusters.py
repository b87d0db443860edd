"""The one barrier that the blocks of a cluster have in common."""

from ptxemu import jit
from ptxemu.jit import U32, when
from ptxemu.machine.control import rendezvous
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.warp import Warp
from ptxemu.model.memory_model import Ordering
from ptxemu.model.state import ALL_LANES, Cluster
from ptxemu.runtime import faults


def arrive(warp: Warp, ordering: Ordering) -> None:
    state = warp.state
    _gather_warp(warp)
    twice = jit.from_bitmask(state.cluster_arrived)
    warp.fault_if(twice, faults.cluster_barrier_misuse, "a thread arrives at the cluster's barrier twice in one phase")
    state.cluster_arrived |= warp.mask
    state.cluster_may_wait |= warp.mask
    warp.cluster.barrier_busy = True
    for hook in warp.hooks:
        hook.cluster_barrier_reached(warp, ordering)
    open_if_complete(warp.cluster, warp.hooks)


def wait(warp: Warp) -> None:
    state = warp.state
    _gather_warp(warp)
    early = jit.from_bitmask(~state.cluster_may_wait)
    warp.fault_if(early, faults.cluster_barrier_misuse, "a thread waits at the cluster's barrier, but has not arrived")
    state.cluster_may_wait &= ~warp.mask
    with when((state.cluster_arrived & warp.mask) != 0):
        state.waits_for_cluster = True
        warp.sleep()
    with jit.otherwise():
        for hook in warp.hooks:
            hook.cluster_barrier_passed(warp)


@jit.routine
def open_if_complete(cluster: Cluster, hooks: HookSet) -> None:
    """The barrier opens once every thread has either arrived or exited."""
    with jit.for_range(cluster.warp_count) as from_last:
        state = cluster.warps[cluster.warp_count - 1 - from_last]
        with when((state.live & ~state.cluster_arrived) != 0):
            jit.leave()
    for hook in hooks:
        hook.cluster_barrier_opened(cluster)
    with jit.for_range(cluster.warp_count) as index:
        state = cluster.warps[index]
        state.blocked &= ~state.waits_for_cluster
        state.cluster_arrived, state.waits_for_cluster = 0, False
    cluster.barrier_busy = False


def _gather_warp(warp: Warp) -> None:
    rendezvous.meet(warp, jit.constant(ALL_LANES, U32))
