"""The host threads that run a launch to its end, a slice at a time."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from ptxemu.base.errors import LaunchError
from ptxemu.engine.sum_logs import SumLogs
from ptxemu.engine.tables import Tables
from ptxemu.engine.worker import Worker
from ptxemu.runtime.execution import Execution

# Native code returns this often, so that Ctrl-C and progress bars work. Where it pauses changes no result.
_SLICE_SECONDS = 0.01
_HELPERS_SLICES = 3  # times as long, since each return needs the GIL
# A step that moves or multiplies a tile takes microseconds, so a slice that was sized on cheaper ones must stay short.
_LONGEST_SLICE_OF_TILES = 200_000


class _Failure(NamedTuple):
    cluster: int
    worker: Worker
    error: Exception


class Crew:
    """The calling thread leads, and up to `size - 1` others help. Use it once."""

    def __init__(
        self, execution: Execution, tables: Tables, size: int, new_worker: Callable[[], Worker], logs: SumLogs | None
    ) -> None:
        self._execution, self._tables, self._new_worker, self._logs = execution, tables, new_worker, logs
        self._helpers: list[threading.Thread | None] = [None] * size
        self._failures: list[_Failure] = []

    def run(self, leader: Worker, advance: Callable[[int], object], first_slice: int) -> None:
        """`advance` stands for the leader's own."""
        self._slice = max(self._tables.steps_per_slice, first_slice)
        try:
            self._start_helpers(range(1, 2))
            self._tables.steps_per_slice = self._work(leader, advance, 1)
            self._join()
        finally:
            self._execution.launch.cluster_limit = 0
            self._join()
        failure = min(self._failures, key=lambda each: each.cluster, default=None)
        if self._logs:
            if failure:  # All earlier batches are complete, so the sums that came before it have their turn.
                self._logs.finish(failure.worker.first_resident)
            self._logs.release()
        if failure:
            raise failure.error

    def _start_helpers(self, numbers: range) -> None:
        """Starting a thread means waiting for it, so each starts only two more, and none once all work is taken."""
        launch = self._execution.launch
        # If the process may not have that many threads, or that much memory, fewer share the work.
        with contextlib.suppress(RuntimeError, LaunchError, MemoryError):
            for number in numbers:
                if number < len(self._helpers) and launch.next_cluster < launch.cluster_limit:
                    helper = threading.Thread(target=self._help, args=(number, self._new_worker()), daemon=True)
                    self._helpers[number] = helper
                    helper.start()

    def _help(self, number: int, worker: Worker) -> None:
        self._start_helpers(range(2 * number, 2 * number + 2))
        if self._logs:
            with contextlib.suppress(LaunchError):
                self._logs.open(worker.first_resident)
            if not worker.first_resident.cluster.sum_log:
                return
        worker.be_patient()
        self._work(worker, worker.advance, _HELPERS_SLICES)

    def _work(self, worker: Worker, advance: Callable[[int], object], stretch: int) -> int:
        """Returns the steps in a slice. After a fault, earlier clusters still finish: one may be the one to report."""
        steps, launch, plan = self._slice * stretch, self._execution.launch, self._execution.plan
        handles_tiles = plan.has_transfer_queue or plan.has_multiplication_queue or plan.has_tensor_memory
        longest = _LONGEST_SLICE_OF_TILES if handles_tiles else 1 << 40
        try:
            while worker.residents and worker.residents[0].cluster.index < launch.cluster_limit:
                started, before = time.perf_counter(), worker.steps
                advance(min(steps, longest))
                done, elapsed = worker.steps - before, max(time.perf_counter() - started, 1e-6)
                steps = max(100, int(min(16 * steps, done * stretch * _SLICE_SECONDS / elapsed)))
            if self._logs and not worker.residents:
                self._logs.finish(worker.first_resident)
        except Exception as error:
            self._failures.append(_Failure(worker.residents[0].cluster.index if worker.residents else 0, worker, error))
            launch.cluster_limit = min(launch.cluster_limit, *(each.cluster for each in self._failures))
        return steps

    def _join(self) -> None:
        """In order, so each has been started, if it ever will be, by the time that its turn comes."""
        for helper in self._helpers:
            while helper and helper.is_alive():
                helper.join(_SLICE_SECONDS)  # On Windows, Ctrl-C cannot end a wait.
