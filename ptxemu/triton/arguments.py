"""The arguments of a Triton kernel, as the parameters of its PTX."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.launch.arguments import AddressOf, Description
from ptxemu.launch.arrays import lender_of_storage, storage_bounds
from ptxemu.launch.given import Given
from ptxemu.launch.tensor_map import TensorMap
from ptxemu.model.tensor_maps import ELEMENTS, SWIZZLES
from ptxemu.pytorch.places import host_address_of, numpy_type, true_device
from ptxemu.runtime.loans import borrowed
from ptxemu.runtime.pages import host_bytes

NamedValue = tuple[str, Any]

_FLOATS = {"fp16": np.float16, "bf16": np.float32, "fp32": np.float32, "f32": np.float32, "fp64": np.float64}
# Triton compiles a kernel anew for pointers that are multiples of this.
_SPECIALISED_ALIGNMENT = 16


def flatten(signature: Mapping[str, Any], arguments: Sequence[Any], layouts: Iterable[Any]) -> list[NamedValue]:
    """`signature` has Triton's type for each argument. `layouts` are the compiler's, for the descriptors in order."""
    remaining = iter(layouts)
    pairs = zip(signature.items(), arguments, strict=True)
    return [each for (name, type), value in pairs for each in _parameters(str(name), type, value, remaining)]


def named_tensors(arguments: Iterable[NamedValue]) -> Iterator[NamedValue]:
    """Those in tuples too, and those behind descriptors and `triton.reinterpret`."""
    for name, value in arguments:
        if isinstance(value, tuple):
            yield from named_tensors((f"{name}[{index}]", item) for index, item in enumerate(value))
        elif isinstance(value, torch.Tensor):
            yield name, value
        elif hasattr(value, "base") and not isinstance(value, np.ndarray | np.generic):
            yield from named_tensors([(name, value.base)])


def _parameters(name: str, type: Any, value: Any, layouts: Iterator[Any]) -> Iterator[NamedValue]:
    if isinstance(type, tuple):
        for index, (item_type, item) in enumerate(zip(type, value, strict=True)):
            yield from _parameters(f"{name}[{index}]", item_type, item, layouts)
    elif type.startswith("tensordesc"):
        yield from _descriptor(name, value, next(layouts, None))
    elif type.startswith("*"):
        yield name, pointer(name, value)
    elif type in _FLOATS:
        with np.errstate(over="ignore"):
            bits = np.array(value, _FLOATS[type]).tobytes()
        # Triton's own launcher makes a bf16 by dropping the low half of an f32.
        yield name, bits[2:] if type == "bf16" else bits
    elif type != "constexpr":
        yield name, value


def pointer(name: str, value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if hasattr(value, "data_ptr") and not any(named_tensors([(name, value)])):
        return value.data_ptr()
    return TensorPointer(name, value)


def _descriptor(name: str, descriptor: Any, layout: Mapping[str, Any] | None) -> Iterator[NamedValue]:
    base = TensorPointer(name, descriptor.base)
    extents = [(f"{name}.shape[{axis}]", size) for axis, size in enumerate(descriptor.shape)]
    extents += [(f"{name}.strides[{axis}]", stride) for axis, stride in enumerate(descriptor.strides)]
    if layout is None:
        # A chip without TMA gets the fields one by one, and does ordinary loads and stores.
        yield from [(name, base), *extents, (f"{name}.padding", descriptor.padding == "nan")]
        if hasattr(descriptor, "round_f32_to_tf32"):
            yield f"{name}.round_f32_to_tf32", descriptor.round_f32_to_tf32
    else:
        yield name, _tensor_map(base.storage[base.offset :], descriptor, layout)
    yield from extents


def _tensor_map(memory: NDArray[np.uint8], descriptor: Any, layout: Mapping[str, Any]) -> TensorMap:
    element = "tf32" if getattr(descriptor, "round_f32_to_tf32", False) else ELEMENTS[layout["elem_type"]]
    dims, im2col, steps = list(descriptor.shape[::-1]), None, None
    if layout["fp4_padded"]:
        dims[0] *= 2  # Its tensor is of bytes.
    if layout.get("is_im2col"):
        im2col = descriptor.pixel_box_lower_corner[::-1], descriptor.pixel_box_upper_corner[::-1]
        steps = descriptor.element_strides and descriptor.element_strides[::-1]
    return TensorMap(
        memory,
        element=element,
        dims=dims,
        strides=[stride * layout["elem_size"] for stride in descriptor.strides[-2::-1]],
        box=layout["block_size"][::-1],
        swizzle=SWIZZLES[layout["swizzle"]],
        nan_fill=descriptor.padding == "nan",
        element_strides=steps,
        im2col=im2col,
    )


class TensorPointer(Description):
    """The address of a tensor's first element. As on a GPU, a view reaches all the storage that it is a view of."""

    def __init__(self, name: str, tensor: Any) -> None:
        if not (found := list(named_tensors([(name, tensor)]))):
            raise LaunchError(f"`{name}` is a {type(tensor).__name__}, not a PyTorch tensor", parameter=name)
        self.tensor = tensor = found[0][1]
        if (device := true_device(tensor)).type != "cpu":
            raise LaunchError(f"`{name}` is on {device}, not on the CPU", parameter=name)
        storage, first = tensor.untyped_storage(), host_address_of(tensor)
        start, end = storage_bounds(storage)
        if not first:
            start = end = 0
        elif first % _SPECIALISED_ALIGNMENT == 0:
            # Storage borrowed from NumPy may start anywhere, but what Triton took for aligned must stay so.
            start += -start % _SPECIALISED_ALIGNMENT
        contents = host_bytes(start, end - start) if start else np.zeros(0, np.uint8)
        self.storage = borrowed(contents, lender_of_storage(storage))
        self.offset: int = first - start

    def arrays(self) -> Sequence[NDArray[Any]]:
        """The first gives its elements their names."""
        tensor, dtype = self.tensor, numpy_type(self.tensor.dtype)
        if not tensor.numel():
            return [self.storage]
        strides = [stride * dtype.itemsize for stride in tensor.stride()]
        return [np.ndarray(tensor.shape, dtype, self.storage, self.offset, strides), self.storage]

    def encode(self, address_of: AddressOf, given: Given) -> bytes:
        return (address_of(self.storage) + self.offset).to_bytes(self.size, "little")
