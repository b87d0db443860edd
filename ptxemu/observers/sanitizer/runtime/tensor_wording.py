"""The wording of findings in tensor memory, and which of them do no harm."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.conduct import Act
from ptxemu.model.state import WARP_SIZE, Block, WarpState
from ptxemu.model.tensor_memory import BAND_LANES, QUARTERS
from ptxemu.observers.sanitizer.runtime import hints
from ptxemu.observers.sanitizer.runtime.findings import submit
from ptxemu.observers.sanitizer.runtime.sides import NOUNS, other_side
from ptxemu.observers.sanitizer.state import Footprint
from ptxemu.observers.sanitizer.terms import Effect, Engine
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import spell_numbers
from ptxemu.runtime.locations import spell_line

_WAITS = {Engine.CELL_LOAD: "`tcgen05.wait::ld`", Engine.CELL_STORE: "`tcgen05.wait::st`"}


@jit.callback
def hazard(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    _: int,
    follows_issue: bool,
    access: Host[Footprint],
    earlier: Host[Footprint],
    rank: int,
    band: int,
    column: int,
) -> None:
    """The earlier access is not known to be complete."""
    program = execution.program
    if follows_issue and _are_pipelined(execution, access, earlier):
        return
    this = "freeing" if access.engine == Engine.THREAD else NOUNS[access.effect]
    that = f"the asynchronous {NOUNS[earlier.effect]} on {spell_line(program, earlier.pc)}"
    message = f"this {this} of tensor memory may overlap with {that}"
    where = f"column {column} of {spell_numbers('lane', range(band * BAND_LANES, (band + 1) * BAND_LANES))}"
    where += "" if rank == Block.host(warp.block).rank else ", in the other block of the pair"
    their_lanes = sum(1 << lane for lane, offset in enumerate(earlier.offsets) if offset == 0)
    notes = [f"both touch {where}", other_side(execution, earlier, their_lanes)]
    hint, excuse = hints.AFTER_TENSOR_WORK, follows_issue and _excuse(access, earlier)
    if earlier.engine != Engine.TENSOR_CORE:
        hint = f"its warp must run {_WAITS[earlier.engine]} first"
        hint += ", and then synchronize with this one" * (earlier.agent != access.agent and not excuse)
    if excuse:
        message, notes = f"{message}, as far as the manual promises", [*notes, excuse]
    submit(execution, warp, lanes, "async-hazard", message, notes, hint, other_pc=earlier.pc, warning=bool(excuse))


def _are_pipelined(execution: Execution, access: Host[Footprint], earlier: Host[Footprint]) -> bool:
    """The manual keeps a product behind a copy, and behind a product with the same accumulator."""
    ours, theirs = (Act.MULTIPLIES in execution.program.instructions[each.pc].form.acts for each in (access, earlier))
    share_accumulator = access.effect == earlier.effect == Effect.WRITE
    return ours and earlier.engine == Engine.TENSOR_CORE and (not theirs or share_accumulator)


def _excuse(access: Host[Footprint], earlier: Host[Footprint]) -> str | None:
    """For what the manual leaves unordered, and libraries count on all the same."""
    if access.engine == earlier.engine == Engine.TENSOR_CORE:
        return "libraries count on the Tensor Core taking its products and copies in order"
    if access.engine == Engine.CELL_STORE and earlier.engine in _WAITS and access.agent == earlier.agent:
        return "libraries count on a warp's store staying behind its own earlier accesses"
    if access.engine == Engine.THREAD and earlier.engine == Engine.CELL_LOAD:
        return "a load is complete once its results have been used"
    return None


@jit.callback
def out_of_reach(execution: Execution, warp: Host[WarpState], lanes: int, lane: int) -> None:
    """Libraries give lane 0 in every warp, and count on getting the warp's own quarter."""
    first = warp.index % QUARTERS * WARP_SIZE
    own = spell_numbers("lane", range(first, first + WARP_SIZE))
    message = f"the address names lane {lane} of tensor memory, but warp {warp.index} can reach only {own}"
    hint = "add 65536 x 32 x (the warp's number mod 4) to the address"
    notes = [f"it gets lane {first + lane % WARP_SIZE} instead"]
    submit(execution, warp, lanes, "out-of-bounds", message, notes, hint, warning=lane < WARP_SIZE)


@jit.callback
def growing_allocation(execution: Execution, warp: Host[WarpState], lanes: int, fewest: int, columns: int) -> None:
    message = f"this allocates {columns} columns of tensor memory after an allocation of {fewest}"
    hint = "the manual wants a block's allocations not to grow: make the largest first"
    submit(execution, warp, lanes, "out-of-bounds", message, hint=hint, warning=True)
