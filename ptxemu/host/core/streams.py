"""The order of a GPU's work.

A call does not do its work: it puts an `Operation` in a `Stream`. All that CUDA promises about order is in the
operation's `predecessors`, and `scheduler.py` keeps no other promise.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ptxemu.host.core.buffers import Area
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.origin import CallSite
from ptxemu.host.status import ApiError, Status

NON_BLOCKING = 1
"""The flag of a stream that ignores the legacy stream."""


class Work:
    """What an operation does. It can be done many times, as a graph's is. This one does nothing, and marks a place."""

    reads: Sequence[Area] = ()
    writes: Sequence[Area] = ()
    """What is known beforehand, which for a kernel is nothing."""

    def run(self, operation: Operation) -> Iterable[WorkPart] | None:
        """It holds the client's lock. An `ApiError` goes to the call if that waits, and else ruins the context.

        It may return more work, such as a kernel's children, which is done in turn within the same operation.
        """
        return None

    def skip(self, operation: Operation) -> None:
        """In place of `run`, once the context is ruined."""


@dataclass(eq=False, slots=True)
class WorkPart:
    """Work that other work has led to. It follows that, and ends when the parts that it leads to itself have."""

    work: Work
    after: Sequence[WorkPart] = ()
    """Of the parts that were returned before it, those that a GPU too would finish first."""
    notes: dict[object, object] = field(default_factory=dict)


class Progress(enum.Enum):
    PENDING = enum.auto()
    RUNNING = enum.auto()
    DONE = enum.auto()


@dataclass(eq=False, slots=True)
class Operation:
    work: Work
    stream: Stream
    site: CallSite
    predecessors: Sequence[Operation]
    """Those that must end before it starts, done or not. It forgets them when it is done itself."""
    is_synchronous: bool = False
    """Whether its call waits for it."""
    overlapped: Sequence[Operation] = ()
    """Of its predecessors, those that a graph's programmatic edges would let it start under on a GPU."""
    number: int = 0
    """Its place in the order of submission."""
    progress: Progress = Progress.PENDING
    is_awaited: bool = False
    ended_at: float = 0.0
    error: ApiError | None = None
    notes: dict[object, object] = field(default_factory=dict)
    """For listeners to keep things in, each under a key of its own."""

    @property
    def is_done(self) -> bool:
        return self.progress is Progress.DONE


class Capturing(Protocol):
    """While a stream has one, what would be submitted to it goes here instead."""

    def add(self, stream: Stream, work: Work) -> None: ...

    def record(self, stream: Stream, event: Event, is_external: bool) -> None: ...

    def wait(self, stream: Stream, event: Event, is_external: bool) -> None:
        """The stream waits for the event, and this is the capture of one or both."""

    def forbid(self, what: str, status: int = ...) -> ApiError:
        """The error for something that cannot be captured, such as a synchronization."""

    def binds(self, thread_id: int, thread_mode: int) -> bool:
        """Whether that thread must meanwhile keep from calls that may synchronize, even in other streams."""


@dataclass(eq=False)
class Stream(Handle):
    context: Context
    flags: int = 0
    priority: int = 0
    last: Operation | None = None
    capture: Capturing | None = None
    is_destroyed: bool = False
    attributes: dict[int, bytes] = field(default_factory=dict)

    @property
    def is_legacy(self) -> bool:
        return self is self.context.legacy_stream

    def destroy(self) -> None:
        """Its work still runs, so its context keeps it until the host has waited for that."""
        self.is_destroyed, self.capture = True, None
        if self in self.context.streams and (not self.last or (self.last.is_done and self.last.is_awaited)):
            self.context.streams.remove(self)

    def frontier(self) -> list[Operation]:
        """What its next operation comes after. The legacy stream and the blocking ones also wait for each other."""
        streams = [self]
        if self.is_legacy:
            streams += [each for each in self.context.streams if not each.flags & NON_BLOCKING]
        elif not self.flags & NON_BLOCKING:
            streams.append(self.context.legacy_stream)
        return [each.last for each in streams if each.last]


@dataclass(eq=False)
class Event(Handle):
    context: Context
    flags: int = 0
    recorded: Operation | None = None
    capture: Capturing | None = None
    """The one that it was last recorded in, if any."""


class Context(Handle):
    """A program's session with the GPU. Contexts share their process's addresses, and are ruined separately."""

    if_invalid = Status.INVALID_CONTEXT

    def __init__(self, flags: int = 0) -> None:
        self.flags = flags
        self.legacy_stream = Stream(self)
        self.streams: list[Stream] = []
        """The others, and destroyed ones until the device is next synchronized."""
        self.ruin: int = Status.SUCCESS
        """A kernel's fault is sticky: from then on nothing runs, and calls return this."""
        self.is_active = False
        self.retained = self.cache_preference = 0
        self.limits: dict[int, int] = {}
        self.limits_in_use: set[int] = set()
        """Those of the heap and of `printf` are fixed once a kernel has used that."""

    def retain(self) -> None:
        self.is_active = True
        self.retained += 1

    def new_stream(self, flags: int = 0, priority: int = 0) -> Stream:
        self.streams.append(stream := Stream(self, flags, priority))
        return stream

    def frontier(self) -> list[Operation]:
        return [each.last for each in (self.legacy_stream, *self.streams) if each.last]

    def clear(self) -> None:
        """It is as it was before its first use, but for who has retained it."""
        self.legacy_stream, self.streams = Stream(self), []
        self.limits, self.limits_in_use = {}, set()
        self.ruin, self.is_active, self.flags = Status.SUCCESS, False, 0

    def check(self) -> None:
        if self.ruin:
            raise ApiError(self.ruin, "an earlier failure has ruined the context")
