"""The bits that a constant has at a type."""

import numpy as np

from ptxemu.base.errors import AssemblyError
from ptxemu.isa.types import PtxType
from ptxemu.syntax import nodes


def literal_bits(literal: nodes.Integer | nodes.Float, type: PtxType) -> int:
    if type.count > 1 or (type.is_float and type.name not in ("f32", "f64")):
        hint = f"put its bits in a register first, with `mov.b{type.bits}`"
        raise AssemblyError(f"a `.{type}` operand cannot be a constant", literal.at, hint=hint)
    if isinstance(literal, nodes.Integer):
        if type.is_float:
            hint = f"write `{literal.value}.0`"
            raise AssemblyError(f"an integer constant cannot be a `.{type}` operand", literal.at, hint=hint)
        return int(literal.value != 0) if type.kind == "pred" else literal.value & ((1 << min(type.bits, 64)) - 1)
    if type.kind not in "fb" or type.bits not in (32, 64):
        raise AssemblyError(f"a floating-point constant cannot be a `.{type}` operand", literal.at)
    # ptxas narrows a double, but does not widen a `0f` constant: it keeps its bits.
    return _as_single(literal.bits) if literal.width > type.bits else literal.bits


def _as_single(double_bits: int) -> int:
    with np.errstate(all="ignore"):
        return int(np.array(double_bits, np.uint64).view(np.float64).astype(np.float32).view(np.uint32))
