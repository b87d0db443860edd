"""A kernel, and launching it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ptxemu.base.options import check_type
from ptxemu.base.source import printable
from ptxemu.engine.observer import Observer
from ptxemu.launch.arguments import Parameter
from ptxemu.launch.compilation import Executable
from ptxemu.launch.family import LaunchFamily
from ptxemu.launch.preparation import Options, prepare
from ptxemu.launch.shapes import ShapeLike
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.runtime.execution import Execution

if TYPE_CHECKING:
    from ptxemu.observers.profile.table import Profile
    from ptxemu.observers.report.page import Report
    from ptxemu.observers.steps import BlockLike
    from ptxemu.observers.trace.request import Trace


@dataclass(frozen=True)
class Result:
    """What a launch leaves, besides its changes to the arrays. `counters` and `profile` need `profile=True`.

    With `report=True` it has those and a `report`.
    """

    stdout: str = ""
    warnings: list[str] = field(default_factory=list)
    counters: dict[str, int] = field(default_factory=dict)
    profile: Profile | None = None
    report: Report | None = None

    def _repr_html_(self) -> str:
        from ptxemu.base.markup import inline

        more = self.report or self.profile
        text = inline("result.html", stdout=self.stdout, warnings=self.warnings, has_profile=more is not None)
        return text + ("" if more is None else more._repr_html_())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        parts = [printable(self.stdout.rstrip("\n")), *self.warnings, "" if self.profile is None else str(self.profile)]
        printer.text("\n".join(filter(None, parts)) or "The launch finished.")


class Kernel:
    """Made by `Module.kernel`. Call it to launch it."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable

    @property
    def name(self) -> str:
        return self._executable.name

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self._executable.parameters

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
        fmad: bool = True,
        threads: int | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
        capture: str | os.PathLike[str] | None = None,
        report: bool = False,
        report_block: BlockLike = 0,
        report_warp: int | None = None,
    ) -> Result:
        """Run the kernel to its end. Arrays among `args` are changed in place."""
        options = Options(
            shared_mem, cluster, cooperative, sanitize, profile, trace, chip, fmad, threads, seed, max_steps, capture,
            report, report_block, report_warp,
        )  # fmt: skip
        return launch(self._executable, grid, block, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._executable,)

    def __repr__(self) -> str:
        return f"<ptxemu.Kernel {self.name}({', '.join(each.name for each in self.parameters)})>"


def launch(
    executable: Executable,
    grid: ShapeLike,
    block: ShapeLike,
    args: Sequence[Any],
    options: Options,
    observers: Sequence[Observer] = (),
) -> Result:
    with prepare(executable, grid, block, args, options, observers) as runner:
        family = LaunchFamily(executable, options)
        if options.trace is None and not (options.profile or options.report):
            family.adopt(runner.execution)
        runner.run()
    family.run_descendants(runner.execution)
    return result_of(runner.execution, options)


def executable_of(kernel: Kernel) -> Executable:
    """What lies behind a kernel. A user's object that is not one is refused."""
    check_type("kernel", kernel, Kernel, "a kernel", "`module.kernel()` gives one")
    return kernel._executable  # noqa: SLF001


def result_of(execution: Execution, options: Options) -> Result:
    if not (options.profile or options.report):
        return Result(execution.printed, execution.warnings)
    from ptxemu.observers.profile.counting import Profiler

    profile = execution.attached(Profiler).profile
    result = Result(execution.printed, execution.warnings, profile.counters, profile)
    if not options.report:
        return result
    from ptxemu.observers.report.page import report_of

    return replace(result, report=report_of(execution))
