"""What tensors and storages say of their device, and how they are saved."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from ptxemu.base.foreign import replace, wrap
from ptxemu.pytorch import internals, places, streams
from ptxemu.pytorch.compiling import untraced
from ptxemu.pytorch.ledgers import ledger_of
from ptxemu.pytorch.places import (
    GPU,
    GPU_ALIAS,
    check_ordinal,
    holder_of,
    is_on_gpu,
    is_standing_in,
    put_on_gpu,
    residence_of,
)
from ptxemu.pytorch.stream_races import note_read_by_host

_Original = Callable[..., Any]
# PyTorch asks its own formats, from 10 upwards, only after this one.
_FORMAT_PRIORITY = 5


def install(undo: contextlib.ExitStack) -> None:
    for name, answer in _ANSWERS.items():
        replace(undo, torch.Tensor, name, _property(getattr(internals.TensorBase, name), answer))
    for method in get_device, numpy, is_pinned, pin_memory, type_:
        wrap(undo, torch.Tensor, method.__name__.rstrip("_"), untraced(method))
    for name in "tolist", "__repr__":
        wrap(undo, torch.Tensor, name, untraced(_read_by_host))
    for module in torch, torch.utils.dlpack:
        wrap(undo, module, "from_dlpack", _from_dlpack)
    replace(undo, torch.Tensor, "record_stream", record_stream)

    replace(undo, torch.UntypedStorage, "device", property(_storage_device))
    for wrapper in _storage_clone, _storage_cpu, _storage_cuda, _storage_to:
        wrap(undo, torch.UntypedStorage, wrapper.__name__.removeprefix("_storage_"), wrapper)

    torch.serialization.register_package(_FORMAT_PRIORITY, _saved_location, _restored)
    undo.callback(internals.storage_formats.remove, (_FORMAT_PRIORITY, _saved_location, _restored))


_ANSWERS = {"device": (GPU, GPU_ALIAS), "is_cuda": (True, False), "is_cpu": (False, True)}
"""For a tensor on the GPU: to the user, and to the parts of PyTorch that must take it for a CPU's."""


def _property(original: Any, answers: tuple[object, object]) -> property:
    def get(tensor: Any) -> Any:
        if not is_on_gpu(tensor):
            return original.__get__(tensor)
        # The compiler also runs the user's own operators on tensors with no memory.
        return answers[not (is_standing_in() or isinstance(tensor, internals.TRACERS))]

    return property(get)


def get_device(original: _Original, tensor: Any) -> Any:
    return GPU.index if tensor.is_cuda else original(tensor)


def numpy(original: _Original, tensor: Any, *, force: bool = False) -> Any:
    if tensor.is_cuda and not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy it to the host")
    tensor = tensor.cpu() if tensor.is_cuda else tensor
    note_read_by_host("numpy", tensor)  # What is done with the array cannot be seen.
    return original(tensor, force=force)


def _read_by_host(original: _Original, tensor: Any, **options: Any) -> Any:
    if tensor.is_cuda:
        streams.current_stream().synchronize()
    note_read_by_host(original.__name__.strip("_"), tensor)
    return original(tensor, **options)


def is_pinned(original: _Original, tensor: Any, device: Any = None) -> bool:
    return places.is_pinned(tensor)


def pin_memory(original: _Original, tensor: Any, device: Any = None) -> Any:
    if tensor.is_cuda:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    if not places.is_pinned(tensor):
        places.pin(tensor := tensor.clone())
    return tensor


def type_(original: _Original, tensor: Any, dtype: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    """The old types, such as `torch.cuda.FloatTensor`, name a device too."""
    if dtype is None:
        return original(tensor).replace("torch.", "torch.cuda.") if tensor.is_cuda else original(tensor)
    if isinstance(dtype, torch.dtype):
        return original(tensor, dtype, non_blocking, **options)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    moved = tensor.cuda() if ".cuda." in name else tensor.cpu()
    return moved.to(original(torch.zeros(0, device="cpu"), name.replace(".cuda.", ".")).dtype)


def record_stream(tensor: Any, stream: Any) -> None:
    if not tensor.is_cuda:
        raise NotImplementedError("Could not run 'aten::record_stream' with arguments from the 'CPU' backend")
    ledger_of(holder_of(tensor)).awaited.add(stream.stream_id)


def _from_dlpack(original: _Original, source: Any, **options: Any) -> Any:
    """A capsule would not carry the mark."""
    if isinstance(source, torch.Tensor) and source.is_cuda:
        return torch.asarray(source.detach(), **options)
    return original(source, **options)


def _storage_device(storage: Any) -> Any:
    return GPU if residence_of(storage) and is_standing_in() else internals.StorageBase.device.__get__(storage)


def _copy_of(storage: Any, *, on_gpu: bool) -> Any:
    copy = torch.UntypedStorage(storage.nbytes())
    if on_gpu:
        put_on_gpu(copy)
    return copy.copy_(storage)


def _storage_clone(original: _Original, storage: Any) -> Any:
    return _copy_of(storage, on_gpu=True) if residence_of(storage) else original(storage)


def _storage_cpu(original: _Original, storage: Any) -> Any:
    return _copy_of(storage, on_gpu=False) if residence_of(storage) else original(storage)


def _storage_cuda(original: _Original, storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
    check_ordinal(torch.device(device or GPU))
    return storage if residence_of(storage) else _copy_of(storage, on_gpu=True)


def _storage_to(original: _Original, storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
    match (device := torch.device(device)).type:
        case "cuda":
            return storage.cuda(device)
        case "cpu":
            return storage.cpu()
    return original(storage, device=device, non_blocking=non_blocking)


def _saved_location(storage: Any) -> str | None:
    return str(GPU) if residence_of(storage.untyped()) else None


def _restored(storage: Any, location: str) -> Any:
    """The storage has just been read, so it is nobody else's."""
    if not location.startswith("cuda"):
        return None
    if torch.device(location).index:
        raise RuntimeError(f"Attempting to deserialize object on {location}, but torch.cuda.device_count() is 1")
    put_on_gpu(storage)
    return storage
