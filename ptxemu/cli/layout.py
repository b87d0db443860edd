"""`ptxemu layout`"""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from ptxemu.base.errors import LaunchError
from ptxemu.base.files import check_writable, replace_file
from ptxemu.cli import terminal
from ptxemu.fragments import in_memory, in_registers, in_tensor_memory
from ptxemu.fragments.chart import Chart, as_svg, as_text
from ptxemu.fragments.names import catalogue, instruction_named
from ptxemu.isa.tensor.tcgen05.instruction_descriptors import KINDS
from ptxemu.isa.tensor.tcgen05.layouts import MOVE_SHAPES

_NUMBER = re.compile(r"(0x[\da-f][\da-f_]{0,40}|-?\d{1,30})u?l{0,2}", re.IGNORECASE)
_USUAL_WGMMA = "wgmma.m64n64k16.f16"
_Layout = tuple[list[str], list[Chart]]
"""A heading, and the charts."""


@click.command()
@click.argument("words", nargs=-1, metavar="[INSTRUCTION]")
@click.option("--operand", metavar="NAME", help="Only A, B, C, D, metadata or scales. With a descriptor, A or else B.")
@click.option("--descriptor", metavar="NUMBER", help="Decode a matrix descriptor, and show the bytes it selects.")
@click.option("--transposed", is_flag=True, help="The wgmma transposes the matrix of that descriptor.")
@click.option("--svg", type=click.Path(readable=False, path_type=Path), metavar="FILE", help="Draw it, in this file.")
def layout(
    words: tuple[str, ...], operand: str | None, descriptor: str | None, transposed: bool, svg: Path | None
) -> None:
    """Show which lane and register hold each element of a matrix.

    INSTRUCTION is a line of PTX, or as little as `mma.m16n8k16.f16` or `ldmatrix.x4.trans`. With none, they are listed.
    A number is taken for a descriptor. A `tcgen05.mma` takes its instruction descriptor, or a shape such as m64n32.
    """
    if svg:
        check_writable(svg)
    if not (words or operand or svg or transposed) and descriptor is None:
        terminal.show("\n".join(_catalogue()))
        return
    name = " ".join(word for word in words if not _NUMBER.fullmatch(word))
    numbers = [_parsed(each) for each in (*filter(_NUMBER.fullmatch, words), descriptor) if each is not None]
    heading, charts = _layout_of(name, operand, numbers, transposed)
    terminal.show(as_text(heading, charts))
    if svg:
        replace_file(svg, as_svg(heading, charts))


def _catalogue() -> Iterator[str]:
    yield from (f"{name:20} {' '.join(types)}" for name, types in catalogue().items())
    yield "ldmatrix, stmatrix   x1 x2 x4, trans; for bytes m16n16, m8n16, m16n8"
    yield "movmatrix"
    yield f"tcgen05.ld, .st      {' '.join(MOVE_SHAPES)}"
    yield f"tcgen05.mma          {' '.join(KINDS)}"
    yield "tcgen05.cp"


def _layout_of(name: str, operand: str | None, descriptors: list[int], transposed: bool) -> _Layout:
    # Only the matrix descriptors of `tcgen05` have bit 46 set.
    if re.search(r"tcgen05[.\s]+mma", name) or (not name and any((each >> 46) & 1 for each in descriptors)):
        if transposed:
            raise LaunchError("a `tcgen05.mma` is transposed by bits 15 and 16 of its instruction descriptor")
        return in_tensor_memory.product_layout(name, operand, descriptors)
    if re.search(r"tcgen05[.\s]+cp", name):
        if descriptors or operand or transposed:
            raise LaunchError("a `tcgen05.cp` has one chart, which takes no operand or descriptor")
        return in_tensor_memory.copy_layout(name)
    if descriptors:
        return _in_memory(name or _USUAL_WGMMA, operand, descriptors, transposed)
    if transposed:
        raise LaunchError("`--transposed` needs a `--descriptor`", hint="for `ldmatrix`, add `.trans` to the name")
    return _in_registers(name, operand)


def _in_registers(name: str, operand: str | None) -> _Layout:
    instruction = instruction_named(name)
    only = instruction.operand_named(operand) if operand or instruction.focus else None
    return in_registers.heading(instruction), list(in_registers.charts(instruction, only))


def _in_memory(name: str, operand: str | None, descriptors: list[int], transposed: bool) -> _Layout:
    instruction = instruction_named(name)
    product, operand = instruction.product, (operand or instruction.focus or "B").upper()
    if not product or not product.opcode.startswith("wgmma"):
        raise LaunchError(f"`{instruction.name}` takes no descriptor", hint=f"name a `wgmma`, such as `{_USUAL_WGMMA}`")
    if operand not in ("A", "B"):
        raise LaunchError(f"a descriptor is for A or B, not for `{operand}`")
    descriptor, *others = descriptors
    if others:
        raise LaunchError(f"a `wgmma`'s descriptors are shown one at a time, and {len(descriptors)} are given")
    return in_memory.heading(descriptor), [in_memory.chart(descriptor, product, operand, transposed=transposed)]


def _parsed(text: str) -> int:
    """Compilers print a 64-bit constant as a signed decimal number."""
    if match := _NUMBER.fullmatch(text.strip()):
        value = int(match[1].replace("_", ""), 16 if "x" in text.lower() else 10)
        if -(1 << 63) <= value < (1 << 64):
            return value % (1 << 64)
    raise LaunchError(f"`{text[:40]}` is not a 64-bit number, such as 0x4000004000000040")
