"""`clusterlaunchcontrol`: a cluster cancels one that has not started, and does its work instead."""

from typing import Any

from ptxemu import jit
from ptxemu.isa.clusters import COMPLETE_TX
from ptxemu.isa.declaration import BLACKWELL, Since, instruction
from ptxemu.jit import U32, U64, Value, where
from ptxemu.machine.asynchronous import transfers
from ptxemu.machine.asynchronous.receivers import Receiver, for_each_transfer
from ptxemu.machine.control import lifecycle
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import cluster_memory
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act, Unspecified
from ptxemu.model.spaces import Address
from ptxemu.model.state import WARP_SIZE, Launch
from ptxemu.model.traits import Trait
from ptxemu.model.unwritten import UNWRITTEN_BYTES

_NEW: dict[str, Any] = {"sm": 100, "ptx": 8.6}
_RESPONSE_BYTES = 16
_STARTS_EVERY, _LONGEST_RUN = 8, 16


@instruction(
    f"clusterlaunchcontrol.try_cancel.async{{.space}}.{COMPLETE_TX}{{.multicast::cluster::all}}.b128", "[a], [barrier]",
    space="shared::cta", newer={"multicast::cluster::all": Since(BLACKWELL)}, acts=Act.ASYNC, **_NEW,
)  # fmt: skip
def try_cancel(warp: Warp, a: Address, barrier: Address, multicast__cluster__all: bool) -> None:
    warp.traits.add(Trait.ORDERED)
    a, barrier = (cluster_memory.in_shared(warp, each, remote=False) for each in (a, barrier))
    responses = jit.scratch(WARP_SIZE * _RESPONSE_BYTES)
    with jit.for_each_bit(warp.mask) as lane:
        jit.store(responses + lane * _RESPONSE_BYTES, _cancel_next(warp.launch))
    everyone = (1 << warp.cluster.block_count) - 1 if multicast__cluster__all else None
    receiver = Receiver(a, barrier, jit.constant(_RESPONSE_BYTES, U32), _RESPONSE_BYTES)
    with for_each_transfer(warp, receiver, transfers.move_payload, everyone) as (lane, transfer):
        jit.copy(transfer.address_of("payload"), responses + lane * _RESPONSE_BYTES, _RESPONSE_BYTES)


def _cancel_next(launch: Launch) -> Value:
    """The response: the x, y and z of the cluster's first block, and whether it was cancelled.

    A GPU may refuse at any time. Here every so many clusters cannot be cancelled, or only the first would ever run.
    """
    index = launch.next_cluster
    period = where(launch.seed == 0, _STARTS_EVERY, 1 + (launch.seed >> 8) % _LONGEST_RUN)
    is_cooperative = launch.grid_workspace != 0  # Then all have started.
    succeeds = (index < launch.cluster_limit) & (index % period != 0) & ~is_cooperative
    launch.next_cluster = index + succeeds.to(U64)
    corner = where(succeeds, lifecycle.first_block(launch, index), int.from_bytes(UNWRITTEN_BYTES * 2, "little"))
    return jit.concatenate([corner[0], corner[1], corner[2], succeeds.to(U32)])


def _words(response: list[Lanes]) -> list[Lanes]:
    return [(half >> shift).to(U32) for half in response for shift in (0, 32)]


@instruction("clusterlaunchcontrol.query_cancel.is_canceled.pred.b128", "d = response:b128", **_NEW)
def is_canceled(response: list[Lanes]) -> Lanes:
    return _words(response)[3] == 1


_QUERY: dict[str, Any] = {
    "unspecified": Unspecified("the block of a request that cancelled none", lambda response: ~is_canceled(response)),
    **_NEW,
}


@instruction("clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128", "{d*4} = response:b128", **_QUERY)
def first_block(response: list[Lanes]) -> list[Lanes]:
    return _words(response)


@instruction(
    "clusterlaunchcontrol.query_cancel.axis.b32.b128", "d = response:b128",
    axis=[f"get_first_ctaid::{axis}" for axis in "xyz"], **_QUERY,
)  # fmt: skip
def coordinate_of_first_block(response: list[Lanes], axis: str) -> Lanes:
    return _words(response)["xyz".index(axis[-1])]
