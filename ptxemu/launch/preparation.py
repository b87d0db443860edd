"""Checks a launch and sets it up. The caller then runs it, or steps through it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.forks import holding_off_forks
from ptxemu.base.options import check_type, whole_number
from ptxemu.engine.loaded import Loaded
from ptxemu.engine.observer import Observer
from ptxemu.engine.runner import Runner
from ptxemu.jit import default_float_mode
from ptxemu.launch import shapes
from ptxemu.launch.arguments import given_to
from ptxemu.launch.compilation import Executable
from ptxemu.launch.fit import check_fit
from ptxemu.launch.given import Given
from ptxemu.launch.shapes import ShapeLike
from ptxemu.model.chips import H100, chip_named
from ptxemu.model.spaces import CONST_SLOT, PARAM_SLOT
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.execution import Configuration, Execution
from ptxemu.runtime.memory import Memory

if TYPE_CHECKING:
    from ptxemu.launch.capture.keeping import Capturer
    from ptxemu.observers.steps import BlockLike
    from ptxemu.observers.trace.request import Trace

ObserversFor = Callable[[Executable], Sequence[Observer]]

_standing_orders: list[ObserversFor] = []
standing_capturers: list[Capturer] = []
"""They hear of every launch in the process, whatever its own `capture` is."""


class Options(NamedTuple):
    """The keywords of a launch, as the user gave them. docs/reference/library.md describes each."""

    shared_mem: int = 0
    cluster: ShapeLike | None = None
    cooperative: bool = False
    sanitize: bool | Checks = False
    profile: bool = False
    trace: Trace | str | os.PathLike[str] | None = None
    chip: str = H100.name
    fmad: bool = True
    threads: int | None = None
    seed: int | None = None
    max_steps: int | None = None
    capture: str | os.PathLike[str] | Capturer | None = None
    report: bool = False
    report_block: BlockLike = 0
    report_warp: int | None = None


@contextlib.contextmanager
def observing_every_launch(observers_for: ObserversFor) -> Iterator[None]:
    """Meanwhile, every launch in the process gets these observers too, as measuring coverage needs."""
    _standing_orders.append(observers_for)
    try:
        yield
    finally:
        _standing_orders.remove(observers_for)


@default_float_mode()
@holding_off_forks
def prepare(
    executable: Executable,
    grid: ShapeLike,
    block: ShapeLike,
    args: Sequence[Any] | Given,
    options: Options,
    observers: Sequence[Observer] = (),
) -> Runner:
    """`observers` come before those that the options ask for."""
    for name in "cooperative", "profile", "report", "fmad":
        check_type(name, getattr(options, name), int | np.bool_, "True or False")
    chip = chip_named(options.chip)
    executable = executable.compiled_for(chip)
    loaded, directives = executable.loaded(chip, fmad=bool(options.fmad)), executable.function.directives
    checked = shapes.launch_shapes(grid, block, options.cluster, directives, chip)
    dynamic_shared_bytes = whole_number("shared_mem", options.shared_mem, 0)
    target, cooperative = executable.assembly.target, bool(options.cooperative)
    fit = check_fit(loaded.program, target, directives, chip, checked, dynamic_shared_bytes, cooperative=cooperative)

    given, storage = give(executable, args, options), executable.storage
    storage.follow_parent()
    parameters = Allocation.of("the kernel's parameters", given.window, writable=False)
    memory = Memory(storage.device, {CONST_SLOT: storage.constants, PARAM_SLOT: parameters, **given.allocations})
    configuration = Configuration(
        grid=checked.grid,
        block=checked.block,
        cluster=checked.cluster,
        dynamic_shared_bytes=dynamic_shared_bytes,
        chip=chip,
        threads=shapes.host_threads(options.threads),
        seed=None if options.seed is None else whole_number("seed", options.seed, 0),
        max_steps=None if options.max_steps is None else whole_number("max_steps", options.max_steps, 1),
        slots=[*storage.addresses.variables, *given.allocations, storage.addresses.constants],
        const_base=storage.const_base,
        grid_workspace=given.grid_workspace,
        entry_registers=fit.registers,
        stack_bytes=storage.device.stack_bytes,
    )
    observers = [*observers, *_first_observers(executable, options), *_nan_check(executable, loaded, given, options)]
    runner = _runner(loaded, configuration, memory, options, observers)
    runner.execution.warnings += fit.warnings
    if options.report:
        runner.on_end.append(lambda error: _attach_report(runner.execution, error))
    capturers = [each for each in standing_capturers if each.wants(runner.execution)]
    if options.capture is not None or capturers:
        from ptxemu.launch.capture.keeping import attach_capturers

        attach_capturers(runner, executable, given, options._asdict() | {"grid": shapes.grid_shape(grid)}, capturers)
    return runner


@default_float_mode()
@holding_off_forks
def give(executable: Executable, args: Sequence[Any] | Given, options: Options) -> Given:
    """The arguments as the device has them. Launches that are prepared from one `Given` see the same addresses."""
    given = args if isinstance(args, Given) else given_to(executable.storage.device, executable.parameters, args)
    if options.cooperative:
        given.add_grid_workspace()
    return given


def _runner(
    loaded: Loaded, configuration: Configuration, memory: Memory, options: Options, observers: list[Observer]
) -> Runner:
    """Each observer is imported only when it is asked for, which keeps a plain launch quick to start."""
    if options.sanitize and not (isinstance(options.sanitize, Checks) and {*options.sanitize.kinds} == {"nan"}):
        if not isinstance(options.sanitize, Checks | bool):
            message = f"`sanitize` is a bool or `ptxemu.Checks`, not {options.sanitize!r}"
            raise LaunchError(message, parameter="sanitize")
        checks = options.sanitize if isinstance(options.sanitize, Checks) else Checks()
        if not observers and not options.profile:
            from ptxemu.observers.filter.choice import sanitized_runner

            return sanitized_runner(loaded, configuration, memory, checks)
        from ptxemu.observers.sanitizer.observer import Sanitizer

        observers.append(Sanitizer(checks))
    if options.profile or options.report:
        from ptxemu.observers.profile.counting import Profiler

        observers.append(Profiler())
    return Runner(loaded, configuration, memory, observers)


def _nan_check(executable: Executable, loaded: Loaded, given: Given, options: Options) -> Iterator[Observer]:
    if isinstance(checks := options.sanitize, Checks) and "nan" in checks.kinds:
        from ptxemu.launch.naming import named_parameters, names_for_why
        from ptxemu.observers.why.atlas import Names
        from ptxemu.observers.why.nans import NanCheck

        def names() -> Names:
            written = zip(executable.parameters, named_parameters(executable, loaded.program.source), strict=True)
            return names_for_why(executable, given, {each.name: named.name for each, named in written})

        yield NanCheck(loaded, names, checks)


def _attach_report(execution: Execution, error: BaseException | None) -> None:
    from ptxemu.observers.report.page import report_of

    if isinstance(error, KernelFault):
        error.report = report_of(execution, error)


def _first_observers(executable: Executable, options: Options) -> Iterator[Observer]:
    if options.report:
        from ptxemu.observers.report.timeline import Timeline

        yield Timeline(options.report_block, options.report_warp)
    elif options.report_block or options.report_warp is not None:
        raise LaunchError("`report_block` and `report_warp` need `report=True`")
    if options.trace is not None:
        from ptxemu.observers.trace.tracer import Tracer

        yield Tracer(options.trace)
    for observers_for in _standing_orders:
        yield from observers_for(executable)
