"""A tensor map: the 128 bytes that tell TMA how a tensor lies in global memory, and what box to cut from it.

The layout is opaque to PTX, and is not the hardware's. As there, a map can be built by replacing fields of zeros.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ptxemu.jit import U32, U64, Field, Struct

SIZE = 128
ALIGNMENT = 64
MAX_RANK = 5
GRAIN = 16
"""TMA moves this many bytes at a time, and swizzling shuffles pieces of this size."""

ELEMENTS = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16", "tf32", "tf32.ftz")
ELEMENT_SIZES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4)
FIRST_FLOAT = ELEMENTS.index("f16")
SWIZZLES = (0, 32, 64, 128)
NAN_FILL = 0x7FF7
"""What every 16 bits of an element outside the tensor become, if not zero."""


class MapRecord(Struct):
    """The fields are named as in `tensormap.replace`, and those in `COUNTS` hold one less than they mean."""

    global_address = Field(U64)
    global_stride = Field(U64, MAX_RANK)  # the last is never used
    global_dim = Field(U32, MAX_RANK)
    box_dim = Field(U32, MAX_RANK)
    element_stride = Field(U32, MAX_RANK)
    rank = Field(U32)  # also one less, but PTX writes it so
    elemtype = Field(U32)  # an index into ELEMENTS
    interleave_layout = Field(U32)
    swizzle_mode = Field(U32)  # an index into SWIZZLES
    fill_mode = Field(U32)  # 1 for NaN


COUNTS = ("global_dim", "box_dim", "element_stride")


class TensorGeometry(NamedTuple):
    """A map's meaning, innermost dimension first. It holds Python integers on the host, and u64 values in a kernel."""

    element: Any
    element_size: Any
    dims: Sequence[Any]
    strides: Sequence[Any]  # of `dims[1:]`, in bytes
    box: Sequence[Any]
    swizzle: Any
    nan_fill: Any


class Rule(NamedTuple):
    """`complaint` has a `{}` for each of `values`."""

    broken: Any
    complaint: str
    values: tuple[Any, ...] = ()


def address_rule(address: Any) -> Rule:
    return Rule(
        address % GRAIN != 0, "the tensor must start on a multiple of 16 bytes, not {} past one", (address % GRAIN,)
    )


def rules(geometry: TensorGeometry) -> Iterator[Rule]:
    """What `cuTensorMapEncodeTiled` demands. Maps that a kernel makes or changes are held to the same when used.

    The driver would encode a dimension of up to 2^32, but every copy through such a map is an illegal instruction.
    """
    for axis, (dim, side) in enumerate(zip(geometry.dims, geometry.box, strict=True)):
        yield Rule((dim < 1) | (dim > (1 << 31)), f"dims[{axis}] must be 1 to 2^31, not {{}}", (dim,))
        yield Rule((side < 1) | (side > 256), f"box[{axis}] must be 1 to 256, not {{}}", (side,))
    for axis, stride in enumerate(geometry.strides):
        broken = (stride % GRAIN != 0) | ((stride >> 40) != 0)
        yield Rule(broken, f"strides[{axis}] must be a multiple of 16 bytes from 0 to below 2^40, not {{}}", (stride,))
    row, swizzle = geometry.box[0] * geometry.element_size, geometry.swizzle
    yield Rule(row % GRAIN != 0, "a row of the box must be a multiple of 16 bytes, not {}", (row,))
    complaint = "a row of the box is {} bytes, which is wider than the swizzle of {}"
    yield Rule((swizzle != 0) & (row > swizzle), complaint, (row, swizzle))
    yield Rule((geometry.nan_fill != 0) & (geometry.element < FIRST_FLOAT), "NaN fill needs floating-point elements")
