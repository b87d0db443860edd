"""Lays a program out as the tables that the native loop runs."""

import ctypes
from collections.abc import Hashable
from dataclasses import fields, replace
from typing import Any

from ptxemu.jit import S32
from ptxemu.machine.control import scheduler
from ptxemu.machine.handlers import handler
from ptxemu.machine.hooks import HookSet
from ptxemu.model.conduct import Act
from ptxemu.model.pressure import least_frames
from ptxemu.model.program import Program
from ptxemu.model.spaces import Space, function_address
from ptxemu.model.state import ALL_LANES, NO_JOIN, RECENT_ACCESSES, Callee, Frame, OperandRecord, Step
from ptxemu.model.traits import Reduction, Trait


class Tables:
    """`steps` and `hooks_at` have a row for each pc, and `callees` one for each function that may be called."""

    def __init__(self, program: Program, hooks: HookSet) -> None:
        instructions, self._program, self.hooks = program.instructions, program, hooks
        self.hooks_at = [sum((each.at(program, pc) for each in hooks), ()) for pc in range(len(instructions))]
        self.handlers = [handler(each.form, self.hooks_at[pc]) for pc, each in enumerate(instructions)]  # type: ignore[arg-type]
        self.run_clusters = scheduler.run_clusters(hooks)  # type: ignore[arg-type]
        self.steps_per_slice = 0  # as its last long launch found
        self.traits: set[Hashable] = set().union(*{each.traits for each in self.handlers})
        self._lay_out_steps()
        self._lay_out_callees()

        self.interleaves_locals = Trait.FLAT_LOCALS not in self.traits and all(each.is_light for each in hooks)
        shows_otherwise = Trait.ORDERED in self.traits or self._reductions_show_order()
        self.order_shows = shows_otherwise or Trait.SUMS_FLOATS in self.traits
        self.sums_can_wait = self.order_shows and not shows_otherwise and self._sums_go_unseen()
        """Whether the order shows only in the rounding of sums, which `OrderedSums` can keep on many host threads."""

    def _lay_out_steps(self) -> None:
        instructions = self._program.instructions
        records = [
            OperandRecord.ctype(operand.register.offset if operand.register else 0, operand.number)
            for instruction in instructions
            for operand in instruction.operands
        ]
        self._operands = (OperandRecord.ctype * len(records))(*records)
        self.steps = (Step.ctype * len(instructions))()
        operands, accesses = ctypes.addressof(self._operands), 0
        for pc, (instruction, step) in enumerate(zip(instructions, self.steps, strict=True)):
            step.handler, step.operands, step.pc = self.handlers[pc].address, operands, pc
            step.guard = instruction.guard.offset if instruction.guard else Frame.ctype.never.offset
            step.guard_flip = ALL_LANES if instruction.guard_inverted or not instruction.guard else 0
            step.join = NO_JOIN if instruction.join is None else instruction.join
            step.weight = not instruction.hidden
            step.recent_access = accesses % RECENT_ACCESSES
            accesses += any(each.space in (Space.GLOBAL, Space.GENERIC) for each in instruction.form.inputs)
            operands += len(instruction.operands) * OperandRecord.SIZE

    def _lay_out_callees(self) -> None:
        program = self._program
        numbers = [each.index for each in program.functions[1:]] or [0]
        lowest = min(numbers)
        self.first_callee = function_address(lowest)
        self.callees = (Callee.ctype * (max(numbers) - lowest + 1))()
        self.kernel = Callee.ctype()
        self.gpu_frames = program.derived(least_frames) if program.has_growing_stack else []
        for number, function in enumerate(program.functions):
            callee = self.callees[function.index - lowest] if number else self.kernel
            callee.index, callee.entry = number, function.pcs.start
            callee.frame_bytes, callee.unwritten_bytes = function.frame_bytes, function.unwritten_bytes
            callee.argument_bytes, callee.local_bytes = function.argument_bytes, function.local_bytes
            callee.variable_bytes = function.variable_bytes
            callee.gpu_excess = self.gpu_frames[number] - function.local_bytes if self.gpu_frames else 0

    def identity(self) -> object:
        """All that code for the whole program could be emitted from, in a form that is quick to `jit.describe`."""
        program, instructions = self._program, self._program.instructions
        kinds: dict[object, int] = {}
        rows = [
            (kinds.setdefault((each.form, hooks), len(kinds)), step.guard, step.guard_flip, step.join, each.leads_on)
            for each, hooks, step in zip(instructions, self.hooks_at, self.steps, strict=True)
        ]
        variables = [operand.variable for each in instructions for operand in each.operands if operand.variable]
        # A kernel's own number depends on what else is loaded, and no code uses it.
        functions = [replace(program.functions[0], index=0), *program.functions[1:]]
        sizes = [_without(each, "source", "labels", "registers") for each in functions]
        sizes.append(_without(program, "instructions", "functions"))
        return self.hooks, list(kinds), repr((rows, variables, sizes)), bytes(self._operands)

    def gpu_stack_limit(self, stack_bytes: int) -> int:
        """The driver makes room for all that ptxas can foresee, so only a stack that grows can overflow."""
        if not self.gpu_frames:
            return S32.highest
        return min(max(stack_bytes, sum(self.gpu_frames)) - int(self.kernel.gpu_excess), S32.highest)

    def _reductions_show_order(self) -> bool:
        """Atomics of one commutative kind give the same total in any order, but not the same results on the way."""
        if len(reductions := {trait for trait in self.traits if isinstance(trait, Reduction)}) != 1:
            return bool(reductions)
        return self._uses_results_of(reductions.pop())

    def _sums_go_unseen(self) -> bool:
        """Bulk copies and images have ways to memory that no hook hears of."""
        has_images = any(Act.ACCESSES in instruction.form.acts for instruction in self._program.instructions)
        return not (has_images or Trait.TRANSFERS in self.traits or self._uses_results_of(Trait.SUMS_FLOATS))

    def _uses_results_of(self, trait: Hashable) -> bool:
        instructions = self._program.instructions
        pairs = zip(instructions, self.handlers, strict=True)
        results = {register for instruction, each in pairs if trait in each.traits for register in instruction.writes}
        return any(results.intersection(instruction.reads) for instruction in instructions)


def _without(record: Any, *names: str) -> list[object]:
    return [getattr(record, field.name) for field in fields(record) if field.name not in names]
