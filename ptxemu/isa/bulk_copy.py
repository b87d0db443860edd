"""Bulk copies and reductions: one thread sends a whole run of bytes on its way.

What goes to shared memory reports to an mbarrier. What goes to global memory is waited for in groups.
"""

from typing import Any

from ptxemu import jit
from ptxemu.isa.async_copy import check_pending
from ptxemu.isa.bulk_reductions import GLOBAL_REDUCTIONS, SHARED_REDUCTIONS, combiner
from ptxemu.isa.clusters import COMPLETE_TX, Receiver, for_each_transfer
from ptxemu.isa.declaration import Since, instruction, unsupported
from ptxemu.isa.load_store import with_policy
from ptxemu.isa.types import PtxType
from ptxemu.machine.asynchronous import queues, transfers
from ptxemu.machine.hooks import following_landings
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Queue, Use
from ptxemu.model.spaces import Address
from ptxemu.model.tensor_maps import GRAIN
from ptxemu.model.traits import Trait
from ptxemu.runtime import faults

HOPPER: dict[str, Any] = {"sm": 90, "ptx": 8.0}
BULK = Act.COPIES | Act.ASYNC | Act.ASYNC_PROXY

_TO_PEER = "[destination:shared::cluster], [source:shared], size:u32, [barrier:shared::cluster]"

unsupported("cp.bulk.cp_mask", "a bulk copy with `.cp_mask`")


def with_options(operands: str, multicast: bool, hint: bool) -> str:
    return with_policy(f"{operands}, multicast:b16" if multicast else operands, hint)


def check_route(words: tuple[str, ...]) -> str | Since | None:
    """Modifiers may stand in any order, but of the two spaces the first is the destination."""
    route = [word for word in words if word in ("global", "shared::cta", "shared::cluster")]
    if "bulk_group" in words and route[0] != "global":
        return "a copy to shared memory reports to an mbarrier, not to a `.bulk_group`"
    if COMPLETE_TX not in words or route[0] == "shared::cluster":
        return None
    if route != ["shared::cta", "global"]:
        return f"a copy from `.{route[1]}` to `.{route[0]}` cannot report to an mbarrier"
    return "a multicast goes to `.shared::cluster`" if "multicast::cluster" in words else Since(90, 8.6)


def _check(words: tuple[str, ...], size_literal: int | None) -> str | Since | None:
    if (size_literal or 0) % GRAIN:
        return f"the size must be a multiple of {GRAIN} bytes, not {size_literal}"
    return check_route(words)


def _check_reduction(
    words: tuple[str, ...], size_literal: int | None, op: str, type: PtxType, noftz: bool
) -> str | Since | None:
    if noftz and (op, type.name) == ("add", "f32"):
        return _check(words, size_literal) or Since(90, 9.4)
    if noftz != (op == "add" and type.bits == 16):
        return "`.noftz` must be given for `.add` of `.f16` and `.bf16`, and for nothing else"
    return _check(words, size_literal)


def _load_operands(multicast__cluster: bool, L2__cache_hint: bool) -> str:
    return with_options("[destination], [source:global], size:u32, [barrier]", multicast__cluster, L2__cache_hint)


def _store_operands(L2__cache_hint: bool) -> str:
    return with_policy("[destination:global], [source:shared], size:u32", L2__cache_hint)


def _locate_source(warp: Warp, source: Address, size: Lanes) -> Lanes:
    warp.fault_if(size % GRAIN != 0, faults.invalid_operand, "a bulk copy moves a multiple of 16 bytes, not {}", size)
    return access.locate(warp, source, size, Use.LOAD, alignment=GRAIN)


@instruction(
    f"cp.async.bulk.space.global.{COMPLETE_TX}{{.multicast::cluster}}{{.L2::cache_hint}}", _load_operands,
    space="shared::cluster shared::cta", check=_check, **HOPPER, acts=BULK,
)  # fmt: skip
@instruction(f"cp.async.bulk.shared::cluster.shared::cta.{COMPLETE_TX}", _TO_PEER, check=_check, acts=BULK, **HOPPER)
def copy_to_shared(
    warp: Warp,
    destination: Address,
    source: Address,
    size: Lanes,
    barrier: Address,
    multicast: Lanes | None = None,
    op: str | None = None,
    type: PtxType | None = None,
) -> None:
    sources, receiver = _locate_source(warp, source, size), Receiver(destination, barrier, size, GRAIN)
    use = Use.ATOMIC if op else Use.STORE
    with for_each_transfer(warp, receiver, transfers.move_bytes, multicast, use) as (lane, transfer):
        transfer.source = sources[lane]
        if op and type:
            transfer.combine = combiner(op, type)


@instruction(
    "cp.async.bulk.global.shared::cta.bulk_group{.L2::cache_hint}", _store_operands,
    check=_check, acts=BULK, queue=Queue.BULK_COPIES, **HOPPER,
)  # fmt: skip
def copy_to_global(
    warp: Warp, destination: Address, source: Address, size: Lanes, op: str | None = None, type: PtxType | None = None
) -> None:
    sources = _locate_source(warp, source, size)
    use = Use.ATOMIC if op else Use.STORE
    destinations = access.locate(warp, destination, size, use, alignment=GRAIN, data=sources)
    with jit.for_each_bit(warp.mask) as lane:
        transfer = transfers.issue(warp, 1 << lane, transfers.move_bytes, size[lane])
        transfer.destination, transfer.source = destinations[lane], sources[lane]
        if op and type:
            warp.traits.add(Trait.ORDERED)
            transfer.combine = combiner(op, type)


for _ops, _types in SHARED_REDUCTIONS.items():
    instruction(
        f"cp.reduce.async.bulk.shared::cluster.shared::cta.{COMPLETE_TX}.op.type", _TO_PEER,
        op=_ops, type=_types, check=_check, **HOPPER, acts=BULK,
    )(copy_to_shared)  # fmt: skip

for _ops, _types in GLOBAL_REDUCTIONS.items():
    instruction(
        "cp.reduce.async.bulk.global.shared::cta.bulk_group{.L2::cache_hint}.op{.noftz}.type", _store_operands,
        op=_ops, type=_types, check=_check_reduction, **HOPPER, acts=BULK, queue=Queue.BULK_COPIES,
    )(copy_to_global)  # fmt: skip


@instruction(
    "cp.async.bulk.prefetch.L2.global{.L2::cache_hint}",
    lambda L2__cache_hint: with_policy("[source:global], size:u32", L2__cache_hint),
    check=_check, **HOPPER, acts=Act.ASYNC,
)  # fmt: skip
def prefetch() -> None:
    """There is no cache to warm."""


@instruction("cp.async.bulk.commit_group", acts=Act.TRACKS, **HOPPER)
def commit_group(warp: Warp) -> None:
    transfers.commit_group(warp)
    for hook in warp.hooks:
        hook.group_committed(warp, Queue.BULK_COPIES)


@instruction("cp.async.bulk.wait_group{.read}", "#pending", check=check_pending, acts=Act.TRACKS, **HOPPER)
def wait_group(warp: Warp, pending: int, read: bool) -> None:
    if read:
        transfers.wait_groups_read(warp.state, warp.mask, queues.group_count(pending), following_landings(warp.hooks))
    else:
        transfers.wait_groups(warp.state, warp.mask, queues.group_count(pending))
    for hook in warp.hooks:
        hook.groups_awaited(warp, Queue.BULK_SOURCES if read else Queue.BULK_COPIES, pending)
