"""`mma.sync` and `mma.sp`: D = A B + C, with fragments whose layouts the manual fixes."""

from ptxemu.isa.declaration import instruction, unsupported
from ptxemu.isa.tensor import notation, tiles
from ptxemu.isa.tensor.notation import ON_FRAGMENTS
from ptxemu.isa.tensor.products import FAMILIES, Product, dimensions
from ptxemu.isa.tensor.sparsity import invalid_metadata
from ptxemu.isa.types import PtxType
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.chips import H100, Chip
from ptxemu.model.conduct import Act, Spread


def _product(
    shape: str,
    a_order: str,
    b_order: str,
    atype: PtxType,
    btype: PtxType,
    ctype: PtxType,
    dtype: PtxType,
    sparsity: str | None = None,
) -> Product:
    return Product("mma.sp" if sparsity else "mma", *dimensions(shape), atype, btype, ctype, dtype, a_order, b_order)


def _check(product: Product, selector: int = 0) -> str | None:
    if product.batch > 1:
        return "an f32 C needs an f32 D" if product.ctype.bits > product.dtype.bits else None
    if (product.a_order, product.b_order) != ("row", "col"):
        return "this shape is only `.row.col`"
    if product.ctype is not product.dtype:
        return "C and D must have one type"
    return notation.check_selector(product, selector) if product.is_sparse else None


def mma(
    warp: Warp,
    product: Product,
    a: list[Lanes],
    b: list[Lanes],
    c: list[Lanes],
    metadata: Lanes | None = None,
    selector: int = 0,
    option: str | None = None,
    chip: Chip = H100,
) -> list[Lanes]:
    rendezvous.converge(warp)
    nibbles = None if metadata is None else tiles.metadata_tile(product.metadata, metadata, selector)
    return tiles.multiply_fragments(product, chip, option, a, b, c, nibbles)


for _family in FAMILIES:
    if _family.opcode in ("mma", "mma.sp"):
        instruction(
            f"mma{'' if _family.opcode == 'mma' else '.sparsity'}.sync.aligned.shape.a_order.b_order"
            f".dtype.atype.btype.ctype{notation.options(_family)}",
            notation.fragments,
            sparsity="sp sp::ordered_metadata",
            derived={"product": _product},
            check=_check,
            acts=ON_FRAGMENTS | Act.MULTIPLIES,
            spread=Spread.PROBE,
            unspecified=invalid_metadata,
            **notation.choices(_family),
        )(mma)

for _word in "kind::f8f6f4", "block_scale":
    unsupported(f"mma.{_word}", f"`mma` with `.{_word}`, of sm_120")
unsupported("tcgen05", "`tcgen05`, the Tensor Core instructions of sm_100a")
