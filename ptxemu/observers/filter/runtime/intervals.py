"""Finds the loads of shared memory that no write can come near. They need leave no stamp, for nobody would see it.

All the warps of a filtered block pass each barrier by the same instruction. So all that runs before the next one lies
on the ways from that instruction, which are its *interval*.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ptxemu.model.conduct import Act
from ptxemu.model.program import Flow, Instruction, Program
from ptxemu.model.spaces import Space
from ptxemu.observers.sanitizer.runtime.provenance import variable_addressed

_ANYWHERE = 0, math.inf


def lone_reads(program: Program) -> frozenset[int]:
    """Their pcs. Only the kernel's own are looked at."""
    instructions, pcs = program.instructions, program.functions[0].pcs
    reads = {pc: _bytes_of(program, pc) for pc in pcs if _reads_shared(instructions[pc])}
    if not reads:
        return frozenset()
    writes = {pc: _bytes_of(program, pc) for pc in pcs if _may_write_shared(instructions[pc])}
    if any(map(_may_write_shared, instructions[pcs.stop :])):
        writes |= {pc: _ANYWHERE for pc in pcs if instructions[pc].form.flow is Flow.CALL}

    lone = set(reads)
    for start in pcs.start, *(pc + 1 for pc in pcs if Act.BLOCK_BARRIER in instructions[pc].form.acts):
        interval = set(_interval(instructions, start))
        for low, high in {writes[pc] for pc in interval & writes.keys()}:
            lone -= {pc for pc in interval & lone if reads[pc][0] < high and low < reads[pc][1]}
    return frozenset(lone)


def _interval(instructions: list[Instruction], start: int) -> Iterator[int]:
    pending, seen = [start], {start}
    while pending:
        yield (pc := pending.pop())
        instruction, form = instructions[pc], instructions[pc].form
        stops = Act.BLOCK_BARRIER in form.acts or form.flow in (Flow.BRANCH, Flow.EXIT, Flow.TRAP)
        following = set(instruction.targets)
        if not stops or instruction.guard or instruction.leads_on:
            following.add(pc + 1)
        pending += following - seen
        seen |= following


def _reads_shared(instruction: Instruction) -> bool:
    return Act.LOADS in instruction.form.acts and instruction.form.inputs[0].space is Space.SHARED


def _may_write_shared(instruction: Instruction) -> bool:
    form = instruction.form
    spaces = {each.space for each in form.inputs}
    return Act.LOADS not in form.acts and not spaces.isdisjoint((Space.SHARED, Space.CLUSTER, Space.GENERIC))


def _bytes_of(program: Program, pc: int) -> tuple[int, float]:
    """The access is suspect if it leaves these."""
    variable = variable_addressed(program, pc)
    if not variable or variable.space is not Space.SHARED:
        return _ANYWHERE
    return variable.offset, math.inf if variable.size is None else variable.offset + variable.size
