"""A block's sixteen named barriers. Lanes first wait for their own warp, which then arrives as 32 threads."""

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, when, where
from ptxemu.machine.control import rendezvous
from ptxemu.machine.control.divergence import park
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.state import ALL_LANES, BARRIERS_PER_BLOCK, WARP_SIZE, Block, WarpState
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
        _arrive(state, state.live, hooks)


def _arrive(state: WarpState, live: Value, hooks: HookSet) -> None:
    for hook in hooks:
        hook.barrier_reached(state)
    block, number, waits, repeats = state.block, state.barrier, state.barrier_waits, state.barrier_repeats
    barrier, votes, request = block.barriers[number], state.barrier_votes, state.barrier_request
    barrier.arrived += WARP_SIZE
    barrier.expected = request
    barrier.yes += jit.count_ones(votes)
    barrier.voters += jit.count_ones(live)
    barrier.waiting |= waits.to(U32) << state.index
    block.busy_barriers |= 1 << number
    state.blocked, state.resumed = waits, where(repeats, live, 0)
    open_if_complete(block, number, hooks)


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
    is_whole = lanes.literal == ALL_LANES
    first = jit.constant(True, BOOL) if is_whole else state.at_barrier == 0
    clash = ~first & ((state.barrier != number) | (state.barrier_repeats != repeat))
    fault(faults.split_between_barriers, state, where(clash, lanes, 0), number)
    state.barrier, state.barrier_request, state.barrier_repeats = number, threads, repeat
    state.barrier_waits = wait | (~first & state.barrier_waits)
    state.barrier_votes = where(first, 0, state.barrier_votes) | votes
    state.barrier_pc = state.pc
    resume_at = where(repeat, state.pc, state.pc + 1)
    if is_whole:
        state.pc = resume_at
        _arrive(state, lanes, hooks)
        return
    state.at_barrier |= lanes
    with when(lanes != state.live, unlikely=True):
        park(state, state.active, where(jit.from_bitmask(lanes), resume_at, state.pc + 1))
    state.pc = resume_at
    arrive_if_whole(state, hooks)


_gather_out_of_line = jit.routine(_gather)
