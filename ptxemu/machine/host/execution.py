"""A launch in progress: the Python side that native code returns to, and calls."""

from __future__ import annotations

import contextlib
import ctypes
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ptxemu import limits
from ptxemu.chips import Chip
from ptxemu.errors import KernelFault, LaunchError
from ptxemu.jit import U64, default_float_mode
from ptxemu.machine import faults
from ptxemu.machine.host.loader import Tables
from ptxemu.machine.host.residents import Floorplan, Resident, Shape
from ptxemu.machine.host.worker import Worker
from ptxemu.machine.memory.allocations import Memory
from ptxemu.machine.observer import Observer
from ptxemu.machine.program import Placed, Program
from ptxemu.machine.state import Launch
from ptxemu.machine.warp import Trait

# Native code returns this often, so that Ctrl-C and progress bars work. Where it pauses changes no result.
_SLICE_SECONDS = 0.01
_FIRST_SLICE_STEPS = 20_000
# A step that moves or multiplies a tile takes microseconds, so a slice that was sized on cheaper ones must stay short.
_LONGEST_SLICE_OF_TILES = 200_000
_BATCHES_PER_THREAD = 64

_ObserverT = TypeVar("_ObserverT", bound=Observer)


@dataclass(frozen=True)
class Configuration:
    """How to launch. It has been checked against the kernel and the chip."""

    grid: Shape
    block: Shape
    cluster: Shape | None
    dynamic_shared_bytes: int
    chip: Chip
    threads: int
    seed: int | None
    max_steps: int | None
    grid_workspace: int = 0


class Tuner(Protocol):
    def review(self, execution: Execution, steps: int) -> None:
        """A chance to make the program faster, after the first worker has run so many more steps."""


class Execution:
    """Use it in a `with` block, which starts and finishes the observers. Then `run` it, or `advance` its `worker`."""

    def __init__(
        self, program: Program, configuration: Configuration, memory: Memory, observers: Sequence[Observer] = ()
    ) -> None:
        self.program, self.configuration, self.memory, self.observers = program, configuration, memory, observers
        self.observer_types = tuple(map(type, observers))
        self.stdout = bytearray()
        self.system_calls: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.deferred_faults: list[KernelFault] = []  # found by an observer that lets the launch go on
        self.runs_to_end = False  # as opposed to being stepped
        self.tuner: Tuner | None = None
        if self.observer_types not in program.prepared:
            program.prepared[self.observer_types] = Tables(program, self.observer_types)
        self.tables: Tables = program.prepared[self.observer_types]

        cluster = configuration.cluster or (1, 1, 1)
        self.plan = Floorplan(
            configuration.block,
            cluster,
            program.shared_bytes(configuration.dynamic_shared_bytes),
            has_copy_queue=Trait.COPIES in self.tables.traits,
            has_transfer_queue=Trait.TRANSFERS in self.tables.traits,
            has_multiplication_queue=Trait.MULTIPLIES in self.tables.traits,
        )
        self.cluster_count = math.prod(configuration.grid) // math.prod(cluster)
        self.watched = bool(observers) or configuration.seed is not None or configuration.max_steps is not None
        self.in_order = self.watched or self.tables.order_shows
        self._affordable_residents = limits.MAX_RESIDENT_BYTES // self.plan.thread_state_bytes(program)
        most_threads = min(configuration.threads, self.cluster_count, self._affordable_residents)
        self._threads = 1 if self.in_order else max(most_threads, 1)
        # Starting a warp clears its local variables, which counts as no step.
        self._first_slice = _FIRST_SLICE_STEPS // (1 + program.functions[0].local_bytes // 1024)

        # Setting up a resident costs more than a small launch does, so the last launch's are used again.
        plan, self.launch, self._spare_residents = program.prepared.pop(Resident, (None, None, []))
        if plan != self.plan:
            self.launch, self._spare_residents = Launch.ctype(), []
        self.residents: dict[int, Resident] = {}
        self._describe_launch()
        self.worker = Worker(self)

    def __enter__(self) -> Execution:
        # Any of them may still refuse the launch, and then no file must have been touched.
        for observer in sorted(self.observers, key=lambda observer: observer.overwrites_a_file):
            self.launch.observer_state[observer.slot] = observer.start(self)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        for observer in self.observers:
            observer.finish(self)
        if isinstance(error, MemoryError):
            raise LaunchError("this computer cannot spare the memory for the launch", limit="host memory") from None
        if isinstance(error, KernelFault):
            error.stdout = self.printed
        if error is None and not self.worker.residents:
            self.program.prepared[Resident] = self.plan, self.launch, [*self.residents.values()][: self._threads]
        if self.deferred_faults and isinstance(error, KernelFault | None):
            first, *others = self.deferred_faults
            first.others, first.stdout = (*others, error) if error else tuple(others), self.printed
            raise first from None

    @property
    def printed(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def shared_variables(self) -> list[Placed]:
        dynamic = Placed("dynamic shared memory", self.program.dynamic_shared_offset, self.launch.dynamic_shared_bytes)
        return [*self.program.shared_variables, dynamic] if dynamic.size else self.program.shared_variables

    @property
    def resident_limit(self) -> int:
        """How many clusters the chip would hold at once."""
        blocks = self.configuration.chip.resident_blocks(self.plan.warps_per_block, self.plan.shared_bytes)
        return blocks // math.prod(self.plan.cluster)

    def observer(self, kind: type[_ObserverT]) -> _ObserverT:
        """The launch must have one of that kind."""
        return next(each for each in self.observers if isinstance(each, kind))

    def new_resident(self) -> Resident:
        if len(self.residents) >= self._affordable_residents:
            most = limits.MAX_RESIDENT_BYTES >> 30
            message = f"the blocks that run at once need more than {most} GiB of registers and local variables"
            raise LaunchError(message, limit="host memory")
        try:
            resident: Resident = self._spare_residents.pop()
        except IndexError:
            resident = Resident(self.program, self.plan, self.launch)
        cluster = resident.cluster
        cluster.index = cluster.batch_end = cluster.steps = cluster.stop_after_round = 0
        self.residents[resident.address] = resident
        return resident

    def use_steps(self, steps: Any) -> None:
        """Run from another table of steps, which has the same effects."""
        self.launch.steps = ctypes.addressof(steps)

    @default_float_mode()
    def run(self, on_progress: Callable[[int, int], None] | None = None) -> None:
        """Run to the end. `on_progress(started, all)` is called now and then with counts of clusters."""
        self.runs_to_end = True
        if self.tuner:
            self.tuner.review(self, 0)
        # Most launches end before threads would have started.
        if not self.advance(self.worker, self._first_slice):
            return
        failures: list[tuple[int, BaseException]] = []
        helpers: list[threading.Thread] = []
        try:
            # If the process may not have that many threads, or that much memory, fewer share the work.
            with contextlib.suppress(RuntimeError, LaunchError):
                for _ in range(self._threads - 1):
                    helpers.append(threading.Thread(target=self._work, args=(Worker(self), failures), daemon=True))
                    helpers[-1].start()
            self._work(self.worker, failures, on_progress)
            _join(helpers)
        finally:
            self.launch.cluster_limit = 0
            _join(helpers)
        if failures:
            raise min(failures, key=lambda failure: failure[0])[1]

    def _work(
        self,
        worker: Worker,
        failures: list[tuple[int, BaseException]],
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """After a fault, clusters before the faulting one still finish: one of them may be the one to report."""
        steps, launch = self._first_slice, self.launch
        handles_tiles = self.plan.has_transfer_queue or self.plan.has_multiplication_queue
        try:
            while worker.residents and worker.residents[0].cluster.index < launch.cluster_limit:
                started = time.perf_counter()
                self.advance(worker, steps)
                elapsed = time.perf_counter() - started
                steps = max(100, int(steps * min(16, _SLICE_SECONDS / max(elapsed, 1e-6))))
                steps = min(steps, _LONGEST_SLICE_OF_TILES) if handles_tiles else steps
                if on_progress:
                    on_progress(min(launch.next_cluster, self.cluster_count), self.cluster_count)
        except Exception as error:
            failures.append((worker.residents[0].cluster.index if worker.residents else 0, error))
            launch.cluster_limit = min(launch.cluster_limit, *(index for index, _ in failures))

    def advance(self, worker: Worker, steps: int) -> bool:
        limit, before = self.configuration.max_steps, worker.steps
        unfinished = worker.advance(steps if limit is None else min(steps, limit - worker.steps))
        if unfinished and limit is not None and worker.steps >= limit:
            resident = worker.residents[0]
            warp = resident.warps[resident.cluster.cursor]
            message = f"the launch did not finish in {limit} warp instructions"
            raise faults.make_fault(self, warp, warp.active, "step-limit", message)
        if self.tuner and worker is self.worker:
            self.tuner.review(self, worker.steps - before)
        return unfinished

    def _describe_launch(self) -> None:
        launch: Any = self.launch
        configuration, tables = self.configuration, self.tables
        launch.steps, launch.kernel = ctypes.addressof(tables.steps), ctypes.addressof(tables.kernel)
        launch.callees, launch.callee_count = ctypes.addressof(tables.callees), len(tables.callees)
        launch.grid_shape[:], launch.block_shape[:] = configuration.grid, configuration.block
        launch.cluster_shape[:], launch.explicit_cluster = self.plan.cluster, configuration.cluster is not None
        launch.shared_bytes, launch.dynamic_shared_bytes = self.plan.shared_bytes, configuration.dynamic_shared_bytes
        launch.local_bytes, launch.stack_limit = self.program.local_bytes, self.program.stack_limit
        launch.stack_alignment, launch.grid_workspace = self.program.stack_alignment, configuration.grid_workspace
        launch.multiprocessors = configuration.chip.multiprocessors
        launch.warps_per_multiprocessor = configuration.chip.warps_per_multiprocessor
        launch.seed = 0 if configuration.seed is None else _scramble(configuration.seed)
        launch.next_cluster, launch.cluster_limit = 0, self.cluster_count
        launch.batch = 1 if self.in_order else 1 + self.cluster_count // (self._threads * _BATCHES_PER_THREAD)
        self.memory.serve(launch)


def _join(threads: Sequence[threading.Thread]) -> None:
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join()


def _scramble(seed: int) -> int:
    """Nearby seeds must give unrelated orders, and 0 means no seed."""
    mixed = ((seed + 1) * 0x9E3779B97F4A7C15) & U64.highest
    return ((mixed ^ (mixed >> 29)) >> 1) | 1
