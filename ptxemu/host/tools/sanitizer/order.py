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
from ptxemu.host.core.streams import Operation, Stream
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
        return self.earlier_clock or {} if self.early_clock is None or has_waited else self.early_clock


class HappensBefore:
    def __init__(self) -> None:
        self.host: Clock = {}
        self._lengths: list[int] = []

    def submit(self, operation: Operation) -> None:
        operation.notes[Moment] = Moment(operation.site, operation.stream, self.host)

    def continue_with_part(self, operation: Operation) -> None:
        """It starts one more piece of work, as a graph's loop does."""
        operation.notes[Moment] = Moment(operation.site, operation.stream, moment_of(operation).clock)

    def place(self, operation: Operation) -> Moment:
        """Its predecessors are done."""
        moment = moment_of(operation)
        if moment.time:
            return moment
        earlier = [moment_of(each) for each in operation.predecessors]
        if _is_dependent(operation):
            overlapped = [each for each in earlier if each.program and each.stream is moment.stream]
            clocks = [each.clock_for_dependents if each in overlapped else each.clock for each in earlier]
            moment.early_clock = joined([moment.clock, *clocks])
        clock = joined([moment.clock, *(each.clock for each in earlier)])
        preferred = [each.chain for each in earlier if each.stream is moment.stream]
        ended = (chain for chains in (preferred, clock) for chain in chains if clock[chain] == self._lengths[chain])
        moment.chain = next(ended, len(self._lengths))
        if moment.chain == len(self._lengths):
            self._lengths.append(0)
        moment.time = self._lengths[moment.chain] = self._lengths[moment.chain] + 1
        moment.clock = {**clock, moment.chain: moment.time}
        moment.earlier_clock = clock if isinstance(operation.work, KernelLaunch) else None
        return moment

    def tell_host(self, moments: Iterable[Moment]) -> bool:
        """Returns whether that is news."""
        news = [each.clock for each in moments if not each.is_in(self.host)]
        self.host = joined([self.host, *news])
        return bool(news)


def moment_of(operation: Operation) -> Moment:
    moment = operation.notes[Moment]
    assert isinstance(moment, Moment)
    return moment


def joined(clocks: list[Clock]) -> Clock:
    if len(clocks) == 1:
        return clocks[0]
    *others, longest = sorted(clocks, key=len)
    latest = dict(longest)
    for clock in others:
        latest.update({chain: time for chain, time in clock.items() if time > latest.get(chain, 0)})
    return latest


def _is_dependent(operation: Operation) -> bool:
    attributes = operation.work.attributes if isinstance(operation.work, KernelLaunch) else {}
    return any(attributes.get(LaunchAttribute.PROGRAMMATIC_STREAM_SERIALIZATION, b"")[:4])
