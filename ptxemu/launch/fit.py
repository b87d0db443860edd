"""Checks that a kernel suits the chip, and that its blocks fit on a multiprocessor."""

import math
from typing import NamedTuple

from ptxemu.assembler.targets import Target
from ptxemu.base.errors import LaunchError
from ptxemu.launch.shapes import Shapes
from ptxemu.model import pressure, register_budget
from ptxemu.model.chips import CHIPS, MOST_REGISTERS, Chip, most_registers
from ptxemu.model.program import Program
from ptxemu.model.register_budget import Directives, Reallocation
from ptxemu.model.spaces import RESERVED_SHARED_BYTES
from ptxemu.runtime.locations import spell_line


class Fit(NamedTuple):
    """`registers` is what each thread starts with if `setmaxnreg` takes effect, and otherwise 0."""

    registers: int
    warnings: list[str]


def check_fit(
    program: Program,
    target: Target,
    directives: Directives,
    chip: Chip,
    shapes: Shapes,
    dynamic_shared_bytes: int,
    *,
    cooperative: bool,
) -> Fit:
    """What is certain not to fit is refused. How many registers a kernel needs is up to ptxas, so that only warns."""
    check_target(target, chip)
    shared_bytes = program.shared_bytes(dynamic_shared_bytes) - RESERVED_SHARED_BYTES
    if shared_bytes > chip.shared_bytes_per_block:
        message = f"a block needs {shared_bytes} bytes of shared memory; the limit is {chip.shared_bytes_per_block}"
        raise LaunchError(message, limit="shared_mem")

    threads, blocks, registers = math.prod(shapes.block), math.prod(shapes.grid), 0
    if target.is_specific and "debug" not in target.options:
        registers = register_budget.at_entry(directives, program.derived(_reallocations))
    if registers > most_registers(threads):
        message = f"each thread starts with {registers} registers, but {_room_in_block(threads)}"
        raise LaunchError(message, limit="registers", hint="lower `.maxnreg`, or launch smaller blocks")

    def held(registers: int) -> int:
        return chip.resident_blocks(threads, registers, shared_bytes, shapes.cluster and math.prod(shapes.cluster))

    def fits(registers: int) -> bool:
        return held(registers) >= blocks if cooperative else registers <= most_registers(threads)

    if not fits(registers):
        message = f"a cooperative launch needs all {blocks} blocks at once, but the {chip.name} holds {held(registers)}"
        raise LaunchError(message, limit="cooperative")

    # From the cheapest upper bound to the dearest, so that most launches stop at the first.
    if registers or fits(MOST_REGISTERS) or fits(limit := register_budget.declared_limit(directives)):
        return Fit(registers, [])
    if fits(program.derived(pressure.ceiling_of_registers)):
        return Fit(registers, [])
    needed, pc = program.derived(pressure.fewest_registers)
    if fits(needed := min(needed, limit)):
        return Fit(registers, [])
    shortage = _room_in_block(threads)
    if needed <= most_registers(threads):
        shortage = f"then the {chip.name} holds only {held(needed)} of the {blocks} cooperative blocks"
    line = spell_line(program, pc)
    warning = (
        f"a GPU would refuse this launch: each thread needs at least {needed} registers at {line}, "
        f"but {shortage}. With `.maxntid` or `__launch_bounds__`, ptxas would spill instead"
    )
    return Fit(registers, [warning])


def check_target(target: Target, chip: Chip) -> None:
    if not target.runs_on(chip.architecture):
        message = f"the module is for sm_{target.name}, which the {chip.name} (sm_{chip.architecture}) cannot run"
        able = next((each.name for each in CHIPS.values() if target.runs_on(each.architecture)), None)
        hint = f"choose the chip `{able}`" if able else "ptxemu has no chip that can"
        raise LaunchError(message, limit="chip", hint=hint)


def _reallocations(program: Program) -> list[Reallocation]:
    """ptxas ignores them all in a kernel with calls that it cannot see through."""
    changes = register_budget.reallocations(program.instructions)
    return [] if changes and pressure.recursive_functions(program) else changes


def _room_in_block(threads: int) -> str:
    return f"a block of {threads} threads has room for {most_registers(threads)} each"
