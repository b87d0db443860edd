"""Clusters: other blocks' shared memory, the barrier across blocks, and stores that announce themselves."""

from typing import Any

from ptxemu import jit
from ptxemu.isa.bulk_reductions import SHARED_REDUCTIONS, combiner
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.movement import check_vector
from ptxemu.isa.types import PtxType
from ptxemu.jit import U32
from ptxemu.machine.asynchronous import transfers
from ptxemu.machine.asynchronous.receivers import Receiver, for_each_transfer
from ptxemu.machine.control import clusters
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import cluster_memory
from ptxemu.machine.memory.rows import to_rows
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.memory_model import Ordering, Use
from ptxemu.model.spaces import RANK_SHIFT, WINDOW_BASES, Address, Space

COMPLETE_TX = "mbarrier::complete_tx::bytes"

_ADDRESSES: dict[str, Any] = {"space": "shared::cluster", "type": "u32 u64", "names": True, "sm": 90, "ptx": 7.8}


def _window_base(space: Space) -> int:
    return WINDOW_BASES[Space.CLUSTER] if space is Space.GENERIC else 0


@instruction("mapa{.space}.type", "d = a, rank:u32", formula=Formula.CONVERSION, **_ADDRESSES)
def mapa(a: Lanes, rank: Lanes, space: Space) -> Lanes:
    return cluster_memory.in_block(a, rank) + _window_base(space)


@instruction("getctarank{.space}.type", "d:u32 = a", **_ADDRESSES)
def getctarank(a: Lanes, space: Space) -> Lanes:
    return (a - _window_base(space)).to(U32) >> RANK_SHIFT


_BARRIER: dict[str, Any] = {
    "sm": 90,
    "ptx": 7.8,
    "newer": {"release relaxed acquire": Since(90, 8.0)},
    "acts": lambda aligned: Act.MEETS | Act.ALIGNED if aligned else Act.MEETS,
}


@instruction("barrier.cluster.arrive{.semantics}{.aligned}", semantics="release relaxed", **_BARRIER)
def arrive(warp: Warp, semantics: str | None) -> None:
    clusters.arrive(warp, Ordering(semantics or "release", "cluster"))


@instruction("barrier.cluster.wait{.acquire}{.aligned}", **_BARRIER)
def wait(warp: Warp) -> None:
    clusters.wait(warp)


def _check_store(type: PtxType, vec: int, space: Space, words: tuple[str, ...]) -> str | None:
    if "cluster" in words and space is Space.SHARED:
        return "the scope `.cluster` needs `.shared::cluster`"
    return check_vector(type, vec)


@instruction(
    f"st.async{{.weak|cluster}}{{.space}}.{COMPLETE_TX}{{.vec}}.type", "[a], {b*vec}, [barrier]",
    space="shared::cluster shared::cta", vec="v2 v4", type="b32 b64 u32 u64 s32 s64 f32 f64 b128", check=_check_store,
    sm=90, ptx=8.1, newer={"b128": Since(90, 9.2)}, acts=Act.ASYNC,
)  # fmt: skip
def st_async(warp: Warp, a: Address, b: list[Lanes], barrier: Address, type: PtxType, op: str | None = None) -> None:
    size = b[0].type.size * len(b)
    payloads = to_rows(b)
    receiver = Receiver(a, barrier, jit.constant(size, U32), size)
    with for_each_transfer(warp, receiver, transfers.move_payload, use=Use.ATOMIC if op else Use.STORE) as (lane, sent):
        jit.copy(sent.address_of("payload"), payloads + lane * size, size)
        if op:
            sent.combine = combiner(op, type)


def red_async(warp: Warp, a: Address, b: Lanes, barrier: Address, type: PtxType, op: str) -> None:
    st_async(warp, a, [b], barrier, type, op)


for _ops, _types in (SHARED_REDUCTIONS | {"add": "u32 s32 u64 s64"}).items():
    instruction(
        f"red.async.relaxed.cluster{{.space}}.{COMPLETE_TX}.op.type", "[a], b, [barrier]",
        space="shared::cluster", op=_ops, type=_types, sm=90, ptx=8.1, acts=Act.ASYNC,
    )(red_async)  # fmt: skip
