"""What Triton asks of a GPU's driver."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
import triton
from triton.backends.compiler import GPUTarget

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.files import with_number
from ptxemu.base.source import printable
from ptxemu.launch.kernel import Result
from ptxemu.launch.preparation import Options
from ptxemu.launch.shapes import THREADS_PER_BLOCK
from ptxemu.model.boards import BOARDS
from ptxemu.model.chips import REGISTERS_PER_MULTIPROCESSOR, chip_named
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.trace.request import Trace
from ptxemu.pytorch import addresses, compiling, streams
from ptxemu.pytorch.places import GPU, HOST, is_pinned_memory
from ptxemu.triton import internals
from ptxemu.triton.autotuning import Tuning
from ptxemu.triton.internals import PRIVATE
from ptxemu.triton.kernels import CompiledKernel, load_kernel

_REGISTERS = REGISTERS_PER_MULTIPROCESSOR // THREADS_PER_BLOCK

listeners: list[Callable[[Result | None], None]] = []
"""Each hears of every launch, whichever driver made it. One that fails has no result."""


class Driver:
    """With `is_cuda`, PyTorch has a GPU, and kernels may reach only its tensors."""

    def __init__(self, options: Options, tuning: Tuning, *, is_cuda: bool) -> None:
        self._chip, self._options = chip_named(options.chip), options
        self.tuning, self._is_cuda = tuning, is_cuda
        self._compiled_before: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._loaded: WeakSet[Any] = WeakSet()
        self._trials_warnings: list[str] = []
        self._launches_traced = 0
        self.results: list[Result] = []
        self.utils = self

    def install(self, undo: contextlib.ExitStack) -> None:
        if not isinstance(internals.active_driver(), Driver):
            _install_hooks(undo)
        PRIVATE.replace(undo, internals.ACTIVE_DRIVER, self)
        PRIVATE.replace(undo, internals.DEFAULT_DRIVER, self)
        if self._is_cuda:
            PRIVATE.replace(undo, internals.FINDS_A_GPU, staticmethod(lambda: True))
        internals.forget_the_chip()
        undo.callback(self._forget)

    def _forget(self) -> None:
        internals.forget_the_chip()
        self.tuning.forget()
        for function, compiled in self._compiled_before.items():
            internals.give_compiled(function, compiled)
        for kernel in self._loaded:
            internals.unload(kernel)

    def run(self, original: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
        """Triton keeps what it compiles by the device's number, which every chip and a real GPU share."""
        if function not in self._compiled_before:
            self._compiled_before[function] = internals.take_compiled(function)
        exchange = self._exchange()
        args, kwargs = tuple(map(exchange.number, args)), {key: exchange.number(each) for key, each in kwargs.items()}
        with addresses.not_by_the_user():
            return original(function, *args, **kwargs)

    def load(self, original: Callable[[Any], None], compiled: Any) -> None:
        """The handle of the function, which Triton gives back with each launch, is the kernel as ptxemu runs it."""
        is_new = compiled.module is None
        original(compiled)
        if is_new:
            self._loaded.add(compiled)
            compiled.function = load_kernel(compiled)

    def launch(self, kernel: CompiledKernel, grid: Sequence[int], arguments: Sequence[Any]) -> None:
        trial = self.tuning.trial
        options = self._options._replace(profile=False, trace=None) if trial else self._options
        if options.trace is not None:
            self._keep_last_trace(options.trace)
        result = None
        try:
            result = kernel.launch(grid, arguments, options, self._exchange(), is_cuda=self._is_cuda)
        except KernelFault as fault:
            _print(fault.stdout)
            if not (options.capture or listeners):  # pytest has an option of its own for that.
                fault.notes.append("`enable(capture=FOLDER)` keeps this launch for `ptxemu debug`")
            raise
        finally:
            for listener in listeners:
                listener(result)
        if trial:
            self._trials_warnings += result.warnings
            trial(kernel)
        else:
            _print(result.stdout)
            warnings, self._trials_warnings = [*result.warnings, *self._trials_warnings], []
            self.results.append(replace(result, warnings=list(dict.fromkeys(warnings))))

    def _keep_last_trace(self, trace: Trace | str | os.PathLike[str]) -> None:
        """The file that was named holds the latest launch. Each earlier one moves to that name with its number."""
        name = os.fspath(trace.file if isinstance(trace, Trace) else trace)
        if self._launches_traced and name != "-" and os.path.isfile(name) and not os.path.islink(name):
            os.replace(name, with_number(name, self._launches_traced))
        self._launches_traced += 1

    def _exchange(self) -> addresses.Exchange:
        return addresses.Exchange(lambda storage: not self._is_cuda or is_pinned_memory(storage))

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        return _launch

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        """There is only one."""

    def get_current_stream(self, device: int | None = None) -> int:
        return streams.current_stream().cuda_stream

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self._chip.architecture, WARP_SIZE)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(self._chip.architecture, 10)

    def get_active_torch_device(self) -> Any:
        return GPU if self._is_cuda else HOST

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        board = BOARDS[self._chip.name]
        return {
            "max_shared_mem": self._chip.shared_bytes_per_block,
            "max_num_regs": REGISTERS_PER_MULTIPROCESSOR,
            "multiprocessor_count": self._chip.multiprocessors,
            "warpSize": WARP_SIZE,
            "sm_clock_rate": board.kilohertz,
            "mem_clock_rate": board.memory_kilohertz,
            "mem_bus_width": board.bus_bits,
        }

    def cuOccupancyMaxActiveClusters(self, function: Any, shared: int, blocks: int) -> int:
        return self._chip.resident_blocks(WARP_SIZE, _REGISTERS, shared, blocks) // blocks

    def set_printf_fifo_size(self, size: int) -> None:
        """Nothing that a kernel prints is dropped."""

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[str, None, int, int, int]:
        """The module, the function, its registers, spills and most threads. The cubin is of no use here."""
        return name, None, _REGISTERS, 0, THREADS_PER_BLOCK

    def unload_module(self, module: str) -> None:
        """Its handle holds all that was loaded."""

    def get_benchmarker(self) -> Callable[..., Any]:
        return triton.testing.do_bench  # type: ignore[no-any-return]

    # The rest is for `triton.testing.do_bench`, which then times the emulator.

    def get_device_interface(self) -> Any:
        if self._is_cuda:
            return torch.cuda
        return SimpleNamespace(Event=streams.CudaEvent, synchronize=streams.synchronize)

    def get_empty_cache_for_benchmark(self) -> None:
        """There is no L2 cache to flush."""

    def clear_cache(self, cache: None) -> None:
        """There is no L2 cache to flush."""


def _install_hooks(undo: contextlib.ExitStack) -> None:
    """They serve whichever of ptxemu's drivers is the active one."""
    addresses.install(undo)
    compiling.admit_kernels(undo)
    hooks: dict[str, Callable[..., Any]] = {
        internals.RUN: lambda *args, **kwargs: _active().run(*args, **kwargs),
        internals.LOAD: lambda *args: _active().load(*args),
        internals.RUN_TUNED: lambda *args, **kwargs: _active().tuning.run(*args, **kwargs),
        internals.TIME_CONFIGURATION: lambda *args, **kwargs: _active().tuning.time(*args, **kwargs),
        # Timings that mean nothing must not be saved where a real GPU would find them.
        internals.TUNE_OR_RECALL: lambda original, tuner, key, configs, tune: bool(tune()),
    }
    for path, hook in hooks.items():
        PRIVATE.wrap(undo, path, compiling.untraced(hook))


@compiling.untraced
def _launch(x: int, y: int, z: int, stream: int, kernel: CompiledKernel, *rest: Any) -> None:
    _packed_metadata, launch_metadata, on_enter, on_exit, *arguments = rest
    if on_enter:
        on_enter(launch_metadata)
    if x and y and z:
        _active().launch(kernel, (x, y, z), arguments)
    if on_exit:
        on_exit(launch_metadata)


def _active() -> Driver:
    if not isinstance(driver := internals.active_driver(), Driver):
        raise LaunchError("this kernel was loaded for ptxemu, which is no longer enabled")
    return driver


def _print(text: str) -> None:
    if text:
        print(printable(text) if sys.stdout.isatty() else text, end="")
