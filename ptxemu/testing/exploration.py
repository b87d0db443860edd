"""One launch under many orders of its warps."""

import contextlib
import itertools
import pickle
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.harness.comparison import Tolerance, describe_mismatch
from ptxemu.isa.dtypes import dtype_of_variable
from ptxemu.launch.kernel import Kernel, executable_of
from ptxemu.launch.preparation import Options, prepare
from ptxemu.launch.shapes import ShapeLike
from ptxemu.runtime.device import Device, using
from ptxemu.testing.snapshot import Snapshot


class ScheduleDependence(AssertionError):
    """Launching with `seed` changes the result, or ends in `fault`."""

    def __init__(self, message: str, seed: int, fault: KernelFault | None = None) -> None:
        super().__init__(message)
        self.seed, self.fault = seed, fault

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.seed, self.fault)


class _Outcome(NamedTuple):
    arrays: list[tuple[str, NDArray[Any]]]
    lines: list[str]


@dataclass(frozen=True)
class _Experiment:
    """The kernel is kept pickled, so that each run has variables of its own, on a device of its own.

    Those all number their slots from `first_slot`, so that pointers in the results can be compared too.
    """

    kernel: bytes
    grid: ShapeLike
    block: ShapeLike
    arguments: Snapshot
    options: dict[str, Any]
    first_slot: int

    def run(self, seed: int | None, **others: Any) -> _Outcome:
        with using(Device(itertools.count(self.first_slot))):
            kernel: Kernel = pickle.loads(self.kernel)
        arguments, arrays = self.arguments.restore()
        result = kernel(self.grid, self.block, arguments, seed=seed, **self.options, **others)
        variables = executable_of(kernel).storage.contents.items()
        arrays += [(each.name, contents.view(dtype_of_variable(each.type))) for each, contents in variables]
        # Lines from different warps may come in any order.
        return _Outcome(arrays, sorted(result.stdout.splitlines()))


def explore(
    kernel: Kernel,
    grid: ShapeLike,
    block: ShapeLike,
    args: Sequence[Any] = (),
    *,
    seeds: int | Iterable[int] = 32,
    executor: Executor | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    ulps: int | None = None,
    **options: Any,
) -> None:
    """Launch with no seed and then with each, and raise `ScheduleDependence` for the first that makes a difference.

    Every launch works on copies, so `args` and the module's variables stay as they are. `options` are the launch's.
    """
    __tracebackhide__ = True
    executable = executable_of(kernel)
    seeds = list(range(seeds) if isinstance(seeds, int) else seeds)
    if not seeds or "seed" in options:
        raise LaunchError("`explore` needs `seeds`: a count of at least 1, or the seeds themselves", limit="seeds")
    prepare(executable, grid, block, args, Options(**options))  # A wrong launch is refused in the usual words.
    capture = options.pop("capture", None)
    snapshot = Snapshot([parameter.name for parameter in kernel.parameters], args)
    first_slot = next(executable.storage.device.slots.numbers)
    experiment = _Experiment(pickle.dumps(kernel), grid, block, snapshot, {"threads": 1} | options, first_slot)
    trial = experiment, experiment.run(None, capture=capture), Tolerance(rtol, atol, ulps)

    futures = [executor.submit(_try_seed, *trial, seed) for seed in seeds] if executor else []
    findings = (future.result() for future in futures) if executor else (_try_seed(*trial, seed) for seed in seeds)
    try:
        if finding := next(filter(None, findings), None):
            if capture is not None:
                with contextlib.suppress(KernelFault):
                    experiment.run(finding.seed, capture=capture)
            raise finding
    finally:
        for future in futures:
            future.cancel()


def _try_seed(experiment: _Experiment, usual: _Outcome, tolerance: Tolerance, seed: int) -> ScheduleDependence | None:
    try:
        outcome = experiment.run(seed)
    except KernelFault as fault:
        return ScheduleDependence(f"the kernel faults with seed={seed}, but not without a seed:\n{fault}", seed, fault)
    for (name, actual), (_, expected) in zip(outcome.arrays, usual.arrays, strict=True):
        if mismatch := describe_mismatch(actual, expected, tolerance):
            return ScheduleDependence(f"seed={seed} changes `{name}`: {mismatch}", seed)
    if outcome.lines != usual.lines:
        return ScheduleDependence(f"seed={seed} changes what the kernel prints", seed)
    return None
