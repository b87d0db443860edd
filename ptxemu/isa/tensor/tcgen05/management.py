"""The instructions around tensor memory: allocating it, and waiting for what uses it."""

from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction, unsupported
from ptxemu.jit import U32, U64, Value
from ptxemu.machine.asynchronous import mbarriers, tensor_work
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access, cluster_memory
from ptxemu.machine.tensor_memory import allocation, cells, stores
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act, Fence
from ptxemu.model.memory_model import Ordering, Queue, Use
from ptxemu.model.spaces import WINDOW_BASES, Address, Space
from ptxemu.model.tensor_memory import ALLOCATION_COLUMNS, CELL_COLUMNS
from ptxemu.runtime import faults

TCGEN05: dict[str, Any] = {"sm": "100f 110f", "ptx": 8.6}
IN_GROUPS: dict[str, Any] = {**TCGEN05, "cta_group": "cta_group::1 cta_group::2"}
BY_WARP = Act.TENSOR_MEMORY | Act.CONVERGES
_EXCLUSIVE = {"exclusive": Since(ptx=9.4)}

unsupported("tcgen05.commit.sync_restrict::shared::read::mma::a", "a `tcgen05.commit` of A's reads alone", sm="107f")
unsupported("tcgen05.commit.multicast::cluster::32b", "a multicast mask of 32 bits", sm="107f")


def block_count(cta_group: str) -> int:
    return int(cta_group[-1])


def _count_rule(exclusive: bool) -> str:
    kind = f"multiple of {ALLOCATION_COLUMNS}" if exclusive else "power of two"
    return f"the number of columns must be a {kind} from {ALLOCATION_COLUMNS} to {CELL_COLUMNS}"


def _check_freed(columns_literal: int | None) -> str | None:
    is_legal = columns_literal in (None, *range(ALLOCATION_COLUMNS, CELL_COLUMNS + 1, ALLOCATION_COLUMNS))
    return None if is_legal else _count_rule(exclusive=True)


def _check_allocated(columns_literal: int | None, exclusive: bool) -> str | None:
    is_legal = not _check_freed(columns_literal) and (exclusive or (columns_literal or 1).bit_count() == 1)
    return None if is_legal else _count_rule(exclusive)


@instruction(
    "tcgen05.alloc{.exclusive}.cta_group.sync.aligned{.space}.b32", "[slot], columns:u32",
    space="shared::cta", check=_check_allocated, newer=_EXCLUSIVE, acts=BY_WARP | Act.ACCESSES, **IN_GROUPS,
)  # fmt: skip
def alloc(warp: Warp, slot: Address, columns: Lanes, cta_group: str, exclusive: bool) -> None:
    rendezvous.converge(warp)
    cells.group_of(warp, block_count(cta_group))
    count = cells.uniform(warp, columns, "number of columns")
    is_legal = allocation.is_legal_count(count, exclusive=exclusive)
    warp.fault_if(~is_legal, faults.invalid_operand, f"{_count_rule(exclusive)}, not {{}}", count)
    slot = cluster_memory.in_shared(warp, slot, remote=False)
    first = allocation.find_room(warp, count, exclusive=exclusive)
    jit.store(access.locate(warp, slot, U32.size, Use.STORE, mask=jit.constant(1, U32))[0], first)
    allocation.allocate(warp, first, count)
    if block_count(cta_group) == 2:
        allocation.meet_peer(warp)


@instruction(
    "tcgen05.dealloc{.exclusive}.cta_group.sync.aligned.b32", "address:u32, columns:u32",
    check=_check_freed, newer=_EXCLUSIVE, acts=BY_WARP | Act.TRACKS, **IN_GROUPS,
)  # fmt: skip
def dealloc(warp: Warp, address: Lanes, columns: Lanes, cta_group: str) -> None:
    rendezvous.converge(warp)
    blocks = cells.group_of(warp, block_count(cta_group))
    first, count = cells.uniform(warp, address, "address"), cells.uniform(warp, columns, "number of columns")
    allocation.require_freeable(warp, first, count)
    tensor_work.land_all(blocks)
    allocation.free(warp, first, count)
    if block_count(cta_group) == 2:
        allocation.meet_peer(warp)


@instruction("tcgen05.relinquish_alloc_permit.cta_group.sync.aligned", acts=BY_WARP, **IN_GROUPS)
def relinquish(warp: Warp, cta_group: str) -> None:
    rendezvous.converge(warp)
    cells.group_of(warp, block_count(cta_group))
    allocation.relinquish(warp)


@instruction("tcgen05.what.sync.aligned", what="wait::ld wait::st", acts=BY_WARP | Act.TRACKS, **TCGEN05)
def wait(warp: Warp, what: str) -> None:
    """A load has its result at once, since a thread may use that before it waits."""
    rendezvous.converge(warp)
    cells.group_of(warp, 1)
    if what == "wait::st":
        stores.land(warp.state)
    for hook in warp.hooks:
        hook.groups_awaited(warp, Queue.CELL_STORES if what == "wait::st" else Queue.CELL_LOADS, 0)


def _fence_of(side: str) -> Fence:
    return Fence(Ordering("release" if "before" in side else "acquire", "cluster"), proxy="tcgen05")


@instruction(
    "tcgen05.side", side="fence::before_thread_sync fence::after_thread_sync",
    acts=Act.TENSOR_MEMORY | Act.FENCES, fence=_fence_of, **TCGEN05,
)  # fmt: skip
def fence(warp: Warp) -> None:
    """Work is issued in order here, so only the sanitizer has anything to do."""


_COMMIT = "tcgen05.commit.cta_group.mbarrier::arrive::one{.space}"
_COMMITS: dict[str, Any] = {"space": "shared::cluster", "acts": Act.TENSOR_MEMORY | Act.TRACKS, **IN_GROUPS}


@instruction(
    f"{_COMMIT}.to_many.b64", "[barrier], multicast:b16", to_many="multicast::cluster multicast::cluster::16b",
    newer={"multicast::cluster::16b": Since(ptx=9.4)}, **_COMMITS,
)  # fmt: skip
@instruction(f"{_COMMIT}.b64", "[barrier]", **_COMMITS)
def commit(warp: Warp, barrier: Address, cta_group: str, multicast: Lanes | None = None) -> None:
    """The mbarrier gets one arrival, when the thread's earlier products and copies are complete."""
    count = block_count(cta_group)
    blocks = cells.group_of(warp, count)

    def arrive_at(barrier: Address, lanes: Value) -> None:
        with cluster_memory.without_departed(warp, barrier):
            lanes &= warp.mask
            ordering = Ordering("relaxed", "cluster")
            pointers = mbarriers.locate(warp, barrier, Use.ATOMIC, ordering, remote=True, mask=lanes)
            with jit.for_each_bit(lanes) as lane:
                mbarriers.require_valid(warp.state, 1 << lane, pointers[lane])
                work = tensor_work.draft(warp, lane, blocks, count)
                work.barrier = pointers[lane]
                tensor_work.issue(warp, work)

    if barrier.space is Space.GENERIC:
        # Triton 3.6 gives a shared address as a generic one, which works since ptxas keeps only the low 32 bits.
        given = barrier.value.to(U64)
        barrier = Address(Space.GENERIC, jit.where((given >> 32) == 0, given + WINDOW_BASES[Space.CLUSTER], given))
    barrier = cluster_memory.in_shared(warp, barrier, remote=True)
    if multicast is None:
        arrive_at(barrier, warp.mask)
        return
    with cluster_memory.for_each_receiver(warp, multicast) as (rank, lanes):
        arrive_at(Address(Space.CLUSTER, cluster_memory.in_block(barrier.value, rank)), lanes)
