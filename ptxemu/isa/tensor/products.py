"""Every matrix product that an instruction can name, D = A B + C, with the layout of each operand. It emits no code."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxemu.isa.declaration import BLACKWELL, Since
from ptxemu.isa.tensor import layouts
from ptxemu.isa.tensor.layouts import Layout
from ptxemu.isa.types import TYPES, PtxType


class Family(NamedTuple):
    """Products that differ only in the choices listed here, which are separated by spaces."""

    opcode: str
    shapes: str
    factors: str
    accumulators: str
    since: Since
    kind: str = ""


WIDEST_N = 256
INTEGER_WIDTHS = 8, 16, 24, *range(32, WIDEST_N + 1, 16)


def _every_width(k: int, widths: Sequence[int] = range(8, WIDEST_N + 1, 8)) -> str:
    return " ".join(f"m64n{n}k{k}" for n in widths)


_FP8, _BYTES, _NIBBLES = "e4m3 e5m2", "s8 u8", "s4 u4"
_NARROW = f"{_FP8} e3m2 e2m3 e2m1"
_WMMA_SHAPES = "m16n16k16 m32n8k16 m8n32k16"

FAMILIES = [
    Family("mma", "m8n8k4", "f16", "f32 f16", Since(70, 6.4)),
    Family("mma", "m16n8k8", "f16", "f32 f16", Since(75, 6.5)),
    Family("mma", "m16n8k16", "f16", "f32 f16", Since(80, 7.0)),
    Family("mma", "m16n8k8 m16n8k16", "bf16", "f32", Since(80, 7.0)),
    Family("mma", "m16n8k4 m16n8k8", "tf32", "f32", Since(80, 7.0)),
    Family("mma", "m16n8k32", _FP8, "f32", Since(89, 8.4)),
    Family("mma", "m16n8k32", _FP8, "f16", Since(89, 8.7)),
    Family("mma", "m16n8k16", _FP8, "f32 f16", Since(89, 8.7)),
    Family("mma", "m16n8k32", _NARROW, "f32", Since(BLACKWELL, 8.6), "f8f6f4"),
    Family("mma", "m16n8k32", _NARROW, "f16", Since(BLACKWELL, 8.7), "f8f6f4"),
    Family("mma", "m16n8k16", _FP8, "f32 f16", Since(BLACKWELL, 8.7), "f8f6f4"),
    Family("mma", "m16n8k32", _NARROW, "f32", Since("120f", 8.7), "mxf8f6f4"),
    Family("mma", "m16n8k64", "e2m1", "f32", Since("120f", 8.7), "mxf4"),
    Family("mma", "m16n8k64", "e2m1", "f32", Since("120f", 8.7), "mxf4nvf4"),
    Family("mma", "m8n8k4", "f64", "f64", Since(80, 7.0)),
    Family("mma", "m16n8k4 m16n8k8 m16n8k16", "f64", "f64", Since(90, 7.8)),
    Family("mma", "m8n8k16", _BYTES, "s32", Since(75, 6.5)),
    Family("mma", "m16n8k16 m16n8k32", _BYTES, "s32", Since(80, 7.0)),
    Family("mma", "m8n8k32", _NIBBLES, "s32", Since(75, 6.5)),
    Family("mma", "m16n8k32 m16n8k64", _NIBBLES, "s32", Since(80, 7.0)),
    Family("mma", "m8n8k128", "b1", "s32", Since(75, 7.0)),
    Family("mma", "m16n8k128 m16n8k256", "b1", "s32", Since(80, 7.0)),
    Family("mma.sp", "m16n8k16 m16n8k32", "f16", "f32 f16", Since(80, 7.1)),
    Family("mma.sp", "m16n8k16 m16n8k32", "bf16", "f32", Since(80, 7.1)),
    Family("mma.sp", "m16n8k8 m16n8k16", "tf32", "f32", Since(80, 7.1)),
    Family("mma.sp", "m16n8k64", _FP8, "f32", Since(89, 8.4)),
    Family("mma.sp", "m16n8k64", _FP8, "f16", Since("120f", 8.7)),
    Family("mma.sp", "m16n8k64", _NARROW, "f32", Since(BLACKWELL, 8.6), "f8f6f4"),
    Family("mma.sp", "m16n8k64", _NARROW, "f16", Since("120f", 8.7), "f8f6f4"),
    Family("mma.sp", "m16n8k64", _NARROW, "f32", Since("120f", 8.7), "mxf8f6f4"),
    Family("mma.sp", "m16n8k128", "e2m1", "f32", Since("120a 121a", 8.7), "mxf4"),
    Family("mma.sp", "m16n8k128", "e2m1", "f32", Since("120a 121a", 8.7), "mxf4nvf4"),
    Family("mma.sp", "m16n8k32 m16n8k64", _BYTES, "s32", Since(80, 7.1)),
    Family("mma.sp", "m16n8k64 m16n8k128", _NIBBLES, "s32", Since(80, 7.1)),
    Family("wmma", _WMMA_SHAPES, "f16", "f32 f16", Since(70, 6.0)),
    Family("wmma", _WMMA_SHAPES, "bf16", "f32", Since(80, 7.0)),
    Family("wmma", "m16n16k8", "tf32", "f32", Since(80, 7.0)),
    Family("wmma", "m8n8k4", "f64", "f64", Since(80, 7.0)),
    Family("wmma", _WMMA_SHAPES, _BYTES, "s32", Since(72, 6.3)),
    Family("wmma", "m8n8k32", _NIBBLES, "s32", Since(75, 6.3)),
    Family("wmma", "m8n8k128", "b1", "s32", Since(75, 6.3)),
    Family("wgmma", _every_width(16), "f16", "f32 f16", Since("90a", 8.0)),
    Family("wgmma", _every_width(16), "bf16", "f32", Since("90a", 8.0)),
    Family("wgmma", _every_width(8), "tf32", "f32", Since("90a", 8.0)),
    Family("wgmma", _every_width(32), _FP8, "f32 f16", Since("90a", 8.0)),
    Family("wgmma", _every_width(32, INTEGER_WIDTHS), _BYTES, "s32", Since("90a", 8.0)),
    Family("wgmma", _every_width(256, INTEGER_WIDTHS), "b1", "s32", Since("90a", 8.0)),
    Family("wgmma.sp", _every_width(32), "f16", "f32 f16", Since("90a", 8.2)),
    Family("wgmma.sp", _every_width(32), "bf16", "f32", Since("90a", 8.2)),
    Family("wgmma.sp", _every_width(16), "tf32", "f32", Since("90a", 8.2)),
    Family("wgmma.sp", _every_width(64), _FP8, "f32 f16", Since("90a", 8.2)),
    Family("wgmma.sp", _every_width(64, INTEGER_WIDTHS), _BYTES, "s32", Since("90a", 8.2)),
]

SHAPE = re.compile(r"m(\d+)n(\d+)k(\d+)")


def dimensions(shape: str) -> tuple[int, int, int]:
    """m, n and k"""
    m, n, k = map(int, SHAPE.findall(shape)[0])
    return m, n, k


class Scaling(NamedTuple):
    """Each row of A and each column of B has `blocks` scales, which share its stored elements evenly."""

    type: PtxType
    blocks: int


SCALINGS = {
    "mxf8f6f4": [Scaling(TYPES["ue8m0"], 1)],
    "mxf4": [Scaling(TYPES["ue8m0"], 2)],
    "mxf4nvf4": [Scaling(TYPES["ue4m3"], 4), Scaling(TYPES["ue8m0"], 2), Scaling(TYPES["ue8m0"], 4)],
}
"""What each kind with block scales allows."""


@dataclass(frozen=True)
class Product:
    """A is m x k, B is k x n, and C and D are m x n. Only in the f16 m8n8k4 do the orders change a layout."""

    opcode: str
    m: int
    n: int
    k: int
    atype: PtxType
    btype: PtxType
    ctype: PtxType
    dtype: PtxType
    a_order: str = "row"
    b_order: str = "col"
    scaling: Scaling | None = None

    @property
    def shape(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"

    @property
    def name(self) -> str:
        orders = f".{self.a_order}.{self.b_order}" if self.batch > 1 else ""
        types = f"{self.dtype}.{self.atype}.{self.btype}.{self.ctype}"
        if self.scaling:
            types = f"scale_vec::{self.scaling.blocks}X.{types}.{self.scaling.type}"
        return f"{self.opcode}.{self.shape}{orders}.{types}"

    @property
    def is_sparse(self) -> bool:
        return self.opcode.endswith(".sp")

    @property
    def batch(self) -> int:
        """How many independent products the instruction makes. In the layouts they lie one below the other."""
        return 4 if (self.opcode, self.m, self.atype.name) == ("mma", 8, "f16") else 1

    @property
    def stored_k(self) -> int:
        """A sparse A stores half of each row."""
        return self.k // 2 if self.is_sparse else self.k

    @property
    def factor_bits(self) -> int:
        """The room that an element of A or B takes. An e2m1 has a byte to itself, unless a row stores 64."""
        return 8 if self.atype.name == "e2m1" and self.stored_k < 64 else self.atype.bits

    @property
    def a(self) -> Layout:
        return self.fragments["A"]

    @property
    def b(self) -> Layout:
        return self.fragments["B"]

    @property
    def c(self) -> Layout:
        return self.fragments["C"]

    @property
    def d(self) -> Layout:
        return self.fragments["D"]

    @property
    def metadata(self) -> Layout:
        return self.fragments["metadata"]

    @property
    def fragments(self) -> dict[str, Layout]:
        """Of A, B, C, D, the metadata and the scales, as far as registers can hold them: `wgmma` has none of B."""
        return _fragments(self)

    def type_of(self, fragment: str) -> PtxType:
        named = {"A": self.atype, "B": self.btype, "C": self.ctype, "D": self.dtype, "metadata": TYPES["u4"]}
        return self.scaling.type if self.scaling and fragment not in named else named[fragment]


@functools.cache
def _fragments(product: Product) -> dict[str, Layout]:
    n, k, bits = product.n, product.k, product.factor_bits
    m = 16 if product.m == 64 else product.m  # one warp's share of a warpgroup's
    sums = {"C": product.ctype.bits, "D": product.dtype.bits}
    if product.batch > 1:
        a, b = layouts.quad_pair_left_factor(product.a_order), layouts.quad_pair_right_factor(product.b_order)
        return {"A": a, "B": b} | {name: layouts.quad_pair_accumulator(width) for name, width in sums.items()}
    if (m, n) == (8, 32):
        # This is the m32n8 product of the transposes.
        found = {"A": layouts.right_factor(bits, k, m), "B": layouts.left_factor(bits, n, k)}
        found |= {name: layouts.accumulator(width, n, m) for name, width in sums.items()}
        found = {name: layout.transposed() for name, layout in found.items()}
    else:
        found = {"A": layouts.left_factor(bits, m, product.stored_k), "B": layouts.right_factor(bits, k, n)}
        found |= {name: layouts.accumulator(width, m, n) for name, width in sums.items()}
    if product.is_sparse:
        found["metadata"] = layouts.sparse_metadata(bits, k * bits // (64 if bits >= 16 else 32))
    if product.scaling:
        found["SFA"] = layouts.row_scales(product.scaling.blocks)
        found["SFB"] = layouts.column_scales(product.scaling.blocks)
    if product.opcode == "wmma" and product.atype.name == "f16":
        # These fragments keep the 8 registers that they had on Volta, filled with copies.
        found |= {name: found[name].tiled([(0, 0)] * (8 // found[name].registers)) for name in "AB"}
    if product.m == 64:
        return {name: layout.for_warpgroup() for name, layout in found.items() if name != "B"}
    return found


def every_product() -> Iterator[Product]:
    """One for each shape, type of factor and type of accumulator."""
    for family in FAMILIES:
        scalings: Sequence[Scaling | None] = SCALINGS.get(family.kind, (None,))
        for shape in family.shapes.split():
            for factor in map(TYPES.__getitem__, family.factors.split()):
                for total in map(TYPES.__getitem__, family.accumulators.split()):
                    for scaling in scalings:
                        yield Product(family.opcode, *dimensions(shape), factor, factor, total, total, scaling=scaling)
