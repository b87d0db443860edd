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
from ptxemu.jit import divide_up
from ptxemu.launch.arguments import AddressOf, Description, Descriptor, flag
from ptxemu.launch.arrays import as_array
from ptxemu.launch.given import Given
from ptxemu.model import tensor_maps
from ptxemu.model.tensor_maps import (
    ATOMS,
    CORNER_BITS,
    ELEMENT_BITS,
    ELEMENTS,
    GRAIN,
    MAX_RANK,
    SWIZZLES,
    MapRecord,
    Rule,
    TensorGeometry,
)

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
        element, _, dims, strides, box, element_strides, swizzle, swizzle_atom, nan_fill, im2col = self.geometry
        text = f"{ELEMENTS[element]} {dims=} {strides=} {box=} {swizzle=} {nan_fill=}"
        if max(element_strides) > 1:
            text += f" {element_strides=}"
        if swizzle_atom != GRAIN:
            text += f" {swizzle_atom=}"
        return f"{text} {im2col=}" if im2col else text


class TensorMap(Descriptor):
    """Describes a tensor to TMA, as the `cuTensorMapEncode` functions do, and fills a parameter of 128 bytes.

    `dims` and `box` count elements, innermost dimension first: the reverse of NumPy's order. `strides` are in bytes,
    for `dims[1:]`. `element`, `dims` and `strides` default to the array's own. `swizzle` is 0, 32, 64 or 128 bytes.
    With `nan_fill`, elements outside the tensor load as NaN and not as zero. `element_strides` has a step for each
    dimension. `swizzle_atom` is how many bytes a swizzle keeps together: 16, 32 or 64.

    `im2col` is a lower and an upper corner, each in the order W, H, D. `box` is then channels and pixels.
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
        element_strides: Sequence[int] | None = None,
        im2col: Sequence[Sequence[int]] | None = None,
        swizzle_atom: int = GRAIN,
    ) -> None:
        if (tensor := as_array(array)) is None:
            raise _error(f"it describes an array, not {type(array).__name__}")
        code = _element_code(tensor, element)
        bits = ELEMENT_BITS[code]
        dims = _own_dims(tensor, bits) if dims is None else _integers("dims", dims)
        if not 1 <= len(dims) <= MAX_RANK:
            raise _error(f"a tensor has 1 to {MAX_RANK} dimensions, not {len(dims)}")
        strides = _own_strides(tensor, dims, bits) if strides is None else _integers("strides", strides)
        box, corners = _integers("box", box), None if im2col is None else _corners(im2col, len(dims))
        steps = (1,) * len(dims) if element_strides is None else _integers("element_strides", element_strides)
        lengths = {"box": (box, 2 if corners else len(dims)), "strides": (strides, len(dims) - 1)}
        for name, (given, wanted) in (lengths | {"element_strides": (steps, len(dims))}).items():
            if len(given) != wanted:
                raise _error(f"a tensor of rank {len(dims)} needs {wanted} in `{name}`, not {len(given)}")
        if not isinstance(swizzle, int | np.integer) or swizzle not in SWIZZLES:
            raise _error(f"the swizzle must be 0, 32, 64 or 128 bytes, not {swizzle!r}")
        if not isinstance(swizzle_atom, int | np.integer) or swizzle_atom not in ATOMS:
            raise _error(f"the swizzle's atom must be 16, 32 or 64 bytes, not {swizzle_atom!r}")
        swizzling, nan_fill = (int(swizzle), int(swizzle_atom)), flag("nan_fill", nan_fill)
        geometry = TensorGeometry(code, bits, dims, strides, box, steps, *swizzling, nan_fill, corners)
        check_geometry(geometry)
        super().__init__(TensorDescription(geometry, _span(tensor)))


def check_geometry(geometry: TensorGeometry) -> None:
    _enforce(tensor_maps.rules(geometry))
    steps = (1, 1) if geometry.corners else (1, *geometry.steps[1:])
    elements = math.prod(divide_up(side, step) for side, step in zip(geometry.box, steps, strict=True))
    if (box_bytes := elements * geometry.element_bits // 8) > _LARGEST_BOX:
        raise _error(f"the box is {box_bytes} bytes, but a multiprocessor has {_LARGEST_BOX} of shared memory")


def encode_map(geometry: TensorGeometry, address: int) -> bytes:
    _enforce(tensor_maps.address_rules(address, geometry.element))
    record, rank = MapRecord.ctype(), len(geometry.dims)
    record.global_address = address
    record.rank, record.elemtype, record.fill_mode = rank - 1, geometry.element, geometry.nan_fill
    record.swizzle_mode = SWIZZLES.index(geometry.swizzle)
    record.swizzle_atomicity = ATOMS.index(geometry.atom)
    record.global_stride[: rank - 1] = geometry.strides
    record.global_dim[:rank] = [dim - 1 for dim in geometry.dims]
    record.box_dim[: len(geometry.box)] = [side - 1 for side in geometry.box]
    record.element_stride[:rank] = [step - 1 for step in geometry.steps]
    if geometry.corners:
        record.is_im2col = True
        record.lower_corner[: rank - 2], record.upper_corner[: rank - 2] = geometry.corners
    return bytes(record).ljust(tensor_maps.SIZE, b"\0")


def decode_map(data: bytes) -> TensorGeometry | None:
    """If these are the very bytes of a tensor map."""
    try:
        record = MapRecord.ctype.from_buffer_copy(data)
        rank, element, is_im2col = record.rank + 1, record.elemtype, record.is_im2col
        dims, box, steps = ([count + 1 for count in getattr(record, name)[:rank]] for name in tensor_maps.COUNTS)
        geometry = TensorGeometry(
            element,
            ELEMENT_BITS[element],
            dims,
            record.global_stride[: rank - 1],
            box[:2] if is_im2col else box,
            steps,
            SWIZZLES[record.swizzle_mode],
            ATOMS[record.swizzle_atomicity],
            bool(record.fill_mode),
            (record.lower_corner[: rank - 2], record.upper_corner[: rank - 2]) if is_im2col else None,
        )
        check_geometry(geometry)
        return geometry if encode_map(geometry, record.global_address) == data else None
    except (ValueError, LookupError, LaunchError):
        return None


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


def _corners(im2col: Any, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if rank not in CORNER_BITS:
        raise _error(f"im2col needs 3 to 5 dimensions, not {rank}")
    corners = [_integers("im2col", each) for each in im2col] if isinstance(im2col, Sequence | np.ndarray) else []
    if [len(each) for each in corners] != [rank - 2] * 2:
        raise _error(f"at rank {rank}, `im2col` is a lower and an upper corner of {rank - 2} each, not {im2col!r}")
    return corners[0], corners[1]


def _element_code(tensor: NDArray[Any], element: str | None) -> int:
    """TMA has no narrow signed or 8-bit floating types: it moves those as unsigned bits."""
    if element is None:
        element = _BY_DTYPE.get(tensor.dtype.name, f"u{8 * tensor.itemsize}")
    if not isinstance(element, str) or element not in ELEMENTS:
        message = f"the element must be one of {', '.join(ELEMENTS)}, not {element!r}"
        raise _error(message, did_you_mean(str(element), ELEMENTS))
    return ELEMENTS.index(element)


def _own_dims(tensor: NDArray[Any], bits: int) -> tuple[int, ...]:
    if bits != 8 * tensor.itemsize:
        sizes = f"{tensor.itemsize} bytes and the map's {bits / 8:g}"
        raise _error(f"the array's elements are {sizes}, so `dims` must be given")
    return tensor.shape[::-1]


def _own_strides(tensor: NDArray[Any], dims: Sequence[int], bits: int) -> tuple[int, ...]:
    """An array of another rank is taken as flat storage for a packed tensor."""
    if tensor.ndim == len(dims) and (tensor.shape[-1] == 1 or tensor.strides[-1] == tensor.itemsize):
        return tensor.strides[-2::-1]
    if not tensor.flags.c_contiguous:
        raise _error(
            "the innermost dimension must be contiguous", "TMA cannot transpose: describe the array as it lies"
        )
    return tuple(elements * bits // 8 for elements in itertools.accumulate(dims[:-1], operator.mul))


def _span(tensor: NDArray[Any]) -> NDArray[Any]:
    """All the memory that a view spans, gaps included, so that its strides still hold after pickling."""
    if tensor.flags.c_contiguous:
        return tensor
    if min(tensor.strides) < 0:
        raise _error("a reversed view cannot be described, since strides are never negative")
    low, high = byte_bounds(tensor)
    first = tensor[(slice(1),) * tensor.ndim].reshape(1).view(np.uint8)
    return as_strided(first, (high - low,), (1,))
