"""The wording of findings. Native code calls these through `reports.py`, and each passes its fault to `submit`."""

from __future__ import annotations

import math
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
from ptxemu.observers.sanitizer.runtime import facts, hints, plans, provenance
from ptxemu.observers.sanitizer.runtime.findings import Findings
from ptxemu.observers.sanitizer.runtime.shadows import Shadows
from ptxemu.observers.sanitizer.site_records import OperandPlan
from ptxemu.observers.sanitizer.state import LINE_BYTES, WARP_BITS, Footprint, Mark, Touch
from ptxemu.observers.sanitizer.terms import Conflict, Effect, Engine, Reach, Sink
from ptxemu.runtime import faults
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import in_lane, lanes_in, spell_numbers
from ptxemu.runtime.whereabouts import describe_address, relative_to

NOUNS = {
    Effect.READ: "read",
    Effect.WRITE: "write",
    Effect.REWRITE: "write",
    Effect.UPDATE: "atomic",
    Effect.EXCHANGE: "atomic",
}
LOCKSTEP_HINT = "lanes need not move together: put `__syncwarp()`, which is `bar.warp.sync`, between the two"


def submit(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    kind: FaultKind,
    message: str,
    notes: Sequence[str] = (),
    hint: str | None = None,
    *,
    pc: int | None = None,
    other_pc: int | None = None,
    warning: bool = False,
    in_doubt: bool = False,
) -> None:
    """The finding is at the warp's current instruction, unless `pc` says otherwise."""
    stack = faults.call_stack(warp.pc, warp.frame) if pc is None else [pc]
    fault = faults.make_fault(execution, warp, lanes, kind, message, notes=notes, hint=hint, stack=stack)
    program, other = execution.program, None
    if other_pc is not None:
        other = program.line_at(other_pc)
        fault.other_file, fault.other_line = program.source_at(other_pc).name, other.number
    pc, findings = faults.written_calls(program, stack)[0], execution.attached(Findings)
    if warning:
        place = source_map(program).place_at(pc)
        findings.warn(fault, program.line_at(pc), other, place.site[0] if place else None)
    else:
        findings.add(fault, program.line_at(pc), other, in_doubt=in_doubt and execution.runs_to_end)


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
    line = execution.program.spell_line(earlier.pc)
    address = touch.addresses[lane]
    address += (access.offsets[lane] - address) % LINE_BYTES
    memory = "shared" if (address >> SLOT_BITS) == SHARED_SLOT else "global"
    notes = both_sides(execution, warp, address, earlier, earlier_lanes)

    kind: FaultKind = "race"
    message = f"this {this} of {memory} memory races with the {that} on {line}"
    hint = missing_order(execution, access, earlier)
    is_warning = conflict in (Conflict.SAME_VALUE, Conflict.LOCKSTEP)
    if conflict is Conflict.SAME_VALUE:
        message = f"this write and the one on {line} race, but store the same value"
    elif conflict is Conflict.LOCKSTEP:
        message, hint = (
            f"this {this} follows the matrix store on {line} only if the warp runs in lockstep",
            LOCKSTEP_HINT,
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
    submit(execution, warp, lanes, kind, message, notes, hint, other_pc=earlier.pc, warning=is_warning)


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
        memory = f"a part of `{variable.name}`" if variable else f"{next(spaces, '')} memory".lstrip()
        what = f"{memory} that was never written"
    elif cause == origins.COPIED:
        what = "memory that was never written"
    elif cause == origins.ABSENT_LANE:
        what = "a lane that takes no part in the shuffle"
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
    submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=owner_pc)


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
    submit(execution, warp, lanes, "race", message, hint="end the kernel with a `barrier.cluster`", pc=pc)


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
    size = in_lane(sizes, lane)
    place = relative_to(f"`{variable.name}`", extent, in_lane(offsets, lane), size).text
    message = f"{size}-byte {variable.space} access outside `{variable.name}`, which its address comes from"
    submit(execution, warp, lanes, "out-of-bounds", message, [f"lane {lane} is at {place}"])


@jit.callback
def split_barrier(execution: Execution, warp: Host[WarpState], lanes: int, other_pc: int, others: int) -> None:
    message = "the lanes of a warp come to an aligned barrier by different instructions"
    notes = [f"{spell_numbers('lane', lanes_in(others))} wait {quote(execution, other_pc)}"]
    hint = "move the barrier out of the branch, or use `barrier` without `.aligned`"
    submit(execution, warp, lanes, "divergence", message, notes, hint, other_pc=other_pc)


@jit.callback
def skipped_barrier(execution: Execution, warp: Host[WarpState], lanes: int, pc: int, waiting: int) -> None:
    message = "an aligned barrier needs the whole warp, but only part of it came"
    notes = [f"{spell_numbers('lane', lanes_in(lanes))} went past it"]
    submit(execution, warp, waiting, "divergence", message, notes, "take the barrier out of the condition", pc=pc)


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
    block, index = _block_id(execution, earlier.agent >> WARP_BITS), earlier.agent % (1 << WARP_BITS)
    who = f"block {block}, warp {index}, {spell_numbers('lane', lanes_in(earlier_lanes))}"
    return [f"both touch {place}", f"the other {NOUNS[earlier.effect]} is by {who}, {quote(execution, earlier.pc)}"]


def missing_order(execution: Execution, access: Host[Footprint], earlier: Host[Footprint]) -> str:
    block, other_block = access.agent >> WARP_BITS, earlier.agent >> WARP_BITS
    blocks_per_cluster = math.prod(execution.plan.cluster)
    if Reach.WEAK not in (access.reach, earlier.reach):
        return "both are strong, but the scope of one leaves out the other's thread: widen it"
    if (access.agent, access.pc, access.time) == (earlier.agent, earlier.pc, earlier.time):
        return "the lanes of one store have no order: let one of them write, or use an atomic"
    if access.agent == earlier.agent:
        return "lanes of a warp are ordered only by `bar.warp.sync`, or by a barrier"
    if block == other_block:
        return "no barrier lies between them: add `bar.sync`, or make both atomic"
    if block // blocks_per_cluster == other_block // blocks_per_cluster:
        return "blocks of a cluster are ordered by `barrier.cluster`, or by an mbarrier"
    return "blocks are ordered only by a release and an acquire at `.gpu` scope: add those, or make both atomic"


def _block_id(execution: Execution, number: int) -> tuple[int, ...]:
    shape = np.array(execution.plan.cluster)
    index, rank = divmod(number, int(shape.prod()))
    corner = np.unravel_index(index, np.array(execution.configuration.grid) // shape, order="F")
    return tuple(map(int, shape * corner + np.unravel_index(rank, shape, order="F")))


def quote(execution: Execution, pc: int) -> str:
    program = execution.program
    instruction, source = program.instructions[pc], program.source_at(pc)
    line, column = instruction.at
    statement = " ".join(source.line(line)[column - 1 :].partition(";")[0].split())
    statement = statement if len(statement) <= 100 else statement[:97] + "..."
    place = source_map(program).place_at(pc)
    return f"on {program.spell_line(pc)}:\n{statement}" + (f"\ncompiled from {place.quoted}" if place else "")


def _register_name(instruction: Instruction, index: int) -> str:
    register = instruction.guard if index == plans.GUARD else instruction.operands[index].register
    return f"`{register.name}`" if register and register.name else "a register"
