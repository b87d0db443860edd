"""Drives a launch: sets it up, and runs it to its end or by steps."""

from __future__ import annotations

import contextlib
import ctypes
import math
import time
from collections.abc import Callable, Sequence

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.engine import company
from ptxemu.engine.crew import Crew
from ptxemu.engine.fusion.context import Formation
from ptxemu.engine.fusion.fuser import fusion_mode
from ptxemu.engine.loaded import Loaded, Spares
from ptxemu.engine.observer import Observer
from ptxemu.engine.staleness import StaleLoads, has_strong_loads
from ptxemu.engine.sum_logs import SumLogs
from ptxemu.engine.worker import Residency, Worker
from ptxemu.jit import U64, default_float_mode
from ptxemu.machine.memory.ordered_sums import OrderedSums
from ptxemu.model.chips import allocated_registers
from ptxemu.model.traits import Reduction, Trait
from ptxemu.runtime import faults
from ptxemu.runtime.execution import Configuration, Execution
from ptxemu.runtime.memory import Memory
from ptxemu.runtime.residents import Floorplan, Resident

_FIRST_SLICE_STEPS = 20_000
_BATCHES_PER_THREAD = 64
_LONGEST_LOGGED_BATCH = 64  # A thread whose log of sums is full must wait for all earlier blocks.

OnProgress = Callable[[int, int], None]
"""It hears how many clusters have started, and how many there are."""


class Runner:
    """Use it in a `with` block, which starts and finishes the observers. Then `run` it, or `advance` it."""

    def __init__(
        self,
        loaded: Loaded,
        configuration: Configuration,
        memory: Memory,
        observers: Sequence[Observer] = (),
    ) -> None:
        program, cluster = loaded.program, configuration.cluster or (1, 1, 1)
        if configuration.seed is not None and program.derived(has_strong_loads):
            observers = [*observers, StaleLoads()]
        self.loaded, tables = loaded, loaded.tables(tuple(observer.hooks for observer in observers))
        plan = Floorplan(
            configuration.block,
            cluster,
            program.shared_bytes(configuration.dynamic_shared_bytes),
            has_copy_queue=Trait.COPIES in tables.traits,
            has_transfer_queue=Trait.TRANSFERS in tables.traits,
            has_multiplication_queue=Trait.MULTIPLIES in tables.traits,
            has_tensor_memory=Trait.TENSOR_MEMORY in tables.traits,
        )
        _, launch, spares = loaded.take_spares(plan, interleaves_locals=tables.interleaves_locals)
        self.execution = Execution(program, configuration, plan, memory, launch)

        self.on_start: list[Callable[[], None]] = []
        self.on_end: list[Callable[[BaseException | None], None]] = []
        self._cluster_count = math.prod(configuration.grid) // math.prod(cluster)
        # Starting a warp fills its local variables, which counts as no step.
        self._first_slice = _FIRST_SLICE_STEPS // (1 + program.functions[0].local_bytes // 1024)

        self._set_up(observers, spares, configuration.threads)
        memory.open(launch)

    def _set_up(self, observers: Sequence[Observer], spares: list[Resident], threads: int) -> None:
        loaded, configuration = self.loaded, self.execution.configuration
        self._observers, hooks = observers, tuple(observer.hooks for observer in observers)
        is_observed = not all(each.is_light for each in hooks)
        counts_steps = is_observed or configuration.seed is not None or configuration.max_steps is not None
        self._logs_sums = not counts_steps and loaded.tables(hooks).sums_can_wait
        hooks = (*hooks, OrderedSums) if self._logs_sums else hooks
        self._tables = tables = loaded.tables(hooks)
        in_order = counts_steps or (tables.order_shows and not self._logs_sums)
        self._residency = Residency(self.execution, spares, in_order=in_order)
        most_threads = min(threads, self._cluster_count, self._residency.affordable)
        self._threads = 1 if self._residency.in_order else max(most_threads, 1)
        self.fuser = None
        if (mode := fusion_mode()) != "never" and not counts_steps:
            formation = Formation(configuration.block, self.execution.plan.cluster)
            self.fuser = loaded.fuser(hooks, formation, at_once=mode == "always")
            self.execution.attach(self.fuser)
        self._describe_launch()
        self.worker = self._new_worker()

    @property
    def could_poll(self) -> bool:
        """Whether the kernel could notice what others write while it runs. If so it runs on one thread."""
        return self._tables.order_shows

    @property
    def has_reductions(self) -> bool:
        """Whether it has atomics that other host threads may make at the same time."""
        return any(isinstance(trait, Reduction) for trait in self._tables.traits)

    def start_again(self, observers: Sequence[Observer], threads: int) -> None:
        """Drop the threads of a run that was cut short, and watch the next with others. Memory stays as it is."""
        for observer in self._observers:
            observer.finish(self.execution)
        self._observers = ()
        self.execution.residents.clear()
        self._set_up(observers, [], threads)
        self._start_observers()

    def __enter__(self) -> Runner:
        self._start_observers()
        try:
            for listener in self.on_start:
                listener()
        except BaseException as error:
            self._finish(error)
            raise
        return self

    def _start_observers(self) -> None:
        # Any of them may still refuse the launch, and then no file must have been touched.
        for observer in sorted(self._observers, key=lambda observer: observer.overwrites_a_file):
            self.execution.attach(observer)
            self.execution.launch.observer_state[observer.hooks.slot] = observer.start(self.execution)

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._finish(error)
        except KernelFault as deferred:
            error = deferred
            raise
        finally:
            for listener in self.on_end:
                listener(error)

    def _finish(self, error: BaseException | None) -> None:
        execution = self.execution
        try:
            for observer in self._observers:
                observer.finish(execution)
        finally:
            execution.memory.close()
        if isinstance(error, MemoryError):
            raise LaunchError("this computer cannot spare the memory for the launch", limit="host memory") from None
        if isinstance(error, KernelFault):
            error.stdout = execution.printed
        if error is None and not self.worker.residents:
            residents = [*execution.residents.values()][: self._threads] + self._residency.spares
            self.loaded.keep_spares(Spares(execution.plan, execution.launch, residents))
        if execution.deferred_faults and isinstance(error, KernelFault | None):
            first, *others = execution.deferred_faults
            first.others, first.stdout = (*others, error) if error else tuple(others), execution.printed
            raise first from None

    @default_float_mode()
    def run(self, on_progress: OnProgress | None = None) -> None:
        """Run to the end."""
        with company.with_others() if self.has_reductions else contextlib.nullcontext():
            self._run(on_progress)

    def _run(self, on_progress: OnProgress | None) -> None:
        self.execution.runs_to_end = True
        if self.fuser:
            self.fuser.review(self.execution, self.worker.first_resident)
        # Most launches end before threads would have started.
        if not self.advance(self._first_slice):
            return

        def advance(steps: int) -> None:
            self.advance(steps)
            if on_progress:
                on_progress(min(self.execution.launch.next_cluster, self._cluster_count), self._cluster_count)

        logs = SumLogs(self.execution, self.worker.first_resident) if self._logs_sums and self._threads > 1 else None
        Crew(self.execution, self._tables, self._threads, self._new_worker, logs).run(
            self.worker, advance, self._first_slice
        )

    def advance(self, steps: int) -> bool:
        """Run up to `steps` warp instructions on this thread. Returns whether any are left."""
        worker, limit, before = self.worker, self.execution.configuration.max_steps, self.worker.steps
        started = time.perf_counter()
        unfinished = worker.advance(steps if limit is None else min(steps, limit - before))
        if unfinished and limit is not None and worker.steps >= limit:
            resident = worker.residents[0]
            warp = resident.warps[resident.cluster.cursor]
            message = f"the launch did not finish in {limit} warp instructions"
            raise faults.make_fault(self.execution, warp, warp.active, "step-limit", message)
        if self.fuser:
            seconds = time.perf_counter() - started
            self.fuser.review(self.execution, worker.first_resident, worker.steps - before, seconds)
        return unfinished

    def _new_worker(self) -> Worker:
        return Worker(self.execution, self._tables, self._residency)

    def _describe_launch(self) -> None:
        execution, tables = self.execution, self._tables
        launch, program, configuration = execution.launch, execution.program, execution.configuration
        launch.steps, launch.kernel = ctypes.addressof(tables.steps), ctypes.addressof(tables.kernel)
        launch.callees, launch.callee_count = ctypes.addressof(tables.callees), len(tables.callees)
        launch.grid_shape[:], launch.block_shape[:] = configuration.grid, configuration.block
        launch.cluster_shape[:], launch.explicit_cluster = execution.plan.cluster, configuration.cluster is not None
        launch.shared_bytes = execution.plan.shared_bytes
        launch.dynamic_shared_bytes = configuration.dynamic_shared_bytes
        launch.local_bytes, launch.stack_limit = program.local_bytes, program.stack_limit
        launch.interleaves_locals = tables.interleaves_locals
        launch.stack_alignment, launch.grid_workspace = program.stack_alignment, configuration.grid_workspace
        launch.gpu_stack_limit = tables.gpu_stack_limit(configuration.stack_bytes)
        launch.entry_registers = allocated_registers(configuration.entry_registers)
        launch.multiprocessors = configuration.chip.multiprocessors
        launch.warps_per_multiprocessor = configuration.chip.warps_per_multiprocessor
        launch.seed = 0 if configuration.seed is None else _scramble(configuration.seed)
        launch.leaves_warps_split = (launch.seed >> 40) % 2 == 1 and Trait.LOCKSTEP not in tables.traits
        launch.next_cluster, launch.cluster_limit = 0, self._cluster_count
        batch = 1 if self._residency.in_order else 1 + self._cluster_count // (self._threads * _BATCHES_PER_THREAD)
        launch.batch = min(batch, _LONGEST_LOGGED_BATCH) if self._logs_sums else batch
        launch.const_base, launch.first_callee = configuration.const_base, tables.first_callee


def _scramble(seed: int) -> int:
    """Nearby seeds must give unrelated orders, and 0 means no seed."""
    mixed = ((seed + 1) * 0x9E3779B97F4A7C15) & U64.highest
    return ((mixed ^ (mixed >> 29)) >> 1) | 1
