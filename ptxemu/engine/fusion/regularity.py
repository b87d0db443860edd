"""Predicts which registers are uniform or affine across a warp.

It is a prediction because lanes from different paths can end up running together. Regions check it whenever they load
such a register, and can then keep it as a scalar.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from ptxemu import jit
from ptxemu.engine.fusion.context import FusedWarp, HeldOperands, Premises
from ptxemu.jit import BOOL, NULL, U32, Value
from ptxemu.machine.handlers import execute, fetch
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.machine.memory.shortcuts import is_common
from ptxemu.model.conduct import Act
from ptxemu.model.flow import FlowGraph
from ptxemu.model.program import Flow, Instruction, Register
from ptxemu.model.spaces import Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Frame, Step, WarpState

_FLAT = (0,) * WARP_SIZE


class Regular(NamedTuple):
    """Lane i holds a base plus `offsets[i]`. The base may be a `literal`. If `is_certain`, it needs no check."""

    offsets: tuple[int, ...] = _FLAT
    zero_bits: int = 0
    literal: int | float | None = None
    is_certain: bool = False

    @staticmethod
    def of(value: Lanes) -> Regular | None:
        if isinstance(value, jit.Affine):
            return Regular(value.offsets, value.zero_bits, value.base.literal)
        return Regular(_FLAT, value.zero_bits, value.literal) if value.count == 1 else None

    @property
    def is_uniform(self) -> bool:
        return self.offsets == _FLAT

    def merged(self, other: Regular | None) -> Regular | None:
        if other is None or other.offsets != self.offsets:
            return None
        same = repr(self.literal) == repr(other.literal)  # 0.0 is not -0.0
        return Regular(self.offsets, min(self.zero_bits, other.zero_bits), self.literal if same else None)

    def around(self, base: Value) -> Lanes:
        return jit.affine(base, self.offsets, self.zero_bits) if base.type.is_integer else base

    def find_base(self, value: Lanes, lanes: Value) -> tuple[Value, Value | None]:
        """The base, and the condition under which `lanes` really have this form, unless they are sure to."""
        if (own := Regular.of(value)) and own.offsets == self.offsets and own.zero_bits >= self.zero_bits:
            return value.base if isinstance(value, jit.Affine) else value, None
        value = value.broadcast(WARP_SIZE)
        if value.type is BOOL:
            true = lane_set(value) & lanes
            return true != 0, (true == 0) | (true == lanes)
        bases = value.unsigned - jit.vector(self.offsets, jit.unsigned(value.type.bits))
        base = bases[0 if lanes.literal == ALL_LANES else jit.trailing_zeros(lanes)]
        holds = ((lane_set(bases != base) & lanes) == 0) & ((base & ((1 << self.zero_bits) - 1)) == 0)
        return base.view(value.type), holds


class Hunches(NamedTuple):
    """What running has shown, and the forms of the arguments by their local addresses, as far as they are known."""

    let_downs: Container[int]
    has_parted: Callable[[int], bool]
    pitches: Mapping[int, int]
    arguments: Mapping[int, Regular]


def predict(graph: FlowGraph, premises: Premises, hunches: Hunches) -> dict[Register, Regular]:
    """The form that each register has after any instruction that writes it. Irregular ones are left out."""
    predictor = _Predictor(graph, premises, hunches)
    jit.draft(predictor.solve, [])  # The instructions' own functions tell what they make of regular operands.
    forms, guessed = {register: form for register, form in predictor.forms.items() if form}, predictor.guessed()
    certain = {register for register, form in forms.items() if form.literal is not None} - guessed
    return {register: form._replace(is_certain=register in certain) for register, form in forms.items()}


class _Predictor:
    def __init__(self, graph: FlowGraph, premises: Premises, hunches: Hunches) -> None:
        self._graph, self._premises, self._hunches = graph, premises, hunches
        self._guesses: set[int] = set()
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
                results = self._results(pc, instruction)
                for register in instruction.writes:
                    self._learn(register, results.get(register))

    def guessed(self) -> set[Register]:
        """The registers whose forms rest on a guess, so that nothing about them is certain."""
        found, pending = set[Register](), list(self._guesses)
        while pending:
            for register in set(self._graph.instruction(pending.pop()).writes) - found:
                found.add(register)
                pending += self._readers[register]
        return found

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

    def _results(self, pc: int, instruction: Instruction) -> dict[Register, Regular | None]:
        form, forms = instruction.form, {register: self._form(register) for register in instruction.reads}
        if not all(forms.values()) or (instruction.guard and not self._is_uniform(instruction.guard)):
            return {}
        examples = {register: _example(register, each) for register, each in forms.items() if each}
        operands, mask = HeldOperands(instruction, examples), jit.constant(ALL_LANES, U32)
        warp = FusedWarp(WarpState(NULL), Frame(NULL), Step(NULL), mask, instruction, self._premises)
        if form.takes_warp:
            return self._loaded(pc, instruction, warp, operands) if Act.LOADS in form.acts else {}
        with jit.assuming(None if pc in self._hunches.let_downs else lambda condition: self._guesses.add(pc)):
            execute(warp, operands)
        return {register: Regular.of(value) for register, value in operands.results.items()}

    def _loaded(
        self, pc: int, load: Instruction, warp: FusedWarp, operands: HeldOperands
    ) -> dict[Register, Regular | None]:
        """Only a plain load from one address gives anything regular."""
        source, is_plain = load.form.inputs[0], load.form.acts in (Act.LOADS, Act.LOADS | Act.NONCOHERENT)
        if not is_plain or not source.space or (at := fetch(warp, operands, source.operands[0])).count > 1:
            return {}
        if pc in self._hunches.pitches:
            self._guesses.add(pc)
            return {load.writes[0]: Regular.of(jit.constant(self._hunches.pitches[pc], load.writes[0].type))}
        if is_common(source.space, self._premises.known_locals({}), may_guess=pc not in self._hunches.let_downs):
            return dict.fromkeys(load.writes, Regular())
        if source.space is not Space.LOCAL or at.literal is None or len(load.writes) != 1:
            return {}
        self._guesses.add(pc)
        form = self._hunches.arguments.get(int(at.literal))
        return {load.writes[0]: form if not form or load.writes[0].type.is_integer else form.merged(Regular())}

    def _branch(self, pc: int, branch: Instruction) -> None:
        """What is written while lanes are apart differs between them when they have met again."""
        if branch.join is None or pc in self._divergent or all(map(self._is_uniform, branch.reads)):
            return
        self._divergent.add(pc)
        if self._hunches.has_parted(pc):
            live, bits = self._graph.live_in[self._graph.block_at[branch.join]], self._graph.register_bits
            for register in sorted(self._graph.written_between(pc, branch.join), key=bits.__getitem__):
                if (live >> bits[register]) & 1:
                    self._learn(register, None)


def _example(register: Register, form: Regular) -> Lanes:
    unknown = jit.load(NULL, register.type)
    return form.around(unknown if form.literal is None else jit.constant(form.literal, register.type))
