"""Where a tensor is. The mark is on its storage, so views and parameters follow.

Users say `cuda:0`. PyTorch's C++ would look for a driver, so there the GPU is spelt as a CPU with an odd number.
That spelling also passes through `torch.compile`, whose tensors have no memory to mark.
"""

import functools
import os
import threading
from typing import Any

import numpy as np
import torch

from ptxemu.launch.arrays import storage_bounds
from ptxemu.launch.dlpack import shared_array
from ptxemu.pytorch import internals
from ptxemu.runtime.pages import host_bytes
from ptxemu.runtime.unwritten import FollowedBytes

GPU = torch.device("cuda", 0)
GPU_ALIAS = torch.device("cpu", 90)
HOST = torch.device("cpu")
HOST_ALIAS = torch.device("cpu", 0)
"""A plain `cpu` is also what operators call the place of their inputs, wherever that is. This one means the host."""

# PyTorch's allocator for a GPU hands out multiples of this.
_GRAIN = 512


class Interpreter(torch.overrides.TorchFunctionMode):
    """A mode that understands `cuda`."""


def is_standing_in() -> bool:
    """Whether `cuda` would be understood here. It would not inside PyTorch's compiler, which must see the alias."""
    return internals.has_function_mode(Interpreter)


def check_ordinal(device: Any) -> None:
    if getattr(device, "index", None) or (type(device) is int and device > 0):
        raise torch.AcceleratorError("CUDA error: invalid device ordinal")


def alias_of(device: Any) -> Any:
    if type(device) is int:
        device = torch.device("cuda", device)
    elif isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device) and device.type == "cuda":
        if device.index:
            check_ordinal(device)
        return GPU_ALIAS
    return device


def allocated_size(size: int) -> int:
    return size + -size % _GRAIN


class Usage:
    """The bytes of the GPU's tensors."""

    def __init__(self) -> None:
        self.current = self.peak = 0
        self._lock = threading.RLock()

    def change(self, size: int) -> None:
        with self._lock:
            self.current += size
            self.peak = max(self.peak, self.current)


USAGE = Usage()


class Residence:
    """The mark of memory that is the GPU's. It lasts as long as the memory."""

    def __init__(self) -> None:
        self._size, self._usage = 0, USAGE

    def resize(self, size: int) -> None:
        if (rounded := allocated_size(size)) != self._size:
            self._usage.change(rounded - self._size)
            self._size = rounded

    def __del__(self) -> None:
        self._usage.change(-self._size)


def holder_of(tensor: Any) -> Any:
    """What carries its marks: its storage, or the tensor itself if it has none, as when it is sparse."""
    with internals.without_function_modes():
        try:
            return tensor.untyped_storage()
        except NotImplementedError:
            inner = torch.func.debug_unwrap(tensor)
            return tensor if inner is tensor else holder_of(inner)


def residence_of(holder: Any) -> Residence | None:
    return getattr(holder, "residence", None)


def is_on_gpu(tensor: Any) -> bool:
    if hasattr(holder_of(tensor), "residence"):
        return True
    # A subclass with no memory of its own has the device that it was given.
    return type(tensor) is not torch.Tensor and true_device(tensor) == GPU_ALIAS


def true_device(tensor: Any) -> Any:
    with internals.without_function_modes():
        return getattr(tensor, "fake_device", None) or internals.TensorBase.device.__get__(tensor)


def host_address_of(tensor: Any) -> int:
    with internals.without_function_modes():
        return int(internals.TensorBase.data_ptr(tensor))


@functools.cache
def _first_process() -> int:
    """The one that first used the GPU."""
    return os.getpid()


def put_on_gpu(holder: Any) -> None:
    if os.getpid() != _first_process():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess: start it by the method 'spawn'")
    if not hasattr(holder, "residence"):
        holder.residence = Residence()
    if isinstance(holder, torch.UntypedStorage):
        holder.residence.resize(holder.nbytes())


def is_pinned(tensor: Any) -> bool:
    return is_pinned_memory(holder_of(tensor))


def is_pinned_memory(holder: Any) -> bool:
    return hasattr(holder, "is_page_locked")


def pin(tensor: Any) -> None:
    holder_of(tensor).is_page_locked = True


def make_unwritten(tensor: Any) -> None:
    """Its storage gets the pattern of unwritten memory, and launches follow which bytes still hold it."""
    if isinstance(storage := holder_of(tensor), torch.UntypedStorage) and storage.nbytes():
        start, stop = storage_bounds(storage)
        part = FollowedBytes.over(host_bytes(start, stop - start), numpy_type(tensor.dtype))
        storage.followed = part, lambda later: storage_bounds(later) == (start, stop)


@functools.cache
def numpy_type(dtype: Any) -> np.dtype[Any]:
    return shared_array(torch.empty(1, dtype=dtype, device="cpu")).dtype
