"""Triton in: `enable()` makes ptxemu the GPU of `@triton.jit` kernels. It needs the `triton` extra."""

from __future__ import annotations

import contextlib
import os
import warnings
from typing import TYPE_CHECKING, Self

from ptxemu.base.errors import LaunchError
from ptxemu.launch.kernel import Result
from ptxemu.model.chips import chip_named
from ptxemu.observers.sanitizer.options import Checks

if TYPE_CHECKING:
    from ptxemu.observers.trace.request import Trace

__all__ = ["Emulation", "enable"]

# A driver is not part of Triton's public interface, so only releases that were tried are trusted.
_OLDEST, _NEWEST = (3, 6), (3, 9)
_ARCHITECTURES = range(80, 91)
_HOW_TO_INSTALL = 'in the folder of ptxemu\'s source, run `pip install ".[triton]"`'


class Emulation:
    """Made by `enable`. `results` grows by one with each launch. As a `with` block, it undoes `enable` at the end."""

    def __init__(self, results: list[Result], undo: contextlib.ExitStack) -> None:
        self.results, self._undo = results, undo

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()


def enable(
    *,
    chip: str = "h100",
    sanitize: bool | Checks = False,
    profile: bool = False,
    trace: Trace | str | os.PathLike[str] | None = None,
    threads: int | None = None,
    seed: int | None = None,
    max_steps: int | None = None,
) -> Emulation:
    """From now on, Triton compiles for `chip` and runs its kernels on CPU tensors, with these options of a launch."""
    model = chip_named(chip)
    if model.architecture not in _ARCHITECTURES:
        message = f"Triton kernels cannot run on the {model.name}"
        raise LaunchError(message, limit="chip", hint="the chips that run them are a100, ada and h100")
    _check_triton()
    from ptxemu.triton.driver import Driver

    results: list[Result] = []
    options = {"sanitize": sanitize, "threads": threads, "seed": seed, "max_steps": max_steps}
    undo = Driver(model, options, {"profile": profile, "trace": trace}, results).install()
    return Emulation(results, undo)


def _check_triton() -> None:
    try:
        import triton
    except ImportError as error:
        raise LaunchError(f"Triton kernels need the `triton` extra ({error})", hint=_HOW_TO_INSTALL) from None
    version = tuple(map(int, triton.__version__.split(".")[:2]))
    known = "ptxemu works with Triton {}.{} to {}.{}".format(*_OLDEST, *_NEWEST)
    if version < _OLDEST:
        raise LaunchError(f"{known}, not {triton.__version__}", hint=_HOW_TO_INSTALL)
    if version > _NEWEST:
        warnings.warn(f"{known}; {triton.__version__} has not been tried", stacklevel=3)
    if triton.knobs.runtime.interpret:
        raise LaunchError("Triton's interpreter is on, so no kernel would be compiled", hint="unset TRITON_INTERPRET")


def __dir__() -> list[str]:
    return __all__
