"""Bulk copies and reductions: one thread sends a whole run of bytes on its way.

What goes to shared memory reports to an mbarrier. What goes to global memory is waited for in groups.
"""

from collections.abc import Callable
from typing import Any

from ptxemu import jit
from ptxemu.isa.async_copy import check_pending
from ptxemu.isa.bulk_reductions import GLOBAL_REDUCTIONS, SHARED_REDUCTIONS, combiner
from ptxemu.isa.clusters import COMPLETE_TX
from ptxemu.isa.declaration import Meaning, Since, instruction
from ptxemu.isa.load_store import SCOPES, with_policy
from ptxemu.isa.types import PtxType
from ptxemu.jit import U32
from ptxemu.machine.asynchronous import queues, transfers
from ptxemu.machine.asynchronous.receivers import Receiver, for_each_transfer
from ptxemu.machine.hooks import following_landings
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.memory.windows import translate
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

FANOUTS = "multicast::cluster multicast::cluster::16b"
NEWER_BULK = {
    "multicast::cluster::16b": Since(90, 9.4),
    "weak relaxed": Since(90, 9.3),
    "ignore_oob": Since(90, 9.2),
    "cp_mask": Since(100, 8.6),
}


def with_options(operands: str, fanout: str | None, hint: bool) -> str:
    return with_policy(f"{operands}, multicast:b16" if fanout else operands, hint)


def check_route(words: tuple[str, ...]) -> str | Since | None:
    """Modifiers may stand in any order, but of the two spaces the first is the destination."""
    route = [word for word in words if word in ("global", "shared::cta", "shared::cluster")]
    if "bulk_group" in words and route[0] != "global":
        return "a copy to shared memory reports to an mbarrier, not to a `.bulk_group`"
    if COMPLETE_TX not in words or route[0] == "shared::cluster":
        return None
    if route != ["shared::cta", "global"]:
        return f"a copy from `.{route[1]}` to `.{route[0]}` cannot report to an mbarrier"
    return "a multicast goes to `.shared::cluster`" if set(FANOUTS.split()) & set(words) else Since(90, 8.6)


def _check(words: tuple[str, ...], size_literal: int | None, scope: str | None = None) -> str | Since | None:
    if ("relaxed" in words) != bool(scope):
        return "`.relaxed` and a scope must be given together"
    if scope in ("gpu", "sys") and "global" not in words:
        return "between blocks, the scope is `.cta` or `.cluster`"
    if (size_literal or 0) % GRAIN:
        return f"the size must be a multiple of {GRAIN} bytes, not {size_literal}"
    if scope and [word for word in words if word in ("global", "shared::cluster")] == ["shared::cluster", "global"]:
        return Since("90a 100f 110f", 9.3)
    return check_route(words)


def _check_reduction(
    words: tuple[str, ...], size_literal: int | None, op: str, type: PtxType, noftz: bool, scope: str | None = None
) -> str | Since | None:
    if noftz and (op, type.name) == ("add", "f32"):
        return _check(words, size_literal, scope) or Since(90, 9.4)
    if noftz != (op == "add" and type.bits == 16):
        return "`.noftz` must be given for `.add` of `.f16` and `.bf16`, and for nothing else"
    return _check(words, size_literal, scope)


def _check_trimmed(
    words: tuple[str, ...],
    size_literal: int | None,
    left_literal: int | None,
    right_literal: int | None,
    scope: str | None = None,
) -> str | Since | None:
    if max(left_literal or 0, right_literal or 0) >= GRAIN:
        return "at most 15 bytes can be ignored at each end"
    return _check(words, size_literal, scope)


def _load_operands(fanout: str | None, L2__cache_hint: bool) -> str:
    return with_options("[destination], [source:global], size:u32, [barrier]", fanout, L2__cache_hint)


def _trimmed_operands(L2__cache_hint: bool) -> str:
    return with_policy("[destination], [source:global], size:u32, left:u32, right:u32, [barrier]", L2__cache_hint)


def _store_operands(L2__cache_hint: bool, cp_mask: bool = False) -> str:
    return with_policy("[destination:global], [source:shared], size:u32", L2__cache_hint) + ", byte_mask:b16" * cp_mask


def _check_size(warp: Warp, size: Lanes) -> None:
    warp.fault_if(size % GRAIN != 0, faults.invalid_operand, "a bulk copy moves a multiple of 16 bytes, not {}", size)


def _locate_source(warp: Warp, source: Address, size: Lanes) -> Lanes:
    _check_size(warp, size)
    return access.locate(warp, source, size, Use.LOAD, alignment=GRAIN)


def _note_scope(warp: Warp, scope: str | None) -> None:
    """With a scope a copy is strong, so it can tell in which order blocks run."""
    if scope:
        warp.traits.add(Trait.ORDERED)


def _copy(route: str, operands: str | Callable[..., str], **keywords: Any) -> Callable[[Meaning], Meaning]:
    """Declare the weak form of a copy, and the strong."""
    keywords = {"check": _check, "newer": NEWER_BULK, "acts": BULK, **HOPPER, **keywords}
    weak = instruction(f"cp.async.bulk{{.weak}}{route}", operands, **keywords)
    strong = instruction(f"cp.async.bulk.relaxed.scope{route}.unit", operands, scope=SCOPES, unit="b128", **keywords)
    return lambda meaning: strong(weak(meaning))


@_copy(
    f".space.global.{COMPLETE_TX}{{.fanout}}{{.L2::cache_hint}}", _load_operands,
    space="shared::cluster shared::cta", fanout=FANOUTS,
)  # fmt: skip
@_copy(f".shared::cluster.shared::cta.{COMPLETE_TX}", _TO_PEER)
def copy_to_shared(
    warp: Warp,
    destination: Address,
    source: Address,
    size: Lanes,
    barrier: Address,
    multicast: Lanes | None = None,
    op: str | None = None,
    type: PtxType | None = None,
    scope: str | None = None,
) -> None:
    _note_scope(warp, scope)
    sources, receiver = _locate_source(warp, source, size), Receiver(destination, barrier, size, GRAIN)
    use = Use.ATOMIC if op else Use.STORE
    with for_each_transfer(warp, receiver, transfers.move_bytes, multicast, use) as (lane, transfer):
        transfer.source = sources[lane]
        if op and type:
            transfer.combine = combiner(op, type)


@_copy(
    f".space.global.{COMPLETE_TX}{{.L2::cache_hint}}.ignore_oob", _trimmed_operands,
    space="shared::cta", check=_check_trimmed,
)  # fmt: skip
def copy_trimmed(
    warp: Warp,
    destination: Address,
    source: Address,
    size: Lanes,
    left: Lanes,
    right: Lanes,
    barrier: Address,
    scope: str | None = None,
) -> None:
    """The bytes at the ends need not exist in the source. In the destination they become garbage."""
    _note_scope(warp, scope)
    _check_size(warp, size)
    most = jit.maximum(left, right)
    warp.fault_if(most >= GRAIN, faults.invalid_operand, "at most 15 bytes can be ignored at each end, not {}", most)
    access.require_alignment(warp, source, GRAIN)
    translate(warp.state, destination.space, destination.value, size, GRAIN, Use.STORE, warp.mask)
    inner, left = size - jit.minimum(size, left + right), jit.minimum(size, left)
    sources = access.locate(warp, source.plus(left), inner, Use.LOAD, alignment=1)
    receiver = Receiver(destination.plus(left), barrier, inner, 1)
    with for_each_transfer(warp, receiver, transfers.move_trimmed) as (lane, transfer):
        transfer.source, transfer.size, transfer.skipped = sources[lane], size[lane], left[lane]


@_copy(".global.shared::cta.bulk_group{.L2::cache_hint}", _store_operands, queue=Queue.BULK_COPIES)
def copy_to_global(
    warp: Warp,
    destination: Address,
    source: Address,
    size: Lanes,
    op: str | None = None,
    type: PtxType | None = None,
    scope: str | None = None,
) -> None:
    _note_scope(warp, scope)
    sources = _locate_source(warp, source, size)
    use = Use.ATOMIC if op else Use.STORE
    destinations = access.locate(warp, destination, size, use, alignment=GRAIN, data=sources)
    with jit.for_each_bit(warp.mask) as lane:
        transfer = transfers.issue(warp, 1 << lane, transfers.move_bytes, size[lane])
        transfer.destination, transfer.source = destinations[lane], sources[lane]
        if op and type:
            warp.traits.add(Trait.ORDERED)
            transfer.combine = combiner(op, type)


@_copy(".global.shared::cta.bulk_group{.L2::cache_hint}.cp_mask", _store_operands, queue=Queue.BULK_COPIES)
def copy_masked(
    warp: Warp, destination: Address, source: Address, size: Lanes, byte_mask: Lanes, scope: str | None = None
) -> None:
    """All the bytes must be there, but observers hear only of those that move."""
    _note_scope(warp, scope)
    _check_size(warp, size)
    sources = translate(warp.state, source.space, source.value, size, GRAIN, Use.LOAD, warp.mask)
    destinations = translate(warp.state, destination.space, destination.value, size, GRAIN, Use.STORE, warp.mask)
    with jit.for_each_bit(warp.mask) as lane:
        mask = byte_mask[lane].to(U32)
        if warp.hooks:
            with transfers.for_each_masked_run(mask, size[lane]) as (at, length):
                access.locate(warp, source.plus(at), length, Use.LOAD, alignment=1, mask=1 << lane)
                access.locate(warp, destination.plus(at), length, Use.STORE, alignment=1, mask=1 << lane)
        transfer = transfers.issue(warp, 1 << lane, transfers.move_masked, size[lane])
        transfer.destination, transfer.source, transfer.byte_mask = destinations[lane], sources[lane], mask


for _ops, _types in SHARED_REDUCTIONS.items():
    instruction(
        f"cp.reduce.async.bulk{{.relaxed}}{{.scope}}.shared::cluster.shared::cta.{COMPLETE_TX}.op.type", _TO_PEER,
        scope="cta cluster", newer=NEWER_BULK, op=_ops, type=_types, check=_check, **HOPPER, acts=BULK,
    )(copy_to_shared)  # fmt: skip

for _ops, _types in GLOBAL_REDUCTIONS.items():
    instruction(
        "cp.reduce.async.bulk{.relaxed}{.scope}.global.shared::cta.bulk_group{.L2::cache_hint}.op{.noftz}.type",
        _store_operands, scope=SCOPES, newer=NEWER_BULK,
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
