"""The wording of findings about a `wgmma`'s registers and tiles."""

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Flow, Style
from ptxemu.model.source_map import source_map
from ptxemu.model.state import WarpState
from ptxemu.model.tensor_maps import GRAIN
from ptxemu.observers.sanitizer.runtime import hints, plans
from ptxemu.observers.sanitizer.runtime.findings import submit
from ptxemu.observers.sanitizer.runtime.value_wording import register_name
from ptxemu.observers.sanitizer.site_records import OperandPlan
from ptxemu.observers.sanitizer.state import Mark
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.locations import quote


@jit.callback
def owned_register(
    execution: Execution, warp: Host[WarpState], lanes: int, owner_pc: int, operand: Host[OperandPlan], mark: Host[Mark]
) -> None:
    name = register_name(execution.program.instructions[warp.pc], operand.index)
    verb = "written" if operand.role == plans.Role.RESULT else "read"
    message = f"{name} is {verb} while a `wgmma` may still be {'accumulating in' if mark.accumulates else 'reading'} it"
    notes, hint = (
        [f"that was issued {quote(execution.program, owner_pc)}"],
        hints.for_register(execution, warp, mark.group),
    )
    ptxas_waits = verb == "read" and source_map(execution.program).is_managed
    submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=owner_pc, warning=ptxas_waits)


@jit.callback
def no_product_fence(execution: Execution, warp: Host[WarpState], lanes: int, _: int) -> None:
    message, hint = "no `wgmma.fence` comes before this `wgmma`", "put one after the last write to its registers"
    submit(execution, warp, lanes, "async-hazard", message, hint=hint)


@jit.callback
def unfenced_register(
    execution: Execution, warp: Host[WarpState], lanes: int, user_pc: int, operand: Host[OperandPlan]
) -> None:
    name = register_name(execution.program.instructions[warp.pc], operand.index)
    message = f"no `wgmma.fence` lies between this `wgmma` and an earlier use of {name}"
    submit(
        execution,
        warp,
        lanes,
        "async-hazard",
        message,
        [f"that is {quote(execution.program, user_pc)}"],
        other_pc=user_pc,
    )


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
            notes, hint = [f"that is {quote(execution.program, pc)}"], "move the fence after it"
            submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=pc, warning=True)
            return


@jit.callback
def other_swizzle(execution: Execution, warp: Host[WarpState], lanes: int, pc: int, written: int, read: int) -> None:
    def spelled(width: int) -> str:
        return "no swizzle" if width == GRAIN else f"a {width}-byte swizzle"

    message = f"this `wgmma` reads a tile with {spelled(read)}, but TMA wrote it with {spelled(written)}"
    notes = [f"that was {quote(execution.program, pc)}"]
    hint = "bits 62-63 of a descriptor are 1, 2 and 3 for a map's swizzle of 128, 64 and 32 bytes"
    submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=pc, warning=True)
