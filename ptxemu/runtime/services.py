"""What is too rare to compile: mapping memory, room for the registers of a call, and the driver's functions."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.base import limits
from ptxemu.jit import Host
from ptxemu.model.program import Program
from ptxemu.model.spaces import SLOT_BITS, Space
from ptxemu.model.state import HOST_CACHE_LINE, WARP_SIZE, Frame, WarpState
from ptxemu.runtime import device_runtime, faults, printing
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.locations import spell_line
from ptxemu.runtime.pages import host_address
from ptxemu.runtime.residents import whole_lines
from ptxemu.runtime.thread_memory import ThreadMemory
from ptxemu.runtime.whereabouts import describe_address

_PAUSE_SECONDS = 5e-4


@jit.callback
def reach(execution: Execution, slot: int) -> None:
    """A thread has touched a slot that the launch has not mapped."""
    execution.memory.reach(slot)


@jit.callback
def reach_to_write(execution: Execution, address: int, size: int) -> None:
    """The same for a write, which may also be further into a mapped allocation than its guard has allowed."""
    slot, offset = divmod(address, 1 << SLOT_BITS)
    execution.memory.reach(slot)
    execution.memory.allow_writes(slot, offset + size)


@jit.callback
def pause(execution: Execution) -> None:
    """A host thread waits for another. Coming here lets Ctrl-C end the wait."""
    time.sleep(_PAUSE_SECONDS)


@jit.callback
def new_frame(execution: Execution, warp: Host[WarpState], size: int) -> int:
    """The host address of room for one more call's registers. Native code asks when a function's pool is empty."""
    resident = execution.residents[warp.cluster]
    if resident.call_frame_bytes + size > limits.MAX_CALL_REGISTER_BYTES:
        message = f"the registers of the calls in progress take more than {limits.MAX_CALL_REGISTER_BYTES >> 20} MiB"
        raise faults.make_fault(execution, warp, warp.active, "stack-overflow", message)
    resident.call_frames.append(np.zeros(size + HOST_CACHE_LINE, np.uint8))
    resident.call_frame_bytes += size
    return whole_lines(host_address(resident.call_frames[-1]))


@jit.callback
def serve(
    execution: Execution, warp: Host[WarpState], lanes: int, name: str, *columns: NDArray[np.uint64]
) -> list[int]:
    """Make a system call for each lane, lowest first. Each column has one argument for all of them."""
    results = [0] * WARP_SIZE
    for lane in faults.lanes_in(lanes):
        arguments = (int(column[lane]) for column in columns)
        execution.system_calls[name] += 1
        results[lane] = _SERVICES[name](ThreadMemory(execution, warp, lane), *arguments)
    return results


def _line_speller(program: Program) -> Callable[[int], str]:
    """Every thread asks, and a line may take a walk through DWARF to find."""
    return functools.cache(functools.partial(spell_line, program))


def _calling_line(thread: ThreadMemory) -> str:
    return thread.execution.program.derived(_line_speller)(Frame.host(thread.warp.frame).return_pc - 1)


def _malloc(thread: ThreadMemory, size: int) -> int:
    return thread.execution.memory.malloc(size, f"the block from `malloc` on {_calling_line(thread)}")


def _free(thread: ThreadMemory, address: int) -> int:
    execution, warp, lane = thread
    if address and not execution.memory.free(address, f"was freed on {_calling_line(thread)}"):
        nearest = execution.memory.nearest(address)
        twice = nearest and not nearest.allocation and nearest.offset == 0 and "freed" in nearest.name
        what = "a block that is already free" if twice else "an address that is not from `malloc`"
        place = describe_address(execution, warp, Space.GENERIC, address).text
        notes = [f"lane {lane} passes address {address:#x}, {place}"]
        raise faults.make_fault(execution, warp, 1 << lane, "invalid-free", f"`free` of {what}", notes=notes)
    return 0


_SERVICES: dict[str, Callable[..., int]] = {
    "vprintf": printing.printf,
    "malloc": _malloc,
    "free": _free,
    **device_runtime.SERVICES,
}


@jit.callback
def failed_assertion(
    execution: Execution, warp: Host[WarpState], lanes: int, text: int, file: int, line: int, function: int
) -> NoReturn:
    memory = ThreadMemory(execution, warp, faults.lanes_in(lanes)[0])

    def string(address: int) -> str:
        return memory.string(address).decode(errors="replace") if address else "?"

    notes = [f"asserted at {string(file)}:{line}, in {string(function)}"]
    raise faults.make_fault(execution, warp, lanes, "assert", f"assertion `{string(text)}` failed", notes=notes)


@jit.callback
def outgrow_gpu_stack(execution: Execution, warp: Host[WarpState], lanes: int) -> None:
    """A whole program has said how large a stack it wants. Other launches go on, since their real host may raise it."""
    problem = f"recursion or `alloca` would overflow a thread's stack of {execution.configuration.stack_bytes} bytes"
    if execution.memory.device.stack_is_settled:
        hint = "raise `cudaLimitStackSize` with `cudaDeviceSetLimit`"
        raise faults.make_fault(execution, warp, lanes, "stack-overflow", f"on a GPU, {problem}", hint=hint)
    execution.launch.gpu_stack_limit = jit.S32.highest
    if (warning := f"on a GPU, {problem}, unless the host raises `cudaLimitStackSize`") not in execution.warnings:
        execution.warnings.append(warning)
