"""A launch that can be run a little at a time, and started again from the memory that it first had."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Sequence

from ptxemu.base.errors import KernelFault
from ptxemu.base.interrupts import interrupts_held
from ptxemu.debugger.triggers import NEVER, Stopped, Trigger, Triggers
from ptxemu.engine.observer import Observer
from ptxemu.engine.runner import Runner
from ptxemu.observers.steps import is_within_a_step
from ptxemu.runtime.device import Device
from ptxemu.runtime.journal import Journal
from ptxemu.runtime.outset import outset_of

# Ctrl-C is noticed between slices.
_SLICE_STEPS = 100_000


class Outcome(enum.Enum):
    ARRIVED = enum.auto()
    TRIGGERED = enum.auto()
    INTERRUPTED = enum.auto()
    FAULTED = enum.auto()
    FINISHED = enum.auto()


class Replay:
    """`prepare(observer)` sets the launch up anew. It must do so from the same `Given`."""

    fault: KernelFault | None
    finished: bool
    _has_run: bool

    def __init__(self, prepare: Callable[[Observer], Runner], device: Device) -> None:
        self._prepare, self._journal = prepare, Journal(device)
        self._running = contextlib.ExitStack()
        self._start()
        self.run([], [], until=0)

    @property
    def position(self) -> int:
        """How many steps have run. One that faulted has not."""
        return self.runner.worker.steps - bool(self.fault and is_within_a_step(self.fault))

    def rewind(self) -> None:
        self.close()
        self._journal.undo()
        self._start()

    def run(self, triggers: Sequence[Trigger], skips: Sequence[int], *, until: int = NEVER) -> Outcome:
        """Run to position `until`, or until a trigger has been hit more often than its entry in `skips`."""
        worker = self.runner.worker
        self.triggers.arm(triggers, skips, worker.steps, worker.steps if self._has_run else NEVER)
        self._has_run = True
        if self.fault or self.finished:
            return Outcome.FAULTED if self.fault else Outcome.FINISHED
        try:
            # An exception could strike between any two lines of the worker, and leave it unable to go on.
            with interrupts_held(deliver=False) as interrupt:
                while self.runner.advance(min(until - worker.steps, _SLICE_STEPS)):
                    if worker.steps >= until:
                        return Outcome.ARRIVED
                    if interrupt.arrived:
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
        self.runner = self._running.enter_context(self._prepare(self.triggers))
        self.execution = self.runner.execution
        self._journal.watch(self.execution.memory)
        self.outset = outset_of(self.execution.memory)
        self.execution.attach(self.runner.worker)
        self.fault = None
        self.finished = self._has_run = False
