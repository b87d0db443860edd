"""How to order threads, in the words of PTX, of CUDA C++ and of Triton."""

import math

from ptxemu.jit import Host
from ptxemu.model.program import Program
from ptxemu.observers.sanitizer.state import WARP_BITS, Footprint
from ptxemu.observers.sanitizer.terms import Reach
from ptxemu.runtime.advice import Advice
from ptxemu.runtime.execution import Execution

LOCKSTEP = Advice(
    "lanes need not move together: put `bar.warp.sync` between the two",
    cuda="lanes need not move together: put `__syncwarp()` between the two",
    triton="lanes need not move together: put `tl.debug_barrier()` between the two",
)
START_TOGETHER = Advice("go through a `barrier.cluster` first", cuda="call `cluster.sync()` first")
END_TOGETHER = Advice("end the kernel with a `barrier.cluster`", cuda="end the kernel with `cluster.sync()`")
ONE_BARRIER = Advice(
    "move the barrier out of the branch, or use `barrier` without `.aligned`",
    cuda="move `__syncthreads()` out of the branch, so that all threads come to the same one",
)
UNCONDITIONAL_BARRIER = Advice(
    "take the barrier out of the condition", cuda="take `__syncthreads()` out of the condition"
)
SAME_BARRIER = Advice(
    "every warp must run each `bar.sync`; if they are meant to differ, use `barrier.sync`",
    cuda="every warp must run each `__syncthreads()`; if they are meant to differ, use `__barrier_sync(0)`",
)
COHERENT_READ = Advice(
    "`.nc` and `ldu` are for data that is read-only in the launch",
    cuda="`__ldg` and `const __restrict__` are for data that is read-only in the launch: drop them",
)
PROXY_FENCE_AFTER_WRITE = Advice(
    "put `fence.proxy.async` between the two, in the thread that writes or the one that copies",
    triton="put `fence_async_shared()` between the two",
)
PROXY_FENCE_AFTER_READ = Advice(
    "put `fence.proxy.async` between the two, in the thread that reads or the one that copies",
    triton=PROXY_FENCE_AFTER_WRITE.triton,
)
PROXY_FENCE_AFTER_COPY = Advice(
    "`cp.async` uses the generic proxy: put `fence.proxy.async` after the wait for it",
    triton="`cp.async` uses the generic proxy: put `fence_async_shared()` after the wait for it",
)

_WIDER_SCOPE = Advice(
    "both are strong, but the scope of one leaves out the other's thread: widen it",
    cuda="both are atomic, but the scope of one leaves out the other's thread: drop `_block`, or use a wider scope",
    triton='both are atomic, but the scope of one leaves out the other\'s program: give it `scope="gpu"`',
)
_ONE_STORE = Advice(
    "the lanes of one store have no order: let one of them write, or use an atomic",
    cuda="the lanes of one store have no order: let one of them write, or use an atomic such as `atomicAdd`",
    triton="two elements of one `tl.store` have one address: mask all but one, or use `tl.atomic_add`",
)
_ONE_STORE_IN_A_BLOCK = Advice(
    "two threads of one store write to one place, and no barrier can part them: check its index, or use an atomic",
    triton=_ONE_STORE.triton,
)
_ONE_STORE_IN_A_GRID = Advice(
    "two blocks run this store for one place: make its index depend on `%ctaid`, or use an atomic",
    cuda="two blocks run this store for one place: make its index depend on `blockIdx`, or use an atomic",
    triton="two programs run this store for one place: check its offsets and mask, or use `tl.atomic_add`",
)
_IN_A_WARP = Advice(
    "lanes of a warp are ordered only by `bar.warp.sync`, or by a barrier",
    cuda="lanes of a warp are ordered only by `__syncwarp()` or `__syncthreads()`",
    triton="the threads of a program have no order: put `tl.debug_barrier()` between the two",
)
_IN_A_BLOCK = Advice(
    "no barrier lies between them: add `bar.sync`, or make both atomic",
    cuda="no barrier lies between them: add `__syncthreads()`, or make both atomic",
    triton=_IN_A_WARP.triton,
)
_IN_A_LOOP = Advice(
    "if these are two rounds of a loop, put `bar.sync` between the rounds; if not, check the store's index",
    cuda="if these are two rounds of a loop, put `__syncthreads()` between the rounds; if not, check the store's index",
    triton="if these are two rounds of a loop, put `tl.debug_barrier()` between the rounds; if not, check the offsets",
)
_IN_A_CLUSTER = Advice(
    "blocks of a cluster are ordered by `barrier.cluster`, or by an mbarrier with `.cluster` scope on both sides",
    cuda="blocks of a cluster are ordered by `cluster.sync()`, or by an mbarrier with `.cluster` scope on both sides",
)
_IN_A_GRID = Advice(
    "blocks are ordered only by a release and an acquire at `.gpu` scope: add those, or make both atomic",
    cuda="blocks have no order: use two kernels, `grid.sync()` or a flag with `__threadfence()`, or make both atomic",
    triton="programs have no order: use two kernels, or a lock of `tl.atomic_cas`, or make both atomic",
)


def missing_order(execution: Execution, access: Host[Footprint], earlier: Host[Footprint]) -> Advice:
    """For two accesses that race."""
    block, other_block = access.agent >> WARP_BITS, earlier.agent >> WARP_BITS
    blocks_per_cluster, is_one_store = math.prod(execution.plan.cluster), access.pc == earlier.pc
    if Reach.WEAK not in (access.reach, earlier.reach):
        return _WIDER_SCOPE
    if is_one_store and (access.agent, access.time) == (earlier.agent, earlier.time):
        return _ONE_STORE
    if access.agent == earlier.agent:
        return _IN_A_WARP
    if is_one_store and block == other_block:
        return _IN_A_LOOP if _may_repeat(execution.program, access.pc) else _ONE_STORE_IN_A_BLOCK
    if block == other_block:
        return _IN_A_BLOCK
    if block // blocks_per_cluster == other_block // blocks_per_cluster:
        return _IN_A_CLUSTER
    return _ONE_STORE_IN_A_GRID if is_one_store else _IN_A_GRID


def _may_repeat(program: Program, pc: int) -> bool:
    """Whether a thread could run it twice."""
    kernel = program.functions[0].pcs
    later = program.instructions[pc : kernel.stop]
    return pc not in kernel or any(target <= pc for each in later for target in each.targets)
