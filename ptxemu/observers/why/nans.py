"""The check `nan`: a fault where a NaN is made that then reaches global memory."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ptxemu.engine.loaded import Loaded
from ptxemu.engine.observer import Observer
from ptxemu.isa.types import PtxType
from ptxemu.jit import BOOL
from ptxemu.model.conduct import Act, Formula
from ptxemu.model.program import Instruction, Program, Register
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import Space
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.observers.why.atlas import Names
from ptxemu.observers.why.nan_cases import NanCases
from ptxemu.observers.why.nan_hooks import NanHooks, NanWatch
from ptxemu.observers.why.operands import product_of, type_of
from ptxemu.observers.why.plans import data_inputs
from ptxemu.observers.why.terms import element_type
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import Bytes, host_address

_SIZES_OF_SUMS = 2 + 4
_FROM_THE_HOST = Space.GLOBAL, Space.CONST, Space.PARAM


class NanCheck(Observer):
    hooks = NanHooks

    def __init__(self, loaded: Loaded, names: Callable[[], Names], checks: Checks) -> None:
        self._loaded, self._names, self._checks = loaded, names, checks

    def start(self, execution: Execution) -> int:
        program, checks = execution.program, self._checks
        ignored = {pc for line in checks.ignore_lines for pc in source_map(program).pcs_named(line)}
        self._sizes = program.derived(_sizes_written).copy()
        self._is_ignored = np.isin(np.arange(len(program.instructions)), [*ignored])
        self._watch = NanWatch.ctype(sizes=host_address(self._sizes), is_ignored=host_address(self._is_ignored))
        cases = NanCases(
            execution, self._loaded, self._names, ignored, lambda: self._sizes.fill(0), keeps_going=checks.keep_going
        )
        execution.attach(cases)
        return ctypes.addressof(self._watch)


def _sizes_written(program: Program) -> Bytes:
    """For each pc, the sum of the sizes of the floats that could be among what it writes to memory.

    Without that, one number in 65,000 would look like a NaN of 16 bits.
    """
    held: dict[Register | None, int] = defaultdict(int)  # None stands for shared, local and tensor memory.
    written = np.zeros(len(program.instructions), np.uint8)
    before = None
    while before != held:
        before = dict(held)
        for pc, instruction in enumerate(program.instructions):
            written[pc] = sizes = _sizes_passed(instruction, held)
            if instruction.form.acts & (Act.STORES | Act.UPDATES | Act.ASYNC | Act.TENSOR_MEMORY):
                held[None] |= sizes
            for register in (each for each in instruction.writes if each.type is not BOOL):
                held[register] |= sizes
    return written


def _sizes_passed(instruction: Instruction, held: dict[Register | None, int]) -> int:
    form, inputs = instruction.form, data_inputs(instruction)
    if form.acts & (Act.LOADS | Act.COPIES):
        return 0 if all(each.space in _FROM_THE_HOST for each in form.inputs if each.space) else held[None]
    if Act.TENSOR_MEMORY in form.acts and (form.outputs or Act.ASYNC in form.acts):
        # Only the launch tells whether a product's sums are f16 or f32.
        return held[None] | (_SIZES_OF_SUMS if Act.MULTIPLIES in form.acts else 0)
    if Act.MULTIPLIES in form.acts:
        types: list[PtxType | None] = [product_of(form).dtype]
    else:
        types = [element_type(type_of(each)) for each in (form.outputs or inputs[-1:])]
    own: int = sum({type.size for type in types if type and type.is_float})
    only_moves = form.formula in (Formula.MOVE, Formula.CHOICE) or bool(form.acts & (Act.STORES | Act.UPDATES))
    if own and not only_moves:
        return own
    for register in (instruction.operands[index].register for each in inputs for index in each.operands):
        own |= held[register] if register else 0
    return own | (held[None] if Act.UPDATES in form.acts else 0)
