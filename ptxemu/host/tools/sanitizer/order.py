"""What comes before what, whichever order things happened to run in.

Operations are strung into *chains*, in which each follows the one before. A *clock* says, for each chain, how many of
its operations something follows. A stream is usually one chain, and so is a branch of a graph. A chain is taken up
again by whatever follows its end, so there are only about as many as there is work that could run side by side.

The host has a clock too: what it has waited for comes before all that it does or submits afterwards. Its threads share
one, since they tell each other things in ways that no call shows.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ptxemu.host.core.launches import KernelLaunch
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.streams import Operation, Stream, WorkPart
from ptxemu.host.launch_attributes import LaunchAttribute
from ptxemu.model.program import Program
from ptxemu.observers.contacts import Habit

Clock = Mapping[int, int]
"""It is never changed in place."""


@dataclass(eq=False, slots=True)
class Moment:
    """An operation's place in the order, and all that a report needs of it. It is placed when it starts."""

    site: CallSite
    stream: Stream
    clock: Clock
    """What it follows. Once it is placed, that includes itself."""
    early_clock: Clock | None = None
    """For a dependent launch, what it follows even before `griddepcontrol.wait`."""
    chain: int = -1
    time: int = 0
    earlier_clock: Clock | None = None
    """For a kernel, all that it follows but itself."""
    clock_of_parts: Clock | None = None
    """If it has led to parts, the end of those that have ended. Each of them follows it."""
    program: Program | None = None
    habits: Habit = Habit.NONE
    busy_until: float = 0.0
    """It was hurried, and a query before this time is told that it is not ready."""

    def is_in(self, clock: Clock) -> bool:
        return 0 < self.time <= clock.get(self.chain, 0)

    @property
    def clock_for_dependents(self) -> Clock:
        """What is sure to be done when it lets a dependent launch start, or else when its blocks exit."""
        has_waited = Habit.AWAITS in self.habits and Habit.ADMITS_EARLY not in self.habits
        if self.early_clock is None or has_waited:
            return self.earlier_clock or {}
        return self.early_clock


class HappensBefore:
    def __init__(self) -> None:
        self.host: Clock = {}
        self._lengths: list[int] = []

    def submit(self, operation: Operation) -> None:
        operation.notes[Moment] = Moment(operation.site, operation.stream, self.host)

    def begin_part(self, operation: Operation, part: WorkPart) -> None:
        """Until it ends, the operation's moment is the part's."""
        part.notes[Moment] = outer = moment_of(operation)
        clock = joined([outer.clock, *(_end_of(each) for each in part.after)])
        operation.notes[Moment] = Moment(operation.site, operation.stream, clock)

    def end_part(self, operation: Operation, part: WorkPart) -> None:
        inner, outer = moment_of(operation), moment_of(part)
        part.notes[Moment], operation.notes[Moment] = inner, outer
        outer.clock_of_parts = joined([outer.clock_of_parts or {}, _end_of(part)])

    def finish(self, operation: Operation) -> None:
        """What follows it follows all its parts."""
        if moment_of(operation).clock_of_parts:
            operation.notes[Moment] = Moment(operation.site, operation.stream, _end_of(operation))
        self.place(operation)

    def place(self, operation: Operation) -> Moment:
        """Its predecessors are done."""
        moment = moment_of(operation)
        if moment.time:
            return moment
        earlier = [moment_of(each) for each in operation.predecessors]
        if overlapped := _overlapped_by(operation):
            clocks = [each.clock_for_dependents if each in overlapped else each.clock for each in earlier]
            moment.early_clock = joined([moment.clock, *clocks])
        clock = joined([moment.clock, *(each.clock for each in earlier)])
        moment.chain = self._chain_after(clock, [each.chain for each in earlier if each.stream is moment.stream])
        self._lengths[moment.chain] += 1
        moment.time = self._lengths[moment.chain]
        moment.clock = {**clock, moment.chain: moment.time}
        moment.earlier_clock = clock if isinstance(operation.work, KernelLaunch) else None
        return moment

    def tell_host(self, moments: Iterable[Moment]) -> bool:
        """Returns whether that is news."""
        news = [each.clock for each in moments if not each.is_in(self.host)]
        self.host = joined([self.host, *news])
        return bool(news)

    def _chain_after(self, clock: Clock, preferred: list[int]) -> int:
        """One whose end is in the clock, or else a new one."""
        for chain in *preferred, *clock:
            if clock[chain] == self._lengths[chain]:
                return chain
        self._lengths.append(0)
        return len(self._lengths) - 1


def moment_of(work: Operation | WorkPart) -> Moment:
    moment = work.notes[Moment]
    assert isinstance(moment, Moment)
    return moment


def _end_of(work: Operation | WorkPart) -> Clock:
    moment = moment_of(work)
    return moment.clock_of_parts or moment.clock


def joined(clocks: list[Clock]) -> Clock:
    if len(clocks) == 1:
        return clocks[0]
    *others, longest = sorted(clocks, key=len)
    latest = dict(longest)
    for clock in others:
        latest.update({chain: time for chain, time in clock.items() if time > latest.get(chain, 0)})
    return latest


def _overlapped_by(operation: Operation) -> list[Moment]:
    """The kernels that a dependent launch may start under: by its attribute those of its stream, or by its edges."""
    if not isinstance(operation.work, KernelLaunch):
        return []
    overlapped = operation.overlapped
    if any(operation.work.attributes.get(LaunchAttribute.PROGRAMMATIC_STREAM_SERIALIZATION, b"")[:4]):
        overlapped = [*overlapped, *(each for each in operation.predecessors if each.stream is operation.stream)]
    return [moment for moment in map(moment_of, overlapped) if moment.program]
