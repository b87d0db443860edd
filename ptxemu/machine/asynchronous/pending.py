"""The last resort of a cluster that makes no progress: all its asynchronous work lands."""

import functools

from ptxemu import jit
from ptxemu.jit import Value, Variable
from ptxemu.machine.asynchronous import copies, tensor_work, transfers, warpgroups
from ptxemu.machine.hooks import HookSet, following_landings
from ptxemu.model.state import Cluster


@functools.cache
def land_pending_work(hooks: HookSet) -> jit.EntryPoint:
    """From the address of a `Cluster` to how much there was."""
    return jit.EntryPoint(functools.partial(_land, following_landings(hooks)), Cluster)


def _land(hooks: HookSet, cluster: Cluster) -> Value:
    pending = Variable(cluster.transfer_count + cluster.tensor_work_count)
    transfers.land_all(cluster)
    tensor_work.land_in_cluster(cluster)
    with jit.for_range(cluster.warp_count) as index:
        pending.value += cluster.warps[index].copy_count + warpgroups.in_flight(cluster.warps[index])
        copies.land_all(cluster.warps[index], hooks)
        warpgroups.land_all(cluster.warps[index])
    return pending.value
