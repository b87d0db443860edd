"""Predicts which registers are uniform or affine across a warp.

It is a prediction because lanes from different paths can end up running together. Regions check it whenever they load
such a register, and can then keep it as a scalar.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ptxemu import jit
from ptxemu.engine.fusion.context import FusedWarp, HeldOperands, Row
from ptxemu.jit import BOOL, NULL, U32, Value
from ptxemu.machine.handlers import execute
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.conduct import Act
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Flow, Instruction, Register
from ptxemu.model.spaces import Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Frame, Step, WarpState

_FLAT = (0,) * WARP_SIZE


class Regular(NamedTuple):
    """Lane i holds a base plus `offsets[i]`. If the base is a `literal`, that is certain and needs no check."""

    offsets: tuple[int, ...] = _FLAT
    zero_bits: int = 0
    literal: int | float | None = None

    @staticmethod
    def of(value: Lanes) -> Regular | None:
        if isinstance(value, jit.Affine):
            return Regular(value.offsets, value.zero_bits, value.base.literal)
        return Regular(literal=value.literal) if value.count == 1 else None

    @property
    def is_uniform(self) -> bool:
        return self.offsets == _FLAT

    def merged(self, other: Regular | None) -> Regular | None:
        if other is None or other.offsets != self.offsets:
            return None
        same = repr(self.literal) == repr(other.literal)  # 0.0 is not -0.0
        return Regular(self.offsets, min(self.zero_bits, other.zero_bits), self.literal if same else None)

    def around(self, base: Value) -> Lanes:
        return base if self.is_uniform else jit.affine(base, self.offsets, self.zero_bits)

    def find_base(self, value: Lanes, lanes: Value) -> tuple[Value, Value | None]:
        """The base, and the condition under which `lanes` really have this form, unless they are sure to."""
        if self.merged(Regular.of(value)) == self:
            return value.base if isinstance(value, jit.Affine) else value, None
        value = value.broadcast(WARP_SIZE)
        if value.type is BOOL:
            true = lane_set(value) & lanes
            return true != 0, (true == 0) | (true == lanes)
        bases = value.unsigned - jit.vector(self.offsets, jit.unsigned(value.type.bits))
        base = bases[0 if lanes.literal == ALL_LANES else jit.trailing_zeros(lanes)]
        holds = ((lane_set(bases != base) & lanes) == 0) & ((base & ((1 << self.zero_bits) - 1)) == 0)
        return base.view(value.type), holds


def predict(graph: FlowGraph, row: Row) -> dict[Register, Regular]:
    """The form that each register has after any instruction that writes it. Irregular ones are left out."""
    predictor = _Predictor(graph, row)
    jit.draft(predictor.solve, [])  # The instructions' own functions tell what they make of regular operands.
    return {register: form for register, form in predictor.forms.items() if form}


class _Predictor:
    def __init__(self, graph: FlowGraph, row: Row) -> None:
        self._graph, self._row = graph, row
        self.forms: dict[Register, Regular | None] = {}
        self._readers: dict[Register, list[int]] = defaultdict(list)
        self._pending = dict.fromkeys(pc for block in reversed(graph.blocks) for pc in reversed(block))
        self._divergent: set[int] = set()
        for pc in self._pending:
            for register in graph.instruction(pc).reads:
                self._readers[register].append(pc)

    def solve(self) -> None:
        self._unwritten = self._graph.live_in[0]
        while self._pending:
            pc, _ = self._pending.popitem()
            instruction = self._graph.instruction(pc)
            if not all(register in self.forms or self._starts_unwritten(register) for register in instruction.reads):
                continue
            if instruction.form.flow is Flow.BRANCH:
                self._branch(pc, instruction)
            elif instruction.writes:
                results = self._results(instruction)
                for register in instruction.writes:
                    self._learn(register, results.get(register))

    def _starts_unwritten(self, register: Register) -> bool:
        return bool((self._unwritten >> self._graph.register_bits[register]) & 1)

    def _form(self, register: Register) -> Regular | None:
        return self.forms.get(register, Regular())

    def _learn(self, register: Register, form: Regular | None) -> None:
        known = self.forms.get(register, Regular() if self._starts_unwritten(register) else form)
        merged = known and known.merged(form)
        if register not in self.forms or repr(merged) != repr(known):
            self.forms[register] = merged
            self._pending |= dict.fromkeys(self._readers[register])

    def _is_uniform(self, register: Register) -> bool:
        form = self._form(register)
        return form is not None and form.is_uniform

    def _results(self, instruction: Instruction) -> dict[Register, Regular | None]:
        form, forms = instruction.form, {register: self._form(register) for register in instruction.reads}
        if not all(forms.values()) or (instruction.guard and not self._is_uniform(instruction.guard)):
            return {}
        if form.takes_warp:
            common = form.acts == Act.LOADS and form.inputs[0].space not in (Space.LOCAL, Space.GENERIC)
            return dict.fromkeys(instruction.writes, Regular()) if common and all(map(self._is_uniform, forms)) else {}
        operands = HeldOperands(
            instruction, {register: _example(register, each) for register, each in forms.items() if each}
        )
        mask = jit.constant(ALL_LANES, U32)
        with jit.assuming(lambda condition: None):
            execute(FusedWarp(WarpState(NULL), Frame(NULL), Step(NULL), mask, instruction, self._row, None), operands)
        return {register: Regular.of(value) for register, value in operands.results.items()}

    def _branch(self, pc: int, branch: Instruction) -> None:
        """What is written while lanes are apart differs between them when they have met again."""
        if branch.join is None or pc in self._divergent or all(map(self._is_uniform, branch.reads)):
            return
        self._divergent.add(pc)
        graph, join = self._graph, self._graph.block_at[branch.join]
        apart, frontier = {join}, list(graph.successors[graph.block_of(pc)])
        while frontier:
            if (block := frontier.pop()) not in apart:
                apart.add(block)
                frontier += graph.successors[block]
                for each in graph.blocks[block]:
                    for register in graph.instruction(each).writes:
                        if (graph.live_in[join] >> graph.register_bits[register]) & 1:
                            self._learn(register, None)


def _example(register: Register, form: Regular) -> Lanes:
    unknown = jit.load(NULL, register.type)
    return form.around(unknown if form.literal is None else jit.constant(form.literal, register.type))
