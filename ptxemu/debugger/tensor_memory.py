"""Reads the cells of a block's tensor memory."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.debugger.places import integer
from ptxemu.debugger.warps import WarpView
from ptxemu.jit import Host, divide_up
from ptxemu.model.state import Block
from ptxemu.model.tensor_memory import (
    CELL_BYTES,
    CELL_COLUMNS,
    CELL_LANES,
    TENSOR_MEMORY_BYTES,
    TensorUnit,
    column_of,
    lane_of,
)
from ptxemu.runtime.pages import Bytes, host_bytes
from ptxemu.runtime.tensor_faults import allocated_columns, describe_allocations

_ADDRESS = re.compile(r"tensor:(?:\[(\w+),(\w+)\]|([\w$%.]+)(?:\+(\w+))?)")


def is_tensor_address(text: str) -> bool:
    return text.lstrip().startswith("tensor:")


def find_cell(text: str, register: Callable[[str], tuple[int, int]]) -> int:
    """The address that `tensor:BASE[+COLUMNS]` or `tensor:[LANE,COLUMN]` names."""
    if not (match := _ADDRESS.fullmatch(text.replace(" ", ""))):
        hint = "write `tensor:%r1+8`, `tensor:0x200008` or `tensor:[32,8]`"
        raise LaunchError(f"`{text}` is not an address", hint=hint)
    lane, column, base, offset = match.groups()
    if lane:
        return (integer(lane) << 16) + min(integer(column), 0xFFFF)
    return (integer(base) if base[0].isdigit() else register(base)[0]) + integer(offset or "0")


def read_cells(warp: WarpView, address: int, dtype: np.dtype[Any], count: int | None, most: int) -> NDArray[Any]:
    """Along one lane. Without a `count`, as many as are allocated from there on, up to `most`."""
    block, lane, first = Block.host(warp.state.block), lane_of(address), column_of(address)
    held = set(allocated_columns(block)) if block.tensor_unit else set()
    run = next(each for each in range(CELL_COLUMNS + 1) if first + each not in held)
    count = count or max(min(run * CELL_BYTES // dtype.itemsize, most), 1)
    columns = divide_up(count * dtype.itemsize, CELL_BYTES)
    if lane >= CELL_LANES:
        raise LaunchError(f"{address:#x} names lane {lane} of tensor memory, which has {CELL_LANES}")
    if columns > run:
        holding = describe_allocations(block) if block.tensor_unit else "holds no tensor memory"
        raise LaunchError(f"cannot read column {first + run} of tensor memory: the block {holding}")
    cells = cells_of(block).view(np.uint32).reshape(CELL_COLUMNS, CELL_LANES)[first : first + columns, lane]
    return np.ascontiguousarray(cells).view(np.uint8)[: count * dtype.itemsize].view(dtype)


def cells_of(block: Host[Block]) -> Bytes:
    return host_bytes(TensorUnit.host(block.tensor_unit).cells, TENSOR_MEMORY_BYTES)
