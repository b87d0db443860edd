"""Calls: a frame of registers for each, and room on each thread's local stack."""

from ptxemu import jit
from ptxemu.jit import NULL, POINTER, S32, U32, Value, Variable, otherwise, when, where
from ptxemu.machine.control.divergence import park, push_join
from ptxemu.machine.hooks import HookSet
from ptxemu.machine.lanes import LANE, Lanes, lane_set
from ptxemu.machine.memory import interleaved
from ptxemu.machine.memory.unwritten import forget
from ptxemu.machine.warp import InlinedCallee, Warp, fault
from ptxemu.model.spaces import FUNCTION_SPACING
from ptxemu.model.state import WARP_SIZE, Callee, Frame, WarpState
from ptxemu.model.traits import Trait
from ptxemu.runtime import faults, services


def call(warp: Warp, target: Lanes) -> None:
    """The whole path calls, each lane the function at its own address. The arguments are on top of the stack."""
    if warp.inlined_callee:
        _go_on_into(warp, warp.inlined_callee)
        return
    _call(warp.state, target.broadcast(WARP_SIZE), warp.step.join, warp.hooks)
    warp.reschedule()


def return_to_caller(warp: Warp) -> None:
    frame = warp.frame
    warp.go_to(frame.return_pc)
    warp.state.frame = frame.caller
    _leave_frame(warp.state, frame, warp.mask)


def unwind(state: WarpState, lanes: Value) -> None:
    """These lanes of the running path will never return from the calls that they are in."""
    frame = Variable(state.frame.pointer)
    with jit.forever() as calls:
        calls.exit_if(frame.value == state.kernel_frame.pointer)
        current = Frame(frame.value)
        frame.value = current.caller.pointer
        _leave_frame(state, current, lanes)


def grow_stack(warp: Warp, size: Lanes, alignment: int) -> Lanes:
    """Reserve `size` (a u64) bytes for each lane until its function returns. Returns their local address."""
    start = jit.round_up(warp.frame.stack, alignment)
    limit = warp.launch.stack_limit
    warp.fault_if((size > limit.to(size.type)) | (start + size.to(U32) > limit), faults.stack_overflow)
    set_stack(warp, jit.round_up(start + size.to(U32), warp.launch.stack_alignment))
    _forget_locals(warp.state, warp.mask, start, size.to(U32))
    for hook in warp.hooks:
        hook.stack_grew(warp, start, size.to(U32))
    return start


def set_stack(warp: Warp, top: Lanes) -> None:
    warp.traits.add(Trait.FLAT_LOCALS)
    _note_reach(warp.state, warp.mask, top, warp.frame.gpu_excess)
    warp.frame.stack = where(warp.executing, top, warp.frame.stack)


def start_frame(frame: Frame, callee: Callee) -> None:
    with when(callee.unwritten_bytes != 0):
        forget(frame.pointer + Frame.SIZE, callee.unwritten_bytes)


@jit.routine
def _forget_locals(state: WarpState, lanes: Value, start: Lanes, size: Lanes) -> None:
    """A range of each lane's local memory becomes unwritten."""
    with when(state.launch.interleaves_locals):
        first = jit.trailing_zeros(lanes)
        interleaved.forget(state, start[first], size[first], lanes)
        jit.leave()
    starts = jit.Array.of(start + LANE * state.launch.local_bytes)
    with jit.for_each_bit(lanes) as lane:
        forget(state.local + starts[lane], size[lane])


@jit.routine
def _call(state: WarpState, targets: Lanes, join_pc: Value, hooks: HookSet) -> None:
    """If the lanes call different functions, the path splits as at a branch, with a frame for each part."""
    launch, caller, everyone = state.launch, state.frame, state.active
    state.fuel -= 1
    with jit.forever() as each_target:
        target = targets[jit.trailing_zeros(state.active)]
        lanes = state.active & lane_set(targets == target)
        index = (target - launch.first_callee) // FUNCTION_SPACING
        unknown = (index >= launch.callee_count.to(index.type)) | (target % FUNCTION_SPACING != 0)
        callee = launch.callees[where(unknown, 0, index)]
        fault(faults.bad_call, state, where(unknown | (callee.frame_bytes == 0), lanes, 0), target)

        base = caller.stack
        top = base + callee.local_bytes
        overflows = (top > launch.stack_limit) | (top < base)
        fault(faults.stack_overflow, state, lanes & lane_set(overflows))
        with when(callee.variable_bytes != 0):
            _forget_locals(state, lanes, base + callee.argument_bytes, callee.variable_bytes)
        frame = _open_frame(state, caller, callee, lanes, base, hooks)
        with when(lanes == everyone):
            state.pc, state.frame = callee.entry, frame
            each_target.exit()
        with when(state.active == everyone):
            push_join(state, join_pc)
        park(state, lanes, callee.entry, frame)
        each_target.exit_if(state.active == 0)


def _go_on_into(warp: Warp, inlined: InlinedCallee) -> None:
    """A call that fused code follows. Its program's stack cannot overflow."""
    state, function, callee = warp.state, inlined.function, warp.launch.callees[inlined.row]
    has_no_frame = jit.Array(state.cluster.frame_pools, POINTER)[callee.index] == NULL
    warp.leave_to_handler_if((state.fuel <= 1) | has_no_frame)
    state.fuel -= 1
    start = warp.stack_top + function.argument_bytes
    if function.variable_bytes:
        _forget_locals(state, warp.mask, start, callee.variable_bytes)
    if warp.known_locals:
        warp.known_locals.note(start, function.variable_bytes, {})
    state.frame = _open_frame(state, warp.frame, callee, warp.mask, warp.stack_top, warp.hooks)


def _open_frame(state: WarpState, caller: Frame, callee: Callee, lanes: Value, base: Lanes, hooks: HookSet) -> Frame:
    top, gpu_excess = base + callee.local_bytes, caller.gpu_excess + callee.gpu_excess
    _note_reach(state, lanes, top, gpu_excess)
    frame = _take_frame(state, callee)
    frame.caller, frame.callee, frame.return_pc, frame.users = caller, callee, state.pc + 1, lanes
    frame.locals, frame.stack, frame.gpu_excess = base, top, gpu_excess
    start_frame(frame, callee)
    for hook in hooks:
        hook.frame_started(state, lanes, frame, callee)
    return frame


def _note_reach(state: WarpState, lanes: Value, top: Lanes, gpu_excess: Value) -> None:
    reach = top if top.count == 1 else jit.reduce("max", where(jit.from_bitmask(lanes), top, 0))
    state.stack_reach = jit.maximum(state.stack_reach, reach)
    with when(reach.to(S32) + gpu_excess > state.launch.gpu_stack_limit, unlikely=True):
        jit.call_python(services.outgrow_gpu_stack, state, lanes)


def _take_frame(state: WarpState, callee: Callee) -> Frame:
    # Paths interleave, so frames are not freed in the order of a stack. Each function has a pool of them instead.
    pools = jit.Array(state.cluster.frame_pools, POINTER)
    frame = Variable(pools[callee.index])
    with when(frame.value == NULL, unlikely=True):
        frame.value = jit.call_python(services.new_frame, state, callee.frame_bytes, returns=POINTER)
    with otherwise():
        pools[callee.index] = Frame(frame.value).caller.pointer
    return Frame(frame.value)


def _leave_frame(state: WarpState, frame: Frame, lanes: Value) -> None:
    frame.users &= ~lanes
    with when(frame.users == 0):
        pools = jit.Array(state.cluster.frame_pools, POINTER)
        frame.caller = Frame(pools[frame.callee.index])
        pools[frame.callee.index] = frame.pointer
