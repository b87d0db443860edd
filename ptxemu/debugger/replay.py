"""A launch that can be run a little at a time, and started again from the memory that it first had."""

from __future__ import annotations

import contextlib
import copy
import enum
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from ptxemu.debugger.triggers import NEVER, Stopped, Trigger, Triggers
from ptxemu.errors import KernelFault

if TYPE_CHECKING:
    from ptxemu.launch.storage import Storage
    from ptxemu.machine.host.execution import Execution
    from ptxemu.machine.observer import Observer

# Ctrl-C is noticed between slices.
_SLICE_STEPS = 100_000
_FAULTS_BETWEEN_STEPS = "deadlock", "step-limit"


class Outcome(enum.Enum):
    ARRIVED = enum.auto()
    TRIGGERED = enum.auto()
    INTERRUPTED = enum.auto()
    FAULTED = enum.auto()
    FINISHED = enum.auto()


class Replay:
    """`prepare(observer)` sets the launch up anew. `storage` is its module's."""

    fault: KernelFault | None
    finished: bool
    _has_run: bool

    def __init__(self, prepare: Callable[[Observer], Execution], storage: Storage) -> None:
        self._prepare, self._storage, self._heap = prepare, storage, copy.deepcopy(storage.heap)
        self._running = contextlib.ExitStack()
        self._start()
        allocations = self.execution.memory.allocations.values()
        self._originals = [(each, each.contents.copy()) for each in allocations if each.writable]
        self.run([], [], until=0)

    @property
    def position(self) -> int:
        """How many steps have run. One that faulted has not."""
        return self.execution.worker.steps - bool(self.fault and self.fault.kind not in _FAULTS_BETWEEN_STEPS)

    def rewind(self) -> None:
        self.close()
        for allocation, contents in self._originals:
            allocation.contents[:] = contents
        self._storage.heap = copy.deepcopy(self._heap)
        self._start()

    def run(self, triggers: Sequence[Trigger], skips: Sequence[int], *, until: int = NEVER) -> Outcome:
        """Run to position `until`, or until a trigger has been hit more often than its entry in `skips`."""
        worker = self.execution.worker
        self.triggers.arm(triggers, skips, worker.steps, worker.steps if self._has_run else NEVER)
        self._has_run = True
        if self.fault or self.finished:
            return Outcome.FAULTED if self.fault else Outcome.FINISHED
        try:
            with _noting_interrupts() as interrupts:
                while self.execution.advance(worker, min(until - worker.steps, _SLICE_STEPS)):
                    if worker.steps >= until:
                        return Outcome.ARRIVED
                    if interrupts:
                        return Outcome.INTERRUPTED
            self.close()
        except Stopped:
            return Outcome.TRIGGERED
        except KernelFault as fault:
            fault.stdout, self.fault = self.execution.printed, fault.with_traceback(None)
            return Outcome.FAULTED
        self.finished = True
        return Outcome.FINISHED

    def close(self) -> None:
        """Let the observers finish: a trace is closed, and a profile is made."""
        self._running.close()

    def _start(self) -> None:
        self.triggers = Triggers()
        self.execution = self._running.enter_context(self._prepare(self.triggers))
        self.fault = None
        self.finished = self._has_run = False


@contextlib.contextmanager
def _noting_interrupts() -> Iterator[list[int]]:
    """An exception could strike between any two lines of the worker, and leave it unable to go on."""
    interrupts: list[int] = []
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield interrupts
        return
    handler = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, handler)
