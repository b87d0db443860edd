"""Charts of the lane and register that hold each element of an operand."""

from collections.abc import Iterator

import numpy as np

from ptxemu.fragments.chart import Cell, Chart
from ptxemu.fragments.names import MatrixInstruction
from ptxemu.isa.tensor.layouts import Indices, Layout
from ptxemu.isa.tensor.tcgen05.layouts import SPLIT_SHAPE
from ptxemu.isa.types import bits_below

_AXES = {"A": ("m", "k"), "B": ("k", "n"), "C": ("m", "n"), "D": ("m", "n"), "metadata": ("m", "chunk")}
_AXES |= {"SFA": ("m", "block"), "SFB": ("block", "n")}


def heading(instruction: MatrixInstruction) -> list[str]:
    product = instruction.product
    by_warpgroup = bool(product and "B" not in instruction.operands)
    holder = "thread 5 of the warpgroup" if by_warpgroup else "lane 5"
    register = f"{_letter(next(iter(instruction.operands)))}0"
    lines = [
        instruction.name,
        f"t5:{register} is {holder}, register {register}. Elements that share a register fill it from its low end.",
    ]
    if by_warpgroup:
        lines.append("B is in shared memory, and A may be. --descriptor shows their bytes.")
    elif product and product.batch > 1:
        lines.append(f"The warp makes {product.batch} separate products, whose matrices are shown one below the other.")
    elif "R" in instruction.operands:
        height = 16 if ".m16n16" in instruction.name else 8
        lines.append(f"Lane i gives the address of row i. Every {height} rows are one matrix.")
    elif "T" in instruction.operands:
        lines.append(
            "Rows are lanes of tensor memory, counted from the address. A 16-bit element is a cell's low half."
        )
        if SPLIT_SHAPE in instruction.name:
            lines.append("The right half of the columns starts at the second address.")
    elif not product:
        lines.append("Both charts are of the matrix as it was: A is where an element starts, and D where it ends.")
    return lines


def charts(instruction: MatrixInstruction, operand: str | None = None) -> Iterator[Chart]:
    """Of one operand, or else of all. D is left out where it lies as C does."""
    operands = instruction.operands
    d_is_like_c = "C" in operands and operands["C"].type is operands["D"].type
    for name in [operand] if operand else [name for name in operands if name != "D" or not d_is_like_c]:
        layout, type = operands[name]
        axes = _AXES[name] if instruction.product else ("row", "column")
        size = "{} x {}".format(*layout.shape)
        if name == "metadata":
            for selector in range(layout.copies):
                title = f"Metadata for selector {selector}: {size} nibbles"
                yield Chart(title, [_about_metadata(instruction)], axes, *_cells(layout, "e", selector))
            continue
        shown = "C and D" if name == "C" and d_is_like_c and not operand else name
        title = f"{shown}: {size} of {type}, in {layout.registers} register{'s' * (layout.registers > 1)}"
        notes = []
        if name == "A" and instruction.product and instruction.product.is_sparse:
            notes.append("Only the stored half of each row, closed up.")
        if bits_below(type, layout.bits):
            notes.append("Each takes bits 2 to 5 of a byte.")
        if name in ("SFA", "SFB"):
            lanes = "2 * thread-id-a" if name == "SFA" else "thread-id-b"
            notes.append(f"For selectors of 0. Add {lanes} to each lane, and 8 * byte-id to each bit.")
        elif layout.copies > 1:
            notes.append(f"Only the first {layout.registers // layout.copies} are read. The others repeat them.")
        yield Chart(title, notes, axes, *_cells(layout, _letter(name)))


def _letter(operand: str) -> str:
    """A thread is a t already."""
    return "r" if operand == "T" else operand.lower()


def _about_metadata(instruction: MatrixInstruction) -> str:
    assert instruction.product
    columns = instruction.product.k // instruction.product.metadata.shape[1]
    meaning = {
        2: "0x4 stores the first, and 0xE the second",
        4: "it holds the positions of the two that are stored, two bits each, the first one low",
        8: "it holds the positions of the two pairs that are stored, two bits each, the first one low",
    }
    about = f"A nibble is for a chunk of {columns} columns of A: {meaning[columns]}."
    return about + " A cell ends with the bits of the register." * (instruction.product.atype.bits >= 16)


def _cells(layout: Layout, letter: str, copy: int = 0) -> tuple[tuple[int, int], list[list[Cell]]]:
    """A cell is a run of neighbours in one register. If that is not all of the register, it names the bits."""
    holders = layout.holders(copy)
    height, width = span = _run(holders, layout.per_register), _run(holders.T, layout.per_register)
    run_bits = height * width * layout.bits

    def cell(holder: int) -> Cell:
        register, thread, element = np.unravel_index(holder, (layout.registers, layout.threads, layout.per_register))
        low = element * layout.bits
        bits = [f"{low}-{low + run_bits - 1}"] * (run_bits < layout.register_bits)
        return Cell((f"t{thread}", f"{letter}{register}", *bits), int(thread))

    return span, [[cell(holder) for holder in row] for row in holders[::height, ::width]]


def _run(holders: Indices, longest: int) -> int:
    """How many rows at a time follow each other in a register, everywhere."""
    length = longest
    while len(holders) % length or (np.diff(holders.reshape(-1, length, holders.shape[1]), axis=1) != 1).any():
        length //= 2
    return length
