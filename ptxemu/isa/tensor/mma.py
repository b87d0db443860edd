"""`mma.sync` and `mma.sp`: D = A B + C, with fragments whose layouts the manual fixes."""

import functools
import operator
from collections.abc import Sequence

from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.tensor import notation, tiles
from ptxemu.isa.tensor.notation import ON_FRAGMENTS
from ptxemu.isa.tensor.products import FAMILIES, SCALINGS, Family, Product, Scaling, dimensions
from ptxemu.isa.tensor.sparsity import invalid_metadata
from ptxemu.isa.types import PtxType
from ptxemu.jit import Value
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.chips import H100, Chip
from ptxemu.model.conduct import Act, Spread
from ptxemu.runtime import faults


def _product(
    shape: str,
    a_order: str,
    b_order: str,
    atype: PtxType,
    btype: PtxType,
    ctype: PtxType,
    dtype: PtxType,
    sparsity: str | None = None,
    kind: str = "",
    scale_vec: str | None = None,
    stype: PtxType | None = None,
) -> Product:
    scaling = None
    if stype:
        scaling = Scaling(stype, int(scale_vec[-2]) if scale_vec else _scalings(kind)[0].blocks)
    opcode = "mma.sp" if sparsity else "mma"
    return Product(opcode, *dimensions(shape), atype, btype, ctype, dtype, a_order, b_order, scaling)


def _scalings(kind: str) -> list[Scaling]:
    return SCALINGS[kind.removeprefix("kind::")]


def _selectors(scaling: Scaling, matrix: str) -> dict[str, range]:
    """The two that choose a matrix's scales from their register, with what each can be."""
    return {f"byte-id-{matrix}": range(0, 4, scaling.blocks), f"thread-id-{matrix}": range(2 if matrix == "a" else 4)}


def _demand(name: str, choices: range) -> str:
    return f"{name} must be {' or '.join(map(str, choices))}"


def _check(
    product: Product,
    selector: int = 0,
    kind: str = "",
    a_choice_literals: Sequence[int | None] = (0, 0),
    b_choice_literals: Sequence[int | None] = (0, 0),
) -> str | Since | None:
    if product.batch > 1:
        return "an f32 C needs an f32 D" if product.ctype.bits > product.dtype.bits else None
    if (product.a_order, product.b_order) != ("row", "col"):
        return "this shape is only `.row.col`"
    if product.ctype is not product.dtype:
        return "C and D must have one type"
    if product.is_sparse and (problem := notation.check_selector(product, selector)):
        return problem
    if not (scaling := product.scaling):
        return None
    if scaling not in _scalings(kind):
        allowed = (f"`.scale_vec::{blocks}X` with `.{type}`" for type, blocks in _scalings(kind))
        return f"`.{kind}` takes {' or '.join(allowed)}"
    selectors = _selectors(scaling, "a") | _selectors(scaling, "b")
    for (name, choices), literal in zip(selectors.items(), [*a_choice_literals, *b_choice_literals], strict=True):
        if literal is not None and literal not in choices:
            return f"{_demand(name, choices)}, not {literal}"
    return Since(ptx=9.1) if (scaling.type.name, scaling.blocks) == ("ue8m0", 4) else None


def mma(
    warp: Warp,
    product: Product,
    a: list[Lanes],
    b: list[Lanes],
    c: list[Lanes],
    metadata: Lanes | None = None,
    selector: int = 0,
    a_scales: Lanes | None = None,
    a_choice: Sequence[Lanes] = (),
    b_scales: Lanes | None = None,
    b_choice: Sequence[Lanes] = (),
    option: str | None = None,
    chip: Chip = H100,
) -> list[Lanes]:
    rendezvous.converge(warp)
    nibbles = None if metadata is None else tiles.metadata_tile(product.metadata, metadata, selector)
    scales = []
    if product.scaling and a_scales is not None and b_scales is not None:
        a_ids = _checked(warp, _selectors(product.scaling, "a"), a_choice)
        b_ids = _checked(warp, _selectors(product.scaling, "b"), b_choice)
        scales.append(tiles.scale_words(product.fragments["SFA"], a_scales, *a_ids))
        scales.append(tiles.scale_words(product.fragments["SFB"].transposed(), b_scales, *b_ids))
    return tiles.multiply_fragments(product, chip, option, a, b, c, nibbles, *scales)


def _checked(warp: Warp, selectors: dict[str, range], values: Sequence[Lanes]) -> list[Value]:
    """Each is one number for the whole warp."""
    for (name, choices), value in zip(selectors.items(), values, strict=True):
        is_invalid = functools.reduce(operator.and_, (value != choice for choice in choices))
        warp.fault_if(is_invalid, faults.invalid_operand, f"{_demand(name, choices)}, not {{}}", value)
        warp.fault_if(value != value[0], faults.invalid_operand, f"{name} must be the same in all lanes")
    return [value[0] for value in values]


def _declare(family: Family) -> None:
    scalings = SCALINGS.get(family.kind, [])
    before, after = ".kind" if family.kind else "", notation.options(family)
    if scalings:
        before += ".block_scale.scale_vec" if len(scalings) > 1 else ".block_scale{.scale_vec}"
        after = ".stype"
    sparsity = ".sparsity" if family.opcode == "mma.sp" else ""
    instruction(
        f"mma{sparsity}.sync.aligned.shape.a_order.b_order{before}.dtype.atype.btype.ctype{after}",
        notation.fragments,
        sparsity="sp sp::ordered_metadata" if isinstance(family.since.sm, int) else "sp::ordered_metadata",
        kind=f"kind::{family.kind}",
        scale_vec=sorted({f"scale_vec::{each.blocks}X" for each in scalings}),
        stype=sorted({each.type.name for each in scalings}),
        derived={"product": _product},
        check=_check,
        acts=ON_FRAGMENTS | Act.MULTIPLIES,
        spread=Spread.PROBE,
        unspecified=invalid_metadata,
        **notation.choices(family),
    )(mma)


for _family in FAMILIES:
    if _family.opcode in ("mma", "mma.sp"):
        _declare(_family)
