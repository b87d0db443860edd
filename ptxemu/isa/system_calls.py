"""The functions that a module declares `.extern` and the driver supplies. They are rare, so they run in Python."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.isa.declaration import instruction
from ptxemu.jit import S64, U64
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.state import WARP_SIZE
from ptxemu.model.traits import Trait
from ptxemu.runtime.services import failed_assertion, serve


@instruction("<extern vprintf>", "count:s32 = format:u64, values:u64")
def vprintf(warp: Warp, format: Lanes, values: Lanes) -> Lanes:
    return call_for_each_thread(warp, "vprintf", format, values).to(jit.S32)


@instruction("<extern malloc>", "address:u64 = size:u64")
def malloc(warp: Warp, size: Lanes) -> Lanes:
    return call_for_each_thread(warp, "malloc", size).to(U64)


@instruction("<extern __cuda_syscall_aligned_malloc>", "address:u64 = size:u64, alignment:u64")
def aligned_malloc(warp: Warp, size: Lanes) -> Lanes:
    """This is `__nv_aligned_device_malloc`. Every block begins a slot, so it is aligned already."""
    return call_for_each_thread(warp, "malloc", size).to(U64)


@instruction("<extern free>", "address:u64")
def free(warp: Warp, address: Lanes) -> None:
    call_for_each_thread(warp, "free", address)


@instruction("<extern __assertfail>", "text:u64, file:u64, line:u32, function:u64, character_size:u64")
def assertfail(warp: Warp, text: Lanes, file: Lanes, line: Lanes, function: Lanes) -> None:
    """Lanes that fail different assertions may share one call. The lowest lane's is reported."""
    same = (text == warp.first(text)) & (line == warp.first(line))
    warp.fault_if(same, failed_assertion, *map(warp.first, (text, file, line, function)))


def call_for_each_thread(warp: Warp, name: str, *arguments: Lanes) -> Lanes:
    warp.traits.add(Trait.ORDERED)
    columns = (argument.broadcast(WARP_SIZE) for argument in arguments)
    results: Lanes = jit.call_python(serve, warp.state, warp.mask, name, *columns, returns=S64, count=WARP_SIZE)
    return results
