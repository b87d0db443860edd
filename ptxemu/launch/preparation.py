"""Checks a launch and sets it up. The caller then runs it, or steps through it."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ptxemu.assembler.targets import Target
from ptxemu.base.errors import LaunchError
from ptxemu.base.forks import holding_off_forks
from ptxemu.base.options import check_type, whole_number
from ptxemu.engine.observer import Observer
from ptxemu.engine.runner import Runner
from ptxemu.jit import default_float_mode
from ptxemu.launch import shapes
from ptxemu.launch.arguments import given_to
from ptxemu.launch.compilation import Executable
from ptxemu.launch.given import Given
from ptxemu.launch.shapes import ShapeLike
from ptxemu.model.chips import H100, Chip, chip_named
from ptxemu.model.spaces import CONST_SLOT, PARAM_SLOT, RESERVED_SHARED_BYTES
from ptxemu.model.state import WARP_SIZE, Shape
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.execution import Configuration
from ptxemu.runtime.memory import Memory

if TYPE_CHECKING:
    from ptxemu.observers.trace.request import Trace

ObserversFor = Callable[[Executable], Sequence[Observer]]

_standing_orders: list[ObserversFor] = []


class Options(NamedTuple):
    """The keywords of a launch, as the user gave them. docs/library.md describes each."""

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
    for name in "cooperative", "profile", "fmad":
        check_type(name, getattr(options, name), int | np.bool_, "True or False")
    chip = chip_named(options.chip)
    executable = executable.compiled_for(chip)
    loaded, directives = executable.loaded(chip, fmad=bool(options.fmad)), executable.function.directives
    _check_target(executable.assembly.target, chip)
    grid, block = shapes.grid_shape(grid), shapes.block_shape(block, directives)
    dynamic_shared_bytes = whole_number("shared_mem", options.shared_mem, 0)
    _check_room(chip, grid, block, loaded.program.shared_bytes(dynamic_shared_bytes), options.cooperative)

    given, storage = give(executable, args, options), executable.storage
    storage.follow_parent()
    parameters = Allocation.of("the kernel's parameters", given.window, writable=False)
    memory = Memory(storage.device, {CONST_SLOT: storage.constants, PARAM_SLOT: parameters, **given.allocations})
    configuration = Configuration(
        grid=grid,
        block=block,
        cluster=shapes.cluster_shape(options.cluster, grid, directives, chip),
        dynamic_shared_bytes=dynamic_shared_bytes,
        chip=chip,
        threads=shapes.host_threads(options.threads),
        seed=None if options.seed is None else whole_number("seed", options.seed, 0),
        max_steps=None if options.max_steps is None else whole_number("max_steps", options.max_steps, 1),
        slots=[*storage.addresses.variables, *given.allocations, storage.addresses.constants],
        const_base=storage.const_base,
        grid_workspace=given.grid_workspace,
    )
    everyone = [*observers, *_observers(executable, options)]
    return Runner(loaded, configuration, memory, everyone)


@default_float_mode()
@holding_off_forks
def give(executable: Executable, args: Sequence[Any] | Given, options: Options) -> Given:
    """The arguments as the device has them. Launches that are prepared from one `Given` see the same addresses."""
    given = args if isinstance(args, Given) else given_to(executable.storage.device, executable.parameters, args)
    if options.cooperative:
        given.add_grid_workspace()
    return given


def _check_target(target: Target, chip: Chip) -> None:
    needs_that_chip = target.name.endswith("a")
    if target.architecture > chip.architecture or (needs_that_chip and target.architecture != chip.architecture):
        message = f"the module is for sm_{target.name}, which the {chip.name} (sm_{chip.architecture}) cannot run"
        raise LaunchError(message, limit="chip")


def _check_room(chip: Chip, grid: Shape, block: Shape, shared_bytes: int, cooperative: bool) -> None:
    if (needed := shared_bytes - RESERVED_SHARED_BYTES) > chip.shared_bytes_per_block:
        message = f"a block needs {needed} bytes of shared memory; the limit is {chip.shared_bytes_per_block}"
        raise LaunchError(message, limit="shared_mem")
    if cooperative:
        blocks, warps = math.prod(grid), math.ceil(math.prod(block) / WARP_SIZE)
        if blocks > (most := chip.resident_blocks(warps, shared_bytes)):
            message = f"a cooperative launch needs all {blocks} blocks at once, but the {chip.name} holds {most}"
            raise LaunchError(message, limit="cooperative")


def _observers(executable: Executable, options: Options) -> Iterator[Observer]:
    """Each is imported only when it is asked for, which keeps a plain launch quick to start."""
    if options.trace is not None:
        from ptxemu.observers.trace.tracer import Tracer

        yield Tracer(options.trace)
    for observers_for in _standing_orders:
        yield from observers_for(executable)
    if checks := options.sanitize:
        from ptxemu.observers.sanitizer.observer import Sanitizer

        if not isinstance(checks, Checks | bool):
            raise LaunchError(f"`sanitize` is a bool or `ptxemu.Checks`, not {checks!r}", parameter="sanitize")
        yield Sanitizer(checks if isinstance(checks, Checks) else Checks())
    if options.profile:
        from ptxemu.observers.profile.counting import Profiler

        yield Profiler()
