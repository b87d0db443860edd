"""Misuse of convergence that the machine can run all the same. What it cannot run is a fault of its own."""

from ptxemu import jit
from ptxemu.jit import Value, when
from ptxemu.machine.program import Form
from ptxemu.machine.state import WarpState
from ptxemu.machine.warp import LANE_BIT, Lanes, lane_set
from ptxemu.observers.sanitizer import reports, wording
from ptxemu.observers.sanitizer.ordering import for_each_value
from ptxemu.observers.sanitizer.state import WarpWatch, watch_of


def is_aligned_barrier(form: Form) -> bool:
    words = form.modifiers
    aligned = form.opcode == "bar" or (form.opcode == "barrier" and "aligned" in words)
    return aligned and "warp" not in words and "cluster" not in words


def check_alignment(watch: WarpWatch, lanes: Value) -> None:
    """All lanes of a warp must come to an aligned barrier by way of the same instruction."""
    state = watch.state
    with when((state.at_barrier != 0) & (state.barrier_pc != state.pc), unlikely=True):
        reports.once(watch, wording.split_barrier, lanes, state.barrier_pc)


def check_thread_count(state: WarpState) -> None:
    barrier = state.block.barriers[state.barrier]
    counted = (barrier.expected != 0) & (state.barrier_request != 0)
    with when(counted & (barrier.expected != state.barrier_request), unlikely=True):
        reports.once(watch_of(state), wording.mismatched_counts, state.live, state.barrier_pc, barrier.expected)


@jit.routine
def check_members(watch: WarpWatch, lanes: Value, members: Lanes) -> None:
    """A lane must be in its own member mask, and give the same mask as the lanes that it names."""
    pc = watch.state.pc
    reports.once(watch, wording.not_a_member, lanes & lane_set(members & LANE_BIT == 0), pc, members)
    with for_each_value(members, lanes & lane_set(members & LANE_BIT != 0)) as (group, _):
        dissenters = lanes & group & lane_set((members != group) & (members & LANE_BIT != 0))
        reports.once(watch, wording.different_masks, dissenters, pc, members, group)
