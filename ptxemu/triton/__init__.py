"""Triton in: `enable()` makes ptxemu the GPU of `@triton.jit` kernels. It needs the `triton` extra."""

from __future__ import annotations

import atexit
import contextlib
import os
import warnings
from typing import TYPE_CHECKING, Literal, Self

from ptxemu.base.errors import LaunchError
from ptxemu.base.extras import how_to_install
from ptxemu.launch.kernel import Result
from ptxemu.launch.preparation import Options
from ptxemu.model.chips import chip_named
from ptxemu.observers.sanitizer.options import Checks, looks_for_races

if TYPE_CHECKING:
    from ptxemu.observers.trace.request import Trace

__all__ = ["Emulation", "enable"]

# A driver is not part of Triton's public interface, so only releases that were tried are trusted.
_OLDEST, _NEWEST = (3, 6), (3, 9)
_OLDEST_ARCHITECTURE = 80


class Emulation:
    """Made by `enable`. `results` grows by one with each launch. As a `with` block, it undoes `enable` at the end."""

    def __init__(self, results: list[Result], undo: contextlib.ExitStack) -> None:
        self.results, self._undo = results, undo
        _lasting.append(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Any that began inside the block, and were left on, end first."""
        while self in _lasting:
            _lasting.pop()._undo.close()  # noqa: SLF001


_lasting: list[Emulation] = []


@atexit.register
def _end_all() -> None:
    """PyTorch must not be left holding Python's objects while Python shuts down."""
    if _lasting:
        _lasting[0].__exit__()


def enable(
    *,
    cuda: bool = False,
    chip: str = "h100",
    sanitize: bool | Checks | None = None,
    autotune: Literal["all", "first"] = "all",
    profile: bool = False,
    trace: Trace | str | os.PathLike[str] | None = None,
    threads: int | None = None,
    seed: int | None = None,
    max_steps: int | None = None,
    capture: str | os.PathLike[str] | None = None,
) -> Emulation:
    """From now on, Triton compiles for `chip` and runs its kernels here, with these options of a launch.

    With `cuda`, PyTorch has that chip as its GPU, in child processes too, and launches are sanitized by default.
    """
    model = chip_named(chip)
    if model.architecture < _OLDEST_ARCHITECTURE:
        message = f"Triton kernels cannot run on the {model.name}"
        raise LaunchError(message, limit="chip", hint="the chips that run them are a100, ada, h100, b200 and rtx5090")
    if autotune not in ("all", "first"):
        raise LaunchError(f"`autotune` must be 'all' or 'first', not {autotune!r}", limit="autotune")
    _check_triton()
    from ptxemu.launch.capture.keeping import FaultKeeper
    from ptxemu.triton.autotuning import Tuning
    from ptxemu.triton.driver import Driver

    sanitize = bool(cuda) if sanitize is None else sanitize
    options = Options(sanitize=sanitize, profile=profile, trace=trace, chip=model.name, threads=threads, seed=seed)
    options = options._replace(max_steps=max_steps, capture=None if capture is None else FaultKeeper(capture))
    driver = Driver(options, Tuning(compares=autotune == "all"), is_cuda=cuda)
    with contextlib.ExitStack() as undo:
        if cuda:
            from ptxemu.pytorch import stand_in
            from ptxemu.triton import children

            stand_in.install(undo, model, finds_races=looks_for_races(sanitize))
            folder = None if capture is None else os.path.abspath(capture)
            limits = {"threads": threads, "seed": seed, "max_steps": max_steps}
            children.pass_on(undo, chip=model.name, sanitize=sanitize, autotune=autotune, capture=folder, **limits)
        driver.install(undo)
        return Emulation(driver.results, undo.pop_all())


def _check_triton() -> None:
    try:
        import torch  # noqa: F401
        import triton
    except ImportError as error:
        raise LaunchError(
            f"Triton kernels need PyTorch and the `triton` extra ({error})", hint=how_to_install("triton")
        ) from None
    version = tuple(map(int, triton.__version__.split(".")[:2]))
    known = "ptxemu works with Triton {}.{} to {}.{}".format(*_OLDEST, *_NEWEST)
    if version < _OLDEST:
        raise LaunchError(f"{known}, not {triton.__version__}", hint=how_to_install("triton"))
    if version > _NEWEST:
        warnings.warn(f"{known}; {triton.__version__} has not been tried", stacklevel=3)
    if triton.knobs.runtime.interpret:
        raise LaunchError("Triton's interpreter is on, so no kernel would be compiled", hint="unset TRITON_INTERPRET")


def __dir__() -> list[str]:
    return __all__
