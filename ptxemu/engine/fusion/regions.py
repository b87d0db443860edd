"""Emits a region: its control flow, and the passing of registers along it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ptxemu import jit
from ptxemu.engine.fusion.context import FusedWarp, HeldOperands
from ptxemu.engine.fusion.planning import Outline, is_jump
from ptxemu.engine.fusion.registers import Registers
from ptxemu.engine.fusion.regularity import Regular
from ptxemu.jit import BOOL, U32, U64, Label, Value, Variable, when, where
from ptxemu.machine.control.divergence import ready_lanes
from ptxemu.machine.handlers import execute
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.program import Flow, Instruction, Register, Style
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Step, WarpState
from ptxemu.model.turns import POLL_FUEL

# More vectors than this would not stay in the CPU's registers anyway, so they pass through the frame.
_VECTORS_CARRIED = 10


def draft_region(outline: Outline, region: Sequence[int], *, whole_warp: bool) -> jit.Draft:
    """A handler for the region's first step. A version for the `whole_warp` needs no masks."""
    return jit.draft(
        lambda state, step: _Emitter(outline, region, state, step, whole_warp).emit(), [WarpState, Step], optimize=True
    )


class _Edge(NamedTuple):
    """A way into a segment, whose code is completed once all the ways in are known."""

    label: Label
    registers: Registers


@dataclass
class _Junction:
    """The start of a segment: the values that all ways in share, and the variables in which they bring the others."""

    label: Label
    shared: dict[Register, Lanes]
    carried: dict[Register, tuple[Variable, Regular | None]]


class _Emitter:
    """A region ends `_to_scheduler`, at a step, or `_to_handler`, which runs that step's plain handler at once."""

    def __init__(self, outline: Outline, region: Sequence[int], state: WarpState, step: Step, whole_warp: bool) -> None:
        self._outline, self._region, self._state, self._entry_step = outline, region, state, step
        self._frame = state.frame
        self._active = jit.constant(ALL_LANES, U32) if whole_warp else state.active
        self._steps_run = Variable(jit.constant(0, U64))
        self._exit_pc = Variable(jit.constant(0, U32))
        self._to_handler, self._to_scheduler = jit.label("to_handler"), jit.label("to_scheduler")
        self._edges: dict[int, list[_Edge]] = defaultdict(list)
        self._junctions: dict[int, _Junction] = {}
        self._position = -1

    def emit(self) -> Step:
        if self._active.literal is not None:
            with when(self._state.active != ALL_LANES):
                jit.leave(jit.call_pointer(self._entry_step.gate, Step, self._state, self._entry_step))
        self._go(self._region[0], Registers(self._frame, self._active, self._outline.predictions))
        for start in self._region:
            if start in self._edges:
                self._segment(start, self._enter(start))
        jit.place(self._to_scheduler)
        self._count_steps()
        jit.leave(self._step(self._exit_pc.value))
        jit.place(self._to_handler)
        self._count_steps()
        step = self._step(self._exit_pc.value)
        self._state.pc = self._exit_pc.value
        following: Step = jit.call_pointer(step.plain_handler, Step, self._state, step)
        return following

    # Ways in and out

    def _go(self, pc: int, registers: Registers) -> None:
        """Jump back to a loop's head, on to a segment that is yet to be emitted, or out of the region."""
        registers, live = registers.copy(), self._outline.live_before(pc)
        registers.drop(lambda register: not live(register))
        if junction := self._junctions.get(pc):
            # The loop may have been entered from the side, without the values that its head counts on.
            if all(registers.values.get(register) is value for register, value in junction.shared.items()):
                self._connect(pc, registers, junction)
                return
        elif pc in self._region and self._region.index(pc) > self._position:
            self._edges[pc].append(edge := _Edge(jit.label("edge"), registers))
            jit.jump(edge.label)
            return
        self._leave(pc, registers, self._to_scheduler)

    def _leave(self, pc: int, registers: Registers, destination: Label) -> None:
        registers.copy().save(self._outline.live_before(pc))
        self._exit_pc.value = pc
        jit.jump(destination)

    def _assumption(self, pc: int, registers: Registers) -> Callable[[Value], None]:
        """A way to check a condition. If it fails, the instruction at `pc` is left to its handler."""

        def assume(condition: Value) -> None:
            with when(~condition, unlikely=True):
                self._leave(pc, registers, self._to_handler)
            registers.note_exit()

        return assume

    def _enter(self, start: int) -> Registers:
        """Begin a segment. Returns the registers that it has in hand."""
        self._position = self._region.index(start)
        edges, live = self._edges[start], self._outline.live_before(start)
        loop = list(self._outline.loop(start, self._region))
        if len(edges) == 1 and not loop:
            jit.place(edges[0].label)
            return edges[0].registers
        registers = self._merge(start, edges, set())
        if loop:
            written = dict.fromkeys(register for each in loop for register in each.writes if live(register))
            self._prefetch(start, loop, registers, ())
            jit.jump((edge := _Edge(jit.label("preheader"), registers)).label)
            registers = self._merge(start, [edge], written)
        return registers

    def _prefetch(self, pc: int, code: Iterable[Instruction], registers: Registers, but: Container[Register]) -> None:
        """Check the predictions that some code will rely on, once, before it."""
        live = self._outline.live_before(pc)
        for register in dict.fromkeys(register for instruction in code for register in instruction.reads):
            if register in registers.predictions and live(register) and register not in but:
                registers.read(register, self._assumption(pc, registers))

    def _merge(self, start: int, edges: Sequence[_Edge], changing: Collection[Register]) -> Registers:
        """Bring ways in together. A loop's back edges, which change the `changing` registers, connect later."""
        first, predictions = edges[0].registers, self._outline.predictions
        shared = {
            register: value
            for register, value in first.values.items()
            if register not in changing and all(edge.registers.values.get(register) is value for edge in edges)
        }
        differing = [register for edge in edges for register in edge.registers.unsaved if register not in shared]
        differing = list(dict.fromkeys([*differing, *changing]))
        if sum(register not in predictions for register in differing) > _VECTORS_CARRIED:
            differing = [register for register in differing if register in predictions]
        junction = _Junction(jit.label("junction"), shared, {})
        for register in differing:
            form = predictions.get(register)
            form = form and form._replace(literal=None)
            junction.carried[register] = _carrier(register, form), form

        unsaved = {r: exits for edge in edges for r, exits in edge.registers.unsaved.items() if r in shared}
        for edge in edges:
            jit.place(edge.label)
            self._connect(start, edge.registers, junction)
        jit.place(junction.label)
        self._junctions[start] = junction
        registers = Registers(self._frame, self._active, predictions, dict(shared), unsaved)
        for register, (variable, form) in junction.carried.items():
            is_bitmask = register.type is BOOL and not form
            value = jit.from_bitmask(variable.value) if is_bitmask else variable.value
            registers.write(register, form.around(value) if form else value)
        return registers

    def _connect(self, start: int, registers: Registers, junction: _Junction) -> None:
        registers.save(lambda register: register not in junction.carried and register not in junction.shared)
        assume = self._assumption(start, registers)
        for register, (variable, form) in junction.carried.items():
            value = registers.read(register, assume)
            if form:
                variable.value = registers.base_of(value, form, assume)
            else:
                variable.value = lane_set(value) if register.type is BOOL else value
        jit.jump(junction.label)

    # Instructions

    def _segment(self, start: int, registers: Registers) -> None:
        segment = self._outline.segments[start]
        self._steps_run.value += len(segment)
        for pc in segment:
            if self._outline.instructions[pc].leads_on:
                continue
            registers.tidy(self._outline.live_before(pc))
            if is_jump(self._outline.instructions[pc]):
                self._branch(pc, registers)
                return
            if self._outline.stops(pc):
                self._stop(pc, registers)
                return
            self._instruction(pc, registers, may_leave=True)
        self._go(segment.stop, registers)

    def _guard(self, pc: int, registers: Registers, *, may_leave: bool) -> Lanes:
        instruction = self._outline.instructions[pc]
        if not instruction.guard:
            return jit.constant(True, BOOL)
        guard = registers.read(instruction.guard, self._assumption(pc, registers) if may_leave else None)
        return ~guard if instruction.guard_inverted else guard

    def _instruction(self, pc: int, registers: Registers, *, may_leave: bool) -> FusedWarp:
        instruction = self._outline.instructions[pc]
        form, guarded = instruction.form, instruction.guard is not None
        assume = self._assumption(pc, registers) if may_leave else None
        kept = [each for each in instruction.writes if guarded and self._outline.live_before(pc + 1)(each)]
        values = {register: registers.read(register, assume) for register in instruction.reads + kept}
        guard = self._guard(pc, registers, may_leave=may_leave)
        mask = lane_set(guard) & registers.active if guarded and guard.count > 1 else registers.active
        if (hooks := self._outline.hooks_at[pc]) and guarded and guard.count == 1 and not form.takes_warp:
            mask = where(guard, mask, 0)

        def give_up() -> None:
            self._leave(pc, registers, self._to_handler)
            registers.note_exit()

        step, row = self._step(pc), self._outline.row
        warp = FusedWarp(self._state, self._frame, step, mask, instruction, row, give_up if may_leave else None, hooks)
        operands = HeldOperands(instruction, values)
        if not form.takes_warp and not (guarded and any(kind.special for kind in form.kinds)):
            # A special register may be a clock, which must not be read twice.
            with jit.assuming(None if any(kind.special for kind in form.kinds) else assume):
                execute(warp, operands)
            results = {r: _choose(guard, operands.results[r], values[r]) for r in kept} if guarded else operands.results
        elif not guarded:
            self._state.pc = pc
            execute(warp, operands)
            results = operands.results
        else:
            cells = {register: Variable(values[register].broadcast(WARP_SIZE)) for register in kept}
            with when(mask != 0 if guard.count > 1 else guard):
                self._state.pc = pc
                execute(warp, operands)
                for register, cell in cells.items():
                    cell.value = where(guard, operands.results[register], cell.value)
            results = {register: cell.value for register, cell in cells.items()}
        for register, value in results.items():
            registers.write(register, value)
        return warp

    def _stop(self, pc: int, registers: Registers) -> None:
        """An instruction that ends the region. A simple one, such as `bar.sync` or `exit`, is still run in line."""
        instruction = self._outline.instructions[pc]
        form = instruction.form
        if instruction.guard:
            with when((lane_set(self._guard(pc, registers, may_leave=True)) & self._active) == 0):
                self._go(pc + 1, registers)
        elif form.flow in (Flow.NEXT, Flow.EXIT) and not form.outputs and not _has_indexable(instruction):
            registers.save(self._outline.live_before(pc))
            self._count_steps()
            jit.leave(Step(self._instruction(pc, registers, may_leave=True).next_step.value))
            return
        self._leave(pc, registers, self._to_handler)

    def _branch(self, pc: int, registers: Registers) -> None:
        instruction = self._outline.instructions[pc]
        (target,), guard = instruction.targets, self._guard(pc, registers, may_leave=True)
        taken = lane_set(guard) & self._active
        registers.note_exit()
        if instruction.guard:
            with when(taken == 0 if guard.count > 1 else ~guard):
                self._go(pc + 1, registers)
        if guard.count > 1:
            detour = self._outline.detour(pc)
            with when(taken != self._active, unlikely=detour is None):
                if detour is not None:
                    self._detour(pc, detour, taken, registers.copy())
                self._leave(pc, registers, self._to_handler)
        if target <= pc:
            self._assumption(pc, registers)(self._state.fuel > 1)
            self._state.fuel -= 1
        self._go(target, registers)

    def _detour(self, pc: int, detour: range, taken: Value, registers: Registers) -> None:
        """Lanes part and meet again within the region. Segments run lowest first, as the scheduler would run them."""
        outline, state = self._outline, self._state
        if self._active.literal is None:
            self._assumption(pc, registers)(ready_lanes(state) == self._active)
        self._assumption(pc, registers)(state.fuel > POLL_FUEL * outline.polls(detour))
        written = {register for each in detour for register in outline.instructions[each].writes}
        registers.save(lambda register: register in written)
        registers.drop(lambda register: register in written)
        self._prefetch(pc, (outline.instructions[each] for each in detour), registers, written)

        arriving: dict[int, Value] = defaultdict(lambda: jit.constant(0, U32))
        arriving[pc + 1] = self._active & ~taken
        arriving[outline.instructions[pc].targets[0]] |= taken
        for start in (each for each in detour if each in outline.segments):
            segment, lanes = outline.segments[start], arriving[start]
            last, branching = outline.instructions[segment[-1]], Variable(jit.constant(0, U32))
            with when(lanes != 0):
                inner = replace(registers, active=lanes, values=dict(registers.values), unsaved={})
                for each in segment:
                    if outline.instructions[each].form.flow is Flow.NEXT:
                        self._instruction(each, inner, may_leave=False)
                if is_jump(last):
                    branching.value = lane_set(self._guard(segment[-1], inner, may_leave=False)) & lanes
                for following in outline.successors(start):
                    inner.save(outline.live_before(following))
            arriving[segment.stop] |= lanes & ~branching.value
            for target in last.targets:
                arriving[target] |= branching.value
        self._go(detour.stop, registers)

    def _step(self, pc: Value | int) -> Step:
        return self._entry_step[pc.signed - self._region[0] if isinstance(pc, Value) else pc - self._region[0]]

    def _count_steps(self) -> None:
        self._state.cluster.steps += self._steps_run.value
        self._steps_run.value = 0


def _carrier(register: Register, form: Regular | None) -> Variable:
    """A regular register passes a junction as its base alone, and any other predicate as a bitmask."""
    if form:
        return Variable(jit.constant(0, register.type))
    return Variable(jit.constant(0, U32) if register.type is BOOL else jit.constant(0, register.type, WARP_SIZE))


def _has_indexable(instruction: Instruction) -> bool:
    return any(binding.style is Style.INDEXABLE for binding in instruction.form.inputs)


def _choose(guard: Lanes, new: Lanes, old: Lanes) -> Lanes:
    """`where`, but it keeps an affine form if it can."""
    if guard.count == 1 and isinstance(new, jit.Affine) and isinstance(old, jit.Affine) and new.offsets == old.offsets:
        return jit.affine(where(guard, new.base, old.base), new.offsets, min(new.zero_bits, old.zero_bits))
    return where(guard, new, old)
