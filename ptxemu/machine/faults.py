"""The wording of faults. Native code calls these through `warp.fault`, and each raises."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ptxemu.errors import FaultKind, KernelFault
from ptxemu.machine.memory.spaces import Space
from ptxemu.machine.memory.whereabouts import describe_address
from ptxemu.machine.observer import Use
from ptxemu.machine.origins import OriginalFiles
from ptxemu.machine.state import WARP_SIZE, Block, Frame

if TYPE_CHECKING:
    from ptxemu.machine.host.execution import Execution

_CALLERS_SHOWN = 8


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


def in_lane(values: Any, lane: int) -> Any:
    """One lane's share of a vector, or the scalar that all share."""
    return values[lane].item() if isinstance(values, np.ndarray) else values


def call_stack(pc: int, frame_address: int) -> list[int]:
    """A pc, and then that of each call that led to it."""
    stack = [pc]
    while (frame := Frame.host(frame_address)).caller:
        stack.append(frame.return_pc - 1)
        frame_address = frame.caller
    return stack


def make_fault(
    execution: Execution,
    warp: Any,
    lanes: int,
    kind: FaultKind,
    message: str,
    *,
    notes: Sequence[str] = (),
    hint: str | None = None,
    stack: Sequence[int] | None = None,
) -> KernelFault:
    """A fault at the warp's current instruction, unless a `call_stack` says where."""
    program = execution.program
    stack = stack or call_stack(warp.pc, warp.frame)
    pc, *callers = itertools.dropwhile(lambda pc: program.function_at(pc).supplied, stack)
    instruction, block = program.instructions[pc], tuple(Block.host(warp.block).id)
    context = [f"in block {block}, warp {warp.index}, {spell_numbers('lane', lanes_in(lanes))}", *notes]
    if instruction.origin:
        context.append(f"compiled from {OriginalFiles(program.source).quote(instruction.origin)}")
    for caller in callers[:_CALLERS_SHOWN]:
        context.append(f"called from line {program.instructions[caller].at.line} in {program.function_at(caller).name}")
    if len(callers) > _CALLERS_SHOWN:
        context.append(f"and {len(callers) - _CALLERS_SHOWN} more calls")
    fault = KernelFault(
        kind, message, instruction.at, block=block, warp=warp.index, lanes=lanes_in(lanes), notes=context, hint=hint
    )
    return fault._locate(program.source)


def bad_access(
    execution: Execution, warp: Any, lanes: int, space: Space, use: Use, addresses: Any, sizes: Any, alignment: int
) -> NoReturn:
    lane = lanes_in(lanes)[0]
    address, size = in_lane(addresses, lane), in_lane(sizes, lane)
    what = f"{size}-byte {space} {use}"
    place = describe_address(execution, warp, space, address, size, use)
    notes = [f"lane {lane} uses address {address:#x}, {place.text}"]
    if place.is_outside or place.is_read_only or address % alignment == 0:
        message = f"{what} {'to read-only memory' if place.is_read_only else 'out of bounds'}"
        raise make_fault(execution, warp, lanes, "out-of-bounds", message, notes=notes, hint=place.hint)
    preposition = {Use.LOAD: "from", Use.STORE: "to"}.get(use, "on")
    message = f"{what} {preposition} an address that is not a multiple of {alignment}"
    raise make_fault(execution, warp, lanes, "misaligned", message, notes=notes)


def misaligned_line(execution: Execution, warp: Any, lanes: int, addresses: Any, size: int) -> NoReturn:
    message = f"{in_lane(addresses, lanes_in(lanes)[0]):#x} is not the start of a {size}-byte cache line"
    raise make_fault(execution, warp, lanes, "misaligned", message)


def invalid_operand(execution: Execution, warp: Any, lanes: int, message: str, *values: Any) -> NoReturn:
    """`message` has a `{}` for each value."""
    text = message.format(*(in_lane(value, lanes_in(lanes)[0]) for value in values))
    raise make_fault(execution, warp, lanes, "invalid-operand", text)


def trap(execution: Execution, warp: Any, lanes: int, opcode: str) -> NoReturn:
    raise make_fault(execution, warp, lanes, "trap", f"the kernel ran `{opcode}`")


def partial_warp(execution: Execution, warp: Any, lanes: int) -> NoReturn:
    leader = lanes_in(lanes)[0]
    pc = warp.lane_pc[leader]
    present = sum(1 << lane for lane in lanes_in(lanes) if warp.lane_pc[lane] == pc)
    absences = {"do not exist": ~warp.threads, "have exited": warp.threads & ~warp.live}
    absences["are on another path, or their guard is false"] = warp.live & ~present
    notes = [f"{spell_numbers('lane', lanes_in(mask))} {why}" for why, mask in absences.items() if lanes_in(mask)]
    message = f"`{execution.program.instructions[pc].form.opcode}` needs the whole warp, but only part of it came"
    stack = call_stack(pc, warp.lane_frame[leader])
    raise make_fault(execution, warp, present, "divergence", message, notes=notes, stack=stack)


def partial_warpgroup(execution: Execution, warp: Any, lanes: int) -> NoReturn:
    threads = math.prod(execution.configuration.block)
    message = (
        f"`wgmma` needs a whole warpgroup of 128 threads, but the block's {threads} leave this one {threads % 128}"
    )
    raise make_fault(execution, warp, lanes, "divergence", message)


def uneven_warpgroup(execution: Execution, warp: Any, lanes: int, issued: Any, pc: int) -> NoReturn:
    first = warp.index - warp.index % len(issued)
    note = ", ".join(f"warp {first + index} issued {count}" for index, count in enumerate(issued))
    message = "the four warps of a warpgroup must all run the same `wgmma.mma_async` instructions"
    raise make_fault(execution, warp, lanes, "divergence", message, notes=[note], stack=[pc])


def split_between_barriers(execution: Execution, warp: Any, lanes: int, number: int) -> NoReturn:
    line = execution.program.instructions[warp.barrier_pc].at.line
    others = f"{spell_numbers('lane', lanes_in(warp.at_barrier))} wait at barrier {warp.barrier}, on line {line}"
    message = f"lanes come to barrier {number} while the rest of their warp waits at a different one"
    raise make_fault(execution, warp, lanes, "divergence", message, notes=[others])


def cluster_barrier_misuse(execution: Execution, warp: Any, lanes: int, message: str) -> NoReturn:
    hint = "each `barrier.cluster.arrive` is followed by one `barrier.cluster.wait`"
    raise make_fault(execution, warp, lanes, "deadlock", message, hint=hint)


def bad_call(execution: Execution, warp: Any, lanes: int, target: int) -> NoReturn:
    raise make_fault(execution, warp, lanes, "invalid-call", f"call of {target:#x}, which is no function's address")


def undefined_function(execution: Execution, warp: Any, lanes: int) -> NoReturn:
    name = execution.program.function_at(warp.pc).name
    raise make_fault(execution, warp, lanes, "invalid-call", f"call of `{name}`, which is declared but never defined")


def stack_overflow(execution: Execution, warp: Any, lanes: int) -> NoReturn:
    message = f"the thread's stack of {execution.launch.stack_limit} bytes is full"
    raise make_fault(execution, warp, lanes, "stack-overflow", message)
