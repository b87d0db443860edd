"""`ptxemu disasm`"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from ptxemu.cli import launching, terminal
from ptxemu.harness.recipes import options
from ptxemu.launch.kernel import executable_of
from ptxemu.model.program import Flow, Instruction, Program
from ptxemu.observers.listing import Listing


@click.command(params=[*options.BUILDING, options.FMAD])
@click.argument("file", type=launching.FILE)
@click.option("--kernel", metavar="NAME", help="Only this kernel.")
def disasm(file: str, kernel: str | None, fmad: bool | None, **flags: Any) -> None:
    """Print each kernel's warp program, with its reconvergence points.

    Steps in angle brackets are the assembler's own. At a <join>, lanes that parted at a branch wait for each other.
    """
    module = launching.load_linked(file, flags)[0]
    kernels = [module.kernel(name) for name in ([kernel] if kernel else module.kernels)] or [module.kernel()]
    programs = (executable_of(each).link(fmad=fmad is not False) for each in kernels)
    terminal.show("\n\n".join("\n".join(_lines(program)) for program in programs))


def _lines(program: Program) -> Iterator[str]:
    listing = Listing(program)
    parted_at = defaultdict(list)
    for pc, instruction in enumerate(program.instructions):
        parted_at[instruction.join].append(pc)
    for function in program.functions:
        kind = "function" if function is not program.functions[0] else "kernel"
        file = f" in {function.source.name}" * (len(program.sources) > 1 and not function.supplied)
        yield f"{kind} {function.name}{file}: {len(function.pcs)} steps, {len(function.registers)} registers"
        yield "   pc  line"
        labels = defaultdict(list)
        for name, pc in function.labels.items():
            labels[pc].append(name)
        for pc in function.pcs:
            instruction = program.instructions[pc]
            yield from (f"{'':13}{name}:" for name in labels[pc])
            line = "" if instruction.hidden else instruction.at.line
            remark = _remark(instruction, parted_at[pc])
            yield f"{pc:5} {line:>5}    {_text(listing, pc, instruction):40} {remark and '// '}{remark}".rstrip()


def _text(listing: Listing, pc: int, instruction: Instruction) -> str:
    if instruction.hidden:
        registers = ", ".join(each.name for each in instruction.writes + instruction.reads if each.name)
        return f"<{instruction.form.name.strip('<>')}{registers and ' '}{registers}>"
    return listing.instruction(pc)


def _remark(instruction: Instruction, parted_at: list[int]) -> str:
    if instruction.form.flow is Flow.JOIN:
        return f"reconvergence point of {', '.join(map(str, parted_at))}"
    if instruction.is_contracted:
        return "contracted into an fma"
    remarks = [f"to {', '.join(map(str, instruction.targets))}"] * bool(instruction.targets)
    return "; ".join(remarks + [f"reconverges at {instruction.join}"] * (instruction.join is not None))
