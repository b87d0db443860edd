"""Which instructions the filter knows, and how it rules out each report of the exact sanitizer.

It goes by declared conduct, and knows only what is listed here. A program with any other conduct is not filtered.
"""

from __future__ import annotations

import enum

from ptxemu.model.conduct import Act, Spread
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Flow, Form, Program
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import Space
from ptxemu.observers.filter.runtime.accumulators import are_registers_safe
from ptxemu.observers.filter.runtime.garbage import garbage_routes
from ptxemu.observers.sanitizer.runtime.facts import pooled_lanes

KINDS_PROVED = frozenset({"race", "uninitialized", "async-hazard", "divergence", "out-of-bounds"})

RULED_OUT = {
    "conflict": "stamps.py: all accesses that conflict are suspect, unless a barrier lies between. What is in flight "
    "is nobody's until it is awaited, and tiles.py knows the proxy fences",
    "customary": "each of these is a data race too. twins.py has the only ones that pass, where they draw no warning",
    "lockstep": "so is this, once volatile accesses count as plain ones",
    "undefined": "garbage.py follows unwritten registers. Any other source is suspect at once, in memory or not",
    "overrun": "each space checks the limits of limits.py",
    "stray_write": "it stands for a race that may have been missed, and the stamps forget no read",
    "uneven_barrier": "convergence.check_uniform",
    "uneven_matrix": "convergence.check_uniform",
    "split_barrier": "convergence.check_lanes_at_barrier",
    "skipped_barrier": "convergence.check_lanes_at_barrier",
    "different_barriers": "convergence.check_warp_at_barrier",
    "mismatched_counts": "convergence.check_warp_at_barrier",
    "mixed_reduction": "convergence.check_warp_at_barrier",
    "repeated_arrival": "convergence.check_warp_at_barrier",
    "contested_barrier": "convergence.check_warp_at_barrier",
    "not_a_member": "convergence.check_members",
    "different_masks": "convergence.check_members",
    "invalid_spare_row": "`refusal`",
    "early_visit": "a launch with clusters is not filtered",
    "late_visit": "a launch with clusters is not filtered",
    **dict.fromkeys(["mbarrier_as_data", "mbarrier_reinitialised", "mbarrier_in_use"], "mbarriers.py"),
    **dict.fromkeys(["abandoned_store", "abandoned_transfer"], "transfers.check_exit"),
    **dict.fromkeys(["unfenced_map", "unacquired_map"], "a tensor map outside the parameters is suspect"),
    **dict.fromkeys(["owned_register", "no_product_fence", "unfenced_register", "late_writes"], "accumulators.py"),
    "other_swizzle": "tiles.multiply",
    **dict.fromkeys(["hazard", "out_of_reach", "growing_allocation"], "a program with `tcgen05` is not filtered"),
}
"""By the name of the callback that words the report. A test fails if the sanitizer gains one that is not here.

What needs no sanitizer, such as an access outside its allocation, ends a filtered run as a suspicion does. `printf`,
`malloc` and the other calls of the driver are suspect before they do anything, so nothing can leak or be said twice.
"""


class Duty(enum.Enum):
    """What the filter must do when an instruction runs."""

    NONE = enum.auto()
    ACCESS = enum.auto()
    PASSING = enum.auto()
    CALL = enum.auto()
    WAIT = enum.auto()
    MEETING = enum.auto()
    FENCE = enum.auto()
    PRODUCT = enum.auto()
    MBARRIER = enum.auto()
    TRANSFER = enum.auto()
    BARRIER = enum.auto()
    UNPROVED = enum.auto()  # give up


_ON_FRAGMENTS = Act.CONVERGES | Act.TENSOR_CORE
_BY_ACTS = {
    **dict.fromkeys([Act.LOOKS, Act.AWAITS_GRID, Act.ADMITS_GRID], Duty.NONE),
    **dict.fromkeys([_ON_FRAGMENTS, _ON_FRAGMENTS | Act.MULTIPLIES], Duty.NONE),
    **dict.fromkeys([Act.LOADS, Act.LOADS | Act.NONCOHERENT, Act.STORES, Act.STORES | Act.VOLATILE], Duty.ACCESS),
    **dict.fromkeys([Act.LOADS | Act.STRONG, Act.LOADS | Act.STRONG | Act.VOLATILE], Duty.ACCESS),
    **dict.fromkeys([Act.LOADS | Act.CONVERGES, Act.STORES | Act.CONVERGES], Duty.ACCESS),
    **dict.fromkeys([Act.LOADS | _ON_FRAGMENTS, Act.STORES | _ON_FRAGMENTS], Duty.ACCESS),
    **dict.fromkeys([Act.UPDATES, Act.UPDATES | Act.REPLACES], Duty.ACCESS),
    **dict.fromkeys([Act.BLOCK_BARRIER, Act.BLOCK_BARRIER | Act.ALIGNED], Duty.BARRIER),
    **dict.fromkeys([_ON_FRAGMENTS | Act.TRACKS, _ON_FRAGMENTS | Act.TRACKS | Act.FENCES], Duty.PRODUCT),
    **dict.fromkeys([Act.TRACKS, Act.TRACKS | Act.INITIALIZES, Act.TRACKS | Act.POLLS], Duty.MBARRIER),
    Act.COPIES | Act.PASSES: Duty.PASSING,
    Act.MEETS | Act.FENCES: Duty.MEETING,
}
_BY_FLOW = {
    **dict.fromkeys([Flow.BRANCH, Flow.JOIN, Flow.RETURN, Flow.TRAP], Duty.NONE),
    Flow.CALL: Duty.CALL,
    Flow.EXIT: Duty.BARRIER,
}
_FIRST_WITHOUT_SPARE_ROWS = 80


def duty_of(form: Form) -> Duty | None:
    """None if its conduct is unknown."""
    acts = form.acts
    if form.flow is not Flow.NEXT:
        return None if acts else _BY_FLOW.get(form.flow)
    if not acts:
        # One that needs the machine and does not say why, as a call of the driver, may lie on a path that none takes.
        return Duty.UNPROVED if form.takes_warp else Duty.NONE
    if form.fence:
        # A plain fence could only add order.
        return Duty.FENCE if form.fence.proxy in (None, "async") and acts in (Act.FENCES | Act.TRACKS) else None
    if acts in (Act.MEETS, Act.MEETS | Act.BUTTERFLY):
        return Duty.MEETING if form.outputs else None
    if form.queue is Queue.MULTIPLICATIONS:
        return Duty.PRODUCT if acts == (_ON_FRAGMENTS | Act.MULTIPLIES | Act.ASYNC | Act.ASYNC_PROXY) else None
    if acts == (Act.COPIES | Act.ASYNC | Act.ASYNC_PROXY) and form.queue in (None, Queue.BULK_COPIES):
        return Duty.TRANSFER
    if acts == Act.ASYNC and not form.takes_warp:
        return Duty.NONE  # It is a prefetch.
    if form.queue is Queue.COPIES:
        return {Act.COPIES | Act.ASYNC: Duty.ACCESS, Act.TRACKS: Duty.WAIT}.get(acts)
    return None if form.queue or form.spread is Spread.ACCUMULATE else _BY_ACTS.get(acts)


def refusal(program: Program) -> str | None:
    """Why no launch of a program can be proved, if that is so."""
    for form in dict.fromkeys(each.form for each in program.instructions):
        if not duty_of(form):
            return f"it has `{form.name}`"
        if form.acts == (Act.LOADS | Act.CONVERGES) and program.architecture < _FIRST_WITHOUT_SPARE_ROWS:
            return "its `ldmatrix` needs addresses that it does not use"
    if program.derived(garbage_routes) is None:
        return "a function or a guard may read a register that was not written"
    if Duty.PRODUCT in program.derived(duties_of) and not are_registers_safe(program):
        return "it may touch the registers of a `wgmma` too soon"
    return None


def has_transfers(program: Program) -> bool:
    return Duty.TRANSFER in program.derived(duties_of)


def uses_async_proxy(program: Program) -> bool:
    return not program.derived(duties_of).isdisjoint((Duty.PRODUCT, Duty.MBARRIER, Duty.TRANSFER))


def twin_stores(program: Program) -> dict[int, int]:
    """The stores whose twins the exact sanitizer passes in silence, by pc, each with the lanes that it pools."""
    if not source_map(program).is_managed:
        return {}
    pooled, forms = program.derived(pooled_lanes), enumerate(each.form for each in program.instructions)
    return {pc: pooled.get(pc, 0) for pc, form in forms if form.acts == Act.STORES and _is_plain_shared(form)}


def duties_of(program: Program) -> set[Duty | None]:
    return set(map(duty_of, {each.form for each in program.instructions}))


def _is_plain_shared(form: Form) -> bool:
    return form.inputs[0].space is Space.SHARED and dict(form.constants).get("semantics") is None
