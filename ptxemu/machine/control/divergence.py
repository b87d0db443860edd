"""How the lanes of a warp part at a branch and come together again.

As on Volta and later, every lane has its own pc. The lanes that run are one path; the others are parked. A divergent
branch pushes its lanes and their reconvergence point on the warp's stack, and those that get there first wait for the
rest. That wait is a courtesy: it is given up if the rest are blocked or spinning, perhaps for the lanes that wait.
A GPU promises no such wait, so some seeds leave it out at some branches.
"""

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, Variable, otherwise, when, where
from ptxemu.machine import chance
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.warp import Warp, fault
from ptxemu.model.state import JOIN_STACK_DEPTH, NO_JOIN, WARP_SIZE, Frame, Join, WarpState
from ptxemu.model.traits import Trait
from ptxemu.runtime import faults

# Lanes at a join wait through this many of their siblings' turns, or only four if those are spent polling.
_PATIENCE = 1024


def branch(warp: Warp, target: Value) -> None:
    """The executing lanes go to `target`, and the rest of the path goes on."""
    with when(warp.mask == warp.state.active):
        warp.go_to(target)
        with when(target <= warp.step.pc):
            _spend_fuel(warp, target)
    with otherwise():
        branch_each(warp, target.broadcast(WARP_SIZE))


def branch_each(warp: Warp, targets: Lanes) -> None:
    """Each executing lane goes to its own target."""
    _scatter(warp.state, where(warp.executing, targets, warp.step.pc + 1), warp.step.join)
    warp.reschedule()


def join(warp: Warp) -> None:
    """The path is at a reconvergence point."""
    state, expected = warp.state, Variable(jit.constant(False, BOOL))
    with jit.for_range(state.join_depth) as index:
        expected.value |= state.joins[index].pc == warp.step.pc
    with warp.rarely(expected.value):
        with when(~_arrive(state)):
            warp.suspend()


def yield_turn(warp: Warp) -> None:
    """After this instruction, let other paths and warps run: the path is waiting for them."""
    warp.traits.add(Trait.POLLS)
    warp.state.polled = True
    warp.state.fuel = 0
    warp.state.pc = warp.step.pc + 1
    warp.reschedule()


def park(state: WarpState, lanes: Value, pc: Lanes, frame: Frame | None = None) -> None:
    """Take lanes out of the running path, to go on later at `pc`."""
    chosen = jit.from_bitmask(lanes)
    state.lane_pc = where(chosen, pc, state.lane_pc)
    state.lane_frame = where(chosen, (frame or state.frame).pointer, state.lane_frame)
    state.active &= ~lanes


def park_waiting(state: WarpState, lanes: Value) -> None:
    """Park `lanes` on the current instruction, and the rest of the path, whose guard was false, after it."""
    park(state, state.active, where(jit.from_bitmask(lanes), state.pc, state.pc + 1))


def parked_at(state: WarpState, pc: Value, frame: Value) -> Value:
    return lane_set(state.lane_pc == pc) & lane_set(state.lane_frame == frame)


def ready_lanes(state: WarpState) -> Value:
    """Those that wait for nothing, whether running or parked."""
    return state.live & ~(state.joining | state.meeting | state.converging | state.at_barrier)


@jit.routine
def choose_path(state: WarpState) -> Value:
    """Make some parked lanes the running path. Returns whether any could run."""
    with when(ready_lanes(state) == 0):
        # Lanes at an aligned instruction cannot be waiting for lanes at a join: those have already gone past it.
        only_aligned = (state.converging != 0) & ((state.meeting | state.at_barrier) == 0)
        with when((state.joining == 0) | only_aligned):
            fault(faults.partial_warp, state, state.converging)
            jit.leave(jit.constant(False, BOOL))
        _release_innermost(state)

    with when((ready_lanes(state) & ~state.yielded) == 0):
        state.yielded = 0
    candidates = where(state.resumed != 0, state.resumed, ready_lanes(state) & ~state.yielded)
    # The lowest pc goes first, which gives lanes that are behind the chance to catch up.
    pc = jit.reduce("min", where(jit.from_bitmask(candidates), state.lane_pc, U32.highest))
    leader = jit.trailing_zeros(candidates & lane_set(state.lane_pc == pc))
    frame = jit.Array(state.address_of("lane_frame"), jit.POINTER)[leader]
    state.active = where(state.resumed != 0, state.resumed, ready_lanes(state)) & parked_at(state, pc, frame)
    state.pc, state.frame = pc, Frame(frame)
    state.yielded &= ~state.active
    return jit.constant(True, BOOL)


@jit.routine
def give_way(state: WarpState) -> None:
    """The warp's turn ran out, so its next one goes to another path."""
    annoyance = where(state.polled, _PATIENCE // 4, jit.constant(1, U32))
    state.impatience = where(state.joining == 0, 0, state.impatience + annoyance)
    with when(state.impatience >= _PATIENCE):
        state.impatience = 0
        _release_innermost(state)
    with when(state.active != state.live):
        state.yielded |= state.active
        park(state, state.active, state.pc)


def push_join(state: WarpState, pc: Value) -> None:
    """The running path is about to split, and should meet again at `pc`."""
    needless = Variable((pc == NO_JOIN) | (state.join_depth == JOIN_STACK_DEPTH))
    with jit.for_range(state.join_depth) as index:
        entry = state.joins[index]
        # A loop's exit branch splits lanes off again and again, all bound for one place.
        needless.value |= (entry.pc == pc) & (entry.frame == state.frame.pointer) & ((state.active & ~entry.lanes) == 0)
    with when(~needless.value):
        entry = state.joins[state.join_depth]
        entry.pc, entry.frame, entry.lanes, entry.arrived = pc, state.frame.pointer, state.active, 0
        state.join_depth += 1


@jit.routine
def record_split(
    state: WarpState, frame: Frame, join_pc: Value, is_awaited: Value, where_lanes_are: list[Value]
) -> None:
    """Catch up on a split that fused code has kept to itself. The path's lanes are now in four sets.

    `running` go on, `waiting` have yet to start at `waiting_pc`, `arrived` have run into the join, and the rest of
    `lanes` have branched straight to it.
    """
    lanes, running, waiting, waiting_pc, arrived = where_lanes_are
    with when(lanes != running):
        own_frame = state.frame
        state.frame, state.active, state.pc = frame, lanes, join_pc
        push_join(state, where(is_awaited, join_pc, NO_JOIN))
        park(state, lanes & ~running, where(jit.from_bitmask(waiting), waiting_pc, join_pc))
        state.active = arrived & lanes & ~running
        with when(state.active != 0):
            _arrive(state)
        state.frame, state.active = own_frame, running


def stop_waiting_for(state: WarpState, lanes: Value) -> None:
    """These lanes have exited, so no join waits for them any more."""
    depth = state.join_depth
    with jit.for_range(depth) as from_top:
        index = depth - 1 - from_top
        entry = state.joins[index]
        entry.lanes &= ~lanes
        with when(entry.lanes == entry.arrived):
            _pop(state, index)


def _spend_fuel(warp: Warp, target: Value) -> None:
    """Every loop has a backward branch, so counting those is enough to end a turn."""
    warp.state.fuel -= 1
    with when(warp.state.fuel <= 0, unlikely=True):
        warp.state.pc = target
        warp.reschedule()


@jit.routine
def _scatter(state: WarpState, targets: Lanes, join_pc: Value) -> None:
    """Park each lane of the path at its own target."""
    active = state.active
    with when((active & lane_set(targets != targets[jit.trailing_zeros(active)])) != 0):
        meeting_point = Variable(join_pc)
        with when(state.launch.leaves_warps_split, unlikely=True), when(chance.one_in(state.cluster, 4)):
            meeting_point.value = NO_JOIN
        push_join(state, meeting_point.value)
    backward = active & lane_set(targets <= state.pc)
    with when(backward != 0):
        state.fuel -= 1
        with when(state.fuel <= 0):
            state.yielded |= backward
    park(state, active, targets)


@jit.routine
def _arrive(state: WarpState) -> Value:
    """Returns whether the path may go on, together with any lanes that were waiting for it."""
    depth = state.join_depth
    with jit.for_range(depth) as from_top:
        index = depth - 1 - from_top
        entry = state.joins[index]
        here = state.active & entry.lanes
        with when((here != 0) & (entry.pc == state.pc) & (entry.frame == state.frame.pointer)):
            entry.arrived |= here
            with when(entry.arrived != entry.lanes):
                state.joining |= here
                park(state, state.active, state.pc)
                jit.leave(jit.constant(False, BOOL))
            state.active |= entry.lanes
            _pop(state, index)
    return jit.constant(True, BOOL)


def _pop(state: WarpState, index: Value) -> None:
    entry = state.joins[index]
    state.joining &= ~entry.arrived
    state.join_depth -= 1
    with when(index < state.join_depth):
        jit.copy(entry.pointer, entry[1].pointer, (state.join_depth - index) * Join.SIZE)


def _release_innermost(state: WarpState) -> None:
    """Let the lanes that wait at the innermost join go on alone."""
    index = Variable(state.join_depth)
    with jit.forever() as search:
        index.value -= 1
        entry = state.joins[index.value]
        search.continue_if(entry.arrived == 0)
        state.joining &= ~entry.arrived
        entry.lanes &= ~entry.arrived
        entry.arrived = 0
        search.exit()
