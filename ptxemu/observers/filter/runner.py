"""Runs a sanitized launch under the filter, and if that cannot prove it, takes it back and runs it again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.interrupts import interrupts_held
from ptxemu.engine import company
from ptxemu.engine.loaded import Loaded
from ptxemu.engine.observer import Observer
from ptxemu.engine.runner import OnProgress, Runner
from ptxemu.observers.filter.observer import RunFilter
from ptxemu.observers.filter.runtime.experience import Experience
from ptxemu.observers.filter.runtime.suspicion import Contention, Suspicion, WrongGuess
from ptxemu.runtime.execution import Configuration
from ptxemu.runtime.memory import Memory


class FilteredRunner(Runner):
    """Whoever runs it sees one launch. The filter lets a run change nothing but arrays and warnings."""

    def __init__(
        self, loaded: Loaded, configuration: Configuration, memory: Memory, exact: Callable[[], Observer]
    ) -> None:
        self._experience, self._exact = loaded.program.derived(Experience), exact
        self._filter = RunFilter(self._experience)
        super().__init__(loaded, configuration, memory, [self._filter])

    def run(self, on_progress: OnProgress | None = None) -> None:
        with company.alone() if self.has_reductions else contextlib.nullcontext(True) as may_be_undone:
            is_proved = may_be_undone and self._prove(on_progress)
        if not is_proved:
            self.start_again([self._exact()], 1)
            super().run(on_progress)

    def _prove(self, on_progress: OnProgress | None) -> bool:
        threads, warnings = self.execution.configuration.threads, self.execution.warnings.copy()
        while suspicion := self._attempt(on_progress):
            with interrupts_held():
                self._filter.undo()
                self.execution.warnings[:] = warnings
            if not isinstance(suspicion, WrongGuess):
                self._experience.note_suspicion(str(suspicion), self.worker.steps)
                return False
            self._filter = RunFilter(self._experience)
            self.start_again([self._filter], threads := 1 if isinstance(suspicion, Contention) else threads)
        self._experience.note_proof()
        return True

    def _attempt(self, on_progress: OnProgress | None) -> Suspicion | None:
        """A fault is only a suspicion too: the exact sanitizer may find its cause first."""
        try:
            super().run(on_progress)
            self._filter.conclude()
        except Suspicion as suspicion:
            return suspicion
        except (KernelFault, LaunchError, MemoryError) as error:
            return Suspicion(f"a run that ends with {type(error).__name__}")
        return None
