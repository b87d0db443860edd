"""What the instruction descriptor of a `tcgen05.mma` says. It emits no code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ptxemu.isa.tensor.products import INTEGER_WIDTHS, WIDEST_N, Product, Scaling
from ptxemu.isa.tensor.tcgen05.layouts import AccumulatorLayout
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.runtime.descriptors import IllegalDescriptor


class ProductKind(NamedTuple):
    """`k` is that of a dense product. The types are listed by their numbers in a descriptor."""

    k: int
    factors: dict[int, str]
    sums: dict[int, str]
    scales: dict[int, str] | None = None


_NARROW = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
KINDS = {
    "f16": ProductKind(16, {0: "f16", 1: "bf16"}, {0: "f16", 1: "f32"}),
    "tf32": ProductKind(8, {2: "tf32"}, {1: "f32"}),
    "f8f6f4": ProductKind(32, _NARROW, {0: "f16", 1: "f32"}),
    "i8": ProductKind(32, {0: "u8", 1: "s8"}, {2: "s32"}),
    "mxf8f6f4": ProductKind(32, _NARROW, {}, {1: "ue8m0"}),
    "mxf4": ProductKind(64, {1: "e2m1"}, {}, {1: "ue8m0"}),
    "mxf4nvf4": ProductKind(64, {1: "e2m1"}, {}, {0: "ue4m3", 1: "ue8m0"}),
}

SCALE_COUNTS: dict[str, dict[str | None, int]] = {
    "mxf8f6f4": {None: 1, "scale_vec::1X": 1, "block32": 1},
    "mxf4": {None: 2, "scale_vec::2X": 2, "block32": 2},
    "mxf4nvf4": {"scale_vec::2X": 2, "block32": 2, "scale_vec::4X": 4, "block16": 4},
}
"""How many scales a row has, by the kind and the modifier that says so, if any."""

# The first bit and the width of each field
_COMMON_FIELDS = {
    "sparse": (2, 1), "A's type": (7, 3), "B's type": (10, 3), "negate A": (13, 1), "negate B": (14, 1),
    "transpose A": (15, 1), "transpose B": (16, 1), "N / 8": (17, 6), "M / 16": (24, 5),
}  # fmt: skip
_UNSCALED_FIELDS = {"sparsity selector": (0, 2), "saturate": (3, 1), "D's type": (4, 2), "most shift": (30, 2)}
_SCALED_FIELDS = {"B's first scale": (4, 2), "scales' type": (23, 1), "A's first scale": (29, 2)}


class ProductVariant(NamedTuple):
    """What the instruction itself says. A row of A has `scale_count` scales."""

    kind: str
    block_count: int = 1
    is_sparse: bool = False
    is_stationary: bool = False
    scale_count: int = 0
    a_in_cells: bool = False

    @property
    def fields(self) -> dict[str, tuple[int, int]]:
        fields = _COMMON_FIELDS | (_SCALED_FIELDS if self.scale_count else _UNSCALED_FIELDS)
        return dict(sorted(fields.items(), key=lambda field: field[1]))

    def split(self, descriptor: int) -> dict[str, int]:
        return {name: (descriptor >> first) % (1 << bits) for name, (first, bits) in self.fields.items()}

    @property
    def heights(self) -> Sequence[int]:
        if self.is_stationary:
            return 32, 64, 128
        only_whole = self.scale_count and (self.block_count == 1 or self.is_sparse)
        return [rows * self.block_count for rows in ([128] if only_whole else [64, 128])]

    def widths(self, *, transposes_bytes: bool) -> Sequence[int]:
        if self.is_stationary:
            return (64, 128) if self.is_sparse else (64, 128, 256)
        if self.kind == "i8" and self.block_count == 1 and not transposes_bytes:
            return INTEGER_WIDTHS
        step = (16 if transposes_bytes or self.kind == "i8" else 8) * self.block_count
        return range(step, WIDEST_N + 1, step)


class DescribedProduct(NamedTuple):
    """`product` has the whole shape, which a pair shares. A first scale is a byte of its cell."""

    variant: ProductVariant
    product: Product
    negates: bool = False
    transposes_a: bool = False
    transposes_b: bool = False
    saturates: bool = False
    selector: int = 0
    first_a_scale: int = 0
    first_b_scale: int = 0

    @property
    def accumulator(self) -> AccumulatorLayout:
        variant = self.variant
        folds = variant.is_stationary or (variant.block_count == 2 and not variant.is_sparse)
        return AccumulatorLayout(self.product.m // variant.block_count, self.product.n, folds)

    @property
    def element_bytes(self) -> int:
        """Packed 4-bit elements are moved in pairs."""
        return max(self.product.factor_bits // 8, 1)

    @property
    def is_wide(self) -> bool:
        return self.element_bytes > 1

    def padded_bits(self, type: PtxType) -> int:
        """The width of a factor that has a byte's room in shared memory but takes less, or else 0."""
        return {"e2m1": 4, "e2m3": 6, "e3m2": 6}.get(type.name, 0) if self.product.factor_bits == 8 else 0


def describe(variant: ProductVariant, descriptor: int) -> DescribedProduct:
    """Raises `IllegalDescriptor`."""
    kind, fields = KINDS[variant.kind], variant.split(descriptor)
    known = sum(((1 << bits) - 1) << first for first, bits in variant.fields.values())
    if stray := descriptor & ~known:
        raise IllegalDescriptor(f"sets bit {stray.bit_length() - 1}, which must be 0 on sm_100")
    if fields["sparse"] != variant.is_sparse:
        raise IllegalDescriptor(f"is for a {'sparse' if fields['sparse'] else 'dense'} A, unlike its instruction")

    def type_of(field: str, choices: dict[int, str]) -> PtxType:
        if fields[field] not in choices:
            listed = _one_of([f"{number} ({name})" for number, name in choices.items()])
            raise IllegalDescriptor(f"gives {fields[field]} as {field}, but `.kind::{variant.kind}` takes {listed}")
        return TYPES[choices[fields[field]]]

    atype, btype = type_of("A's type", kind.factors), type_of("B's type", kind.factors)
    dtype = TYPES["f32"] if kind.scales else type_of("D's type", kind.sums)
    scaling = Scaling(type_of("scales' type", kind.scales), variant.scale_count) if kind.scales else None
    shape = 16 * fields["M / 16"], 8 * fields["N / 8"], kind.k * (1 + variant.is_sparse)
    opcode = "tcgen05.sp" if variant.is_sparse else "tcgen05"
    described = DescribedProduct(
        variant,
        Product(opcode, *shape, atype, btype, dtype, dtype, scaling=scaling),
        negates=fields["negate A"] != fields["negate B"],
        transposes_a=bool(fields["transpose A"]),
        transposes_b=bool(fields["transpose B"]),
        saturates=bool(fields.get("saturate")),
        selector=fields.get("sparsity selector", 0) * variant.is_sparse,
        first_a_scale=fields.get("A's first scale", 0),
        first_b_scale=fields.get("B's first scale", 0),
    )
    if why := _complaint(described, negates_either=bool(fields["negate A"] or fields["negate B"])):
        raise IllegalDescriptor(why)
    if atype.bits == 16 and atype is not btype:
        # The manual's text does not say whether a GPU can.
        raise IllegalDescriptor("a `tcgen05.mma` of f16 by bf16", is_unsupported=True)
    return described


def _complaint(described: DescribedProduct, *, negates_either: bool) -> str | None:
    variant, product = described.variant, described.product
    widths = variant.widths(transposes_bytes=described.transposes_b and not described.is_wide)
    if product.m not in variant.heights:
        return f"asks for M = {product.m}, but this instruction takes {_one_of(variant.heights)}"
    if product.n not in widths:
        return f"asks for N = {product.n}, but this product takes {_one_of(widths)}"
    if product.dtype.bits == 16 and "bf16" in (product.atype.name, product.btype.name):
        return "asks for f16 sums of bf16 factors, which need f32"
    if negates_either and not product.atype.is_float:
        return "negates integers, which is only for floats"
    if described.saturates and product.atype.is_float:
        return "asks to saturate floats, which is only for integers"
    if (described.transposes_a or described.transposes_b) and product.factor_bits == 4:
        return f"transposes a factor, which `.kind::{variant.kind}` cannot"
    if described.transposes_a and variant.a_in_cells:
        return "transposes an A that is in tensor memory"
    if described.selector and not described.is_wide:
        return f"gives the sparsity selector {described.selector}, but `.kind::{variant.kind}` takes only 0"
    if scaling := product.scaling:
        if scaling.type.name == "ue4m3" and scaling.blocks != 4:
            return "asks for ue4m3 scales, which need `.block16` or `.scale_vec::4X`"
        for first in described.first_a_scale, described.first_b_scale:
            if first % scaling.blocks:
                return f"starts {scaling.blocks} scales at byte {first}, which is not a multiple of {scaling.blocks}"
    return None


def _one_of(choices: Sequence[object]) -> str:
    words = [str(each) for each in choices]
    words = words if len(words) <= 6 else [*words[:5], "...", words[-1]]
    return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]
