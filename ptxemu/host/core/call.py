"""One call of the API in progress, and what most calls do: find their context, submit work, and wait."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from ptxemu.base.errors import LaunchError
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import HostThread, Process
from ptxemu.host.core.streams import NON_BLOCKING, Context, Operation, Stream, Work
from ptxemu.host.libraries.catalogue import DRIVER, Library
from ptxemu.host.status import ApiError, Status, require

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2


class Call:
    """`is_per_thread` says that the program was built so that stream 0 means its thread's own."""

    def __init__(
        self, process: Process, thread: HostThread, site: CallSite, library: Library, is_per_thread: bool
    ) -> None:
        self.process, self.thread, self.site = process, thread, site
        self.library, self.is_per_thread = library, is_per_thread
        self.caller, self.memory = site.caller, process.client.memory

    @property
    def is_driver(self) -> bool:
        return self.library is DRIVER

    @property
    def current_context(self) -> Context:
        """The thread's, ruined or not. For all but the driver API, a thread that has none gets the primary one."""
        require(not self.thread.runs_callbacks, "a callback may not call CUDA", Status.NOT_PERMITTED)
        self.process.initialize()
        contexts = self.thread.contexts
        if not contexts:
            require(not self.is_driver, "the thread has no current context", Status.INVALID_CONTEXT)
            contexts.append(self.process.primary_context)
        if not (context := contexts[-1]).is_active:
            revives = context is self.process.primary_context and not self.is_driver
            require(revives, "the current context has been destroyed", Status.CONTEXT_IS_DESTROYED)
            context.retain()
        return context

    @property
    def context(self) -> Context:
        """The same, but a fault in it fails this call too."""
        context = self.current_context
        context.check()
        return context

    def stream(self, number: int = 0) -> Stream:
        if number > _PER_THREAD_STREAM:
            stream = self.process.handles.find(Stream, number)
            stream.context.check()
            return stream
        context, own_streams = self.context, self.thread.own_streams
        if number == _LEGACY_STREAM or not (number or self.is_per_thread):
            return context.legacy_stream
        if context not in own_streams:
            own_streams[context] = context.new_stream()
        return own_streams[context]

    def submit(
        self, work: Work, stream: Stream, *, after: Sequence[Operation] = (), wait: bool = False
    ) -> Operation | None:
        """Put work in a stream, or in the graph that the stream is being captured into, which makes no operation."""
        if stream.capture:
            if wait:
                raise stream.capture.forbid(f"`{self.site.function}`, which waits")
            stream.capture.add(stream, work)
            return None
        self.check_not_implicit(stream)
        operation = stream.last = Operation(work, stream, self.site, [*stream.frontier(), *after], wait)
        self.process.scheduler.submit(operation)
        if wait:
            self.wait([operation], stream.context)
            if operation.error:
                raise operation.error
        return operation

    def check_not_implicit(self, stream: Stream) -> None:
        """The legacy stream would wait for a blocking stream, which it cannot while that is being captured."""
        for each in stream.context.streams if stream.is_legacy else ():
            if each.capture and not each.flags & NON_BLOCKING:
                raise each.capture.forbid(f"`{self.site.function}` in the legacy stream", Status.CAPTURE_IMPLICIT)

    def check_capture_allows(self, context: Context) -> None:
        """For a call that may synchronize, such as `cudaMalloc`."""
        for stream in context.streams:
            if stream.capture and stream.capture.binds(self.thread.id, self.thread.capture_mode):
                raise stream.capture.forbid(f"`{self.site.function}`")

    def wait(self, operations: Sequence[Operation], context: Context) -> None:
        self.process.scheduler.wait(operations)
        self._learn_of(operations, context)

    def query(self, operations: Sequence[Operation], context: Context) -> None:
        is_done = self.process.scheduler.query(operations)
        if not is_done or any(listener.seems_busy(operations) for listener in self.process.listeners):
            raise ApiError(Status.NOT_READY)
        self._learn_of(operations, context)

    def synchronize(self, context: Context | None = None) -> None:
        """Wait for all of a context's work."""
        context = context or self.context
        for stream in context.streams:
            if stream.capture:
                raise stream.capture.forbid(f"`{self.site.function}`, which waits for every stream")
        destroyed = {stream for stream in context.streams if stream.is_destroyed}
        self.wait(context.frontier(), context)
        context.streams = [stream for stream in context.streams if stream not in destroyed]

    @contextlib.contextmanager
    def checking(self, statuses: Mapping[str | None, int] = {}) -> Iterator[None]:
        """For a check that is shared with the library. The parameter that its error names picks the code."""
        try:
            yield
        except LaunchError as error:
            raise ApiError(statuses.get(error.parameter, Status.INVALID_VALUE), error.message) from None

    def show_printed(self) -> None:
        self.process.show_printed(self.caller)

    def _learn_of(self, operations: Sequence[Operation], context: Context) -> None:
        for listener in self.process.listeners:
            listener.synchronized(self.site, operations)
        self.show_printed()
        context.check()
