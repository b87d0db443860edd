"""The wording of data races between threads."""

from __future__ import annotations

from typing import NamedTuple

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import SHARED_SLOT, SLOT_BITS
from ptxemu.model.state import WarpState
from ptxemu.observers.sanitizer.runtime import mends, wording
from ptxemu.observers.sanitizer.state import LINE_BYTES, Footprint, Touch
from ptxemu.observers.sanitizer.terms import Conflict, Custom, Effect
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
    Custom.WIDER_ATOMIC: (
        "they differ only in size, and one is an atomic",
        "strong accesses are safe only on the very same bytes: give both one size",
    ),
}


class Uses(dict[int, int]):
    """For each load whose racy value has mattered, the pc where it did."""


class Race(NamedTuple):
    """Copies of two accesses, with the lanes of each that take part, and the generic address of their line."""

    access: Host[Footprint]
    lanes: int
    other: Host[Footprint]
    other_lanes: int
    line: int
    kind: Conflict

    @classmethod
    def of(cls, touch: Host[Touch], lanes: int, earlier: Host[Footprint], earlier_lanes: int, kind: Conflict) -> Race:
        access, other = (Footprint.ctype.from_buffer_copy(each) for each in (touch.entry, earlier))
        address = touch.addresses[(lanes & -lanes).bit_length() - 1]
        return cls(access, lanes, other, earlier_lanes, address - address % LINE_BYTES, kind)

    @property
    def is_global(self) -> bool:
        return (self.line >> SLOT_BITS) != SHARED_SLOT

    def reversed(self) -> Race:
        return Race(self.other, self.other_lanes, self.access, self.lanes, self.line, self.kind)

    def of_lane(self, lane: int) -> Race:
        start, end, other = self.access.offsets[lane], self.access.offsets[lane] + self.access.size, self.other
        overlapping = (each for each in lanes_in(self.other_lanes) if start - other.size < other.offsets[each] < end)
        return self._replace(lanes=1 << lane, other_lanes=sum(1 << each for each in overlapping))


@jit.callback
def data_race(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    other: int,
    touch: Host[Touch],
    earlier: Host[Footprint],
    earlier_lanes: int,
) -> None:
    report(execution, warp, Race.of(touch, lanes, earlier, earlier_lanes, Conflict(other % len(Conflict))))


@jit.callback
def customary(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    other: int,
    touch: Host[Touch],
    earlier: Host[Footprint],
    earlier_lanes: int,
) -> None:
    race, custom = Race.of(touch, lanes, earlier, earlier_lanes, Conflict.UNORDERED), Custom(other % len(Custom))
    reason, hint = _CUSTOMS[custom]
    if custom in (Custom.MEETING, Custom.RELAXED_ARRIVAL) and source_map(execution.program).is_managed:
        return  # Which lanes hold an element is the compiler's choice, and so is that barrier.
    message = f"{_headline(execution, race)}, which does no harm on today's GPUs"
    notes = [*_notes(execution, warp, race), reason]
    wording.submit(
        execution,
        warp,
        lanes,
        "race",
        message,
        notes,
        hint,
        other_pc=earlier.pc,
        warning=True,
        on_global_memory=race.is_global,
    )


def report(execution: Execution, warp: Host[WarpState], race: Race, pc: int | None = None) -> None:
    """The first access is the warp's."""
    access, other, notes = race.access, race.other, _notes(execution, warp, race)
    message = _headline(execution, race)
    hint: Hint = mends.missing_order(execution, access, other)
    if race.kind is Conflict.PARTIAL_OVERLAP:
        hint = "both are strong, but on scalars of different sizes: access the very same bytes"
    elif race.kind is Conflict.NONCOHERENT:
        message = (
            f"this read through the non-coherent cache may miss the write on {spell_line(execution.program, other.pc)}"
        )
        hint = mends.COHERENT_READ
    load = access.pc if access.effect == Effect.READ else other.pc
    use = execution.attached(Uses).get(load, load)
    if site_of(execution.program, [use]) != site_of(execution.program, [load]):
        notes.insert(1, f"the value that is read matters on {spell_line(execution.program, use)}")
    wording.submit(
        execution,
        warp,
        race.lanes,
        "race",
        message,
        notes,
        hint,
        pc=pc,
        other_pc=other.pc,
        on_global_memory=race.is_global,
    )


def _headline(execution: Execution, race: Race) -> str:
    memory = "global" if race.is_global else "shared"
    this, that = wording.NOUNS[race.access.effect], wording.NOUNS[race.other.effect]
    return f"this {this} of {memory} memory races with the {that} on {spell_line(execution.program, race.other.pc)}"


def _notes(execution: Execution, warp: Host[WarpState], race: Race) -> list[str]:
    address = race.line + race.access.offsets[lanes_in(race.lanes)[0]]
    return wording.both_sides(execution, warp, address, race.other, race.other_lanes)
