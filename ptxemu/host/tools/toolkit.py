"""The tools that one run of `exec` was asked for."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ptxemu.base.demangling import plain_name
from ptxemu.base.errors import KernelFault, LaunchError, with_others
from ptxemu.host.core.listeners import Listener, Reporter
from ptxemu.host.core.process import ExecSettings, Process
from ptxemu.host.core.streams import Operation
from ptxemu.launch.preparation import Options
from ptxemu.runtime.execution import Execution

if TYPE_CHECKING:
    from ptxemu.host.tools.inspection import Inspection
    from ptxemu.launch.capture.keeping import FaultKeeper


@dataclass
class Toolkit:
    """The sanitizer runs if there are any `kinds` for it to find."""

    reporter: Reporter
    kinds: Collection[str] = ()
    ignore_lines: Collection[int | str] = ()
    keep_going: bool = False
    inspection: Inspection | None = None
    keeper: FaultKeeper | None = None
    leaks: list[KernelFault] = field(default_factory=list)

    def settings(self, options: Options) -> ExecSettings:
        listeners: list[Callable[[Process], Listener]] = [self._sanitizer if self.kinds else lambda _: _LaunchNamer()]
        if inspection := self.inspection:
            listeners.append(lambda _: inspection)
        if not self.keeper:
            listeners.append(lambda _: _CaptureAdviser())
        options = options._replace(capture=self.keeper)
        return ExecSettings(self.reporter, options, listeners, faults_are_sticky=not self.keep_going)

    def conclude(self, status: int) -> None:
        """A program that a signal has killed had no chance to free anything."""
        for leak in self.leaks if status >= 0 else ():
            self.reporter.fail(leak)
        if self.inspection:
            for text in self.inspection.summary():
                self.reporter.tell(text)
            try:
                self.inspection.check_choice()
            except LaunchError as error:
                self.reporter.fail(error)

    def _sanitizer(self, process: Process) -> Listener:
        from ptxemu.host.tools.sanitizer.findings import HostFindings
        from ptxemu.host.tools.sanitizer.listener import HostSanitizer

        return HostSanitizer(process, HostFindings(process, self.kinds, self.ignore_lines), self.leaks)


class _CaptureAdviser(Listener):
    def launched(self, operation: Operation, execution: Execution, fault: KernelFault | None) -> None:
        if fault:
            fault.notes.append("`--capture FOLDER` keeps this launch for `ptxemu debug`")


class _LaunchNamer(Listener):
    """Without the sanitizer no stacks are kept, so a fault names only its kernel and the function that was called."""

    def launched(self, operation: Operation, execution: Execution, fault: KernelFault | None) -> None:
        if fault:
            name = plain_name(execution.program.functions[0].name)
            for each in with_others(fault):
                each.notes.append(f"in kernel `{name}`, launched by `{operation.site.spelling}`")
