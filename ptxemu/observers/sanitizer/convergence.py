"""Misuse of convergence that the machine can run all the same. What it cannot run is a fault of its own."""

from ptxemu import jit
from ptxemu.jit import BOOL, U32, U64, Value, when, where
from ptxemu.machine.hooks import WatchedWarp
from ptxemu.machine.lanes import LANE_BIT, Lanes, for_each_value, lane_set
from ptxemu.model.conduct import Act
from ptxemu.model.spaces import WINDOW_BASES, Space
from ptxemu.model.state import WARP_SIZE, WarpState
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.runtime import bounds_wording, warp_wording
from ptxemu.observers.sanitizer.state import WarpWatch, watch_of

MATRIX_PLACES = {"p": "address", "stride": "stride", "a": "descriptor of A", "b": "descriptor of B"}
"""The operands that say where a matrix is, unless they are lists of its registers."""


def check_barrier(warp: WatchedWarp) -> None:
    """All live lanes of a warp must come to an aligned barrier, and by way of the same instruction."""
    state, watch, aligned = warp.state, watch_of(warp.state), Act.ALIGNED in warp.form.acts
    with when((warp.mask != state.live) & (warp.mask != 0) & (state.resumed == 0), unlikely=True):
        _check_part(watch, warp.mask, jit.constant(aligned, BOOL))


def check_uniform(warp: WatchedWarp, operand: Lanes) -> None:
    """A warp comes to one barrier, with one count."""
    others = warp.mask & lane_set(operand != warp.first(operand))
    reports.once(watch_of(warp.state), warp_wording.uneven_barrier, others, warp.step.pc)


def check_matrix_place(warp: WatchedWarp, name: str, operand: Lanes) -> None:
    """The lanes load, store or multiply one matrix together, so they must agree on where it is."""
    others = lane_set(operand != operand[0])
    reports.once(watch_of(warp.state), warp_wording.uneven_matrix, others, jit.constant(0, U32), MATRIX_PLACES[name])


def check_spare_rows(watch: WarpWatch, lanes: Value, size: int) -> None:
    """Up to sm_75, even the lanes that give an `ldmatrix` no row must hold the address of one."""
    with when(watch.common.is_turing, unlikely=True):
        offsets = watch.common.touch.addresses - WINDOW_BASES[Space.SHARED]
        invalid = (offsets > (watch.state.launch.shared_bytes - size).to(U64)) | (offsets % size != 0)
        reports.once(watch, bounds_wording.invalid_spare_row, lanes & lane_set(invalid), jit.constant(0, U32))


@jit.routine
def _check_part(watch: WarpWatch, lanes: Value, aligned: Value) -> None:
    state = watch.state
    elsewhere = (state.at_barrier != 0) & (state.barrier_pc != state.pc)
    with when(elsewhere & (aligned | (state.barrier_pc == watch.aligned_barrier))):
        reports.once(watch, warp_wording.split_barrier, lanes, state.barrier_pc, state.at_barrier)
    with when(aligned):
        watch.aligned_barrier = state.pc
        reports.once(watch, warp_wording.skipped_barrier, state.active & ~lanes, state.pc, lanes)


@jit.routine
def check_join(watch: WarpWatch) -> None:
    """The path has gone past a reconvergence point. Were some of the lanes that belong there left at a barrier?"""
    state = watch.state
    with when(state.barrier_pc == watch.aligned_barrier), jit.for_range(state.join_depth) as index:
        join = state.joins[index]
        with when((join.pc == state.pc) & (join.frame == state.frame.pointer) & ((join.lanes & state.at_barrier) != 0)):
            reports.once(watch, warp_wording.skipped_barrier, state.active, state.barrier_pc, state.at_barrier)


def check_aligned_meeting(watch: WarpWatch, lanes: Value) -> None:
    state = watch.state
    others = state.resumed & lane_set(state.lane_pc != state.pc)
    with when(others != 0, unlikely=True):
        reports.once(watch, warp_wording.split_barrier, lanes, state.lane_pc[jit.trailing_zeros(others)], others)


def check_thread_count(state: WarpState) -> None:
    barrier = state.block.barriers[state.barrier]
    with when((barrier.arrived != 0) & (barrier.expected != state.barrier_request), unlikely=True):
        # No count at all agrees with one of the whole block.
        fewer, more = (pick(barrier.expected, state.barrier_request) for pick in (jit.minimum, jit.maximum))
        guilty = where((fewer == 0) & (more >= state.block.live_warps * WARP_SIZE), 0, state.live)
        reports.once(watch_of(state), warp_wording.mismatched_counts, guilty, state.barrier_pc, barrier.expected)


def check_same_instruction(state: WarpState) -> None:
    """All the warps of a block must come to an aligned barrier with no count by one instruction."""
    waiting = state.block.barriers[state.barrier].waiting
    with when((waiting != 0) & (state.barrier_request == 0)):
        other = state.block.warps[jit.trailing_zeros(waiting)]
        apart = where((other.barrier_pc != state.barrier_pc) & (other.barrier_request == 0), state.live, 0)
        reports.once(watch_of(state), warp_wording.different_barriers, apart, other.barrier_pc, other.index)


def check_reduction(state: WarpState) -> None:
    """Either all warps come to a barrier by `bar.red`, or none does."""
    watch, bit = watch_of(state), 1 << state.barrier
    mine = where(state.barrier_repeats, bit, 0)
    with when((watch.block.reduces & bit) != mine, unlikely=True):
        with when(state.block.barriers[state.barrier].arrived != 0):
            reports.once(watch, warp_wording.mixed_reduction, state.live, state.barrier_pc)
        watch.block.reduces ^= bit


@jit.routine
def check_members(watch: WarpWatch, lanes: Value, members: Lanes) -> None:
    """A lane must be in its own member mask, and give the same mask as the lanes that it names."""
    pc = watch.state.pc
    reports.once(watch, warp_wording.not_a_member, lanes & lane_set((members & LANE_BIT) == 0), pc, members)
    with for_each_value(members, lanes & lane_set((members & LANE_BIT) != 0)) as (group, _):
        dissenters = lanes & group & lane_set((members != group) & ((members & LANE_BIT) != 0))
        reports.once(watch, warp_wording.different_masks, dissenters, pc, members, group)
