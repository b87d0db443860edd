"""The contents of registers, memory and matrices, as lines of text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.debugger.focus import Held
from ptxemu.debugger.matrices import ShownMatrix
from ptxemu.debugger.tables import WIDTH, lane_table, rows
from ptxemu.model.program import Program
from ptxemu.model.spaces import SLOT_BITS, WINDOW_BASES, Space
from ptxemu.model.state import ALL_LANES
from ptxemu.model.tensor_memory import CELL_BYTES, column_of, lane_of
from ptxemu.observers.values import LARGEST_DECIMAL_BITS, as_list, fold, spell
from ptxemu.runtime.faults import lanes_in, spell_numbers


def of_register(held: Held, lane: int | None = None, *, hexadecimal: bool = False) -> Iterator[str]:
    """Folded onto one line if that fits, and else as a table by lane."""
    values, lanes = as_list(held.values), lanes_in(held.lanes)
    hexadecimal |= held.type.kind == "b" and held.values.max() > LARGEST_DECIMAL_BITS
    if lane is not None:
        if lane not in lanes:
            raise LaunchError(f"lane {lane} has no `{held.name}` now: only {spell_numbers('lane', lanes)} do")
        yield f"{held.name}[{lane}] = {spell([values[lane]], hexadecimal=hexadecimal)[0]}"
        return
    line = f"{held.name} = {fold([values[lane] for lane in lanes], hexadecimal=hexadecimal)}"
    if len(line) <= WIDTH:
        yield line + (f"  ({spell_numbers('lane', lanes)})" if held.lanes != ALL_LANES else "")
        return
    words = spell(values, hexadecimal=hexadecimal)
    yield f"{held.name} ="
    yield from lane_table({lane: words[lane] for lane in lanes})


def of_memory(address: int, values: NDArray[Any], *, hexadecimal: bool) -> Iterator[str]:
    return rows(_words(values, hexadecimal), lambda at: f"{_address(address + at * values.itemsize)}:")


def of_cells(address: int, values: NDArray[Any], *, hexadecimal: bool) -> Iterator[str]:
    """Of one lane of tensor memory."""
    words, lane, column = _words(values, hexadecimal), lane_of(address), column_of(address)
    return rows(words, lambda at: f"tensor:[{lane},{column + at * values.itemsize // CELL_BYTES}]:")


def of_matrix(matrix: ShownMatrix, program: Program) -> Iterator[str]:
    height, width = matrix.values.shape
    product = f"the `{program.instructions[matrix.pc].form.opcode}` on {program.spell_line(matrix.pc)}"
    yield f"{matrix.name} of {product}: {height} x {width}, {matrix.where}"
    if matrix.lacks_products:
        yield f"Products are in flight, and are not in it until {matrix.lacks_products}."
    table = {"": [*map(str, range(width))]}
    table |= {f"{number}:": [*map(_element, row)] for number, row in enumerate(as_list(matrix.values))}
    size = max(len(word) for row in table.values() for word in row)
    for label, row in table.items():
        yield f"{label:>4} " + " ".join(word.rjust(size) for word in row)


def looks_like_bits(values: NDArray[Any]) -> bool:
    """Memory of no declared type is read as words, and large ones are seldom counts."""
    return values.dtype == np.uint32 and bool(values.max() >> 24)


def _words(values: NDArray[Any], hexadecimal: bool) -> list[str]:
    return spell(as_list(values.view(f"u{values.itemsize}") if hexadecimal else values), hexadecimal=hexadecimal)


def _element(value: float | str) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e7 else f"{value:.4g}"
    return str(value)


def _address(generic: int) -> str:
    """As the kernel would give it, and as `x` takes it."""
    for space in Space.SHARED, Space.LOCAL, Space.CONST, Space.PARAM:
        if (generic >> SLOT_BITS) == (WINDOW_BASES[space] >> SLOT_BITS):
            return f"{space}:{generic - WINDOW_BASES[space]:#x}"
    return f"{generic:#x}"
