"""How tools watch a process, and how the user hears of things."""

import threading
from collections.abc import Callable, Hashable, Sequence

from ptxemu.base.errors import Caution, Error, KernelFault, UnsupportedError, with_others
from ptxemu.base.places import SourcePlace
from ptxemu.engine.observer import Observer
from ptxemu.host.core.buffers import ApiBuffer
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.streams import Operation, WorkPart
from ptxemu.host.status import ApiError
from ptxemu.launch.preparation import Options
from ptxemu.runtime.execution import Execution


class Listener:
    """It hears what one process does, always under the client's lock, and changes no result."""

    def entering(self, site: CallSite) -> None:
        """A call begins."""

    def returning(self, site: CallSite) -> None:
        """A call is over, and its thread can still be given orders."""

    def seems_busy(self, operations: Sequence[Operation]) -> bool:
        """Whether a query should answer "not ready" though these are done, as a slower GPU would."""
        return False

    def failed(self, site: CallSite, error: ApiError) -> None:
        """A call returns an error."""

    def allocated(self, buffer: ApiBuffer) -> None:
        pass

    def freed(self, buffer: ApiBuffer, site: CallSite) -> None:
        pass

    def submitted(self, operation: Operation) -> None:
        pass

    def starting(self, operation: Operation) -> None:
        pass

    def ran(self, operation: Operation) -> None:
        """Its work is done, and did not fail. It starts and runs again for each of its parts."""

    def part_begins(self, operation: Operation, part: WorkPart) -> None:
        pass

    def part_ended(self, operation: Operation, part: WorkPart) -> None:
        """So have all the parts that it led to."""

    def finished(self, operation: Operation) -> None:
        """It has run or been skipped, though the host may not know."""

    def synchronized(self, site: CallSite, operations: Sequence[Operation]) -> None:
        """The host has learnt that these are done, and so their predecessors."""

    def launching(self, operation: Operation, options: Options, observers: list[Observer]) -> Options:
        """A kernel is about to run. Add to its observers, and return its options."""
        return options

    def launched(self, operation: Operation, execution: Execution, fault: KernelFault | None) -> None:
        """A kernel has ended. Its fault is reported next, so notes can still be added."""

    def ended(self) -> None:
        """The process is gone."""


class Reporter:
    """Tells the user, for all processes. `status` is what `exec` ends with if its program succeeds."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell, self._lock = tell, threading.Lock()
        self._told: set[Hashable] = set()
        self.status = 0
        self.errors: list[Error] = []
        self.refusals: list[Error] = []
        self.warnings: list[str] = []

    def tell(self, message: str) -> None:
        with self._lock:
            self._tell(message)

    def tell_once(self, message: str) -> None:
        """A warning. One of the sanitizer's comes once for its line, however many launches earn it."""
        if isinstance(message, Caution):
            finding = message.finding
            is_new = self._is_new((finding.hint, _site(finding.source, finding.file, finding.line)[0]))
        else:
            is_new = self._is_new(message)
        if is_new:
            self.warnings.append(message)
            self.tell(message)

    def fail(self, error: Error) -> None:
        """Report a fault, or a failure of ptxemu's own, that the program must not pass over."""
        self.status = self.status or error.exit_status
        for each in with_others(error):
            if self._is_new(_identity(each)):
                self.errors.append(each)
                self.tell(str(each))

    def refuse(self, error: Error) -> None:
        """Report code that cannot be run. The program gets an error, as it does on a GPU if the code is invalid."""
        if isinstance(error, UnsupportedError):  # A GPU would have run it, so going on without it proves nothing.
            self.status = self.status or error.exit_status
        if self._is_new(str(error)):
            self.refusals.append(error)
            self.tell(str(error))

    def _is_new(self, identity: Hashable) -> bool:
        with self._lock:
            is_new = identity not in self._told
            self._told.add(identity)
            return is_new


def _identity(error: Error) -> Hashable:
    """Within a kernel, faults of one kind on the same lines of source count as one, from launch to launch too."""
    if isinstance(error, KernelFault) and error.source and error.block:
        return error.kind, error.source.site, _site(error.other_source, error.other_file, error.other_line)
    return str(error)


def _site(place: SourcePlace | None, file: str | None, line: int | None) -> Sequence[Hashable]:
    return place.site if place else ((file, line),)
