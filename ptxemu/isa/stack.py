"""Stack manipulation."""

from ptxemu.isa.declaration import instruction
from ptxemu.isa.types import PtxType
from ptxemu.jit import U32, U64
from ptxemu.machine.control import calls
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.runtime import faults


def _check_alignment(alignment: int | None) -> str | None:
    valid = alignment is None or (0 < alignment <= (1 << 23) and alignment.bit_count() == 1)
    return None if valid else "the alignment must be a power of two, up to 2^23"


@instruction("alloca.type", "d = size, #alignment?", type="u32 u64", check=_check_alignment, sm=52, ptx=7.3)
def alloca(warp: Warp, size: Lanes, alignment: int | None, type: PtxType) -> Lanes:
    return calls.grow_stack(warp, size.to(U64), alignment or 8).to(type.lanes)


@instruction("stacksave.type", "d =", type="u32 u64", sm=52, ptx=7.3)
def stacksave(warp: Warp, type: PtxType) -> Lanes:
    return warp.frame.stack.to(type.lanes)


def _check_saved(a_literal: int | None) -> str | None:
    return None if a_literal is None else "the stack pointer must be in a register"


@instruction("stackrestore.type", "a", type="u32 u64", check=_check_saved, sm=52, ptx=7.3)
def stackrestore(warp: Warp, a: Lanes) -> None:
    top = a.to(U32)
    foreign = (top < warp.frame.locals) | (top > warp.launch.stack_limit) | (top % warp.launch.stack_alignment != 0)
    warp.fault_if(foreign, faults.invalid_operand, "{:#x} is not a stack pointer that this function saved", a)
    calls.set_stack(warp, top)
