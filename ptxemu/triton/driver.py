"""What Triton asks of a GPU's driver."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.runtime import driver as drivers
from triton.runtime.autotuner import Autotuner

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.source import printable
from ptxemu.launch.kernel import Result
from ptxemu.launch.shapes import THREADS_PER_BLOCK
from ptxemu.model.chips import Chip
from ptxemu.model.state import WARP_SIZE
from ptxemu.triton.kernels import CompiledKernel, load_kernel

_REGISTERS_PER_BLOCK = 1 << 16


class Driver:
    """`options` apply to every launch, and `observations` to all but the autotuner's trials."""

    def __init__(
        self, chip: Chip, options: Mapping[str, Any], observations: Mapping[str, Any], results: list[Result]
    ) -> None:
        self._chip, self._options, self._observations, self._results = chip, options, observations, results
        self._in_trial = False
        self.launcher_cls, self.utils = _Launcher, self

    def install(self) -> contextlib.ExitStack:
        """Closing the result undoes it."""
        undo = contextlib.ExitStack()
        # Timings that mean nothing must not be saved where a real GPU would find them.
        for owner, name, value in (drivers, "_active", self), (Autotuner, "check_disk_cache", _tune_without_saving):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        return undo

    def launch(self, kernel: CompiledKernel, grid: Sequence[int], arguments: Sequence[Any]) -> None:
        options = {"chip": self._chip.name, **self._options, **({} if self._in_trial else self._observations)}
        try:
            result = kernel.launch(grid, arguments, options)
        except KernelFault as fault:
            _print(fault.stdout)
            raise
        if not self._in_trial:
            _print(result.stdout)
            self._results.append(result)

    def run_trial(self, launch: Callable[[], None]) -> None:
        self._in_trial = True
        try:
            launch()
        finally:
            self._in_trial = False

    def get_current_device(self) -> int:
        """Triton keeps its compiled kernels by device, so each chip has a number that no real GPU has."""
        return -self._chip.architecture

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self._chip.architecture, WARP_SIZE)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        return {
            "max_shared_mem": self._chip.shared_bytes_per_block,
            "max_num_regs": _REGISTERS_PER_BLOCK,
            "multiprocessor_count": self._chip.multiprocessors,
            "warpSize": WARP_SIZE,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[None, None, int, int, int]:
        """The module, the function, its registers, spills and most threads. The cubin is of no use here.

        With no module, Triton has nothing to unload from whichever driver comes next.
        """
        return None, None, _REGISTERS_PER_BLOCK // THREADS_PER_BLOCK, 0, THREADS_PER_BLOCK

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _try_once

    # The rest is for `triton.testing.do_bench`, which then times the emulator.

    def get_device_interface(self) -> Any:
        return SimpleNamespace(Event=_Event, synchronize=lambda: None)

    def get_empty_cache_for_benchmark(self) -> None:
        """There is no L2 cache to flush."""

    def clear_cache(self, cache: None) -> None:
        """There is no L2 cache to flush."""


class _Launcher:
    """Triton keeps it with the kernel, so it may outlive the driver that made it."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        _stream, _function, _packed_metadata, launch_metadata, on_enter, on_exit, *arguments = rest
        if on_enter:
            on_enter(launch_metadata)
        if x and y and z:
            _active_driver().launch(load_kernel(self._source, self._metadata), (x, y, z), arguments)
        if on_exit:
            on_exit(launch_metadata)


class _Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self._seconds = 0.0

    def record(self) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return 1000 * (end._seconds - self._seconds)


def _active_driver() -> Driver:
    if not isinstance(driver := drivers._active, Driver):  # noqa: SLF001 - `active` would look for a GPU
        raise LaunchError("this kernel was loaded for ptxemu, which is no longer enabled")
    return driver


def _try_once(launch: Callable[[], None], *, quantiles: Sequence[float], **_: Any) -> list[float]:
    """ptxemu models no time. Each configuration runs once, so its faults show; all tie, so the first that fits wins."""
    _active_driver().run_trial(launch)
    return [0.0] * len(quantiles)


def _tune_without_saving(autotuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> bool:
    tune()
    return False


def _print(text: str) -> None:
    if text:
        print(printable(text) if sys.stdout.isatty() else text, end="")
