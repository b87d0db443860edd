"""Puts the fragments in a warp's registers back together as the matrices that they hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.debugger import queued_products
from ptxemu.debugger.warps import WarpView, register_bytes
from ptxemu.isa.dtypes import from_fields
from ptxemu.isa.tensor.layouts import Layout
from ptxemu.isa.tensor.matrix_moves import MovedRows
from ptxemu.isa.tensor.products import Product
from ptxemu.isa.tensor.tcgen05.moves import move_of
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


class ShownMatrix(NamedTuple):
    """`where` says what holds it. It `lacks_products` that are in flight, until the wait that this names."""

    name: str
    pc: int
    where: str
    values: NDArray[Any]
    lacks_products: str | None = None


def shown(warp: WarpView, frame: int, fragment: HeldMatrix, type: PtxType | None = None) -> ShownMatrix:
    names = [each.register.name if each.register else str(each.number) for each in fragment.operands]
    registers = ", ".join(names if len(names) <= 8 else [names[0], "...", names[-1]])
    is_late = Act.ASYNC in fragment.instruction.form.acts and fragment.is_result
    wait = "`wgmma.wait_group`" if is_late and any("product" in what for _, what in warp.in_flight()) else None
    pc = warp.execution.program.instructions.index(fragment.instruction)
    return ShownMatrix(fragment.name, pc, f"in {{{registers}}}", collect(warp, frame, fragment, type), wait)


def in_memory(
    warp: WarpView, pc: int, frame: int, lane: int, which: str | None, type: PtxType | None
) -> list[ShownMatrix]:
    """Of the `tcgen05.mma` that the lane is at, or else of its block's last. D is of the last, if there is one."""
    last = queued_products.last_product(warp)
    queued = last if which == "D" and last else queued_products.product_at(warp, pc, frame, lane) or last
    if not queued:
        raise LaunchError("the block has issued no `tcgen05.mma` for its tensor memory, and this warp is not at one")
    found = []
    for name in which or "ABC":
        values, where = queued_products.matrix_of(warp, queued, name, type)
        is_late = name in "CD" and last is not None and last.in_flight
        wait = "a commit's mbarrier is waited for" if is_late else None
        found.append(ShownMatrix(name, queued.pc, where, values, wait))
    return found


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
        elif move := move_of(form):
            # Its rows are lanes of tensor memory.
            name, layout, type = "T", move.fragment, TYPES["f16" if move.is_packed else "f32"]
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
    states = Block.host(warp.state.block).warps
    members = [WarpState.host(states + index * WarpState.SIZE) for index in range(first, first + count)]
    if frame == warp.state.kernel_frame:
        return [member.kernel_frame for member in members]
    if any(not member.live or function_at(member.pc) is not function_at(warp.state.pc) for member in members):
        raise LaunchError("the other warps of the warpgroup are not in this function now")
    return [member.frame for member in members]
