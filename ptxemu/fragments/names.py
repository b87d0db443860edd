"""Finds an instruction's operands from its name, however that is written."""

import itertools
import re
from collections import defaultdict
from typing import NamedTuple

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.fragments.product_names import SCALE_WORDS, product_named
from ptxemu.isa.tensor.layouts import MOVED_MATRIX, Layout, moved_matrices
from ptxemu.isa.tensor.products import FAMILIES, Product, every_product
from ptxemu.isa.tensor.tcgen05.layouts import MOST_MOVED, MOVE_SHAPES, REPEATS, CellMove
from ptxemu.isa.types import TYPES, PtxType

_PRODUCTS = "wgmma", "wmma", "mma"  # In this order, since the longer opcodes have `.mma` as a modifier.
_COUNTS = "x1", "x2", "x4"
_MATRICES = "a", "b", "c", "d"
_PRODUCT_WORDS = {"sp", "ordered", "metadata", "async", "load", "store", "row", "col", "global", "satfinite", "popc"}
_PRODUCT_WORDS |= {"and", "xor", "rn", "rz", "rm", "rp", *_PRODUCTS, *_MATRICES, *TYPES}
_PRODUCT_WORDS |= {"kind", "f8f6f4", "block", "vec", *SCALE_WORDS}
_MOVED_SHAPES = {"ldmatrix": ("m8n8", "m16n16", "m8n16"), "stmatrix": ("m8n8", "m16n8"), "movmatrix": ("m8n8",)}
_MOVE_WORDS = {"trans", "b16", "f16", "bf16", "b8", "s8", "s4", "b8x16", "b6x16", "p32", "b4x16", "p64", *_COUNTS}
_IDLE_WORDS = {"", "sync", "aligned", "shared", "cta"}
_SYNONYMS = {
    "half": "f16", "fp16": "f16", "float16": "f16", "bfloat16": "bf16", "fp8": "e4m3", "float": "f32", "fp32": "f32",
    "float32": "f32", "double": "f64", "fp64": "f64", "float64": "f64", "int4": "s4", "i4": "s4", "int8": "s8",
    "i8": "s8", "uint8": "u8", "int32": "s32", "i32": "s32", "sparse": "sp", "8x8": "m8n8", "fp4": "e2m1",
    "nvf4": "mxf4nvf4", "nvfp4": "mxf4nvf4", "mxfp4": "mxf4",
}  # fmt: skip
_OPERAND_SYNONYMS = {"E": "metadata", "METADATA": "metadata", "SCALE_A": "SFA", "SCALE_B": "SFB"}
_SHAPE = re.compile(r"m?(\d{1,4})[nx](\d{1,4})[kx](\d{1,4})")


class MatrixOperand(NamedTuple):
    layout: Layout
    type: PtxType


class MatrixInstruction(NamedTuple):
    """`operands` are those that registers can hold. `focus` is the one that the name singles out, as `wmma.load.a`."""

    name: str
    operands: dict[str, MatrixOperand]
    product: Product | None = None
    focus: str | None = None

    def operand_named(self, name: str | None) -> str:
        """The key in `operands` for a name in any letter case. The manual calls the metadata `e`."""
        only = next(iter(self.operands)) if len(self.operands) == 1 else None
        wanted = name or self.focus or only
        key = _OPERAND_SYNONYMS.get(str(wanted).upper(), str(wanted).upper())
        if key in self.operands:
            return key
        if key == "B" and self.product:
            raise LaunchError("`wgmma` reads B from shared memory, so no register holds it")
        problem = f"`{self.name}` has no operand `{wanted}`" if wanted else f"which operand of `{self.name}`?"
        raise LaunchError(problem, hint=f"it has {', '.join(self.operands)}")


def instruction_named(text: str) -> MatrixInstruction:
    """From a whole line of PTX, or from as little as `16x8x16 half`."""
    words = _words(text)
    if "tcgen05" in words:
        return _cell_move(words)
    move = next((word for word in words if word in _MOVED_SHAPES), None)
    known = {move, *_MOVE_WORDS, *_MOVED_SHAPES[move]} if move else _PRODUCT_WORDS
    for word in words:
        if word not in known and (move or not _SHAPE.fullmatch(word)):
            hint = did_you_mean(word, [*known, *_MOVED_SHAPES]) or "`ptxemu layout` lists the instructions"
            raise LaunchError(f"no layout is known for `{word[:40]}`", hint=hint)
    return _move(move, words) if move else _product(words)


def catalogue() -> dict[str, list[str]]:
    """The types of factor that each opcode and shape takes. All the widths of `wgmma` stand as one, nN."""
    types = defaultdict[str, list[str]](list)
    for family in FAMILIES:
        for shape in dict.fromkeys(re.sub(r"m64n\d+", "m64nN", family.shapes).split()):
            listed = types[f"{family.opcode}.{shape}"]
            listed += [name for name in family.factors.split() if name not in listed]
    return {name: types[name] for name in sorted(types, key=lambda name: re.sub(r"\d+", _zero_padded, name))}


def _zero_padded(number: re.Match[str]) -> str:
    return number[0].zfill(3)


def _words(text: str) -> list[str]:
    text = re.sub(r"^\s*@\S+", "", text.lower()).replace("m64nnk", "m64n16k")  # The catalogue's N
    if re.search(r"[{\[%;]", text):
        text = re.split(r"[\s{\[%;]", text.strip())[0]
    words = (_SYNONYMS.get(word, word) for word in re.split(r"[\s.,:_-]", text))
    return [_SHAPE.sub(r"m\1n\2k\3", word) for word in words if word not in _IDLE_WORDS]


def _move(opcode: str, words: list[str]) -> MatrixInstruction:
    if opcode == "movmatrix":
        layouts = {"A": MOVED_MATRIX, "D": MOVED_MATRIX.transposed()}
        name, type = "movmatrix.m8n8.trans", "b16"
    else:
        shape = next((word for word in words if word in _MOVED_SHAPES[opcode]), "m8n8")
        count = next((word for word in words if word in _COUNTS), "x1")
        trans, type = "trans" in words or shape.startswith("m16"), "b16" if shape == "m8n8" else "b8"
        has_other_type = shape == "m8n8" and any(word in words for word in ("b8", "s8", "b8x16"))
        if has_other_type or (shape, count) == ("m16n16", "x4") or (shape, trans) == ("m8n16", True):
            raise LaunchError(f"there is no `{'.'.join(words)}`", hint=f"`ptxemu isa {opcode}` lists the forms")
        layouts = {"R": moved_matrices(shape, int(count[1]), trans)}
        name = f"{opcode}.{shape}.{count}{'.trans' * trans}"
    return MatrixInstruction(f"{name}.{type}", {key: MatrixOperand(each, TYPES[type]) for key, each in layouts.items()})


def _cell_move(words: list[str]) -> MatrixInstruction:
    opcode, shape = (next((word for word in words if word in each), None) for each in (("ld", "st"), MOVE_SHAPES))
    if not opcode:
        raise LaunchError("of the `tcgen05` instructions, only `ld` and `st` have a matrix in registers")
    repeats = next((int(word[1:]) for word in words if word in REPEATS), 1)
    packing = next((word for word in words if word in ("pack", "unpack")), None)
    is_known = {*words} <= {"tcgen05", opcode, shape, packing, "16b", "b32", f"x{repeats}"}
    if not shape or not is_known or (move := CellMove(shape, repeats, bool(packing))).registers > MOST_MOVED:
        hint = f"the shapes are {', '.join(MOVE_SHAPES)}, with `.x1`, `.x2` and so on for up to {MOST_MOVED} registers"
        raise LaunchError(f"no layout is known for `{'.'.join(words)[:80]}`", hint=hint)
    name = f"tcgen05.{opcode}.{shape}.x{repeats}{f'.{packing}::16b' * bool(packing)}.b32"
    return MatrixInstruction(name, {"T": MatrixOperand(move.fragment, TYPES["b16" if packing else "b32"])})


def _product(words: list[str]) -> MatrixInstruction:
    named = next((opcode for opcode in _PRODUCTS if opcode in words), None)
    types = [word for word in words if word in TYPES and not word.startswith("ue")]
    rest = [word for word in words if word not in types and word not in _PRODUCTS]
    # PTX puts the accumulator's type first, but people often say `f16.f32`.
    orders = [types, types[::-1]] if len(types) <= 4 else []
    for opcode, order in itertools.product([named] if named else reversed(_PRODUCTS), orders):
        if product := product_named([opcode, *rest, *order]):
            operands = {key: MatrixOperand(each, product.type_of(key)) for key, each in product.fragments.items()}
            focus = next((word.upper() for word in words if word in _MATRICES), None)
            return MatrixInstruction(product.name, operands, product, focus)
    raise LaunchError(f"no Tensor Core instruction is named `{'.'.join(words)[:80]}`", hint=_alternatives(named, words))


def _alternatives(opcode: str | None, words: list[str]) -> str:
    """Those of the same shape or, if there are none, the opcode's shapes."""
    shape = next(filter(_SHAPE.fullmatch, words), None)
    alike = [each for each in every_product() if each.shape == shape]
    if names := dict.fromkeys(f"{each.opcode}.{shape}.{each.atype}" for each in alike):
        return f"with that shape there are {', '.join(names)}"
    if shapes := [name for name in catalogue() if name.rpartition(".")[0] == f"{opcode}{'.sp' * ('sp' in words)}"]:
        return f"the shapes are {', '.join(shapes)}" + ", with N a multiple of 8 up to 256" * (opcode == "wgmma")
    return "name an opcode, a shape and a type, as in `mma.m16n8k16.f16`"
