"""The sanitizer as a process sees it: which rule each event goes to.

Only running a kernel shows what it touches. So here an operation runs before its call returns, unless it may be
waiting for the host. The program cannot tell: the rules go by what it has waited for, and not by what has run.
"""

from __future__ import annotations

import time
from collections.abc import Sequence

from ptxemu.base.errors import KernelFault, with_others
from ptxemu.engine.observer import Observer
from ptxemu.host.core.buffers import ApiBuffer, MemoryKind
from ptxemu.host.core.callbacks import HostFunction
from ptxemu.host.core.launches import KernelLaunch
from ptxemu.host.core.listeners import Listener
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Operation, Work, WorkPart
from ptxemu.host.status import ApiError, BadRange, InvalidFree
from ptxemu.host.tools.sanitizer import races
from ptxemu.host.tools.sanitizer.findings import HostFindings
from ptxemu.host.tools.sanitizer.guards import PageGuards
from ptxemu.host.tools.sanitizer.hazards import Hazards
from ptxemu.host.tools.sanitizer.history import AccessHistory, Touched, touched_by
from ptxemu.host.tools.sanitizer.lifetimes import Lifetimes
from ptxemu.host.tools.sanitizer.order import HappensBefore, Moment, moment_of
from ptxemu.host.tools.sanitizer.shared_values import SharedValues
from ptxemu.host.tools.sanitizer.system_calls import FailedSystemCalls
from ptxemu.host.tools.sanitizer.unwritten import UnwrittenRule
from ptxemu.launch.preparation import Options
from ptxemu.observers.contacts import ContactLog, Habit
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.runtime.execution import Execution

# How long a call waits for work that could be waiting for the host in some way that does not look like spinning.
_PATIENCE_SECONDS = 2.0
_BUSY_SECONDS = 0.2


class HostSanitizer(Listener):
    def __init__(self, process: Process, findings: HostFindings, leaks: list[KernelFault]) -> None:
        self._process, self._findings, self._leaks = process, findings, leaks
        self._order, self._history = HappensBefore(), AccessHistory()
        self._running: set[Operation] = set()
        self._hazards = Hazards(process, self._order, self._history, findings, self._running)
        self._unwritten, self._lifetimes = UnwrittenRule(process.memory, findings), Lifetimes(process, findings)
        self._shared_values = SharedValues(process.memory)
        self._guards = process.part(PageGuards)
        self._system_calls = FailedSystemCalls(process, findings)
        self._calls: dict[int, list[Operation]] = {}
        """For each call in progress, by the id of its site, what it has submitted."""
        self._left_to_wait: set[Operation] = set()
        self._logs: dict[Operation, ContactLog] = {}
        self._has_allocated = False

    def entering(self, site: CallSite) -> None:
        self._findings.stacks.prepare(site.caller)
        self._guards.prepare(site.caller)
        self._calls[id(site)] = []
        self._system_calls.check(site)

    def returning(self, site: CallSite) -> None:
        if operations := [each for each in self._calls.pop(id(site), ()) if not each.is_done]:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            self._process.scheduler.hurry(operations, lambda: self._is_sure_to_end() or time.monotonic() < deadline)
            self._left_to_wait.update(each for each in operations if not each.is_done)
            for each in operations:
                moment_of(each).busy_until = time.monotonic() + _BUSY_SECONDS
        for operation, log in self._logs.items():
            if Habit.ADDRESSES_HOST in log.habits and operation in self._left_to_wait:
                # A kernel that stays, and talks to the host, shows it that all before the kernel is done.
                self._tell_host([moment_of(each) for each in operation.predecessors])
        self._hazards.update_guards(site.caller)
        if self._guards.are_up:
            self._system_calls.watch(site)

    def seems_busy(self, operations: Sequence[Operation]) -> bool:
        """Once, so that a program which ignores the answer is not taken to have waited."""
        is_busy = self._busy_until(operations) > time.monotonic()
        for each in operations:
            moment_of(each).busy_until = 0.0
        return is_busy

    def failed(self, site: CallSite, error: ApiError) -> None:
        if isinstance(error, InvalidFree):
            self._note_stack(site)
            self._lifetimes.invalid_free(site, error)
        elif isinstance(error, BadRange):
            self._note_stack(site)
            self._lifetimes.bad_range(site, error)

    def allocated(self, buffer: ApiBuffer) -> None:
        self._unwritten.allocated(buffer)
        if "uninitialized" in self._findings.kinds:
            self._shared_values.allocated(buffer)
        if buffer.kind is MemoryKind.REGISTERED:
            self._guards.add_registered(buffer)
        if buffer.site and self._note_stack(buffer.site) and not self._has_allocated:
            self._guards.install(buffer.site.caller)
            self._has_allocated = True

    def freed(self, buffer: ApiBuffer, site: CallSite) -> None:
        self._note_stack(site)
        self._lifetimes.freed(buffer, site)
        self._shared_values.freed(buffer)
        self._hazards.freed(buffer, site)

    def submitted(self, operation: Operation) -> None:
        self._order.submit(operation)
        if type(operation.work) is Work:
            moment_of(operation).busy_until = self._busy_until(operation.predecessors)
        else:
            self._note_stack(operation.site)
        # A host function may take a lock that the caller holds.
        if isinstance(operation.work, HostFunction) or not self._left_to_wait.isdisjoint(operation.predecessors):
            self._left_to_wait.add(operation)
        elif id(operation.site) in self._calls:
            self._calls[id(operation.site)].append(operation)

    def starting(self, operation: Operation) -> None:
        moment = self._order.place(operation)
        if isinstance(operation.work, HostFunction):
            # It is the host's code, and may tell any thread that its turn has come.
            self._tell_host([moment])
            if self._hazards.has_stale_guards:
                with self._process.lent_thread.borrowed() as caller:
                    self._hazards.update_guards(caller)
        self._hazards.starting(operation)
        self._unwritten.starting(operation)
        self._running.add(operation)

    def launching(self, operation: Operation, options: Options, observers: list[Observer]) -> Options:
        assert isinstance(operation.work, KernelLaunch)
        moment = moment_of(operation)
        moment.program = operation.work.function.program
        self._shared_values.launching(operation, moment.program)
        self._logs[operation] = ContactLog(is_dependent=moment.early_clock is not None)
        observers.append(self._logs[operation])
        is_ignored = self._findings.ignores_launch(moment)
        return options._replace(sanitize=Checks(kinds=()) if is_ignored else self._findings.checks)

    def launched(self, operation: Operation, execution: Execution, fault: KernelFault | None) -> None:
        assert isinstance(operation.work, KernelLaunch)
        moment, log = moment_of(operation), self._logs.pop(operation)
        for each in with_others(fault) if fault else ():
            each.notes.append(f"in {self._findings.operation(moment)}")
        moment.habits = log.habits
        self._shared_values.ended(operation)
        self._unwritten.launched(operation.work, log)
        self._account_for(operation, log.touched)

    def ran(self, operation: Operation) -> None:
        if not isinstance(operation.work, KernelLaunch):
            self._account_for(operation, touched_by(operation.work))

    def part_begins(self, operation: Operation, part: WorkPart) -> None:
        self._order.begin_part(operation, part)

    def part_ended(self, operation: Operation, part: WorkPart) -> None:
        self._order.end_part(operation, part)

    def finished(self, operation: Operation) -> None:
        self._order.finish(operation)
        self._logs.pop(operation, None)
        self._shared_values.ended(operation)
        self._running.discard(operation)
        self._left_to_wait.discard(operation)
        self._findings.has_stopped_program |= bool(operation.stream.context.ruin)

    def synchronized(self, site: CallSite, operations: Sequence[Operation]) -> None:
        self._tell_host([moment_of(each) for each in operations])

    def ended(self) -> None:
        """A program that a fault has stopped had no chance to free anything."""
        if not self._findings.has_stopped_program:
            self._leaks += self._lifetimes.leaks()

    def _account_for(self, operation: Operation, touched: Touched) -> None:
        moment = moment_of(operation)
        if "race" in self._findings.kinds:
            races.check(moment, touched, self._history, self._findings)
        if not operation.stream.context.ruin:
            self._unwritten.ran(operation)
        self._history.add(moment, touched)
        if self._hazards.talks_to_host(moment, touched):
            self._tell_host([moment])
        self._hazards.ran(operation, moment, touched)

    def _tell_host(self, moments: list[Moment]) -> None:
        if self._order.tell_host(moments):
            self._hazards.host_has_learnt()
            # What was submitted before now does not follow from it.
            if not self._process.scheduler.unfinished:
                self._history.forget(self._order.host)

    def _busy_until(self, operations: Sequence[Operation]) -> float:
        unknown = (each for each in map(moment_of, operations) if not each.is_in(self._order.host))
        return max((each.busy_until for each in unknown), default=0.0)

    def _note_stack(self, site: CallSite) -> bool:
        """Returns whether it could: the call is in progress, and this thread is the one that answers it."""
        if is_at_hand := getattr(self._process.here, "caller", None) is site.caller and id(site) in self._calls:
            self._findings.stacks.record(site)
        return is_at_hand

    def _is_sure_to_end(self) -> bool:
        """Whether kernels are running, none of which has read a flag."""
        return bool(self._logs) and not any(Habit.LISTENS in log.habits for log in self._logs.values())
