"""The wording of findings about barriers, and about lanes that should act together."""

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.conduct import Act
from ptxemu.model.state import WarpState
from ptxemu.observers.sanitizer.runtime import mends, polls
from ptxemu.observers.sanitizer.runtime.findings import submit
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import in_lane, lanes_in, spell_numbers
from ptxemu.runtime.locations import quote


@jit.callback
def split_barrier(execution: Execution, warp: Host[WarpState], lanes: int, other_pc: int, others: int) -> None:
    message = "the lanes of a warp come to an aligned barrier by different instructions"
    notes = [f"{spell_numbers('lane', lanes_in(others))} wait {quote(execution.program, other_pc)}"]
    submit(execution, warp, lanes, "divergence", message, notes, mends.ONE_BARRIER, other_pc=other_pc)


@jit.callback
def skipped_barrier(execution: Execution, warp: Host[WarpState], lanes: int, pc: int, waiting: int) -> None:
    message = "an aligned barrier needs the whole warp, but only part of it came"
    notes = [f"{spell_numbers('lane', lanes_in(lanes))} went past it"]
    submit(execution, warp, waiting, "divergence", message, notes, mends.UNCONDITIONAL_BARRIER, pc=pc)


@jit.callback
def uneven_barrier(execution: Execution, warp: Host[WarpState], lanes: int, _: int) -> None:
    submit(execution, warp, lanes, "divergence", "the lanes of a warp give a barrier different numbers or counts")


@jit.callback
def different_barriers(execution: Execution, warp: Host[WarpState], lanes: int, other_pc: int, index: int) -> None:
    pc, instructions = warp.barrier_pc, execution.program.instructions
    if any(Act.ALIGNED in instructions[each].form.acts for each in (pc, other_pc)):
        message = "the warps of a block meet at an aligned barrier by different instructions"
        notes = [f"warp {index} waits {quote(execution.program, other_pc)}"]
        hint = mends.SAME_BARRIER
        submit(execution, warp, lanes, "divergence", message, notes, hint, pc=pc, other_pc=other_pc, warning=True)


@jit.callback
def mismatched_counts(execution: Execution, warp: Host[WarpState], lanes: int, pc: int, expected: int) -> None:
    here, there = warp.barrier_request or "all", expected or "all"
    message = f"barrier {warp.barrier} is given {here} threads here, but {there} by another warp"
    submit(execution, warp, lanes, "divergence", message, pc=pc)


@jit.callback
def mixed_reduction(execution: Execution, warp: Host[WarpState], lanes: int, pc: int) -> None:
    message = f"some warps come to barrier {warp.barrier} by `bar.red`, and others do not"
    submit(execution, warp, lanes, "divergence", message, pc=pc)


@jit.callback
def repeated_arrival(execution: Execution, warp: Host[WarpState], lanes: int, first_pc: int) -> None:
    message = f"this warp comes to barrier {warp.barrier} twice in one phase"
    notes, hint = (
        [f"it first came {quote(execution.program, first_pc)}"],
        "wait at a second barrier for the others to go on",
    )
    submit(execution, warp, lanes, "race", message, notes, hint, pc=warp.barrier_pc, other_pc=first_pc)


@jit.callback
def contested_barrier(execution: Execution, warp: Host[WarpState], lanes: int, other_pc: int, index: int) -> None:
    message = f"this warp races with warp {index} for a place at barrier {warp.barrier}, which takes the first to come"
    notes = [f"warp {index} came in the phase before, {quote(execution.program, other_pc)}"]
    hint = "give each group of warps a barrier number of its own, or order the two uses"
    submit(execution, warp, lanes, "race", message, notes, hint, pc=warp.barrier_pc, other_pc=other_pc)


@jit.callback
def not_a_member(execution: Execution, warp: Host[WarpState], lanes: int, _: int, members: NDArray[np.uint32]) -> None:
    lane = lanes_in(lanes)[0]
    notes = [f"the mask of lane {lane} names {_members(in_lane(members, lane))}"]
    submit(execution, warp, lanes, "divergence", "a lane is not in its own member mask", notes)


@jit.callback
def different_masks(
    execution: Execution, warp: Host[WarpState], lanes: int, _: int, members: NDArray[np.uint32], group: int
) -> None:
    lane = lanes_in(lanes)[0]
    notes = [f"lane {lane} names {_members(in_lane(members, lane))}, but is named among {_members(group)}"]
    submit(execution, warp, lanes, "divergence", "lanes that meet give different member masks", notes)


@jit.callback
def uneven_matrix(execution: Execution, warp: Host[WarpState], lanes: int, _: int, what: str) -> None:
    message = f"the {what} must be the same in every lane, but these differ from lane 0"
    submit(execution, warp, lanes, "divergence", message, hint="compute it from the warp's index, not the thread's")


@jit.callback
def lockstep(execution: Execution, warp: Host[WarpState], lanes: int, other_pc: int, others: int, reads: bool) -> None:
    if not polls.is_poll(execution.program, warp.pc if reads else other_pc):
        this, that = ("read", "write") if reads else ("write", "read")
        message = f"this volatile {this} follows another lane's {that} only if the warp runs in lockstep"
        notes = [f"that is by {spell_numbers('lane', lanes_in(others))}, {quote(execution.program, other_pc)}"]
        submit(execution, warp, lanes, "race", message, notes, mends.LOCKSTEP, other_pc=other_pc, warning=True)


def _members(mask: int) -> str:
    return spell_numbers("lane", lanes_in(mask)) if mask else "no live lane"
