"""Turns the stand-in for `torch.cuda` on, in every thread, and off again."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator

import torch

from ptxemu.base.errors import LaunchError
from ptxemu.base.foreign import replace, wrap
from ptxemu.model.chips import Chip
from ptxemu.pytorch import autocast, compiling, cuda_module, generators, internals, streams, tensors
from ptxemu.pytorch.calls import Calls
from ptxemu.pytorch.operators import Operators

_TRIED = (2, 13), (2, 14)


class _StandIn:
    def __init__(self) -> None:
        self.generator = generators.GpuGenerator().manual_seed(torch.initial_seed())
        self.calls = Calls()
        self.operators = Operators(self.generator, self.calls)

    @contextlib.contextmanager
    def in_this_thread(self) -> Iterator[None]:
        internals.set_function_modes([self.calls, *internals.take_function_modes()])
        try:
            with internals.dispatching_to(self.operators), internals.including_key(autocast.KEY):
                yield
        finally:
            internals.set_function_modes([each for each in internals.take_function_modes() if each is not self.calls])

    def retire(self) -> None:
        """Threads that outlive it, as those of a pool do, still have its modes."""
        self.calls.is_retired = self.operators.is_retired = True

    def start_thread(self, start: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        """PyTorch keeps its modes by thread."""
        run = thread.run

        def run_with_gpu() -> None:
            del thread.run
            with self.in_this_thread():
                run()

        thread.run = run_with_gpu  # type: ignore[method-assign]
        start(thread)


_active: list[_StandIn] = []


def install(undo: contextlib.ExitStack, chip: Chip, *, finds_races: bool) -> None:
    """Inside another, it changes only the chip and the checks."""
    if not _active:
        _check_release()
        _active.append(stand_in := _StandIn())
        undo.callback(_active.clear)
        undo.callback(stand_in.retire)
        undo.callback(streams.synchronize)
        compiling.install(undo)
        autocast.install(undo)
        tensors.install(undo)
        wrap(undo, threading.Thread, "start", stand_in.start_thread)
        undo.enter_context(stand_in.in_this_thread())
    cuda_module.install(undo, chip, _active[0].generator)
    replace(undo, _active[0].operators, "finds_races", finds_races)


def _check_release() -> None:
    version = tuple(map(int, torch.__version__.split(".")[:2]))
    known = "ptxemu stands in for the GPU of PyTorch {}.{} and {}.{}".format(*_TRIED[0], *_TRIED[-1])
    if not hasattr(torch.overrides, "redispatch_function"):
        raise LaunchError(f"{known}, not {torch.__version__}", hint="upgrade PyTorch; its CPU build is enough")
    if version not in _TRIED:
        warnings.warn(f"{known}; {torch.__version__} has not been tried", stacklevel=4)
