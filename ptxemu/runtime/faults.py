"""The wording of faults. Emitted code names one of these callbacks in `fault` or `warp.fault_if`, and it raises."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.base.errors import FaultKind, KernelFault, UnsupportedError, located
from ptxemu.jit import Host
from ptxemu.model.mbarrier_bits import MOST
from ptxemu.model.memory_model import Use
from ptxemu.model.program import Program
from ptxemu.model.source_map import Language, source_map
from ptxemu.model.spaces import LOCAL_SLOT, SHARED_SLOT, SLOT_BITS, Space, to_generic
from ptxemu.model.state import WARP_SIZE, Block, Frame, Shape, WarpState
from ptxemu.model.unwritten import looks_unwritten
from ptxemu.runtime.advice import Advice, Hint, worded
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.locations import placed, spell_line
from ptxemu.runtime.whereabouts import Whereabouts, describe_address, describe_mbarrier, mbarrier_at

_UNWRITTEN_HINT = "the address seems to come from a value that was never written: `--sanitize` finds which"
_MASK_HINT = "a `mask=` must leave out the elements past the tensor's end: if there is one, check it and the strides"

PerLane = NDArray[np.integer[Any]] | int
"""What a callback receives for `Lanes`."""


def lanes_in(mask: int) -> list[int]:
    return [lane for lane in range(WARP_SIZE) if (mask >> lane) & 1]


def spell_numbers(noun: str, numbers: Iterable[int]) -> str:
    """For instance "lane 3" or "lanes 0-7, 12"."""
    numbers = list(numbers)
    runs: list[list[int]] = []
    for number in numbers:
        if not runs or number != runs[-1][-1] + 1:
            runs.append([])
        runs[-1].append(number)
    spans = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"{noun}{'' if len(numbers) == 1 else 's'} {spans}"


def in_lane(values: PerLane, lane: int) -> int:
    """One lane's share of a vector, or the scalar that all share."""
    return int(values[lane]) if isinstance(values, np.ndarray) else values


def call_stack(pc: int, frame_address: int) -> list[int]:
    """A pc, and then that of each call that led to it."""
    stack = [pc]
    while (frame := Frame.host(frame_address)).caller:
        stack.append(frame.return_pc - 1)
        frame_address = frame.caller
    return stack


def written_calls(program: Program, stack: Sequence[int]) -> list[int]:
    """A call stack from its first pc that has text: what happens in `malloc` is charged to its caller."""
    return list(itertools.dropwhile(lambda pc: program.function_at(pc).supplied, stack))


def make_fault(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    kind: FaultKind,
    message: str,
    *,
    notes: Sequence[str] = (),
    hint: Hint = None,
    stack: Sequence[int] | None = None,
) -> KernelFault:
    """A fault at the warp's current instruction, unless a `call_stack` says where."""
    block, stack = tuple(Block.host(warp.block).id), stack or call_stack(warp.pc, warp.frame)
    return fault_of_lanes(execution, block, warp.index, lanes_in(lanes), kind, message, notes, hint, stack)


def fault_of_lanes(
    execution: Execution,
    block: Shape,
    warp: int,
    guilty: Sequence[int],
    kind: FaultKind,
    message: str,
    notes: Sequence[str],
    hint: Hint,
    stack: Sequence[int],
) -> KernelFault:
    """The same for a warp that may have ended."""
    program = execution.program
    who = f"in block {block}, warp {warp}, {spell_numbers('lane', guilty)}"
    if source_map(program).language is Language.CUDA and guilty:
        thread = np.unravel_index(warp * WARP_SIZE + guilty[0], execution.configuration.block, order="F")
        who += f"; lane {guilty[0]} is threadIdx {tuple(map(int, thread))}"
    fault = KernelFault(
        kind, message, block=block, warp=warp, lanes=guilty, notes=[who, *notes], hint=worded(hint, program)
    )
    return placed(fault, program, written_calls(program, stack))


@jit.callback
def bad_access(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    space: Space,
    use: Use,
    addresses: PerLane,
    sizes: PerLane,
    alignment: int,
) -> NoReturn:
    lane = lanes_in(lanes)[0]
    address, size = in_lane(addresses, lane), in_lane(sizes, lane)
    place = describe_address(execution, warp, space, address, size, use)
    notes = [f"lane {lane} uses address {address:#x}, {place.text}"]
    is_forbidden = place.is_outside or place.is_read_only
    # A GPU checks the bounds of shared and local memory first, but a global address's alignment.
    # What was never written is odd only here.
    bounds_come_first = (to_generic(space, address) >> SLOT_BITS) in (SHARED_SLOT, LOCAL_SLOT) or looks_unwritten(
        address
    )
    is_misaligned = address % alignment != 0 and not (is_forbidden and bounds_come_first)
    problems = []
    if is_forbidden or not is_misaligned:
        problems.append("to read-only memory" if place.is_read_only else "out of bounds")
    if is_misaligned:
        preposition = {Use.LOAD: "from", Use.STORE: "to"}.get(use, "on")
        problems.append(f"{preposition} an address that is not a multiple of {alignment}")
    kind: FaultKind = "misaligned" if is_misaligned else "out-of-bounds"
    message, hint = f"{size}-byte {space} {use} {', '.join(problems)}", _access_hint(execution, space, address, place)
    raise make_fault(execution, warp, lanes, kind, message, notes=notes, hint=hint)


def _access_hint(execution: Execution, space: Space, address: int, place: Whereabouts) -> Hint:
    if looks_unwritten(address):
        return _UNWRITTEN_HINT
    is_triton = source_map(execution.program).language is Language.TRITON
    return place.hint or (_MASK_HINT if is_triton and space is Space.GLOBAL and place.is_outside else None)


@jit.callback
def misaligned_whole(execution: Execution, warp: Host[WarpState], lanes: int, at: PerLane, size: int) -> NoReturn:
    message = f"the address {in_lane(at, lanes_in(lanes)[0]):#x} is not a multiple of {size} bytes"
    raise make_fault(execution, warp, lanes, "misaligned", message)


@jit.callback
def misaligned_matrix(
    execution: Execution, warp: Host[WarpState], lanes: int, addresses: PerLane, pitches: PerLane, alignment: int
) -> NoReturn:
    address, pitch = (in_lane(each, lanes_in(lanes)[0]) for each in (addresses, pitches))
    culprit = f"address {address:#x}" if address % alignment else f"stride of {pitch} bytes"
    message = f"the matrix's {culprit} is not a multiple of {alignment}, which this `wmma` needs"
    hint = "an address that is a multiple of 32 bytes, and a stride that is one of 16, suit every `wmma`"
    raise make_fault(execution, warp, lanes, "misaligned", message, hint=hint)


@jit.callback
def invalid_operand(
    execution: Execution, warp: Host[WarpState], lanes: int, message: str, *values: PerLane
) -> NoReturn:
    """`message` has a `{}` for each value."""
    text = message.format(*(in_lane(value, lanes_in(lanes)[0]) for value in values))
    raise make_fault(execution, warp, lanes, "invalid-operand", text)


@jit.callback
def refuse(execution: Execution, warp: Host[WarpState], lanes: int, feature: str) -> NoReturn:
    """For what only an operand's value shows to be a feature that ptxemu lacks."""
    error = UnsupportedError(feature, execution.program.instructions[warp.pc].at)
    raise located(error, execution.program.source_at(warp.pc))


@jit.callback
def trap(execution: Execution, warp: Host[WarpState], lanes: int, opcode: str) -> NoReturn:
    raise make_fault(execution, warp, lanes, "trap", f"the kernel ran `{opcode}`")


@jit.callback
def partial_warp(execution: Execution, warp: Host[WarpState], lanes: int) -> NoReturn:
    leader = lanes_in(lanes)[0]
    pc = warp.lane_pc[leader]
    present = sum(1 << lane for lane in lanes_in(lanes) if warp.lane_pc[lane] == pc)
    absences = {"do not exist": ~warp.threads, "have exited": warp.threads & ~warp.live}
    absences["are on another path, or their guard is false"] = warp.live & ~present
    notes = [f"{spell_numbers('lane', lanes_in(mask))} {why}" for why, mask in absences.items() if lanes_in(mask)]
    message = f"`{execution.program.instructions[pc].form.opcode}` needs the whole warp, but only part of it came"
    stack = call_stack(pc, warp.lane_frame[leader])
    raise make_fault(execution, warp, present, "divergence", message, notes=notes, stack=stack)


@jit.callback
def partial_warpgroup(execution: Execution, warp: Host[WarpState], lanes: int) -> NoReturn:
    threads = math.prod(execution.configuration.block)
    message = (
        f"`wgmma` needs a whole warpgroup of 128 threads, but the block's {threads} leave this one {threads % 128}"
    )
    raise make_fault(execution, warp, lanes, "divergence", message)


@jit.callback
def uneven_warpgroup(
    execution: Execution, warp: Host[WarpState], lanes: int, issued: NDArray[np.uint32], pc: int
) -> NoReturn:
    first = warp.index - warp.index % len(issued)
    note = ", ".join(f"warp {first + index} issued {count}" for index, count in enumerate(issued))
    message = "the four warps of a warpgroup must all run the same `wgmma.mma_async` instructions"
    raise make_fault(execution, warp, lanes, "divergence", message, notes=[note], stack=[pc])


@jit.callback
def split_between_barriers(execution: Execution, warp: Host[WarpState], lanes: int, number: int) -> NoReturn:
    line = spell_line(execution.program, warp.barrier_pc)
    others = f"{spell_numbers('lane', lanes_in(warp.at_barrier))} wait at barrier {warp.barrier}, on {line}"
    message = f"lanes come to barrier {number} while the rest of their warp waits at a different one"
    raise make_fault(execution, warp, lanes, "divergence", message, notes=[others])


@jit.callback
def cluster_barrier_misuse(execution: Execution, warp: Host[WarpState], lanes: int, message: str) -> NoReturn:
    hint = Advice(
        "each `barrier.cluster.arrive` is followed by one `barrier.cluster.wait`",
        cuda="each `cluster.barrier_arrive()` is followed by one `cluster.barrier_wait()`",
    )
    raise make_fault(execution, warp, lanes, "deadlock", message, hint=hint)


@jit.callback
def bad_call(execution: Execution, warp: Host[WarpState], lanes: int, target: int) -> NoReturn:
    message = f"call of {target:#x}, which is no function's address"
    hint = _UNWRITTEN_HINT if looks_unwritten(target) else None
    raise make_fault(execution, warp, lanes, "invalid-call", message, hint=hint)


@jit.callback
def stack_overflow(execution: Execution, warp: Host[WarpState], lanes: int) -> NoReturn:
    message = f"the thread's stack of {execution.launch.stack_limit} bytes is full"
    raise make_fault(execution, warp, lanes, "stack-overflow", message)


@jit.callback
def mbarrier_misuse(
    execution: Execution, warp: Host[WarpState], lanes: int, pc: int, barrier: int, arrivals: int, bytes: int
) -> NoReturn:
    kind: FaultKind = "invalid-operand"
    hint: Hint = None
    contents = mbarrier_at(barrier)
    if not contents.is_valid:
        kind, message = "uninitialized", "this is not an mbarrier: it was never initialised, or has been invalidated"
        hint = Advice(
            "run `mbarrier.init` first, and synchronise before other threads use the barrier",
            cuda="let one thread `init` it first, and call `__syncthreads()` before the others use it",
        )
    elif abs(contents.outstanding + bytes) > MOST:
        message = f"an mbarrier counts at most {MOST} bytes, not {contents.outstanding + bytes}"
    elif arrivals < 0:
        message = f"an mbarrier waits for at most {MOST} arrivals"
    else:
        message = "more threads arrive at the mbarrier than its phase still waits for"
        hint = "wait for a phase to complete before arriving for the next" if contents.outstanding else None
    notes = [f"it uses {describe_mbarrier(execution, warp, barrier)}"]
    stack = None if pc == warp.pc else [pc]  # A copy lands long after its instruction.
    raise make_fault(execution, warp, lanes, kind, message, notes=notes, hint=hint, stack=stack)


@jit.callback
def box_outside_allocation(
    execution: Execution, warp: Host[WarpState], lanes: int, use: Use, first: int, extent: int
) -> NoReturn:
    place = describe_address(execution, warp, Space.GLOBAL, first, extent, use)
    span = f"{extent} bytes from address {first:#x}, {place.text}"
    notes = [f"the part of the box that is inside the tensor spans {span}"]
    hint = place.hint or "a box is clipped to the `dims` of its tensor map: do those and `strides` fit the array?"
    raise make_fault(execution, warp, lanes, "out-of-bounds", f"tensor {use} out of bounds", notes=notes, hint=hint)


@jit.callback
def check_spill(execution: Execution, warp: Host[WarpState], lanes: int, address: int, spill: int) -> None:
    """A tensor store would go past its allocation. On a GPU that is harmless, unless it is part of a larger array."""
    device = execution.memory.device
    if (allocation := device.slots.find(address >> SLOT_BITS)) and device.loans.ends_before_its_owner(allocation):
        notes = [f"a row is stored in whole pieces of 16 bytes, so a GPU writes the {spill} after {allocation.name}"]
        hint = "those belong to the array that it is a view of: make its length a multiple of 16 bytes"
        raise make_fault(execution, warp, lanes, "out-of-bounds", "tensor store out of bounds", notes=notes, hint=hint)
