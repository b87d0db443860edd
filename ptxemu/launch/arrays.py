"""Arrays as arguments: which host memory they cover, and the device addresses that it gets."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.launch.dlpack import shared_array
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.loans import Lender, borrowed, lender_of
from ptxemu.runtime.pages import host_address
from ptxemu.runtime.unwritten import FollowedBytes

Allocate = Callable[[Allocation, Lender], int]
"""It gives host memory a device address."""


class Pointer:
    """Passes the address of a view's first element, whatever its strides. The kernel may touch all that it spans."""

    def __init__(self, view: Any) -> None:
        if (array := as_array(view)) is None:
            raise LaunchError(f"Pointer takes an array, not {type(view).__name__}")
        self._array = array


def view_of(pointer: Pointer) -> NDArray[Any]:
    return pointer._array  # noqa: SLF001 - a `Pointer` shows its users nothing


def as_array(value: Any) -> NDArray[Any] | None:
    """The same memory as a NumPy array, if the value is an array or a CPU tensor."""
    if isinstance(value, np.ndarray):
        array = value
    elif hasattr(value, "__dlpack__") and not isinstance(value, np.generic):
        array = shared_array(value)
        array = borrowed(array, _lender_of_tensor(value) or lender_of(array))
    else:
        return None
    if array.dtype.hasobject:
        raise LaunchError("an array of Python objects cannot be passed to a kernel")
    if not array.dtype.isnative:
        raise LaunchError("the array is big-endian, and a GPU is not", hint="convert it with `astype`")
    return array


@dataclass(slots=True)
class _Span:
    low: int
    high: int
    writable: bool
    names: list[str]
    arrays: list[NDArray[Any]]


class ArrayPlacer:
    """Told of every array of a launch first, since those that overlap on the host must be one allocation."""

    def __init__(self) -> None:
        self.named: list[tuple[str, NDArray[Any]]] = []
        self._spans: list[_Span] = []
        self._addresses: dict[int, int] = {}

    def include(self, array: NDArray[Any], name: str) -> None:
        self.named.append((name, array))
        low = host_address(array)
        low, high = (low, low + array.nbytes) if array.flags.c_contiguous else byte_bounds(array)
        self._spans.append(_Span(low, high, array.flags.writeable, [name], [array]))

    def place(self, allocate: Allocate) -> None:
        """Allocations take slots in the order of the arguments, so addresses do not depend on the host's."""
        order = {id(span.arrays[0]): index for index, span in reversed(list(enumerate(self._spans)))}
        writable = _merged([span for span in self._spans if span.writable])
        read_only = []
        for span in self._spans:
            if not span.writable:
                # A read-only view of memory that is also passed as writable is just another name for it.
                cover = next((each for each in writable if each.low <= span.low and span.high <= each.high), None)
                if cover:
                    cover.arrays += span.arrays
                else:
                    read_only.append(span)
        for span in sorted(writable + _merged(read_only), key=lambda span: min(order[id(a)] for a in span.arrays)):
            name = " and ".join(dict.fromkeys(span.names[:3]))
            lender = lender_of(max(span.arrays, key=lambda array: array.nbytes))
            size, dtype = span.high - span.low, span.arrays[0].dtype
            base = allocate(Allocation(name, span.low, size, span.writable, span.arrays, dtype), lender)
            self._addresses |= {id(array): base + host_address(array) - span.low for array in span.arrays}

    def address(self, array: NDArray[Any]) -> int:
        return self._addresses[id(array)]


def _merged(spans: list[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for span in sorted(spans, key=lambda span: span.low):
        if merged and span.low < merged[-1].high:
            last = merged[-1]
            last.high = max(last.high, span.high)
            last.names += span.names
            last.arrays += span.arrays
        else:
            merged.append(_Span(span.low, span.high, span.writable, [*span.names], [*span.arrays]))
    return merged


def empty(shape: int | Sequence[int], dtype: DTypeLike = float) -> NDArray[Any]:
    """As `np.empty`, but it holds the pattern of unwritten memory, and the sanitizer knows which parts still do."""
    try:
        like = np.broadcast_to(np.zeros((), dtype), shape)
        if like.dtype.hasobject:
            raise TypeError("a GPU cannot hold Python objects")
        return np.ndarray(like.shape, like.dtype, FollowedBytes.of(like.nbytes, like.dtype))
    except (TypeError, ValueError, MemoryError) as error:
        raise LaunchError(f"cannot make an array of shape {shape!r} and type {dtype!r}: {error}") from None


def lender_of_storage(storage: Any) -> Lender:
    """PyTorch's tensors are views of a storage, which moves if one of them is resized."""
    return Lender(storage, storage_bounds)


def storage_bounds(storage: Any) -> tuple[int, int]:
    """On the host, even while `data_ptr` is wrapped to give a device's addresses."""
    start = inspect.unwrap(type(storage).data_ptr)(storage)
    return start, start + storage.nbytes()


def _lender_of_tensor(tensor: Any) -> Lender | None:
    if hasattr(tensor, "untyped_storage"):
        return lender_of_storage(tensor.untyped_storage())
    if not type(tensor).__weakrefoffset__:
        return None  # Nothing could tell when it dies, so it lasts only as long as its view here.
    return Lender(tensor, lambda each: byte_bounds(shared_array(each)))
