"""A block's sixteen named barriers. Lanes first wait for their own warp, which then arrives as 32 threads."""

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, when, where
from ptxemu.machine.control import rendezvous
from ptxemu.machine.control.divergence import park
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.state import BARRIERS_PER_BLOCK, WARP_SIZE, Block, WarpState
from ptxemu.runtime import faults


def arrive(warp: Warp, number: Lanes, threads: Lanes | None, *, wait: bool) -> None:
    """Without a thread count, the barrier expects every warp that has not exited."""
    _come_to(warp, number, threads, jit.constant(0, U32), wait=wait, repeat=False)
    warp.reschedule()


def vote(warp: Warp, number: Lanes, threads: Lanes | None, yes: Lanes) -> tuple[Value, Value]:
    """Arrive and wait. Returns how many threads said yes, and how many took part."""
    with when(warp.state.resumed == 0):
        _come_to(warp, number, threads, lane_set(yes) & warp.mask, wait=True, repeat=True)
        warp.suspend()
    rendezvous.collect(warp)
    return warp.state.barrier_yes, warp.state.barrier_voters


def arrive_if_whole(state: WarpState, hooks: HookSet) -> None:
    """If all live lanes are at the barrier, the warp arrives."""
    with when(state.at_barrier == state.live):
        state.at_barrier = 0
        for hook in hooks:
            hook.barrier_reached(state)
        block, barrier = state.block, state.block.barriers[state.barrier]
        barrier.arrived += WARP_SIZE
        barrier.expected = state.barrier_request
        barrier.yes += jit.count_ones(state.barrier_votes)
        barrier.voters += jit.count_ones(state.live)
        barrier.waiting |= state.barrier_waits.to(U32) << state.index
        block.busy_barriers |= 1 << state.barrier
        state.blocked = state.barrier_waits
        state.resumed = where(state.barrier_repeats, state.live, 0)
        open_if_complete(block, state.barrier, hooks)


def open_if_complete(block: Block, number: Value, hooks: HookSet) -> None:
    """If as many threads have arrived as it expects, wake the warps that wait, and start afresh."""
    barrier = block.barriers[number]
    with when(barrier.arrived >= where(barrier.expected == 0, block.live_warps * WARP_SIZE, barrier.expected)):
        for hook in hooks:
            hook.barrier_opened(block, number)
        with jit.for_each_bit(barrier.waiting) as index:
            waiter = block.warps[index]
            waiter.blocked = False
            waiter.barrier_yes, waiter.barrier_voters = barrier.yes, barrier.voters
        jit.clear(barrier.pointer, barrier.SIZE)
        block.busy_barriers &= ~(1 << number)


def _come_to(warp: Warp, number: Lanes, threads: Lanes | None, votes: Value, *, wait: bool, repeat: bool) -> None:
    warp.fault_if(number >= BARRIERS_PER_BLOCK, faults.invalid_operand, "barriers are numbered 0 to 15, not {}", number)
    if threads is not None:
        bad_count = (threads % WARP_SIZE != 0) | (threads == 0)
        warp.fault_if(bad_count, faults.invalid_operand, "a barrier counts whole warps, not {} threads", threads)
    count = jit.constant(0, U32) if threads is None else warp.first(threads)
    flags = jit.constant(wait, BOOL), jit.constant(repeat, BOOL)
    gather = _gather if warp.is_fused else _gather_out_of_line
    gather(warp.state, warp.mask, warp.first(number), count, votes, *flags, warp.hooks)


def _gather(
    state: WarpState,
    lanes: Value,
    number: Value,
    threads: Value,
    votes: Value,
    wait: Value,
    repeat: Value,
    hooks: HookSet,
) -> None:
    """With `repeat`, the lanes run the instruction again when the barrier opens."""
    first = state.at_barrier == 0
    clash = ~first & ((state.barrier != number) | (state.barrier_repeats != repeat))
    fault(faults.split_between_barriers, state, where(clash, lanes, 0), number)
    state.barrier, state.barrier_request, state.barrier_repeats = number, threads, repeat
    state.barrier_waits = wait | (~first & state.barrier_waits)
    state.barrier_votes = where(first, 0, state.barrier_votes) | votes
    state.barrier_pc = state.pc
    state.at_barrier |= lanes
    resume_at = where(repeat, state.pc, state.pc + 1)
    with when(lanes != state.live, unlikely=True):
        park(state, state.active, where(jit.from_bitmask(lanes), resume_at, state.pc + 1))
    state.pc = resume_at
    arrive_if_whole(state, hooks)


_gather_out_of_line = jit.routine(_gather)
