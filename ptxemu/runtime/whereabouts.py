"""Says in words where an address lies: in which variable or allocation, or how far outside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ptxemu.base.demangling import variable_name
from ptxemu.jit import Host
from ptxemu.model.mbarrier_bits import MBARRIER_BYTES, MbarrierContents, unpack
from ptxemu.model.memory_model import Use
from ptxemu.model.program import Placed
from ptxemu.model.spaces import (
    LOCAL_SLOT,
    RANK_SHIFT,
    RESERVED_SHARED_BYTES,
    SHARED_SLOT,
    SLOT_BITS,
    WINDOW_BASES,
    Space,
    to_generic,
)
from ptxemu.model.state import Block, WarpState
from ptxemu.runtime.advice import Advice, Hint
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.memory import Memory
from ptxemu.runtime.pages import host_bytes

_NEAR_NULL = 1024
_NEAR, _FAR = 1 << 20, 1 << 28
_ELEMENT_SIZES = 1, 2, 4, 8

_NOT_GENERIC = Advice(
    "a shared address needs an instruction with `.shared`, or `cvta.shared` to become a generic one",
    cuda="what `__cvta_generic_to_shared` gives is no pointer: it is for inline PTX with `.shared`",
)
_NOT_SHARED = Advice(
    "a generic address needs `cvta.to.shared` first",
    cuda="inline PTX with `.shared` takes `__cvta_generic_to_shared(pointer)`, and not the pointer itself",
)
_KEEP_ALIVE = Advice(
    "keep every block alive until the others are done with it, as with a last `barrier.cluster`",
    cuda="keep every block alive until the others are done with it, as with a last `cluster.sync()`",
)


class Whereabouts(NamedTuple):
    """Where an access falls. If it may not be made there, `hint` guesses at the mistake."""

    text: str
    is_outside: bool = True
    hint: Hint = None
    is_read_only: bool = False


def describe_address(
    execution: Execution, warp: Host[WarpState], space: Space, address: int, size: int = 1, use: Use = Use.LOAD
) -> Whereabouts:
    generic = to_generic(space, address)
    slot = generic >> SLOT_BITS
    if slot in (SHARED_SLOT, LOCAL_SLOT) and space is Space.GLOBAL:
        return Whereabouts("a generic address of shared or local memory", hint="leave out `.global`")
    if slot == LOCAL_SLOT:
        offset = _signed(generic - WINDOW_BASES[Space.LOCAL])
        variables = execution.program.functions[0].local_variables if warp.frame == warp.kernel_frame else []
        return _in_window("the thread's local memory", execution.launch.local_bytes, variables, offset, size)
    if slot == SHARED_SLOT:
        return _in_shared(execution, warp, space, _signed(generic - WINDOW_BASES[Space.SHARED]), size)
    if RESERVED_SHARED_BYTES <= generic < execution.launch.shared_bytes:
        shared = _in_shared(execution, warp, Space.SHARED, generic, size).text
        return Whereabouts(f"which is in no allocation, but as a shared address would be {shared}", hint=_NOT_GENERIC)
    return describe_allocated(execution.memory, space, address, size, use)


def describe_allocated(memory: Memory, space: Space, address: int, size: int, use: Use) -> Whereabouts:
    """For an address that means the same to every thread."""
    if memory.device.is_host_address(to_generic(space, address)):
        hint = "pass memory from `cudaMalloc`, `cudaMallocManaged`, `cudaMallocHost` or `cudaHostGetDevicePointer`"
        return Whereabouts("which is a host pointer: that memory is the program's own, not the GPU's", hint=hint)
    if not (found := memory.nearest(to_generic(space, address))):
        return _nowhere(address)
    name, offset, allocation = found
    if allocation is None:
        hint = "memory cannot be used after `free`" if "freed" in name else "keep it alive while a kernel may use it"
        return Whereabouts(f"offset {offset} of {name}", hint=hint)
    place = relative_to(allocation.name, allocation.size, offset, size)
    if not place.is_outside and use is not Use.LOAD and not allocation.writable:
        return place._replace(text=f"{place.text}, which is read-only", is_read_only=True)
    return place._replace(hint=_overflow_hint(offset, allocation.size)) if place.is_outside else place


def _overflow_hint(offset: int, extent: int) -> Hint:
    """An index that has wrapped is off by 2^32 elements."""
    if offset <= -_FAR:
        question = "did a 32-bit index or offset overflow? Compute it"
        return Advice(f"{question} in 64 bits", f"{question} as an `int64_t`", f"{question} from `.to(tl.int64)`")
    if offset >= _FAR and any(-max(extent, _NEAR) <= offset - (size << 32) < extent for size in _ELEMENT_SIZES):
        return "did an unsigned 32-bit index or offset go below zero? Compute it in 64 bits, with a sign"
    return None


def spell_variable(symbol: str) -> str:
    """nvcc gathers all that a function keeps in local memory into one variable."""
    return "the thread's local arrays" if symbol.startswith("__local_depot") else f"`{variable_name(symbol)}`"


def relative_to(name: str, extent: int, offset: int, size: int) -> Whereabouts:
    if offset < 0:
        return Whereabouts(f"{-offset} bytes before the start of {name} ({extent} bytes)")
    if (excess := offset + size - extent) > 0:
        return Whereabouts(f"offset {offset} of {name} ({extent} bytes), reaching {excess} bytes past its end")
    return Whereabouts(f"offset {offset} of {name}", is_outside=False)


def _in_shared(execution: Execution, warp: Host[WarpState], space: Space, offset: int, size: int) -> Whereabouts:
    blocks = execution.residents[warp.cluster].blocks
    if 0 <= (rank := offset >> RANK_SHIFT) < len(blocks):
        in_block = f"in the shared memory of the block of rank {rank}"
        if space is Space.SHARED and rank not in (0, Block.host(warp.block).rank):
            return Whereabouts(in_block, hint="use `.shared::cluster`")
        if not blocks[rank].live_warps:
            return Whereabouts(f"{in_block}, which has exited", hint=_KEEP_ALIVE)
        offset -= rank << RANK_SHIFT
    variables = execution.shared_variables
    place = _in_window("the block's shared memory", execution.launch.shared_bytes, variables, offset, size)
    is_cut_generic = (offset >> 30) == 1
    return place._replace(hint=_NOT_SHARED) if is_cut_generic else place


def _in_window(name: str, window_size: int, variables: Sequence[Placed], offset: int, size: int) -> Whereabouts:
    """The window decides whether it is outside, but the nearest variable tells more."""
    place = relative_to(name, window_size, offset, size)
    if not variables:
        return place
    nearest = next((variable for variable in reversed(variables) if variable.offset <= offset), variables[0])
    text = relative_to(spell_variable(nearest.name), nearest.size, offset - nearest.offset, size).text
    return place._replace(text=f"{text} and outside {name}" if place.is_outside else text)


def _nowhere(address: int) -> Whereabouts:
    if address < _NEAR_NULL:
        return Whereabouts(f"a null pointer plus {address}" if address else "a null pointer")
    hint = "is it a pointer cut to 32 bits, or a shared or local address that needs `cvta`?"
    return Whereabouts("which is in no allocation", hint=hint if address < (1 << 32) else None)


def _signed(offset: int) -> int:
    """A 32-bit address that wrapped below zero reads better as a negative one."""
    return offset - (1 << 32) if (offset >> 31) == 1 else offset


def describe_mbarrier(execution: Execution, warp: Host[WarpState], barrier: int) -> str:
    """Where the barrier at a host address is, and what it waits for."""
    blocks = execution.residents[warp.cluster].blocks
    block = max((each for each in blocks if each.shared <= barrier), key=lambda each: each.shared)
    address = (block.rank << RANK_SHIFT) + barrier - block.shared
    place = describe_address(execution, warp, Space.CLUSTER, address, MBARRIER_BYTES).text
    if block.rank != Block.host(warp.block).rank:
        place += f" in the block of rank {block.rank}"
    contents = mbarrier_at(barrier)
    if not contents.is_valid:
        return f"the mbarrier at {place}"
    return (
        f"the mbarrier at {place}, which is in a phase of parity {contents.parity}, with {contents.pending} of "
        f"{contents.expected} arrivals pending and {contents.outstanding} bytes outstanding"
    )


def mbarrier_at(barrier: int) -> MbarrierContents[int]:
    return unpack(int.from_bytes(host_bytes(barrier, MBARRIER_BYTES).tobytes(), "little"))
