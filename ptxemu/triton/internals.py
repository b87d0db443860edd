"""Every private name of Triton's that ptxemu leans on, besides those of a driver. They may move in any release."""

import contextlib
from collections.abc import Callable
from typing import Any

import triton

from ptxemu.base.foreign import Foreign, replace

PRIVATE = Foreign("Triton", triton.__version__)

ACTIVE_DRIVER = PRIVATE.path("triton.runtime:driver._active")
DEFAULT_DRIVER = PRIVATE.path("triton.runtime:driver._default")
FINDS_A_GPU = PRIVATE.path("triton.backends.nvidia.driver.CudaDriver.is_active")
RUN = PRIVATE.path("triton.runtime.jit.JITFunction.run")
LOAD = PRIVATE.path("triton.compiler.compiler.CompiledKernel._init_handles")
RUN_TUNED = PRIVATE.path("triton.runtime.autotuner.Autotuner.run")
TIME_CONFIGURATION = PRIVATE.path("triton.runtime.autotuner.Autotuner._bench")
TUNE_OR_RECALL = PRIVATE.path("triton.runtime.autotuner.Autotuner.check_disk_cache")

_time_configuration = PRIVATE.find(TIME_CONFIGURATION)
_shared_memory_limit = PRIVATE.name("triton.compiler.compiler.max_shared_mem")
_allocation = PRIVATE.name("triton.runtime._allocation")
PRIVATE.path("triton.runtime._allocation._allocator")


def active_driver() -> Any:
    """Its public name would look for a GPU if there is none."""
    return triton.runtime.driver._active


def forget_the_chip() -> None:
    _shared_memory_limit.cache_clear()


def allocate_scratch(size: int, alignment: int) -> Any:
    """By the function that the user gave to `triton.set_allocator`."""
    return _allocation._allocator.get()(size, alignment, 0)


def take_compiled(function: Any) -> dict[int, Any]:
    """What a `@triton.jit` function has compiled, by device. It is left with nothing."""
    compiled = dict(function.device_caches)
    function.device_caches.clear()
    return compiled


def give_compiled(function: Any, compiled: dict[int, Any]) -> None:
    take_compiled(function)
    function.device_caches.update(compiled)


def unload(kernel: Any) -> None:
    """So that it asks no later driver to unload it, and is loaded again before its next launch."""
    kernel.module = kernel._run = None


def configurations_of(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """Those that are left for this launch, after the user's pruning."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return list(tuner.prune_configs(kwargs))


def try_configuration(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Launches it once, between the user's hooks. Returns whether it fits the chip."""

    def once(launch: Callable[[], None], quantiles: Any) -> None:
        launch()

    with contextlib.ExitStack() as undo:
        replace(undo, tuner, "do_bench", once)
        return _time_configuration(tuner, *args, config=config, **kwargs) is None
