"""A kernel, and launching it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ptxemu.assembler import linker
from ptxemu.assembler.symbols import Function
from ptxemu.chips import Chip, chip_named
from ptxemu.errors import LaunchError, check_type
from ptxemu.fusion.fuser import fuser_for
from ptxemu.jit import default_float_mode
from ptxemu.launch import shapes
from ptxemu.launch.arguments import Parameter, pass_arguments
from ptxemu.launch.shapes import ShapeLike
from ptxemu.machine.execution import Configuration, Execution
from ptxemu.machine.memory import Allocation
from ptxemu.machine.observer import Observer
from ptxemu.machine.program import Program
from ptxemu.machine.spaces import RESERVED_SHARED_BYTES
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.options import whole_number
from ptxemu.source import Entry

if TYPE_CHECKING:
    from ptxemu.launch.module import Module
    from ptxemu.observers.profile.table import Profile
    from ptxemu.observers.trace.request import Trace

_GRID_WORKSPACE_BYTES = 256

ONLOOKERS: list[Callable[[Kernel], Sequence[Observer]]] = []
"""Each adds its observers to every launch in the process, as measuring coverage must."""


@dataclass(frozen=True)
class Result:
    """What a launch leaves, besides its changes to the arrays. `counters` and `profile` need `profile=True`."""

    stdout: str = ""
    warnings: list[str] = field(default_factory=list)
    counters: dict[str, int] = field(default_factory=dict)
    profile: Profile | None = None


class Kernel:
    """Made by `Module.kernel`. Call it to launch it."""

    def __init__(self, module: Module, function: Function, entry: Entry | None = None) -> None:
        self._module, self._function = module, function
        self._entry = entry or Entry(function.name, function.name, ())

    @property
    def name(self) -> str:
        return self._entry.name

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        declared = self._function.prototype.parameters
        names = self._entry.parameters if len(self._entry.parameters) == len(declared) else [""] * len(declared)
        return tuple(
            Parameter(name or each.name, each.type.name, each.size, each.alignment, each.address)
            for name, each in zip(names, declared, strict=True)
        )

    def __call__(
        self,
        grid: ShapeLike,
        block: ShapeLike,
        args: Sequence[Any] = (),
        *,
        shared_mem: int = 0,
        cluster: ShapeLike | None = None,
        cooperative: bool = False,
        sanitize: bool | Checks = False,
        profile: bool = False,
        trace: Trace | str | os.PathLike[str] | None = None,
        chip: str = "h100",
        fmad: bool = False,
        threads: int | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
    ) -> Result:
        """Run the kernel to its end. Arrays among `args` are changed in place."""
        with self._prepare(
            grid,
            block,
            args,
            shared_mem=shared_mem,
            cluster=cluster,
            cooperative=cooperative,
            sanitize=sanitize,
            profile=profile,
            trace=trace,
            chip=chip,
            fmad=fmad,
            threads=threads,
            seed=seed,
            max_steps=max_steps,
        ) as execution:
            execution.run()
        return self._result(execution)

    @default_float_mode()
    def _prepare(
        self,
        grid: ShapeLike,
        block: ShapeLike,
        args: Sequence[Any] = (),
        *,
        shared_mem: int = 0,
        cluster: ShapeLike | None = None,
        cooperative: bool = False,
        sanitize: bool | Checks = False,
        profile: bool = False,
        trace: Trace | str | os.PathLike[str] | None = None,
        chip: str = "h100",
        fmad: bool = False,
        threads: int | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
        observers: Sequence[Observer] = (),
    ) -> Execution:
        """Check a launch and set it up, for callers that run it in their own way."""
        for name, flag in ("cooperative", cooperative), ("profile", profile), ("fmad", fmad):
            check_type(name, flag, int | np.bool_, "True or False")
        model = chip_named(chip)
        kernel = self._compiled_for(model)
        program, directives = kernel._contracted_program if fmad else kernel._program, kernel._function.directives
        kernel._check_chip(model)
        grid, block = shapes.grid_shape(grid), shapes.block_shape(block, directives)
        shared_mem = whole_number("shared_mem", shared_mem, 0)
        shared_bytes = program.dynamic_shared_offset + shared_mem if shared_mem else program.static_shared_bytes
        if (needed := shared_bytes - RESERVED_SHARED_BYTES) > model.shared_bytes_per_block:
            message = f"a block needs {needed} bytes of shared memory; the limit is {model.shared_bytes_per_block}"
            raise LaunchError(message, limit="shared_mem")
        if cooperative and math.prod(grid) > (most := model.resident_blocks(-(-math.prod(block) // 32), shared_bytes)):
            message = (
                f"a cooperative launch needs all {math.prod(grid)} blocks at once, but the {model.name} holds {most}"
            )
            raise LaunchError(message, limit="cooperative")

        memory = kernel._module._storage.new_memory()
        pass_arguments(kernel.parameters, args, memory)
        workspace = np.zeros(_GRID_WORKSPACE_BYTES, np.uint8) if cooperative else None
        configuration = Configuration(
            grid=grid,
            block=block,
            cluster=shapes.cluster_shape(cluster, grid, directives, model),
            dynamic_shared_bytes=shared_mem,
            chip=model,
            threads=shapes.host_threads(threads),
            seed=None if seed is None else whole_number("seed", seed, 0),
            max_steps=None if max_steps is None else whole_number("max_steps", max_steps, 1),
            grid_workspace=0 if workspace is None else memory.add(Allocation.of("the grid's workspace", workspace)),
        )
        if trace is not None:
            from ptxemu.observers.trace.tracer import Tracer

            observers = [*observers, Tracer(trace)]
        for onlooker in ONLOOKERS:
            observers = [*observers, *onlooker(kernel)]
        if sanitize:
            from ptxemu.observers.sanitizer.observer import Sanitizer

            if not isinstance(sanitize, Checks | bool):
                raise LaunchError(f"`sanitize` is a bool or `ptxemu.Checks`, not {sanitize!r}", parameter="sanitize")
            observers = [*observers, Sanitizer(sanitize if isinstance(sanitize, Checks) else Checks())]
        if profile:
            from ptxemu.observers.profile.counting import Profiler

            observers = [*observers, Profiler()]
        execution = Execution(program.on(model), configuration, memory, observers)
        execution.tuner = fuser_for(execution)
        return execution

    def _result(self, execution: Execution) -> Result:
        profile = execution.profile
        return Result(execution.printed, execution.warnings, profile.counters if profile else {}, profile)

    def _compiled_for(self, chip: Chip) -> Kernel:
        module = self._module._for_architecture(chip.architecture)
        return self if module is self._module else module.kernel(self.name)

    def _check_chip(self, chip: Chip) -> None:
        target = self._module._assembled.target
        if target.architecture > chip.architecture or (
            target.name.endswith("a") and target.architecture != chip.architecture
        ):
            message = f"the module is for sm_{target.name}, which the {chip.name} (sm_{chip.architecture}) cannot run"
            raise LaunchError(message, limit="chip")

    @cached_property
    def _program(self) -> Program:
        return linker.link(self._module._assembled, self._function)

    @cached_property
    def _contracted_program(self) -> Program:
        return linker.link(self._module._assembled, self._function, fmad=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._module).kernel, (self._module, self.name)

    def __repr__(self) -> str:
        return f"<ptxemu.Kernel {self.name}({', '.join(each.name for each in self.parameters)})>"


def check_kernel(kernel: object) -> None:
    check_type("kernel", kernel, Kernel, "a kernel", "`module.kernel()` gives one")
