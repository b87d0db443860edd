"""Stream capture: what is submitted to a stream becomes a node of a graph, and events become its edges."""

from __future__ import annotations

import enum
import itertools

from ptxemu.host.core.graphs import PLAIN_EDGE, EventRecord, EventWait, Graph, GraphNode
from ptxemu.host.core.streams import Event, Stream, Work
from ptxemu.host.status import ApiError, Status, require

_ids = itertools.count(1)


class CaptureMode(enum.IntEnum):
    """Whose calls that may synchronize are forbidden meanwhile: every thread's, the capturing one's, or none's."""

    GLOBAL, THREAD_LOCAL, RELAXED = range(3)


class StreamCapture:
    """It begins in its `origin`. Another stream joins it by waiting for an event that was recorded in it."""

    def __init__(self, graph: Graph, origin: Stream, mode: int, thread_id: int, first: dict[GraphNode, int]) -> None:
        self.graph, self.origin, self.mode, self.thread_id = graph, origin, mode, thread_id
        self.frontiers = {origin: first}
        """What each stream's next node depends on."""
        self.id = next(_ids)
        self.is_invalidated = self.has_ended = self.owns_graph = False
        self._events: dict[Event, dict[GraphNode, int]] = {}
        origin.capture = self

    def add(self, stream: Stream, work: Work) -> None:
        self.check()
        self.frontiers[stream] = {self.graph.add(work, self.frontiers[stream]): PLAIN_EDGE}

    def record(self, stream: Stream, event: Event, is_external: bool) -> None:
        if is_external:
            self.add(stream, EventRecord(event))
        else:
            self.check()
            event.capture, self._events[event] = self, dict(self.frontiers[stream])

    def wait(self, stream: Stream, event: Event, is_external: bool) -> None:
        if is_external:
            self.add(stream, EventWait(event))
        elif not event.capture:
            if event.recorded:
                raise self.forbid("a wait for work outside the capture", Status.CAPTURE_ISOLATION)
        else:
            require(not self.has_ended, "the event was last recorded in a capture that has ended")
            self.check()
            if stream.is_legacy:
                raise self.forbid("a wait in the legacy stream", Status.CAPTURE_IMPLICIT)
            if stream.capture and stream.capture is not self:
                stream.capture.forbid("a wait for another capture")
                raise self.forbid("a wait for another capture", Status.CAPTURE_MERGE)
            stream.capture = self
            self.frontiers[stream] = self.frontiers.get(stream, {}) | self._events[event]

    def forbid(self, what: str, status: int = Status.CAPTURE_UNSUPPORTED) -> ApiError:
        if self.has_ended:
            return ApiError(Status.INVALID_VALUE, "the event was last recorded in a capture that has ended")
        self.is_invalidated = True
        return ApiError(status, f"{what} cannot be captured")

    def binds(self, thread_id: int, thread_mode: int) -> bool:
        if CaptureMode.RELAXED in (self.mode, thread_mode):
            return False
        return thread_id == self.thread_id or self.mode == thread_mode == CaptureMode.GLOBAL

    def check(self) -> None:
        require(not self.is_invalidated, "an earlier call has spoiled the capture", Status.CAPTURE_INVALIDATED)

    def end(self, thread_id: int) -> None:
        """Every stream leaves it, even if it fails."""
        self.has_ended = True
        for stream in self.frontiers:
            stream.capture = None
        is_own = thread_id == self.thread_id or self.mode == CaptureMode.RELAXED
        require(is_own, "another thread began the capture", Status.CAPTURE_WRONG_THREAD)
        self.check()
        joined, unvisited = set(), list(self.frontiers[self.origin])
        while unvisited:
            if (node := unvisited.pop()) not in joined:
                joined.add(node)
                unvisited += node.dependencies
        are_joined = all(node in joined for frontier in self.frontiers.values() for node in frontier)
        require(are_joined, "the first stream has not waited for one that forked from it", Status.CAPTURE_UNJOINED)
