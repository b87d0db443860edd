"""`wmma`: whole matrices are loaded, multiplied and stored. The manual hides the layouts; these are the H100's."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction, unsupported
from ptxemu.isa.tensor import notation, tiles
from ptxemu.isa.tensor.layouts import Layout
from ptxemu.isa.tensor.notation import ON_FRAGMENTS, fragment
from ptxemu.isa.tensor.products import FAMILIES, Family, Product, dimensions
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import S64, U32, Type, Value
from ptxemu.machine.control import rendezvous
from ptxemu.machine.lanes import LANE, Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.memory.rows import read_each, write_each
from ptxemu.machine.warp import Warp
from ptxemu.model.chips import H100, Chip
from ptxemu.model.conduct import Act, Spread
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Address, Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE
from ptxemu.runtime import faults

_WIDEST_ACCESS = 16
_ALL = jit.constant(ALL_LANES, U32)
_NEWER = {"aligned": Since(70, 6.3), "m32n8k16 m8n32k16": Since(70, 6.1), "shared::cta": Since(70, 7.8)}


class MovedMatrix(NamedTuple):
    """Which of A, B, C and D a load or a store moves."""

    name: str
    layout: Layout
    type: PtxType


def _alignment(moved: MovedMatrix, order: str, space: Space) -> int:
    """The widest access that ptxas makes of it, which each row or column must suit. The manual asks for more."""
    bits = moved.type.bits
    if moved.name in "CD":
        # A lane holds pairs of neighbours, which lie along a row unless ptxas has transposed the product.
        pairs_are_adjacent = order == ("col" if moved.layout.shape == (8, 32) else "row")
        return max(4, bits // 8 * (2 if pairs_are_adjacent else 1))
    if bits >= 32:
        return bits // 8
    if bits == 8 and order != ("row" if moved.name == "A" else "col"):
        return 1
    return 16 if space is Space.SHARED else 4  # From shared memory, it is an `ldmatrix`.


def _pieces(
    warp: Warp, p: Address, stride: Lanes | None, stored: Layout, alignment: int, use: Use
) -> Iterator[tuple[Lanes, int]]:
    """The lanes take equal pieces of a row-major matrix, in one or two rounds. Yields their pointers and size."""
    rendezvous.converge(warp)
    rows, columns = stored.shape
    row_bytes = columns * stored.bits // 8
    pitch = row_bytes if stride is None else (stride.to(S64) * stored.bits) >> 3
    is_misaligned = ((p.value.to(S64) | pitch) & (alignment - 1)) != 0
    warp.fault_if(is_misaligned, faults.misaligned_matrix, p.value, pitch, alignment)
    size = min(rows * row_bytes // WARP_SIZE, _WIDEST_ACCESS)
    for start in range(0, rows * row_bytes, WARP_SIZE * size):
        at = (LANE * size + start).to(S64)
        address = p.plus(at // row_bytes * pitch + at % row_bytes)
        yield access.locate(warp, address, size, use, alignment=1, mask=_ALL), size


def load(warp: Warp, moved: MovedMatrix, order: str, p: Address, stride: Lanes | None) -> list[Lanes]:
    layout = moved.layout
    stored, word = layout if order == "row" else layout.transposed(), jit.unsigned(layout.register_bits)
    pieces = _pieces(warp, p, stride, stored, _alignment(moved, order, p.space), Use.LOAD)
    if warp.is_fused and p.value.count == 1 and (stride is None or stride.count == 1):
        parts = [part for pointers, size in pieces for part in _whole_rows(pointers, size, stored, word)]
    else:
        parts = [
            jit.load(read_each(pointers, _ALL, size), word, WARP_SIZE * size // word.size) for pointers, size in pieces
        ]
    return tiles.split(tiles.shuffle(jit.concatenate(parts), layout.bits, stored.places))


def _whole_rows(pointers: Lanes, size: int, stored: Layout, word: Type) -> list[Value]:
    """If the lanes agree on the address and the stride, the pieces of a row lie side by side."""
    row_bytes, starts = stored.shape[1] * stored.bits // 8, jit.Array.of(pointers)
    return [jit.load(starts[lane], word, row_bytes // word.size) for lane in range(0, WARP_SIZE, row_bytes // size)]


def store(warp: Warp, moved: MovedMatrix, order: str, p: Address, r: list[Lanes], stride: Lanes | None) -> None:
    layout = moved.layout
    stored = layout if order == "row" else layout.transposed()
    matrix = jit.spill(tiles.shuffle(tiles.joined(r), layout.bits, stored.holders()))
    pieces = list(_pieces(warp, p, stride, stored, _alignment(moved, order, p.space), Use.STORE))
    for index, (pointers, size) in enumerate(pieces):
        write_each(pointers, _ALL, matrix + index * WARP_SIZE * size, size)


def mma(
    warp: Warp,
    product: Product,
    a: list[Lanes],
    b: list[Lanes],
    c: list[Lanes],
    option: str | None = None,
    chip: Chip = H100,
) -> list[Lanes]:
    """A fragment is the same whichever order it was loaded in, so `.row` and `.col` change nothing here."""
    rendezvous.converge(warp)
    return tiles.multiply_fragments(product, chip, option, a, b, c)


def _moved(family: Family, matrix: str, shape: str, type: PtxType) -> MovedMatrix:
    """Its layout is the same in all of the family's products that have this type."""
    name = matrix.upper()
    factor = type if name in "AB" else TYPES[family.factors.split()[0]]
    total = type if name in "CD" else TYPES[family.accumulators.split()[0]]
    return MovedMatrix(name, _product(shape, total, total, factor, factor).fragments[name], type)


def _product(
    shape: str, dtype: PtxType, ctype: PtxType, atype: PtxType = TYPES["f16"], btype: PtxType = TYPES["f16"]
) -> Product:
    return Product("wmma", *dimensions(shape), atype, btype, ctype, dtype)


def _check_load(matrix: str, order: str, type: PtxType) -> str | None:
    needed = "row" if matrix == "a" else "col"
    return f"a matrix of `.{type}` can only be `.{needed}`" if type.bits < 8 and order != needed else None


def _check_mma(product: Product, a_order: str, b_order: str) -> str | None:
    if product.atype.bits < 8 and (a_order, b_order) != ("row", "col"):
        return "this shape is only `.row.col`"
    return None if product.atype is product.btype else "A and B must have one type"


def _declare(meaning: Callable[..., Any], pattern: str, operands: Callable[..., str], **keywords: Any) -> None:
    keywords["newer"] = _NEWER | keywords.get("newer", {})
    instruction(pattern, operands, **keywords)(meaning)
    if keywords["ptx"] < 6.3:
        instruction(pattern.replace(".aligned", ""), operands, removed=Since(ptx=6.3), **keywords)(meaning)


def _load_operands(moved: MovedMatrix) -> str:
    return f"{fragment('r', moved.layout, moved.type)} = [p], stride:s32?"


def _store_operands(moved: MovedMatrix) -> str:
    return f"[p], {fragment('r', moved.layout, moved.type)}, stride:s32?"


def _declare_moves(family: Family, matrices: str, types: str) -> None:
    def moved(matrix: str, shape: str, type: PtxType) -> MovedMatrix:
        return _moved(family, matrix, shape, type)

    pattern = ".matrix.sync.aligned.order.shape{.space}.type"
    common: dict[str, Any] = {
        "order": notation.ORDERS, "shape": family.shapes, "space": "global shared shared::cta", "type": types,
        "derived": {"moved": moved}, **family.since._asdict(),
    }  # fmt: skip
    loads, stores = ON_FRAGMENTS | Act.LOADS, ON_FRAGMENTS | Act.STORES
    _declare(load, f"wmma.load{pattern}", _load_operands, matrix=matrices, check=_check_load, acts=loads, **common)
    if matrices == "c":
        _declare(store, f"wmma.store{pattern}", _store_operands, matrix="d", acts=stores, **common)


for _family in (each for each in FAMILIES if each.opcode == "wmma"):
    _declare_moves(_family, "a b", _family.factors)
    if _family.factors != "bf16":  # Its accumulators are those of f16.
        _declare_moves(_family, "c", _family.accumulators)
    _declare(
        mma,
        f"wmma.mma.sync.aligned.a_order.b_order.shape.dtype{'' if _family.factors == 'f16' else '.atype.btype'}.ctype"
        + notation.options(_family),
        notation.fragments,
        derived={"product": _product},
        check=_check_mma,
        acts=ON_FRAGMENTS | Act.MULTIPLIES,
        spread=Spread.PROBE,
        **notation.choices(_family),
    )

for _type in "f16", "f32":
    unsupported(f"wmma.mma.satfinite.{_type}", "`.satfinite` on a floating-point `wmma.mma`, which PTX 6.5 removed")
