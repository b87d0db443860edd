"""Profiles, reports and traces of a program's launches."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ptxemu.base.demangling import is_named, plain_name, signature_of
from ptxemu.base.errors import KernelFault, LaunchError, did_you_mean
from ptxemu.base.files import check_writable, with_number
from ptxemu.engine.observer import Observer
from ptxemu.host.core.launches import KernelLaunch
from ptxemu.host.core.listeners import Listener
from ptxemu.host.core.streams import Operation
from ptxemu.launch.preparation import Options
from ptxemu.observers.profile.counting import kernel_profile
from ptxemu.observers.profile.table import KernelProfile, sum_of
from ptxemu.observers.report.timeline import Timeline
from ptxemu.observers.trace.request import Trace
from ptxemu.runtime.execution import Execution

if TYPE_CHECKING:
    from ptxemu.observers.steps import BlockLike

_FILES_LISTED = 20


@dataclass(eq=False)
class Inspection(Listener):
    """One serves all processes, so that their launches are numbered together and their profiles summed."""

    kernels: Sequence[str] = ()
    launches: Sequence[range] = ()
    """Of each kernel, from 1. Without any it looks at all, and so for `kernels`."""
    profile: bool = False
    trace: Trace | None = None
    report: str | None = None
    report_block: BlockLike = 0
    report_warp: int | None = None

    def __post_init__(self) -> None:
        self._lock, self._numbers = threading.Lock(), itertools.count(1)
        self._counts: Counter[str] = Counter()
        self._profiles: dict[tuple[str, str], KernelProfile] = {}
        self._in_progress: dict[Operation, tuple[int, Timeline | None]] = {}
        self._written: list[str] = []
        self._has_looked = False
        for name in self._file_names:
            check_writable(Path(name))

    def launching(self, operation: Operation, options: Options, observers: list[Observer]) -> Options:
        assert isinstance(operation.work, KernelLaunch)
        with self._lock:
            symbol = operation.work.function.symbol
            self._counts[symbol] += 1
            if not self._wants(symbol, ordinal := self._counts[symbol]):
                return options
            number, self._has_looked = next(self._numbers), True
            if self._file_names:
                files = " and ".join(_numbered(name, number) for name in self._file_names)
                self._written.append(f"{files}: launch {ordinal} of `{plain_name(symbol)}`")
        timeline = Timeline(self.report_block, self.report_warp) if self.report else None
        observers += [timeline] if timeline else []
        self._in_progress[operation] = number, timeline
        trace = self.trace and dataclasses.replace(self.trace, file=_numbered(str(self.trace.file), number))
        return options._replace(profile=self.profile or bool(self.report), trace=trace)

    def launched(self, operation: Operation, execution: Execution, fault: KernelFault | None) -> None:
        if operation not in self._in_progress:
            return
        number, timeline = self._in_progress.pop(operation)
        if self.profile:
            program, new = execution.program, kernel_profile(execution)
            with self._lock:
                if old := self._profiles.get(key := (program.functions[0].name, program.source.text)):
                    new = new._replace(launches=old.launches + 1, profile=sum_of([old.profile, new.profile]))
                self._profiles[key] = new
        if self.report and timeline:
            from ptxemu.observers.report.page import report_of

            report_of(execution, fault).save(_numbered(self.report, number))

    @property
    def profiles(self) -> list[KernelProfile]:
        """The busiest kernel's first."""
        return sorted(self._profiles.values(), key=lambda each: -each.profile.counters["warp_instructions"])

    def summary(self) -> Iterator[str]:
        """For when the program has ended: the profiles, and what is in which file."""
        for name, _, launches, profile in self.profiles:
            yield f"profile of `{name}`, over {launches:,} launch{'es' * (launches > 1)}:\n{profile}\n"
        yield from (f"note: wrote {each}" for each in self._written[:_FILES_LISTED])
        if self._written[_FILES_LISTED:]:
            yield f"note: and so on, to {self._written[-1]}\n = hint: `--kernel` and `--launch` choose fewer"

    def check_choice(self) -> None:
        """A choice that nothing met must not pass for a kernel that had nothing to show."""
        ran = sorted({signature_of(symbol).path for symbol in self._counts})
        notes = [f"it launched {', '.join(ran)}" if ran else "it launched none"]
        for name in self.kernels:
            if not any(is_named(symbol, name) for symbol in self._counts):
                message = f"the program launched no kernel named `{name}`"
                raise LaunchError(message, notes=notes, hint=did_you_mean(name, ran))
        if not self._has_looked:
            raise LaunchError("the program made no launch to look at", notes=notes)

    @property
    def _file_names(self) -> list[str]:
        return [str(name) for name in (self.trace and self.trace.file, self.report) if name and name != "-"]

    def _wants(self, symbol: str, ordinal: int) -> bool:
        is_chosen = not self.kernels or any(is_named(symbol, name) for name in self.kernels)
        return is_chosen and (not self.launches or any(ordinal in span for span in self.launches))


def _numbered(name: str, number: int) -> str:
    """The first launch has the name as it was given."""
    path = Path(name)
    if number == 1 or name == "-" or path.is_char_device() or path.is_fifo():
        return name
    return with_number(name, number)
