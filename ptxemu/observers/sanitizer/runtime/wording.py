"""The wording of findings. Native code calls these through `reports.py`, and each passes its fault to `submit`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.base.errors import FaultKind
from ptxemu.jit import Host
from ptxemu.model.program import Flow, Instruction
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import SHARED_SLOT, SLOT_BITS, Space
from ptxemu.model.state import WarpState
from ptxemu.observers.sanitizer import origins
from ptxemu.observers.sanitizer.runtime import facts, hints, mends, plans, provenance
from ptxemu.observers.sanitizer.runtime.findings import Findings
from ptxemu.observers.sanitizer.runtime.shadows import Shadows
from ptxemu.observers.sanitizer.site_records import OperandPlan
from ptxemu.observers.sanitizer.state import LINE_BYTES, WARP_BITS, Footprint, Mark, Touch
from ptxemu.observers.sanitizer.terms import Conflict, Effect, Engine, Sink
from ptxemu.runtime import faults, locations
from ptxemu.runtime.advice import Hint
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import in_lane, lanes_in, spell_numbers
from ptxemu.runtime.locations import spell_line
from ptxemu.runtime.whereabouts import describe_address, relative_to, spell_variable

NOUNS = {
    Effect.READ: "read",
    Effect.WRITE: "write",
    Effect.REWRITE: "write",
    Effect.UPDATE: "atomic",
    Effect.EXCHANGE: "atomic",
}
_TENSOR_CAUSES = {
    origins.CELL: "tensor memory that was never written, read",
    origins.TILE: "shared memory that was never written, read",
    origins.UPPER_HALF: "the upper half of a cell of tensor memory that was given only 16 bits,",
    origins.METADATA: "a product with invalid sparse metadata,",
}


def submit(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    kind: FaultKind,
    message: str,
    notes: Sequence[str] = (),
    hint: Hint = None,
    *,
    pc: int | None = None,
    other_pc: int | None = None,
    warning: bool = False,
    in_doubt: bool = False,
    on_global_memory: bool = False,
) -> None:
    """The finding is at the warp's current instruction, unless `pc` says otherwise."""
    if kind in ("race", "async-hazard") and not on_global_memory and source_map(execution.program).is_managed:
        if warning:
            return  # It does no harm, and the user could do nothing about it.
        warning, hint = True, "only the compiler can mend this: report it, or try other options or another release"
    stack = faults.call_stack(warp.pc, warp.frame) if pc is None else [pc]
    fault = faults.make_fault(execution, warp, lanes, kind, message, notes=notes, hint=hint, stack=stack)
    program, findings = execution.program, execution.attached(Findings)
    if other_pc is not None:
        locations.set_other(fault, program, other_pc)
    stack = faults.written_calls(program, stack)
    if warning:
        findings.warn(fault, stack, other_pc)
    else:
        findings.add(fault, stack, other_pc, in_doubt=in_doubt and execution.runs_to_end)


@jit.callback
def conflict(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    other: int,
    touch: Host[Touch],
    earlier: Host[Footprint],
    earlier_lanes: int,
) -> None:
    conflict, access, lane = Conflict(other % len(Conflict)), touch.entry, lanes_in(lanes)[0]
    this, that = NOUNS[access.effect], NOUNS[earlier.effect]
    line = spell_line(execution.program, earlier.pc)
    address = touch.addresses[lane]
    address += (access.offsets[lane] - address) % LINE_BYTES
    memory = "shared" if (address >> SLOT_BITS) == SHARED_SLOT else "global"
    notes = both_sides(execution, warp, address, earlier, earlier_lanes)

    kind: FaultKind = "race"
    message = f"this {this} of {memory} memory races with the {that} on {line}"
    hint: Hint = mends.missing_order(execution, access, earlier)
    is_warning = conflict in (Conflict.SAME_VALUE, Conflict.LOCKSTEP)
    if conflict is Conflict.SAME_VALUE:
        message = f"this write and the one on {line} race, but store the same value"
    elif conflict is Conflict.LOCKSTEP:
        message, hint = (
            f"this {this} follows the matrix store on {line} only if the warp runs in lockstep",
            mends.LOCKSTEP,
        )
    elif conflict is Conflict.UNFENCED:
        kind, message = "async-hazard", f"the async proxy may not see the write to {memory} memory on {line}"
        hint = "put `fence.proxy.async` between the two, in the thread that writes or the one that copies"
        if earlier.effect == Effect.READ:
            message = f"the async proxy may overwrite {memory} memory before the read on {line}"
            hint = "put `fence.proxy.async` between the two, in the thread that reads or the one that copies"
        elif earlier.engine == Engine.COPY:
            hint = "`cp.async` uses the generic proxy: put `fence.proxy.async` after the wait for it"
        if is_warning := earlier.effect == Effect.READ or earlier.engine == Engine.COPY:
            execution.attached(Shadows).sites.records[warp.pc].lacks_proxy_fence = True
    elif earlier.engine != Engine.THREAD or access.engine != Engine.THREAD:
        kind, message = "async-hazard", f"this {this} may overlap with the asynchronous {that} on {line}"
        if earlier.engine == Engine.THREAD:
            message = f"this asynchronous {this} may overlap with the {that} on {line}"
        at = (touch.memory[lane] or 0) + address - touch.addresses[lane]
        hint = hints.for_conflict(execution, warp, access, earlier, lanes_in(earlier_lanes)[0], at) or hint
    submit(
        execution,
        warp,
        lanes,
        kind,
        message,
        notes,
        hint,
        other_pc=earlier.pc,
        warning=is_warning,
        on_global_memory=memory == "global",
    )


@jit.callback
def undefined(execution: Execution, warp: Host[WarpState], lanes: int, origin: int, sink: int) -> None:
    form = execution.program.instructions[warp.pc].form
    branches = form.flow is not Flow.NEXT
    message = {
        Sink.STORE: "an uninitialised value is stored to global memory",
        Sink.ADDRESS: "an address depends on an uninitialised value",
        Sink.GUARD: f"{'a branch' if branches else 'whether this runs'} depends on an uninitialised value",
        Sink.OPERAND: f"{'a branch' if branches else f'what `{form.opcode}` does'} depends on an uninitialised value",
        Sink.PRINT: "an uninitialised value is printed",
    }[Sink(sink)]
    pc, cause = origins.unpack(origin)
    source = execution.program.instructions[pc]
    if sink == Sink.STORE and (cause == origins.PADDING or facts.stores_padded_word(execution.program, warp.pc, pc)):
        message = "bytes that were never written are copied to global memory"
        notes = [f"they lie as a struct's padding does, and are read {quote(execution, pc)}"]
        hint = "if they are a field, set it; if they are padding, this does no harm"
        submit(execution, warp, lanes, "uninitialized", message, notes, hint, other_pc=pc, warning=True)
        return
    if cause in (origins.UNSPECIFIED, origins.NO_RESULT, origins.DISCARDED):
        what = source.form.unspecified.what if source.form.unspecified else "a function that did not set its result"
        what = "memory that was discarded" if cause == origins.DISCARDED else what
        notes = [f"it comes from {what}, {quote(execution, pc)}"]
        submit(
            execution, warp, lanes, "uninitialized", message.replace("uninitialised", "unspecified"), notes, other_pc=pc
        )
        return
    if cause in (origins.MEMORY, origins.PADDING):
        variable = provenance.variable_addressed(execution.program, pc)
        spaces = (each.space for each in source.form.inputs if each.space in (Space.SHARED, Space.LOCAL))
        memory = f"a part of {spell_variable(variable.name)}" if variable else f"{next(spaces, '')} memory".lstrip()
        what = f"{memory} that was never written"
    elif cause in _TENSOR_CAUSES:
        notes = [f"it comes from {_TENSOR_CAUSES[cause]} {quote(execution, pc)}"]
        submit(execution, warp, lanes, "uninitialized", message, notes, other_pc=pc)
        return
    elif cause == origins.COPIED:
        what = "memory that was never written"
    elif cause == origins.ABSENT_LANE:
        what = "a lane that takes no part in the shuffle"
    elif source_map(execution.program).leads:
        what = "a variable that was never set"
    else:
        what = f"{_register_name(source, cause)}, which was never written"
    notes = [f"it comes from {what}, read {quote(execution, pc)}"]
    submit(execution, warp, lanes, "uninitialized", message, notes, other_pc=pc, in_doubt=cause == origins.MEMORY)


@jit.callback
def owned_register(
    execution: Execution, warp: Host[WarpState], lanes: int, owner_pc: int, operand: Host[OperandPlan], mark: Host[Mark]
) -> None:
    name = _register_name(execution.program.instructions[warp.pc], operand.index)
    verb = "written" if operand.role == plans.Role.RESULT else "read"
    message = f"{name} is {verb} while a `wgmma` may still be {'accumulating in' if mark.accumulates else 'reading'} it"
    notes, hint = [f"that was issued {quote(execution, owner_pc)}"], hints.for_register(execution, warp, mark.group)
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
    name = _register_name(execution.program.instructions[warp.pc], operand.index)
    message = f"no `wgmma.fence` lies between this `wgmma` and an earlier use of {name}"
    submit(execution, warp, lanes, "async-hazard", message, [f"that is {quote(execution, user_pc)}"], other_pc=user_pc)


@jit.callback
def late_visit(execution: Execution, warp: Host[WarpState], lanes: int, pc: int, rank: int) -> None:
    message = f"this access to the shared memory of the block of rank {rank} races with that block's exit"
    submit(execution, warp, lanes, "race", message, hint=mends.END_TOGETHER, pc=pc)


@jit.callback
def abandoned_store(execution: Execution, warp: Host[WarpState], lanes: int, store_pc: int) -> None:
    message = "the thread exits while its bulk store may still be reading shared memory"
    notes = [f"that was issued {quote(execution, store_pc)}"]
    hint = "commit its group, and wait for it with `cp.async.bulk.wait_group.read 0`"
    submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=store_pc)


@jit.callback
def overrun(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    number: int,
    extent: int,
    offsets: NDArray[np.int32],
    sizes: NDArray[np.uint32],
) -> None:
    variable, lane = execution.attached(Shadows).sites.variables[number], lanes_in(lanes)[0]
    size, name = in_lane(sizes, lane), spell_variable(variable.name)
    place = relative_to(name, extent, in_lane(offsets, lane), size).text
    message = f"{size}-byte {variable.space} access outside {name}, which its address comes from"
    submit(execution, warp, lanes, "out-of-bounds", message, [f"lane {lane} is at {place}"])


@jit.callback
def split_barrier(execution: Execution, warp: Host[WarpState], lanes: int, other_pc: int, others: int) -> None:
    message = "the lanes of a warp come to an aligned barrier by different instructions"
    notes = [f"{spell_numbers('lane', lanes_in(others))} wait {quote(execution, other_pc)}"]
    submit(execution, warp, lanes, "divergence", message, notes, mends.ONE_BARRIER, other_pc=other_pc)


@jit.callback
def skipped_barrier(execution: Execution, warp: Host[WarpState], lanes: int, pc: int, waiting: int) -> None:
    message = "an aligned barrier needs the whole warp, but only part of it came"
    notes = [f"{spell_numbers('lane', lanes_in(lanes))} went past it"]
    submit(execution, warp, waiting, "divergence", message, notes, mends.UNCONDITIONAL_BARRIER, pc=pc)


@jit.callback
def mismatched_counts(execution: Execution, warp: Host[WarpState], lanes: int, pc: int, expected: int) -> None:
    here, there = warp.barrier_request or "all", expected or "all"
    message = f"barrier {warp.barrier} is given {here} threads here, but {there} by another warp"
    submit(execution, warp, lanes, "divergence", message, pc=pc)


@jit.callback
def uneven_barrier(execution: Execution, warp: Host[WarpState], lanes: int, _: int) -> None:
    submit(execution, warp, lanes, "divergence", "the lanes of a warp give a barrier different numbers or counts")


@jit.callback
def mixed_reduction(execution: Execution, warp: Host[WarpState], lanes: int, pc: int) -> None:
    message = f"some warps come to barrier {warp.barrier} by `bar.red`, and others do not"
    submit(execution, warp, lanes, "divergence", message, pc=pc)


@jit.callback
def not_a_member(execution: Execution, warp: Host[WarpState], lanes: int, _: int, members: NDArray[np.uint32]) -> None:
    lane = lanes_in(lanes)[0]
    notes = [f"the mask of lane {lane} names {_members(in_lane(members, lane))}"]
    submit(execution, warp, lanes, "divergence", "a lane is not in its own member mask", notes)


@jit.callback
def different_masks(
    execution: Execution, warp: Host[WarpState], lanes: int, _: int, members: NDArray[np.uint32], group: int
) -> None:
    lane = lanes_in(lanes)[0]
    notes = [f"lane {lane} names {_members(in_lane(members, lane))}, but is named among {_members(group)}"]
    submit(execution, warp, lanes, "divergence", "lanes that meet give different member masks", notes)


def _members(mask: int) -> str:
    return spell_numbers("lane", lanes_in(mask)) if mask else "no live lane"


def both_sides(
    execution: Execution, warp: Host[WarpState], address: int, earlier: Host[Footprint], earlier_lanes: int
) -> list[str]:
    place = describe_address(execution, warp, Space.GENERIC, address).text
    return [f"both touch {place}", other_side(execution, earlier, earlier_lanes)]


def other_side(execution: Execution, earlier: Host[Footprint], earlier_lanes: int) -> str:
    block, index = _block_id(execution, earlier.agent >> WARP_BITS), earlier.agent % (1 << WARP_BITS)
    who = f"block {block}, warp {index}, {spell_numbers('lane', lanes_in(earlier_lanes))}"
    return f"the other {NOUNS[earlier.effect]} is by {who}, {quote(execution, earlier.pc)}"


def _block_id(execution: Execution, number: int) -> tuple[int, ...]:
    shape = np.array(execution.plan.cluster)
    index, rank = divmod(number, int(shape.prod()))
    corner = np.unravel_index(index, np.array(execution.configuration.grid) // shape, order="F")
    return tuple(map(int, shape * corner + np.unravel_index(rank, shape, order="F")))


def quote(execution: Execution, pc: int) -> str:
    return locations.quote(execution.program, pc)


def _register_name(instruction: Instruction, index: int) -> str:
    register = instruction.guard if index == plans.GUARD else instruction.operands[index].register
    return f"`{register.name}`" if register and register.name else "a register"
