"""The wording of conflicts between two accesses to shared or global memory."""

from typing import NamedTuple

from ptxemu import jit
from ptxemu.base.errors import FaultKind
from ptxemu.jit import Host
from ptxemu.model.source_map import Language, source_map
from ptxemu.model.state import WarpState
from ptxemu.observers.sanitizer.runtime import hints, mends
from ptxemu.observers.sanitizer.runtime.findings import submit
from ptxemu.observers.sanitizer.runtime.shadows import Shadows
from ptxemu.observers.sanitizer.runtime.sides import NOUNS, Race, both_sides
from ptxemu.observers.sanitizer.state import Footprint, Touch
from ptxemu.observers.sanitizer.terms import Conflict, Custom, Effect, Engine
from ptxemu.runtime.advice import Advice, Hint
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in
from ptxemu.runtime.locations import site_of, spell_line

# Why each does no harm, and what the model asks for.
_CUSTOMS: dict[Custom, tuple[str, Hint]] = {
    Custom.MEETING: (
        "lanes of a warp meet between them, if only in a shuffle, a vote or a match",
        Advice(
            "only `bar.warp.sync` orders lanes: add it there",
            "only `__syncwarp()` orders lanes: add it there",
            "add `tl.debug_barrier()` there",
        ),
    ),
    Custom.TICKET: (
        "an atomic has seen the other thread's release",
        Advice(
            "add a fence after the atomic, or make it `.acquire`",
            "add `__threadfence()` after the atomic",
            'give the atomic `sem="acq_rel"`',
        ),
    ),
    Custom.PERFORMED_READ: (
        "the reader has since passed a barrier and raised a flag",
        Advice(
            "write the flag with `.release`, and read it with `.acquire`",
            "make the flag a `cuda::atomic_ref`: store with `memory_order_release`, load with `memory_order_acquire`",
            'write the flag by an atomic with `sem="release"`, and read it by one with `sem="acquire"`',
        ),
    ),
    Custom.FIRST_GUESS: (
        "a compare-and-swap checks the value that is read",
        Advice(
            "make the load `.relaxed` or `.volatile`",
            "read it through a `volatile` pointer",
            "load it with `volatile=True`",
        ),
    ),
    Custom.REWRITE: ("the write stores the value that was there", None),
    Custom.POOLED_TOTAL: (
        "the lanes store one total of a butterfly of shuffles, though each may have rounded it in its own way",
        "let one of them write",
    ),
    Custom.RELAXED_ARRIVAL: (
        "the thread used its own block's memory, and has since come to the cluster's barrier",
        "a `.relaxed` arrival orders nothing: make it `.release`",
    ),
    Custom.NARROW_ARRIVAL: (
        "an mbarrier lies between them, but the arrival from the other block has only `.cta` scope",
        "give the arrival `.release.cluster`, and the wait `.acquire.cluster`",
    ),
    Custom.NARROW_WAIT: (
        "an mbarrier lies between them, but the wait for the other block has only `.cta` scope",
        "give the wait `.acquire.cluster`",
    ),
    Custom.WIDER_ATOMIC: (
        "they differ only in size, and one is an atomic",
        "strong accesses are safe only on the very same bytes: give both one size",
    ),
}
# In Triton, which lanes hold an element is the compiler's choice, and so are the barriers of a cluster.
_OF_COMPILERS = Custom.MEETING, Custom.RELAXED_ARRIVAL, Custom.NARROW_ARRIVAL, Custom.NARROW_WAIT


class Uses(dict[int, int]):
    """For each load whose racy value has mattered, the pc where it did."""


class _Wording(NamedTuple):
    kind: FaultKind
    message: str
    hint: Hint
    is_warning: bool = False
    notes: tuple[str, ...] = ()


@jit.callback
def conflict(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    _: int,
    kind: int,
    touch: Host[Touch],
    earlier: Host[Footprint],
    earlier_lanes: int,
) -> None:
    race = Race.of(touch, lanes, earlier, earlier_lanes, Conflict(kind))
    if race.kind is Conflict.SAME_VALUE:
        if not _is_layout(execution, race):
            _submit(execution, warp, race, _same_value(execution, race))
    elif race.kind is Conflict.LOCKSTEP:
        _submit(execution, warp, race, _lockstep(execution, race))
    elif race.kind is Conflict.UNFENCED:
        wording = _unfenced(execution, race)
        execution.attached(Shadows).sites.records[warp.pc].lacks_proxy_fence |= wording.is_warning
        _submit(execution, warp, race, wording)
    elif earlier.engine == race.access.engine == Engine.THREAD:
        report(execution, warp, race)
    else:
        _submit(execution, warp, race, _asynchronous(execution, warp, race, touch))


@jit.callback
def customary(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    _: int,
    custom: int,
    touch: Host[Touch],
    earlier: Host[Footprint],
    earlier_lanes: int,
) -> None:
    race, lines = Race.of(touch, lanes, earlier, earlier_lanes, Conflict.UNORDERED), source_map(execution.program)
    if custom in _OF_COMPILERS and lines.is_managed:
        return
    if custom in (*_OF_COMPILERS, Custom.POOLED_TOTAL) and _is_layout(execution, race):
        return
    reason, hint = _CUSTOMS[Custom(custom)]
    message = f"{_headline(execution, race)}, which does no harm on today's GPUs"
    _submit(execution, warp, race, _Wording("race", message, hint, is_warning=True, notes=(reason,)))


def report(execution: Execution, warp: Host[WarpState], race: Race, pc: int | None = None) -> None:
    """A race between threads. The first access is the warp's."""
    program, access, other = execution.program, race.access, race.other
    message, notes = _headline(execution, race), both_sides(execution, warp, race)
    hint: Hint = mends.missing_order(execution, access, other)
    if race.kind is Conflict.PARTIAL_OVERLAP:
        hint = "both are strong, but on scalars of different sizes: access the very same bytes"
    elif race.kind is Conflict.NONCOHERENT:
        message = f"this read through the non-coherent cache may miss the write on {spell_line(program, other.pc)}"
        hint = mends.COHERENT_READ
    load = access.pc if access.effect == Effect.READ else other.pc
    use = execution.attached(Uses).get(load, load)
    if site_of(program, [use]) != site_of(program, [load]):
        notes.insert(1, f"the value that is read matters on {spell_line(program, use)}")
    is_global = race.is_global
    submit(execution, warp, race.lanes, "race", message, notes, hint, pc=pc, other_pc=other.pc, is_global=is_global)


def _submit(execution: Execution, warp: Host[WarpState], race: Race, wording: _Wording) -> None:
    submit(
        execution,
        warp,
        race.lanes,
        wording.kind,
        wording.message,
        [*both_sides(execution, warp, race), *wording.notes],
        wording.hint,
        other_pc=race.other.pc,
        warning=wording.is_warning,
        is_global=race.is_global,
    )


def _is_layout(execution: Execution, race: Race) -> bool:
    """Even in Gluon, it is the compiler that lets every thread with a copy of an element put it in shared memory."""
    return not race.is_global and source_map(execution.program).language is Language.TRITON


def _same_value(execution: Execution, race: Race) -> _Wording:
    message = f"this write and the one on {spell_line(execution.program, race.other.pc)} race, but store the same value"
    return _Wording("race", message, mends.missing_order(execution, race.access, race.other), is_warning=True)


def _lockstep(execution: Execution, race: Race) -> _Wording:
    this, line = NOUNS[race.access.effect], spell_line(execution.program, race.other.pc)
    message = f"this {this} follows the matrix store on {line} only if the warp runs in lockstep"
    return _Wording("race", message, mends.LOCKSTEP, is_warning=True)


def _unfenced(execution: Execution, race: Race) -> _Wording:
    line = spell_line(execution.program, race.other.pc)
    if race.other.effect == Effect.READ:
        message = f"the async proxy may overwrite {_memory(race)} before the read on {line}"
        return _Wording("async-hazard", message, mends.PROXY_FENCE_AFTER_READ, is_warning=True)
    message = f"the async proxy may not see the write to {_memory(race)} on {line}"
    if race.other.engine == Engine.COPY:
        return _Wording("async-hazard", message, mends.PROXY_FENCE_AFTER_COPY, is_warning=True)
    return _Wording("async-hazard", message, mends.PROXY_FENCE_AFTER_WRITE)


def _asynchronous(execution: Execution, warp: Host[WarpState], race: Race, touch: Host[Touch]) -> _Wording:
    access, earlier, lane = race.access, race.other, lanes_in(race.lanes)[0]
    this, that = NOUNS[access.effect], f"{NOUNS[earlier.effect]} on {spell_line(execution.program, earlier.pc)}"
    if earlier.engine == Engine.THREAD:
        message = f"this asynchronous {this} may overlap with the {that}"
    else:
        message = f"this {this} may overlap with the asynchronous {that}"
    on_host = (touch.memory[lane] or 0) + race.address - touch.addresses[lane]
    hint = hints.for_conflict(execution, warp, access, earlier, lanes_in(race.other_lanes)[0], on_host)
    return _Wording("async-hazard", message, hint or mends.missing_order(execution, access, earlier))


def _headline(execution: Execution, race: Race) -> str:
    this, that = NOUNS[race.access.effect], NOUNS[race.other.effect]
    return f"this {this} of {_memory(race)} races with the {that} on {spell_line(execution.program, race.other.pc)}"


def _memory(race: Race) -> str:
    return "global memory" if race.is_global else "shared memory"
