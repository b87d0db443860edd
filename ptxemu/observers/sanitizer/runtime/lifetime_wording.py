"""The wording of findings about the lives of mbarriers, tensor maps and blocks."""

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.spaces import Space
from ptxemu.model.state import WarpState
from ptxemu.observers.sanitizer.runtime import mends
from ptxemu.observers.sanitizer.runtime.findings import submit
from ptxemu.observers.sanitizer.state import Footprint
from ptxemu.observers.sanitizer.terms import Effect
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.locations import quote
from ptxemu.runtime.whereabouts import describe_address

_INVALIDATE = "invalidate it with `mbarrier.inval` first, once no thread waits for it"
_AWAIT = "wait for the phase of the copy's mbarrier first"
_ACQUIRE = "`fence.proxy.tensormap::generic.acquire`"


@jit.callback
def mbarrier_as_data(
    execution: Execution, warp: Host[WarpState], lanes: int, init_pc: int, offset: int, access: Host[Footprint]
) -> None:
    reads, place = access.effect == Effect.READ, describe_address(execution, warp, Space.SHARED, offset).text
    message = f"this {'reads' if reads else 'overwrites'} an mbarrier that is still valid"
    notes = [f"that is at {place}, and was initialised {quote(execution.program, init_pc)}"]
    submit(execution, warp, lanes, "async-hazard", message, notes, _INVALIDATE, other_pc=init_pc, warning=reads)


@jit.callback
def mbarrier_reinitialised(execution: Execution, warp: Host[WarpState], lanes: int, init_pc: int) -> None:
    message, notes = "this mbarrier is still valid", [f"it was initialised {quote(execution.program, init_pc)}"]
    submit(execution, warp, lanes, "async-hazard", message, notes, _INVALIDATE, other_pc=init_pc, warning=True)


@jit.callback
def mbarrier_in_use(execution: Execution, warp: Host[WarpState], lanes: int, copy_pc: int) -> None:
    message, notes = (
        "this ends an mbarrier that a copy has yet to report to",
        [f"that is {quote(execution.program, copy_pc)}"],
    )
    submit(execution, warp, lanes, "async-hazard", message, notes, _AWAIT, other_pc=copy_pc, warning=True)


@jit.callback
def abandoned_transfer(execution: Execution, warp: Host[WarpState], lanes: int, copy_pc: int) -> None:
    message = "the block exits while this copy may still be using its shared memory"
    submit(execution, warp, lanes, "async-hazard", message, hint=_AWAIT, pc=copy_pc, warning=True)


@jit.callback
def abandoned_store(execution: Execution, warp: Host[WarpState], lanes: int, store_pc: int) -> None:
    message = "the thread exits while its bulk store may still be reading shared memory"
    notes = [f"that was issued {quote(execution.program, store_pc)}"]
    hint = "commit its group, and wait for it with `cp.async.bulk.wait_group.read 0`"
    submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=store_pc)


@jit.callback
def unfenced_map(execution: Execution, warp: Host[WarpState], lanes: int, edit_pc: int) -> None:
    message, notes = (
        "this copy may not see the last edit of its tensor map",
        [f"that is {quote(execution.program, edit_pc)}"],
    )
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


@jit.callback
def late_visit(execution: Execution, warp: Host[WarpState], lanes: int, pc: int, rank: int) -> None:
    message = f"this access to the shared memory of the block of rank {rank} races with that block's exit"
    submit(execution, warp, lanes, "race", message, hint=mends.END_TOGETHER, pc=pc)
