"""How clusters start, and how threads end."""

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, otherwise, when
from ptxemu.machine.asynchronous import copies, tensor_work, transfers
from ptxemu.machine.control import barriers, calls, clusters, divergence, rendezvous
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.memory.unwritten import forget
from ptxemu.machine.warp import Warp
from ptxemu.model.spaces import RESERVED_SHARED_BYTES
from ptxemu.model.state import WARP_SIZE, Cluster, Launch, WarpState
from ptxemu.model.turns import TURN_FUEL

_STACK_FOOT_BYTES = 256


def first_block(launch: Launch, index: Value) -> Value:
    """The x, y and z of the first block of one of the grid's clusters."""
    across, down, _ = ((launch.grid_shape[axis] // launch.cluster_shape[axis]).to(U64) for axis in range(3))
    row = index // across
    return jit.concatenate([index % across, row % down, row // down]).to(U32) * launch.cluster_shape


def start_cluster(cluster: Cluster, hooks: HookSet) -> None:
    """Put the cluster of the grid that `cluster.index` names in this one's place."""
    launch = cluster.launch
    corner = first_block(launch, cluster.index)
    cluster.live_warps = cluster.warp_count
    with jit.for_range(cluster.warp_count) as index:
        _reset_warp(cluster.warps[index])
    with jit.for_range(cluster.block_count) as rank:
        block = cluster.blocks[rank]
        block.id = corner + block.place
        block.live_warps = cluster.warps_per_block
        with jit.for_each_bit(block.busy_barriers) as number:
            jit.clear(block.barriers[number].pointer, block.barriers.SIZE)
        block.busy_barriers = 0
        # The system's part starts as zeros, which cooperative groups rely on.
        jit.clear(block.shared, RESERVED_SHARED_BYTES)
        forget(block.shared + RESERVED_SHARED_BYTES, launch.shared_bytes - RESERVED_SHARED_BYTES)
        for hook in hooks:
            hook.block_started(launch, block)


def exit_lanes(warp: Warp) -> None:
    """Usually the whole warp exits at once, from the kernel itself, and no lane is left to tell."""
    state = warp.state
    with warp.rarely((warp.mask != state.live) | (state.frame.pointer != state.kernel_frame.pointer)):
        _leave_warp(state, warp.mask, warp.hooks)
        with when(state.live != 0):
            # The rest of the warp is parked, but for these lanes the instruction is over.
            for hook in warp.hooks:
                hook.after(warp)
            warp.suspend()
    _finish_warp(state, warp.hooks)
    warp.reschedule()


def _reset_warp(state: WarpState) -> None:
    """A warp that has finished waits for nothing, so most of its state is already as it should be."""
    kernel, frame = state.launch.kernel, state.kernel_frame
    state.active = state.live = state.threads
    state.pc, state.frame, state.fuel, state.polled = kernel.entry, frame, TURN_FUEL, False
    state.join_depth = state.yielded = state.impatience = state.cluster_may_wait = 0
    state.clock = state.extra_registers = 0
    calls.start_frame(frame, kernel)
    with when(state.launch.local_bytes != 0):
        frame.stack = kernel.local_bytes.broadcast(WARP_SIZE)
        _reset_locals(state)
        state.stack_reach = 0


def _reset_locals(state: WarpState) -> None:
    """Variables and the foot of the stack become unwritten. A deep stack is mostly unused, and is left as zeros."""
    size = state.launch.local_bytes
    foot = state.launch.kernel.local_bytes + _STACK_FOOT_BYTES
    with when((size <= foot) | state.launch.interleaves_locals):
        forget(state.local, jit.minimum(size, foot) * WARP_SIZE)
        with when(state.stack_reach > foot):
            jit.clear(state.local + foot * WARP_SIZE, (state.stack_reach - foot) * WARP_SIZE)
    with otherwise(), jit.for_each_bit(state.threads) as lane:
        own = state.local + lane * size
        forget(own, foot)
        jit.clear(own + foot, jit.maximum(state.stack_reach, foot) - foot)


@jit.routine
def _leave_warp(state: WarpState, lanes: Value, hooks: HookSet) -> None:
    """Some lanes exit. Whoever waited for them need not any more."""
    calls.unwind(state, lanes)
    state.live &= ~lanes
    state.active &= ~lanes
    divergence.park(state, state.active, state.pc + 1)
    divergence.stop_waiting_for(state, lanes)
    state.converging = 0
    rendezvous.resume_complete_meetings(state)
    with when(state.at_barrier != 0):
        barriers.arrive_if_whole(state, hooks)


def _finish_warp(state: WarpState, hooks: HookSet) -> None:
    state.live = state.active = 0
    block, cluster = state.block, state.cluster
    block.live_warps -= 1
    cluster.live_warps -= 1
    unsettled = state.copy_count | block.busy_barriers | cluster.transfer_count | cluster.barrier_busy.to(U32)
    unsettled |= cluster.tensor_work_count
    with when((unsettled != 0) | (block.on_exit != jit.NULL), unlikely=True):
        _settle(state, hooks)


@jit.routine
def _settle(state: WarpState, hooks: HookSet) -> None:
    """A finished warp's work in flight lands, and barriers stop waiting for it."""
    copies.land_all(state, hooks)
    with when(state.block.on_exit != jit.NULL):
        jit.call_pointer(state.block.on_exit, None, state)
    with jit.for_each_bit(state.block.busy_barriers) as number:
        barriers.open_if_complete(state.block, number, hooks)
    with when(state.cluster.barrier_busy):
        clusters.open_if_complete(state.cluster, hooks)
    with when(state.cluster.live_warps == 0):
        transfers.land_all(state.cluster)
        tensor_work.land_in_cluster(state.cluster)
