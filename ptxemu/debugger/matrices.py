"""Puts the fragments in a warp's registers back together as the matrices that they hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.debugger.warps import WarpView, register_bytes
from ptxemu.isa.dtypes import from_fields
from ptxemu.isa.tensor.layouts import Layout
from ptxemu.isa.tensor.matrix_moves import MovedRows
from ptxemu.isa.tensor.products import Product
from ptxemu.isa.tensor.wmma import MovedMatrix
from ptxemu.isa.types import TYPES, PtxType, bits_below
from ptxemu.model.conduct import Act
from ptxemu.model.program import Instruction, Operand, Program, Register, Style
from ptxemu.model.state import WARP_SIZE, Block, WarpState
from ptxemu.observers.registers import element_of


class HeldMatrix(NamedTuple):
    """A matrix that an instruction reads or writes, and the registers that hold it."""

    name: str
    layout: Layout
    type: PtxType
    operands: Sequence[Operand]
    instruction: Instruction
    is_result: bool


def fragments_of(instruction: Instruction) -> list[HeldMatrix]:
    form, constants = instruction.form, dict(instruction.form.constants)
    found = []
    for binding in dict.fromkeys(form.inputs + form.outputs):
        name, operands = binding.name.upper(), [instruction.operands[index] for index in binding.operands]
        product, moved = constants.get("product"), constants.get("moved")
        if binding.style not in (Style.LIST, Style.INDEXABLE):
            continue
        if isinstance(product, Product):
            if name not in product.fragments:
                continue
            layout, type = product.fragments[name], product.type_of(name)
        elif isinstance(moved, MovedMatrix):
            name, layout, type = moved
        elif isinstance(rows := constants.get("moved_rows"), MovedRows):
            # The matrices of an `ldmatrix` go one below the other. It does not say what the elements are.
            name, layout, type = "M", rows.layout, TYPES["f16" if rows.layout.bits == 16 else "b8"]
        else:
            continue
        found.append(HeldMatrix(name, layout, type, operands, instruction, binding in form.outputs))
    return found


def find_fragments(program: Program, pc: int, which: str | Register | None) -> list[HeldMatrix]:
    """One operand by its letter or by one of its registers, or else all that the next product reads.

    D is taken from the last product above `pc`, and the other letters from the next one at or below it.
    """
    pcs = program.function_at(pc).pcs
    ahead, behind = range(pc, pcs.stop), range(pc - 1, pcs.start - 1, -1)
    order = [*behind, *ahead] if which == "D" else [*ahead, *behind]
    # A product knows more about a register than the move that loaded it does.
    for products_only in True, False:
        for instruction in map(program.instructions.__getitem__, order):
            if products_only != (Act.MULTIPLIES in instruction.form.acts):
                continue
            fragments = fragments_of(instruction)
            if isinstance(which, Register):
                chosen = [each for each in fragments if which in (operand.register for operand in each.operands)][:1]
            elif which:
                chosen = [each for each in fragments if each.name == which]
            else:
                chosen = [each for each in fragments if each.name != "D" or Act.ASYNC in instruction.form.acts]
            if chosen:
                return chosen
    what = f"`{which.name}`" if isinstance(which, Register) else f"a matrix {which or ''}".strip()
    raise LaunchError(f"no Tensor Core instruction of this function has {what} among its registers")


def collect(warp: WarpView, frame: int, fragment: HeldMatrix, type: PtxType | None = None) -> NDArray[Any]:
    layout, type = fragment.layout, element_of(type or fragment.type)
    if type.bits != layout.bits and not bits_below(type, layout.bits):
        raise LaunchError(f"the elements of {fragment.name} are {layout.bits} bits wide, so they are not `.{type}`")
    word = np.dtype(f"u{layout.register_bits // 8}")

    def words(frame: int, operand: Operand) -> NDArray[Any]:
        if operand.register:
            return np.frombuffer(register_bytes(frame, operand.register), word)
        return np.full(WARP_SIZE, operand.number % (1 << layout.register_bits), word)

    frames = [frame] if layout.threads == WARP_SIZE else _warpgroup_frames(warp, frame, layout.threads // WARP_SIZE)
    held = np.vstack([np.column_stack([words(each, operand) for operand in fragment.operands]) for each in frames])
    fields = (held[..., None] >> np.arange(0, layout.register_bits, layout.bits, dtype=word)) & ((1 << layout.bits) - 1)
    return from_fields(layout.collect(fields), type, layout.bits)


def _warpgroup_frames(warp: WarpView, frame: int, count: int) -> list[int]:
    first, function_at = warp.state.index // count * count, warp.execution.program.function_at
    if first + count > warp.execution.plan.warps_per_block:
        raise LaunchError("this warp is not part of a whole warpgroup")
    members = [
        WarpState.host(Block.host(warp.state.block).warps + (first + at) * WarpState.SIZE) for at in range(count)
    ]
    if frame == warp.state.kernel_frame:
        return [member.kernel_frame for member in members]
    if any(not member.live or function_at(member.pc) is not function_at(warp.state.pc) for member in members):
        raise LaunchError("the other warps of the warpgroup are not in this function now")
    return [member.frame for member in members]
