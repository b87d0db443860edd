"""`torch.cuda` and `torch.accelerator`. Each public name is stood in for, works on top of those, or is refused."""

import contextlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from types import ModuleType
from typing import Any, NoReturn

import torch

from ptxemu.base.errors import UnsupportedError
from ptxemu.base.foreign import replace, wrap
from ptxemu.launch.shapes import THREADS_PER_BLOCK
from ptxemu.model.boards import BOARDS, CUDA_VERSION, device_uuid
from ptxemu.model.chips import REGISTERS_PER_MULTIPROCESSOR, SHARED_BYTES_WITHOUT_OPT_IN, Chip
from ptxemu.model.state import WARP_SIZE
from ptxemu.pytorch import internals, streams
from ptxemu.pytorch.generators import GpuGenerator
from ptxemu.pytorch.places import GPU, USAGE, check_ordinal, is_standing_in

# PyTorch's own code for these needs only what is stood in for.
_KEPT = """
    StreamContext is_initialized stream get_device_capability get_device_name is_bf16_supported is_tf32_supported
    get_rng_state get_rng_state_all set_rng_state set_rng_state_all initial_seed manual_seed manual_seed_all seed
    seed_all memory_stats memory_allocated memory_reserved memory_cached max_memory_allocated max_memory_reserved
    max_memory_cached
""".split()  # noqa: SIM905
# There is no cache of memory, no other process and no profiler.
_WITHOUT_EFFECT = "init empty_cache empty_host_cache ipc_collect reset_accumulated_memory_stats".split()  # noqa: SIM905
_MARKERS = "mark range_push range_pop range_start range_end".split()  # noqa: SIM905


@dataclass(frozen=True)
class Properties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    L2_cache_size: int
    memory_bus_width: int
    clock_rate: int
    memory_clock_rate: int
    uuid: uuid.UUID
    shared_memory_per_block: int = SHARED_BYTES_WITHOUT_OPT_IN
    regs_per_multiprocessor: int = REGISTERS_PER_MULTIPROCESSOR
    max_threads_per_block: int = THREADS_PER_BLOCK
    warp_size: int = WARP_SIZE
    is_integrated: int = 0
    is_multi_gpu_board: int = 0

    @property
    def gcnArchName(self) -> str:
        return self.name

    @classmethod
    def of(cls, chip: Chip) -> "Properties":
        board = BOARDS[chip.name]
        return cls(
            board.name,
            *divmod(chip.architecture, 10),
            total_memory=board.memory_bytes,
            multi_processor_count=chip.multiprocessors,
            max_threads_per_multi_processor=chip.warps_per_multiprocessor * WARP_SIZE,
            shared_memory_per_block_optin=chip.shared_bytes_per_block,
            shared_memory_per_multiprocessor=chip.shared_bytes_per_multiprocessor,
            L2_cache_size=board.l2_mebibytes << 20,
            memory_bus_width=board.bus_bits,
            clock_rate=board.kilohertz,
            memory_clock_rate=board.memory_kilohertz,
            uuid=uuid.UUID(bytes=device_uuid(chip)),
        )


class DeviceBlock:
    """`with torch.cuda.device(...)`, which has only one GPU to choose."""

    def __init__(self, device: Any) -> None:
        _select(device)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


def _select(device: Any = None) -> None:
    device = torch.device(device) if isinstance(device, str) else device
    if isinstance(device, torch.device) and device.type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {device}")
    check_ordinal(device)


def install(undo: contextlib.ExitStack, chip: Chip, generator: GpuGenerator) -> None:
    own = _stand_ins(Properties.of(chip)) | {"default_generators": (generator,)}
    generic = {"memory_stats": torch.cuda.memory_stats, "is_available": _has_accelerator}
    for module, stand_ins in (torch.cuda, own), (torch.accelerator, own | generic):
        for name in module.__all__:
            if name in stand_ins:
                _replace_everywhere(undo, module, name, stand_ins[name])
            elif _needs_a_driver(module, name):
                _replace_everywhere(undo, module, name, _refusal(f"{module.__name__}.{name}", getattr(module, name)))
    for name, for_gpu in _CLASSES.items():
        replace(undo, torch, name, _by_device(getattr(torch, name), for_gpu, "cpu" if name == "Generator" else GPU))
    for name in _MARKERS:
        replace(undo, torch.cuda.nvtx, name, lambda *message: 0)
    for name in "start", "stop":
        replace(undo, torch.cuda.profiler, name, lambda: None)
    internals.PRIVATE.replace(undo, internals.HAS_STARTED, True)
    wrap(undo, torch, "get_device_module", lambda original, device=None: original(GPU if device is None else device))
    replace(undo, torch.backends.cudnn, "is_acceptable", lambda tensor: False)  # Only a build for CUDA asks.
    replace(undo, torch.version, "cuda", f"{CUDA_VERSION // 1000}.{CUDA_VERSION % 1000 // 10}")
    replace(undo, torch.backends.cuda, "is_built", lambda: True)


_CLASSES: dict[str, Callable[..., Any]] = {
    "Generator": GpuGenerator,
    "Event": streams.CudaEvent,
    "Stream": streams.CudaStream,
}


def _by_device(original: type, for_gpu: Callable[..., Any], default_device: Any) -> type:
    """A class whose first argument is a device, and that still counts the original's instances as its own."""

    def new(cls: type, *args: Any, **options: Any) -> Any:
        device = args[0] if args else options.get("device")
        if len(args) < 2 and "stream_id" not in options and torch.device(device or default_device).type == "cuda":
            return for_gpu(**{name: value for name, value in options.items() if name != "device"})
        return original(*args, **options) if cls is chooser else original.__new__(cls, *args, **options)

    def has_instance(cls: type, instance: object) -> bool:
        return isinstance(instance, original) if cls is chooser else type.__instancecheck__(cls, instance)

    metaclass = type(f"Any{original.__name__}", (type(original),), {"__instancecheck__": has_instance})
    chooser: type = metaclass(original.__name__, (original,), {"__new__": new, "__module__": "torch"})
    return chooser


def _stand_ins(properties: Properties) -> dict[str, Any]:
    def get_device_properties(device: Any = None) -> Properties:
        _select(device)
        return properties

    def free_and_total(device: Any = None) -> tuple[int, int]:
        return max(properties.total_memory - USAGE.current, 0), properties.total_memory

    return dict.fromkeys(_WITHOUT_EFFECT, lambda *device: None) | {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_arch_list": lambda: [f"sm_{properties.major}{properties.minor}"],
        "get_device_properties": get_device_properties,
        "current_accelerator": lambda check_available=False: torch.device("cuda"),
        **dict.fromkeys(["current_device", "current_device_index", "current_device_idx"], lambda: GPU.index),
        **dict.fromkeys(["set_device", "set_device_index", "set_device_idx"], _select),
        **dict.fromkeys(["device", "device_index"], DeviceBlock),
        "device_of": lambda tensor: DeviceBlock(None),
        "Stream": streams.CudaStream,
        "Event": streams.CudaEvent,
        "current_stream": streams.current_stream,
        "default_stream": streams.default_stream,
        "set_stream": streams.set_stream,
        "synchronize": streams.synchronize,
        "is_current_stream_capturing": lambda: False,
        **dict.fromkeys(["mem_get_info", "get_memory_info"], free_and_total),
        "memory_stats_as_nested_dict": _memory_stats,
        **dict.fromkeys(
            ["reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached"], _reset_peak
        ),
    }


def _has_accelerator() -> bool:
    """PyTorch's compiler asks too, and would go on to look for the streams of a real one."""
    return torch.compiler.is_dynamo_compiling() or is_standing_in()


def _memory_stats(device: Any = None) -> dict[str, Any]:
    """Nothing is cached, so what is reserved is what is allocated."""
    counts = {"all": {"current": USAGE.current, "peak": USAGE.peak}}
    return dict.fromkeys(["allocated_bytes", "active_bytes", "reserved_bytes"], counts)


def _reset_peak(device: Any = None) -> None:
    USAGE.peak = USAGE.current


def _replace_everywhere(undo: contextlib.ExitStack, package: ModuleType, name: str, value: object) -> None:
    """A package's modules import such names from each other."""
    original = getattr(package, name)
    modules = [each for each in vars(package).values() if getattr(each, "__package__", None) == package.__name__]
    for module in package, *modules:
        if getattr(module, name, None) is original:
            replace(undo, module, name, value)


def _needs_a_driver(module: ModuleType, name: str) -> bool:
    value = getattr(module, name)
    is_exception = isinstance(value, type) and issubclass(value, Exception)
    return callable(value) and name not in _KEPT and not is_exception and not name.endswith(("Tensor", "Storage"))


def _refusal(path: str, original: Any) -> Callable[..., NoReturn] | type:
    """A class stays one, since modules name it in annotations and in `isinstance`."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"`{path}`", hint="docs/guides/pytorch.md says what is stood in for")

    return type(original.__name__, (), {"__new__": refuse}) if isinstance(original, type) else wraps(original)(refuse)
