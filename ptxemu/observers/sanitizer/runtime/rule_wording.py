"""The wording of findings about lifetimes, named barriers, lockstep and matrices. See `wording.py`."""

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Flow, Style
from ptxemu.model.spaces import Space
from ptxemu.model.state import WarpState
from ptxemu.model.tensor_maps import GRAIN
from ptxemu.observers.sanitizer.runtime import mends, polls
from ptxemu.observers.sanitizer.runtime.wording import quote, submit
from ptxemu.observers.sanitizer.state import Footprint
from ptxemu.observers.sanitizer.terms import Effect
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in, spell_numbers
from ptxemu.runtime.whereabouts import describe_address

_INVALIDATE = "invalidate it with `mbarrier.inval` first, once no thread waits for it"
_AWAIT = "wait for the phase of the copy's mbarrier first"
_ACQUIRE = "`fence.proxy.tensormap::generic.acquire`"

# Lifetimes


@jit.callback
def mbarrier_as_data(
    execution: Execution, warp: Host[WarpState], lanes: int, init_pc: int, offset: int, access: Host[Footprint]
) -> None:
    reads, place = access.effect == Effect.READ, describe_address(execution, warp, Space.SHARED, offset).text
    message = f"this {'reads' if reads else 'overwrites'} an mbarrier that is still valid"
    notes = [f"that is at {place}, and was initialised {quote(execution, init_pc)}"]
    submit(execution, warp, lanes, "async-hazard", message, notes, _INVALIDATE, other_pc=init_pc, warning=reads)


@jit.callback
def mbarrier_reinitialised(execution: Execution, warp: Host[WarpState], lanes: int, init_pc: int) -> None:
    message, notes = "this mbarrier is still valid", [f"it was initialised {quote(execution, init_pc)}"]
    submit(execution, warp, lanes, "async-hazard", message, notes, _INVALIDATE, other_pc=init_pc, warning=True)


@jit.callback
def mbarrier_in_use(execution: Execution, warp: Host[WarpState], lanes: int, copy_pc: int) -> None:
    message, notes = "this ends an mbarrier that a copy has yet to report to", [f"that is {quote(execution, copy_pc)}"]
    submit(execution, warp, lanes, "async-hazard", message, notes, _AWAIT, other_pc=copy_pc, warning=True)


@jit.callback
def abandoned_transfer(execution: Execution, warp: Host[WarpState], lanes: int, copy_pc: int) -> None:
    message = "the block exits while this copy may still be using its shared memory"
    submit(execution, warp, lanes, "async-hazard", message, hint=_AWAIT, pc=copy_pc, warning=True)


@jit.callback
def unfenced_map(execution: Execution, warp: Host[WarpState], lanes: int, edit_pc: int) -> None:
    message, notes = "this copy may not see the last edit of its tensor map", [f"that is {quote(execution, edit_pc)}"]
    hint = f"after the edit, run `fence.proxy.tensormap::generic.release`, then {_ACQUIRE} in each block that uses it"
    submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=edit_pc)


@jit.callback
def unacquired_map(execution: Execution, warp: Host[WarpState], lanes: int, _: int) -> None:
    message = "this copy may use an older tensor map from the same address of global memory"
    hint = f"run {_ACQUIRE} on it in each block first, or pass it as a `__grid_constant__` parameter"
    submit(execution, warp, lanes, "async-hazard", message, hint=hint, warning=True)


@jit.callback
def early_visit(execution: Execution, warp: Host[WarpState], lanes: int, _: int, rank: int) -> None:
    message = f"the block of rank {rank} may not have started, so its shared memory may not exist yet"
    submit(execution, warp, lanes, "race", message, hint=mends.START_TOGETHER)


# Named barriers


@jit.callback
def repeated_arrival(execution: Execution, warp: Host[WarpState], lanes: int, first_pc: int) -> None:
    message = f"this warp comes to barrier {warp.barrier} twice in one phase"
    notes, hint = [f"it first came {quote(execution, first_pc)}"], "wait at a second barrier for the others to go on"
    submit(execution, warp, lanes, "race", message, notes, hint, pc=warp.barrier_pc, other_pc=first_pc)


@jit.callback
def contested_barrier(execution: Execution, warp: Host[WarpState], lanes: int, other_pc: int, index: int) -> None:
    message = f"this warp races with warp {index} for a place at barrier {warp.barrier}, which takes the first to come"
    notes = [f"warp {index} came in the phase before, {quote(execution, other_pc)}"]
    hint = "give each group of warps a barrier number of its own, or order the two uses"
    submit(execution, warp, lanes, "race", message, notes, hint, pc=warp.barrier_pc, other_pc=other_pc)


@jit.callback
def different_barriers(execution: Execution, warp: Host[WarpState], lanes: int, other_pc: int, index: int) -> None:
    pc, instructions = warp.barrier_pc, execution.program.instructions
    if any(Act.ALIGNED in instructions[each].form.acts for each in (pc, other_pc)):
        message = "the warps of a block meet at an aligned barrier by different instructions"
        notes = [f"warp {index} waits {quote(execution, other_pc)}"]
        hint = mends.SAME_BARRIER
        submit(execution, warp, lanes, "divergence", message, notes, hint, pc=pc, other_pc=other_pc, warning=True)


# Warps


@jit.callback
def lockstep(execution: Execution, warp: Host[WarpState], lanes: int, other_pc: int, others: int, reads: bool) -> None:
    if not polls.is_poll(execution.program, warp.pc if reads else other_pc):
        this, that = ("read", "write") if reads else ("write", "read")
        message = f"this volatile {this} follows another lane's {that} only if the warp runs in lockstep"
        notes = [f"that is by {spell_numbers('lane', lanes_in(others))}, {quote(execution, other_pc)}"]
        submit(execution, warp, lanes, "race", message, notes, mends.LOCKSTEP, other_pc=other_pc, warning=True)


@jit.callback
def uneven_matrix(execution: Execution, warp: Host[WarpState], lanes: int, _: int, what: str) -> None:
    message = f"the {what} must be the same in every lane, but these differ from lane 0"
    submit(execution, warp, lanes, "divergence", message, hint="compute it from the warp's index, not the thread's")


@jit.callback
def invalid_spare_row(execution: Execution, warp: Host[WarpState], lanes: int, _: int) -> None:
    message = "for sm_75, every lane of an `ldmatrix` needs a valid address, even if its row is not loaded"
    submit(execution, warp, lanes, "out-of-bounds", message, hint="give these lanes the addresses of lower ones")


@jit.callback
def other_swizzle(execution: Execution, warp: Host[WarpState], lanes: int, pc: int, written: int, read: int) -> None:
    def spelled(width: int) -> str:
        return "no swizzle" if width == GRAIN else f"a {width}-byte swizzle"

    message = f"this `wgmma` reads a tile with {spelled(read)}, but TMA wrote it with {spelled(written)}"
    notes = [f"that was {quote(execution, pc)}"]
    hint = "bits 62-63 of a descriptor are 1, 2 and 3 for a map's swizzle of 128, 64 and 32 bytes"
    submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=pc, warning=True)


@jit.callback
def late_writes(execution: Execution, warp: Host[WarpState], lanes: int, _: int) -> None:
    """Native code calls this for each `wgmma`. The straight code before it tells whether there are any."""
    program = execution.program
    product = program.instructions[warp.pc]
    factors = (each for each in product.form.inputs if each.style is Style.LIST)
    registers = {*product.writes, *(product.operands[index].register for each in factors for index in each.operands)}
    for pc in reversed(range(program.function_at(warp.pc).pcs.start, warp.pc)):
        form = program.instructions[pc].form
        if form.flow not in (Flow.NEXT, Flow.JOIN) or (Act.TENSOR_CORE | Act.FENCES) in form.acts:
            return
        is_access = form.formula is not Formula.MOVE and form.queue is not Queue.MULTIPLICATIONS
        if is_access and not registers.isdisjoint(program.instructions[pc].writes):
            message = "no `wgmma.fence` lies between this `wgmma` and the last write to its registers"
            notes, hint = [f"that is {quote(execution, pc)}"], "move the fence after it"
            submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=pc, warning=True)
            return
