"""When operations run: as late as the rules allow, so that a program that forgets to wait sees stale data.

A thread that waits runs just what it waits for, in the order of submission. But a GPU needs no asking, so a thread of
the device's own runs what the host has queried, and everything once the host has been quiet for a while.
"""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ptxemu.base.errors import KernelFault
from ptxemu.host.core.listeners import Listener
from ptxemu.host.core.streams import Operation, Progress, Work, WorkPart
from ptxemu.host.link.channel import Disconnected
from ptxemu.host.link.client import Client
from ptxemu.host.status import ApiError, Status

_QUIET_SECONDS = 0.2
_CATCHING_UP_SECONDS = 5.0
_LONGEST_QUEUE = 1024
# How long a kernel that one host thread waits for may spin, if another thread could still release it.
_PATIENCE_SECONDS = 10.0
_SECONDS_FOR_EACH_OTHER_KERNEL = 0.5


@dataclass
class _Stall:
    """A kernel has been spinning `since` then, and has been seen `count` times with the world in this `state`."""

    state: object
    since: float
    count: int = 0

    def is_stuck(self, since: float) -> bool:
        return self.count > 2 and self.since <= since


class Scheduler:
    """Hold the client's lock to use it. `on_error` words what an operation raises, as a code."""

    def __init__(
        self, client: Client, listeners: Sequence[Listener], on_error: Callable[[Exception], ApiError]
    ) -> None:
        self._client, self._listeners, self._on_error = client, listeners, on_error
        self._numbers = itertools.count(1)
        self._unfinished: dict[Operation, None] = {}
        self._running: dict[Operation, _Stall | None] = {}
        self._finished_count = 0
        self._queried: dict[Operation, None] = {}
        self._active_at = 0.0
        self._one_finished, self._one_queried = threading.Condition(client.lock), threading.Condition(client.lock)
        self._has_device_thread = self._has_given_up = False

    @property
    def unfinished(self) -> list[Operation]:
        return list(self._unfinished)

    def submit(self, operation: Operation) -> None:
        operation.number, self._active_at = next(self._numbers), time.monotonic()
        self._unfinished[operation] = None
        for listener in self._listeners:
            listener.submitted(operation)
        if type(operation.work) is Work and _is_ready(operation):
            self._run(operation)
        elif len(self._unfinished) > _LONGEST_QUEUE:
            self._finish([next(iter(self._unfinished))])
        elif not self._has_device_thread:
            self._has_device_thread = True
            self._in_a_thread(self._be_the_device)

    def wait(self, operations: Iterable[Operation]) -> None:
        self._finish(operations, awaited=True)
        self._active_at = time.monotonic()

    def query(self, operations: Iterable[Operation]) -> bool:
        """Whether they are done. If not, they soon will be."""
        if unfinished := [each for each in operations if not each.is_done]:
            self._queried |= dict.fromkeys(unfinished)
            self._one_queried.notify()
        return not unfinished

    def hurry(self, operations: Sequence[Operation], keep_waiting: Callable[[], bool]) -> None:
        """Have them run now, for a tool. The host is not waiting, so this gives up if a kernel spins."""
        self.query(operations)
        for operation in operations:
            while not operation.is_done:
                if any(self._running.values()) or self._client.memory.is_gone or not keep_waiting():
                    return
                self._one_finished.wait(_QUIET_SECONDS / 20)

    def start_what_is_ready(self) -> bool:
        """A running kernel may be waiting for any of it. Returns whether there is any."""
        ready = [each for each in self._unfinished if _is_ready(each)]
        for each in ready:
            self._in_a_thread(functools.partial(self._finish, [each]))
        return bool(ready)

    def may_be_released(self, operation: Operation, fingerprint: bytes, host_can_act: bool) -> bool:
        """A kernel only spins, with its memory as in `fingerprint`. Could anything else still change that?"""
        ready = self.start_what_is_ready()
        state, stall = (fingerprint, self._finished_count), self._running[operation]
        is_awaited = any(each.is_awaited for each in self._running)
        if ready or not is_awaited or not stall or stall.state != state:
            stall = self._running[operation] = _Stall(state, time.monotonic())
        stall.count += 1
        patience = _PATIENCE_SECONDS if host_can_act else _SECONDS_FOR_EACH_OTHER_KERNEL * (len(self._running) - 1)
        deadline = time.monotonic() - patience
        return not all(each and each.is_stuck(deadline) for each in self._running.values())

    def catch_up(self) -> None:
        """Give everything a few seconds to run, which a kernel that never ends cannot prolong."""
        if not self._has_given_up and not self.query(self._unfinished):
            deadline = time.monotonic() + _CATCHING_UP_SECONDS
            while self._unfinished and not (self._has_given_up or self._client.memory.is_gone):
                self._one_finished.wait(_QUIET_SECONDS / 4)
                self._has_given_up = self._only_spins() or time.monotonic() > deadline

    def stop(self) -> None:
        """The process is gone. Kernels notice that within a slice."""
        self._one_queried.notify_all()
        self._one_finished.wait_for(lambda: not self._running)

    def _only_spins(self) -> bool:
        return bool(self._running) and all(self._running.values()) and not any(map(_is_ready, self._unfinished))

    def _finish(self, operations: Iterable[Operation], *, awaited: bool = False) -> None:
        needed = _with_predecessors(operations)
        for operation in needed:
            operation.is_awaited |= awaited
        for operation in needed:
            if operation.progress is Progress.PENDING:
                self._run(operation)
            while not operation.is_done:
                self._one_finished.wait()

    def _run(self, operation: Operation) -> None:
        if self._client.memory.is_gone:
            raise Disconnected
        context = operation.stream.context
        operation.progress, self._running[operation] = Progress.RUNNING, None
        try:
            if context.ruin:
                operation.work.skip(operation)
            else:
                self._start(operation)
        except Exception as error:
            operation.error = self._on_error(error)
            if not (operation.is_synchronous and operation.error.status == Status.INVALID_VALUE):
                context.ruin = context.ruin or operation.error.status
        finally:
            operation.progress, operation.ended_at = Progress.DONE, time.perf_counter()
            del self._unfinished[operation], self._running[operation]
            self._finished_count += 1
            self._one_finished.notify_all()
        for listener in self._listeners:
            listener.finished(operation)
        operation.predecessors = operation.overlapped = ()

    def _start(self, operation: Operation) -> None:
        whole = operation.work
        try:
            if parts := self._do_work(operation):
                self._do_parts(operation, parts)
        finally:
            operation.work = whole

    def _do_work(self, operation: Operation) -> Iterable[WorkPart]:
        for area in *operation.work.reads, *operation.work.writes:
            if area.buffer and area.buffer.is_freed:
                message = f"the work of `{operation.site.function}` uses {area.address:#x}, which is not allocated"
                raise KernelFault("out-of-bounds", message, notes=["it was freed before that work's turn came"])
        for listener in self._listeners:
            listener.starting(operation)
        parts = operation.work.run(operation)
        for listener in self._listeners:
            listener.ran(operation)
        return parts or ()

    def _do_parts(self, operation: Operation, parts: Iterable[WorkPart]) -> None:
        """Depth first, and without recursion, since a chain of tail launches can be long."""
        begun: list[WorkPart] = []
        waiting = [iter(parts)]
        while waiting:
            if self._client.memory.is_gone:
                raise Disconnected
            if part := next(waiting[-1], None):
                operation.work = part.work
                for listener in self._listeners:
                    listener.part_begins(operation, part)
                begun.append(part)
                waiting.append(iter(self._do_work(operation)))
            else:
                waiting.pop()
                if begun:
                    ended = begun.pop()
                    for listener in self._listeners:
                        listener.part_ended(operation, ended)

    def _be_the_device(self) -> None:
        while not self._client.memory.is_gone:
            if self._queried:
                queried, self._queried = self._queried, {}
                self._finish(queried)
            elif time.monotonic() - self._active_at >= _QUIET_SECONDS and (ready := self._first_ready()):
                self._run(ready)
            else:
                self._one_queried.wait(_QUIET_SECONDS / 4)

    def _first_ready(self) -> Operation | None:
        """Nothing, while a thread is at work on what it waits for: the host is then not quiet, but blocked."""
        return None if self._running else next(filter(_is_ready, self._unfinished), None)

    def _in_a_thread(self, job: Callable[[], None]) -> None:
        def run() -> None:
            with self._client.lock:
                try:
                    job()
                except Disconnected:
                    pass
                except Exception as error:
                    self._on_error(error)

        threading.Thread(target=run, daemon=True).start()


def _is_ready(operation: Operation) -> bool:
    return operation.progress is Progress.PENDING and all(each.is_done for each in operation.predecessors)


def _with_predecessors(operations: Iterable[Operation]) -> list[Operation]:
    """All that is still to be done before these are, in the order of submission."""
    found, unvisited = set(), list(operations)
    while unvisited:
        if not (operation := unvisited.pop()).is_done and operation not in found:
            found.add(operation)
            unvisited += operation.predecessors
    return sorted(found, key=lambda operation: operation.number)
