"""A TMA descriptor, as an argument."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.launch.arguments import AddressOf, Description, Descriptor
from ptxemu.launch.arrays import as_array
from ptxemu.launch.given import Given
from ptxemu.model import tensor_maps
from ptxemu.model.tensor_maps import ELEMENT_SIZES, ELEMENTS, MAX_RANK, SWIZZLES, MapRecord, Rule, TensorGeometry

_LARGEST_BOX = 228 << 10
_BY_DTYPE = {"int32": "s32", "int64": "s64", "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


@dataclass(frozen=True, eq=False)
class TensorDescription(Description):
    """`tensor` is all the memory that the map may reach."""

    size = tensor_maps.SIZE
    alignment = tensor_maps.ALIGNMENT

    geometry: TensorGeometry
    tensor: NDArray[Any]

    def arrays(self) -> Sequence[NDArray[Any]]:
        return [self.tensor]

    def encode(self, address_of: AddressOf, given: Given) -> bytes:
        return encode_map(self.geometry, address_of(self.tensor))

    def __str__(self) -> str:
        element, _, dims, strides, box, swizzle, nan_fill = self.geometry
        return f"{ELEMENTS[element]} {dims=} {strides=} {box=} {swizzle=} {nan_fill=}"


class TensorMap(Descriptor):
    """Describes a tensor to TMA, as `cuTensorMapEncodeTiled` does, and fills a parameter of 128 bytes.

    `dims` and `box` count elements, innermost dimension first: the reverse of NumPy's order. `strides` are in bytes,
    for `dims[1:]`. `element`, `dims` and `strides` default to the array's own. `swizzle` is 0, 32, 64 or 128 bytes.
    With `nan_fill`, elements outside the tensor load as NaN and not as zero.
    """

    def __init__(
        self,
        array: Any,
        *,
        element: str | None = None,
        dims: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        box: Sequence[int],
        swizzle: int = 0,
        nan_fill: bool = False,
    ) -> None:
        if (tensor := as_array(array)) is None:
            raise _error(f"it describes an array, not {type(array).__name__}")
        code = _element_code(tensor, element)
        size = ELEMENT_SIZES[code]
        dims = _own_dims(tensor, size) if dims is None else _integers("dims", dims)
        if not 1 <= len(dims) <= MAX_RANK:
            raise _error(f"a tensor has 1 to {MAX_RANK} dimensions, not {len(dims)}")
        strides = _own_strides(tensor, dims, size) if strides is None else _integers("strides", strides)
        box = _integers("box", box)
        for name, given, wanted in ("box", box, len(dims)), ("strides", strides, len(dims) - 1):
            if len(given) != wanted:
                raise _error(f"a tensor of rank {len(dims)} needs {wanted} in `{name}`, not {len(given)}")
        if not isinstance(swizzle, int | np.integer) or swizzle not in SWIZZLES:
            raise _error(f"the swizzle must be 0, 32, 64 or 128 bytes, not {swizzle!r}")
        geometry = TensorGeometry(code, size, dims, strides, box, int(swizzle), bool(nan_fill))
        check_geometry(geometry)
        super().__init__(TensorDescription(geometry, _span(tensor)))


def check_geometry(geometry: TensorGeometry) -> None:
    _enforce(tensor_maps.rules(geometry))
    if (box_bytes := math.prod(geometry.box) * geometry.element_size) > _LARGEST_BOX:
        raise _error(f"the box is {box_bytes} bytes, but a multiprocessor has {_LARGEST_BOX} of shared memory")


def encode_map(geometry: TensorGeometry, address: int) -> bytes:
    _enforce([tensor_maps.address_rule(address)])
    record, rank = MapRecord.ctype(), len(geometry.dims)
    record.global_address = address
    record.rank, record.elemtype, record.fill_mode = rank - 1, geometry.element, geometry.nan_fill
    record.swizzle_mode = SWIZZLES.index(geometry.swizzle)
    record.global_stride[: rank - 1] = geometry.strides
    record.global_dim[:rank] = [dim - 1 for dim in geometry.dims]
    record.box_dim[:rank] = [side - 1 for side in geometry.box]
    return bytes(record).ljust(tensor_maps.SIZE, b"\0")


def _error(message: str, hint: str | None = None) -> LaunchError:
    return LaunchError(f"tensor map: {message}", hint=hint)


def _enforce(rules: Iterable[Rule]) -> None:
    for rule in rules:
        if rule.broken:
            raise _error(rule.complaint.format(*rule.values))


def _integers(name: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise _error(f"`{name}` must be a sequence of integers, not {values!r}") from None


def _element_code(tensor: NDArray[Any], element: str | None) -> int:
    """TMA has no narrow signed or 8-bit floating types: it moves those as unsigned bits."""
    if element is None:
        element = _BY_DTYPE.get(tensor.dtype.name, f"u{8 * tensor.itemsize}")
    if not isinstance(element, str) or element not in ELEMENTS:
        message = f"the element must be one of {', '.join(ELEMENTS)}, not {element!r}"
        raise _error(message, did_you_mean(str(element), ELEMENTS))
    return ELEMENTS.index(element)


def _own_dims(tensor: NDArray[Any], size: int) -> tuple[int, ...]:
    if size != tensor.itemsize:
        raise _error(f"the array's elements are {tensor.itemsize} bytes and the map's {size}, so `dims` must be given")
    return tensor.shape[::-1]


def _own_strides(tensor: NDArray[Any], dims: Sequence[int], size: int) -> tuple[int, ...]:
    """An array of another rank is taken as flat storage for a packed tensor."""
    if tensor.ndim == len(dims) and (tensor.shape[-1] == 1 or tensor.strides[-1] == tensor.itemsize):
        return tensor.strides[-2::-1]
    if not tensor.flags.c_contiguous:
        raise _error(
            "the innermost dimension must be contiguous", "TMA cannot transpose: describe the array as it lies"
        )
    return tuple(itertools.accumulate(dims[:-1], operator.mul, initial=size))[1:]


def _span(tensor: NDArray[Any]) -> NDArray[Any]:
    """All the memory that a view spans, gaps included, so that its strides still hold after pickling."""
    if tensor.flags.c_contiguous:
        return tensor
    if min(tensor.strides) < 0:
        raise _error("a reversed view cannot be described, since strides are never negative")
    low, high = byte_bounds(tensor)
    first = tensor[(slice(1),) * tensor.ndim].reshape(1).view(np.uint8)
    return as_strided(first, (high - low,), (1,))
