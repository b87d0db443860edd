"""The functions that a module declares `.extern` and the driver supplies. They are rare, so they run in Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.jit import S64, U64
from ptxemu.machine import faults
from ptxemu.machine.host import printing
from ptxemu.machine.memory import heap
from ptxemu.machine.memory.spaces import Space
from ptxemu.machine.memory.thread_memory import ThreadMemory
from ptxemu.machine.memory.whereabouts import describe_address
from ptxemu.machine.state import WARP_SIZE, Frame
from ptxemu.machine.warp import Lanes, Trait, Warp

if TYPE_CHECKING:
    from ptxemu.machine.host.execution import Execution


@instruction("<extern vprintf>", "count:s32 = format:u64, values:u64")
def vprintf(warp: Warp, format: Lanes, values: Lanes) -> Lanes:
    return _call_for_each_thread(warp, "vprintf", format, values).to(jit.S32)


@instruction("<extern malloc>", "address:u64 = size:u64")
def malloc(warp: Warp, size: Lanes) -> Lanes:
    return _call_for_each_thread(warp, "malloc", size).to(U64)


@instruction("<extern free>", "address:u64")
def free(warp: Warp, address: Lanes) -> None:
    _call_for_each_thread(warp, "free", address)


@instruction("<extern __assertfail>", "text:u64, file:u64, line:u32, function:u64, character_size:u64")
def assertfail(warp: Warp, text: Lanes, file: Lanes, line: Lanes, function: Lanes) -> None:
    """Lanes that fail different assertions may share one call. The lowest lane's is reported."""
    same = (text == warp.first(text)) & (line == warp.first(line))
    warp.fault_if(same, _failed_assertion, *map(warp.first, (text, file, line, function)))


def _call_for_each_thread(warp: Warp, name: str, *arguments: Lanes) -> Lanes:
    warp.traits.add(Trait.ORDERED)
    columns = (argument.broadcast(WARP_SIZE) for argument in arguments)
    results: Lanes = jit.call_python(_serve, warp.state, warp.mask, name, *columns, returns=S64, count=WARP_SIZE)
    return results


def _serve(execution: Execution, warp: Any, lanes: int, name: str, *columns: NDArray[np.uint64]) -> list[int]:
    line = execution.program.instructions[Frame.host(warp.frame).return_pc - 1].at.line
    results = [0] * WARP_SIZE
    with heap.LOCK:
        for lane in faults.lanes_in(lanes):
            arguments = (int(column[lane]) for column in columns)
            execution.system_calls[name] += 1
            results[lane] = _SERVICES[name](ThreadMemory(execution, warp, lane), *arguments, line)
    return results


def _malloc(thread: ThreadMemory, size: int, line: int) -> int:
    execution = thread.execution
    if address := execution.memory.heap.allocate(execution.memory, size, line):
        for observer in execution.observers:
            observer.allocated(execution, address)
    return address


def _free(thread: ThreadMemory, address: int, line: int) -> int:
    execution, warp, lane = thread
    if execution.memory.heap.is_allocated(address):
        execution.memory.heap.free(execution.memory, address, line)
        for observer in execution.observers:
            observer.freed(execution, address)
    elif address:
        nearest = execution.memory.nearest(address)
        twice = nearest and nearest[0].freed and nearest[1] == 0
        message = (
            "`free` of a block that is already free" if twice else "`free` of an address that is not from `malloc`"
        )
        place = describe_address(execution, warp, Space.GENERIC, address).text
        notes = [f"lane {lane} passes address {address:#x}, {place}"]
        raise faults.make_fault(execution, warp, 1 << lane, "invalid-free", message, notes=notes)
    return 0


_SERVICES: dict[str, Callable[..., int]] = {"vprintf": printing.printf, "malloc": _malloc, "free": _free}


def _failed_assertion(
    execution: Execution, warp: Any, lanes: int, text: int, file: int, line: int, function: int
) -> NoReturn:
    memory = ThreadMemory(execution, warp, faults.lanes_in(lanes)[0])

    def string(address: int) -> str:
        return memory.string(address).decode(errors="replace") if address else "?"

    notes = [f"asserted at {string(file)}:{line}, in {string(function)}"]
    raise faults.make_fault(execution, warp, lanes, "assert", f"assertion `{string(text)}` failed", notes=notes)
