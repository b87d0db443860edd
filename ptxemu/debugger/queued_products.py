"""The operands of a `tcgen05.mma`, read from shared and tensor memory as matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.debugger.tensor_memory import cells_of
from ptxemu.debugger.warps import WarpView, register_bytes
from ptxemu.isa.dtypes import dtype_of
from ptxemu.isa.tensor.tcgen05.elements import ElementPlace, PlacedProduct, variant_of
from ptxemu.isa.tensor.tcgen05.instruction_descriptors import describe
from ptxemu.isa.types import TYPES, PtxType
from ptxemu.jit import Host
from ptxemu.model.state import Block
from ptxemu.model.tensor_memory import (
    CELL_BYTES,
    WORK_QUEUE_LENGTH,
    TensorUnit,
    TensorWork,
)
from ptxemu.observers.registers import element_of
from ptxemu.runtime.descriptors import IllegalDescriptor
from ptxemu.runtime.pages import Bytes, host_bytes
from ptxemu.runtime.tensor_faults import allocated_columns


class QueuedProduct(NamedTuple):
    """A product of the `blocks`. It is `in_flight` if it has been issued, and has not landed."""

    placed: PlacedProduct
    pc: int
    blocks: list[Host[Block]]
    in_flight: bool


def product_at(warp: WarpView, pc: int, frame: int, lane: int) -> QueuedProduct | None:
    """The one that a lane is about to issue."""
    instruction = warp.execution.program.instructions[pc]
    if not (variant := variant_of(instruction.form)):
        return None
    values = {}
    for binding in instruction.form.inputs:
        if binding.name in (*PlacedProduct._fields, "description"):
            operand, kind = instruction.operands[binding.operands[0]], instruction.form.kinds[binding.operands[0]]
            register = operand.register
            held = np.frombuffer(register_bytes(frame, register), f"u{register.type.size}")[lane] if register else 0
            values[binding.name] = (int(held) + operand.number) % (1 << kind.type.bits)
    try:
        described = describe(variant, values.pop("description"))
    except IllegalDescriptor as error:
        problem = f"ptxemu cannot run {error}" if error.is_unsupported else f"its instruction descriptor {error}"
        raise LaunchError(f"the `tcgen05.mma` here has no matrices: {problem}") from None
    return QueuedProduct(PlacedProduct(described, **values), pc, _group(warp, variant.block_count), False)


def last_product(warp: WarpView) -> QueuedProduct | None:
    """The last that any thread has issued for the warp's block, since that allocated tensor memory."""
    block, program = Block.host(warp.state.block), warp.execution.program
    variant = next(filter(None, (variant_of(each.form) for each in program.instructions)), None)
    if not variant or not allocated_columns(block):
        return None
    blocks = _group(warp, variant.block_count)
    unit = TensorUnit.host(blocks[0].tensor_unit)
    for number in reversed(range(max(unit.issued_before, unit.issued - WORK_QUEUE_LENGTH), unit.issued)):
        work = TensorWork.host(unit.work + number % WORK_QUEUE_LENGTH * TensorWork.SIZE)
        if variant := variant_of(program.instructions[work.pc].form):
            return QueuedProduct(PlacedProduct.of(variant, work), work.pc, blocks, number >= unit.landed)
    return None


def matrix_of(warp: WarpView, queued: QueuedProduct, name: str, type: PtxType | None) -> tuple[NDArray[Any], str]:
    """A, B, C or D as memory holds it now, and where that is. A sparse A is as stored, and no scale is applied."""
    placed, product = queued.placed, queued.placed.described.product
    locate: Callable[..., ElementPlace] = placed.of_a if name == "A" else placed.of_b if name == "B" else placed.of_d
    shape, own, operand = {
        "A": ((product.m, product.stored_k), product.atype, placed.a),
        "B": ((product.k, product.n), product.btype, placed.b),
    }.get(name, ((product.m, product.n), product.dtype, placed.d))
    spot, bits, type = locate(*np.indices(shape)), placed.width_of(own), element_of(type or own)
    if type.bits != element_of(own).bits:
        raise LaunchError(f"the elements of {name} are {own.bits} bits wide, so they are not `.{type}`")
    size = warp.execution.launch.shared_bytes
    memory = np.stack([cells_of(each) if spot.in_cells else host_bytes(each.shared, size) for each in queued.blocks])
    where = f"at tensor:{operand:#x}" if spot.in_cells else f"by the descriptor {operand:#x}"
    if spot.bit.max() + bits > 8 * memory.shape[1]:
        raise LaunchError(f"{name}, {where}, reaches outside the block's memory")
    dtype = dtype_of(type if type.bits >= 8 or type.is_float else TYPES["u8"])
    return _bits_at(memory, spot, bits).astype(f"u{dtype.itemsize}").view(dtype), where


def _bits_at(memory: Bytes, spot: ElementPlace, bits: int) -> NDArray[np.uint64]:
    """An element has at most 32 bits, and one that starts within a byte has fewer than 8."""
    at = np.minimum(spot.bit[..., None] // 8 + np.arange(CELL_BYTES), memory.shape[1] - 1)
    words = np.ascontiguousarray(memory[np.broadcast_to(spot.block, spot.bit.shape)[..., None], at]).view(np.uint32)
    values: NDArray[np.uint64] = (words[..., 0] >> (spot.bit % 8)).astype(np.uint64) % (1 << bits)
    return values


def _group(warp: WarpView, count: int) -> list[Host[Block]]:
    blocks, rank = warp.execution.residents[warp.state.cluster].blocks, Block.host(warp.state.block).rank
    if len(group := blocks[rank // count * count :][:count]) < count:
        raise LaunchError("this block is not one of a pair")
    return group
