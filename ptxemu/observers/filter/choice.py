"""Which way a sanitized launch goes. It imports only the one that it takes, which keeps a first launch quick."""

from __future__ import annotations

import math

from ptxemu.engine.loaded import Loaded
from ptxemu.engine.observer import Observer
from ptxemu.engine.runner import OnProgress, Runner
from ptxemu.jit import divide_up
from ptxemu.model.program import Program
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.filter.runtime import duties
from ptxemu.observers.filter.runtime.experience import Experience, filter_mode
from ptxemu.observers.filter.state import span_of
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.runtime.execution import Configuration
from ptxemu.runtime.memory import Memory


def sanitized_runner(loaded: Loaded, configuration: Configuration, memory: Memory, checks: Checks) -> Runner:
    """For a launch that nothing else watches."""

    def exact() -> Observer:
        from ptxemu.observers.sanitizer.observer import Sanitizer

        return Sanitizer(checks)

    if not _should_filter(loaded.program, configuration, memory, checks):
        return _CountedRunner(loaded, configuration, memory, [exact()])
    from ptxemu.observers.filter.runner import FilteredRunner

    return FilteredRunner(loaded, configuration, memory, exact)


class _CountedRunner(Runner):
    """Many small launches of a kernel make the filter worth trying, as one large one does."""

    def run(self, on_progress: OnProgress | None = None) -> None:
        super().run(on_progress)
        self.execution.program.derived(Experience).note_exact_run(self.worker.steps)


def _should_filter(program: Program, configuration: Configuration, memory: Memory, checks: Checks) -> bool:
    mode, grid, block = filter_mode(), configuration.grid, configuration.block
    counts_steps = configuration.seed is not None or configuration.max_steps is not None
    has_clusters = math.prod(configuration.cluster or ()) > 1
    if mode == "never" or counts_steps or has_clusters or not duties.KINDS_PROVED.issuperset(checks.kinds):
        return False
    warps = math.prod(grid) * divide_up(math.prod(block), WARP_SIZE)
    argument_bytes = sum(each.size for each in memory.allocations.values())
    is_worth_it = mode == "always" or program.derived(Experience).is_worth_trying(warps, argument_bytes)
    return is_worth_it and span_of(grid, block) > 0 and not program.derived(duties.refusal)
