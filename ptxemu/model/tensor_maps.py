"""A tensor map: the 128 bytes that tell TMA how a tensor lies in global memory, and what box to cut from it.

The layout is opaque to PTX, and is not the hardware's. As there, a map can be built by replacing fields of zeros.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ptxemu.jit import S16, S64, U8, U32, U64, Field, Struct, Value

SIZE = 128
ALIGNMENT = 64
MAX_RANK = 5
GRAIN = 16
"""TMA moves this many bytes at a time, and swizzling shuffles pieces of this size."""

_BITS_BY_ELEMENT = {
    "u8": 8, "u16": 16, "u32": 32, "s32": 32, "u64": 64, "s64": 64, "f16": 16, "f32": 32, "f32.ftz": 32, "f64": 64,
    "bf16": 16, "tf32": 32, "tf32.ftz": 32, "b4x16": 4, "b4x16_p64": 4, "b6x16_p32": 6,
}  # fmt: skip
ELEMENTS, ELEMENT_BITS = tuple(_BITS_BY_ELEMENT), tuple(_BITS_BY_ELEMENT.values())
FIRST_FLOAT = ELEMENTS.index("f16")
FIRST_PACKED = ELEMENTS.index("b4x16")
FIRST_PADDED = ELEMENTS.index("b4x16_p64")
PADDED_ROW = 128
"""Of padded elements, 16 take 16 bytes of shared memory, and a row of a box has this many."""
SWIZZLES = (0, 32, 64, 128)
ATOMS = (16, 32, 32, 64)
"""By `swizzle_atomicity`: the bytes that a swizzle keeps together."""
FLIPPING = 2
"""The `swizzle_atomicity` that also swaps pieces of 8 bytes."""
CORNER_BITS = {3: 16, 4: 8, 5: 5}
"""By rank: the width of im2col's corners and offsets."""
NAN_FILL = 0x7FF7
"""What every 16 bits of an element outside the tensor become, if not zero."""


class MapRecord(Struct):
    """The fields are named as in `tensormap.replace`, and those in `COUNTS` hold one less than they mean."""

    global_address = Field(U64)
    global_stride = Field(U64, MAX_RANK)  # the last is never used
    global_dim = Field(U32, MAX_RANK)
    box_dim = Field(U32, MAX_RANK)
    element_stride = Field(U32, MAX_RANK)
    lower_corner = Field(S16, MAX_RANK - 2)
    upper_corner = Field(S16, MAX_RANK - 2)
    rank = Field(U8)  # also one less, but PTX writes it so
    elemtype = Field(U8)  # an index into ELEMENTS
    interleave_layout = Field(U8)
    swizzle_mode = Field(U8)  # an index into SWIZZLES
    swizzle_atomicity = Field(U8)  # an index into ATOMS
    fill_mode = Field(U8)  # 1 for NaN
    is_im2col = Field(U8)


COUNTS = ("global_dim", "box_dim", "element_stride")


class TensorGeometry(NamedTuple):
    """A map's meaning, innermost dimension first. It holds Python integers on the host, and u64 values in a kernel."""

    element: Any
    element_bits: Any
    dims: Sequence[Any]
    strides: Sequence[Any]  # of `dims[1:]`, in bytes
    box: Sequence[Any]  # for im2col, channels and pixels
    steps: Sequence[Any]  # the element strides
    swizzle: Any
    atom: Any
    nan_fill: Any
    corners: tuple[Sequence[Any], Sequence[Any]] | None = None  # the lower and the upper, for im2col

    @property
    def is_blackwells(self) -> Any:
        """Whether it has what an H100 lacks."""
        return (self.element >= FIRST_PACKED) | (self.atom != GRAIN)


class Rule(NamedTuple):
    """`complaint` has a `{}` for each of `values`."""

    broken: Any
    complaint: str
    values: tuple[Any, ...] = ()


def address_rules(address: Any, element: Any) -> Iterator[Rule]:
    past = address % GRAIN
    yield Rule(past != 0, "the tensor must start on a multiple of 16 bytes, not {} past one", (past,))
    is_odd = address % (2 * GRAIN) != 0
    yield Rule((element >= FIRST_PADDED) & is_odd, "a tensor of padded elements must start on a multiple of 32 bytes")


def rules(geometry: TensorGeometry) -> Iterator[Rule]:
    """What the driver demands of a map. Those that a kernel makes or changes are held to the same when used.

    The driver would encode a dimension of up to 2^32, but every copy through such a map is an illegal instruction.
    """
    for axis, (dim, step) in enumerate(zip(geometry.dims, geometry.steps, strict=True)):
        yield Rule((dim < 1) | (dim > (1 << 31)), f"dims[{axis}] must be 1 to 2^31, not {{}}", (dim,))
        yield Rule((step < 1) | (step > 8), "element strides are 1 to 8, not {}", (step,))
    for axis, side in enumerate(geometry.box):
        most = 1024 if geometry.corners and axis else 256
        yield Rule((side < 1) | (side > most), f"box[{axis}] must be 1 to {most}, not {{}}", (side,))
    for axis, stride in enumerate(geometry.strides):
        broken = (stride % GRAIN != 0) | ((stride >> 40) != 0)
        yield Rule(broken, f"strides[{axis}] must be a multiple of 16 bytes from 0 to below 2^40, not {{}}", (stride,))
    yield from _rules_of_packing(geometry)
    row_bits, swizzle, element = geometry.box[0] * geometry.element_bits, geometry.swizzle, geometry.element
    yield Rule(row_bits % (8 * GRAIN) != 0, "a row of the box must be a multiple of 16 bytes, not {}", (row_bits >> 3,))
    complaint = "a row of the box is {} bytes, which is wider than the swizzle of {}"
    yield Rule((swizzle != 0) & (row_bits > 8 * swizzle), complaint, (row_bits >> 3, swizzle))
    yield Rule((geometry.atom != GRAIN) & (swizzle != 128), "only the swizzle of 128 bytes has wider atoms than 16")
    is_not_float = (element < FIRST_FLOAT) | (element >= FIRST_PACKED)
    yield Rule((geometry.nan_fill != 0) & is_not_float, "NaN fill needs floating-point elements")
    if geometry.corners:
        yield from _rules_of_corners(geometry.dims, *geometry.corners)


def _rules_of_packing(geometry: TensorGeometry) -> Iterator[Rule]:
    is_padded, width, side = geometry.element >= FIRST_PADDED, geometry.dims[0], geometry.box[0]
    yield Rule((geometry.element == FIRST_PACKED) & (width % 2 != 0), "dims[0] must be even, not {}", (width,))
    padded = "with padded elements,"
    yield Rule(is_padded & (width % PADDED_ROW != 0), f"{padded} dims[0] is a multiple of 128, not {{}}", (width,))
    yield Rule(is_padded & (side != PADDED_ROW), f"{padded} box[0] is 128, not {{}}", (side,))
    yield Rule(
        is_padded & (geometry.swizzle % 128 != 0), f"{padded} the swizzle is 0 or 128, not {{}}", (geometry.swizzle,)
    )
    for stride in geometry.strides:
        yield Rule(
            is_padded & (stride % (2 * GRAIN) != 0), f"{padded} strides are multiples of 32, not {{}}", (stride,)
        )


def _rules_of_corners(dims: Sequence[Any], lower: Sequence[Any], upper: Sequence[Any]) -> Iterator[Rule]:
    limit = 1 << (CORNER_BITS[len(dims)] - 1)
    for dim, low, high in zip(dims[1:-1], lower, upper, strict=True):
        for corner in low, high:
            complaint = f"at rank {len(dims)}, a corner must be {-limit} to {limit - 1}, not {{}}"
            yield Rule((corner < -limit) | (corner >= limit), complaint, (corner,))
        size = dim.to(S64) if isinstance(dim, Value) else dim
        yield Rule(size + high <= low, "the corners {} and {} leave nothing of a dimension of {}", (low, high, dim))
