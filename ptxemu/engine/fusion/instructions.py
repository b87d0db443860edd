"""Emits instructions that go on to the next, with their registers in hand."""

from __future__ import annotations

from itertools import takewhile

from ptxemu import jit
from ptxemu.engine.fusion.context import FusedWarp, HeldOperands
from ptxemu.engine.fusion.regions import Assume, Departure, Scene
from ptxemu.engine.fusion.registers import Registers
from ptxemu.engine.fusion.regularity import Regular
from ptxemu.jit import BOOL, F64, U32, Value, Variable, when, where
from ptxemu.machine.handlers import execute
from ptxemu.machine.known_locals import KnownLocals
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.conduct import Act
from ptxemu.model.program import Flow, Instruction
from ptxemu.model.spaces import Space
from ptxemu.model.state import WARP_SIZE
from ptxemu.model.traits import Trait

_LONGEST_CHAIN = 64


def emit_straight(scene: Scene, pcs: range, registers: Registers) -> None:
    """Instructions of one segment, none of which branches or stops."""
    may_chain = scene.region.planner.lessons.let_downs.isdisjoint(pcs)
    while pcs:
        registers.tidy(scene.outline.live_before(pcs.start))
        if may_chain and (chain := _chain_at(scene, pcs)):
            _emit_chain(scene, chain, registers)
            pcs = pcs[len(chain) :]
            continue
        instruction = scene.outline.instructions[pcs.start]
        # Nobody waits at a join for a warp that came whole.
        if not (instruction.leads_on or (instruction.form.flow is Flow.JOIN and scene.region.is_whole)):
            emit_instruction(scene, pcs.start, registers)
        pcs = pcs[1:]


def guard_of(instruction: Instruction, registers: Registers, assume: Assume | None) -> Lanes:
    if not instruction.guard:
        return jit.constant(True, BOOL)
    guard = registers.read(instruction.guard, assume)
    return ~guard if instruction.guard_inverted else guard


def emit_instruction(scene: Scene, pc: int, registers: Registers) -> FusedWarp:
    return _emit(scene, pc, registers, scene.guess(pc, registers))


def _emit(scene: Scene, pc: int, registers: Registers, assume: Assume | None) -> FusedWarp:
    instruction, tables = scene.outline.instructions[pc], scene.region.planner.tables
    form, guarded, hooks = instruction.form, instruction.guard is not None, tables.hooks_at[pc]
    kept = [each for each in instruction.writes if guarded and scene.outline.live_before(pc + 1)(each)]
    values = {register: registers.read(register, assume) for register in instruction.reads + kept}
    guard = guard_of(instruction, registers, assume)
    mask = lane_set(guard) & registers.active if guarded and guard.count > 1 else registers.active
    if hooks and guarded and guard.count == 1 and not form.takes_warp:
        mask = where(guard, mask, 0)
    may_wait = Trait.MAY_WAIT in tables.handlers[pc].traits or form.flow is not Flow.NEXT

    def give_up() -> None:
        scene.leave(pc, registers, Departure.TO_HANDLER if may_wait else Departure.AFTER_LET_DOWN)
        registers.note_exit()

    state, step, way_out = scene.region.state, scene.region.step(pc), give_up if assume or may_wait else None
    warp = FusedWarp(state, scene.frame, step, mask, instruction, scene.premises, way_out, hooks)
    warp.known_locals, warp.inlined_callee = scene.premises.known_locals(registers.locals), scene.outline.callee(pc)
    operands = HeldOperands(instruction, values)
    if not form.takes_warp and not (guarded and _reads_special(instruction)):
        # A special register may be a clock, which must not be read twice.
        with jit.assuming(None if _reads_special(instruction) else assume):
            execute(warp, operands)
        results = {r: _choose(guard, operands.results[r], values[r]) for r in kept} if guarded else operands.results
    elif not guarded:
        state.pc = pc
        execute(warp, operands)
        results = operands.results
    else:
        cells = {register: Variable(values[register].broadcast(WARP_SIZE)) for register in kept}
        with when(mask != 0 if guard.count > 1 else guard):
            state.pc = pc
            execute(warp, operands)
            for register, cell in cells.items():
                cell.value = where(guard, operands.results[register], cell.value)
        results = {register: cell.value for register, cell in cells.items()}
    if assume and (pitch := scene.region.planner.lessons.pitches.get(pc)) is not None:
        results = {r: registers.base_of(value, Regular(literal=pitch), assume) for r, value in results.items()}
    for register, value in results.items():
        registers.write(register, value)
    _follow_locals(instruction, warp.known_locals, registers)
    return warp


def _reads_special(instruction: Instruction) -> bool:
    return any(kind.special for kind in instruction.form.kinds)


def _follow_locals(instruction: Instruction, known: KnownLocals | None, registers: Registers) -> None:
    form = instruction.form
    if known and known.is_told and not instruction.guard:
        registers.locals = known.values
    elif Act.LOADS not in form.acts and any(each.space in (Space.LOCAL, Space.GENERIC) for each in form.inputs):
        registers.locals = {}


def _choose(guard: Lanes, new: Lanes, old: Lanes) -> Lanes:
    """`where`, but it keeps an affine form if it can."""
    if guard.count == 1 and isinstance(new, jit.Affine) and isinstance(old, jit.Affine) and new.offsets == old.offsets:
        return jit.affine(where(guard, new.base, old.base), new.offsets, min(new.zero_bits, old.zero_bits))
    return where(guard, new, old)


# Which NaN an f64 operation gives depends on its operands. Rather than test each result, a *chain* of pure arithmetic
# tests those that leave it, and if one is a NaN, has the handlers do it all again.


def _chain_at(scene: Scene, pcs: range) -> range:
    instructions, hooks_at = scene.outline.instructions, scene.region.planner.tables.hooks_at

    def is_pure(pc: int) -> bool:
        return not (instructions[pc].form.takes_warp or _reads_special(instructions[pc]) or hooks_at[pc])

    def makes_f64(pc: int) -> bool:
        form = instructions[pc].form
        return any(form.kinds[index].type == F64 for output in form.outputs for index in output.operands)

    return pcs[: len(list(takewhile(is_pure, pcs[:_LONGEST_CHAIN]))) if makes_f64(pcs.start) else 0]


def _emit_chain(scene: Scene, pcs: range, registers: Registers) -> None:
    assume = scene.precondition(pcs.start, registers.copy(), Departure.AFTER_LET_DOWN)
    nans = Variable(jit.constant(0, U32))

    def report(is_nan: Value) -> None:
        nans.value |= lane_set(is_nan)

    with jit.hoping_for_no_nan(report):
        for pc in pcs:
            _emit(scene, pc, registers, assume)
        live = scene.outline.live_before(pcs.stop)
        registers.drop(lambda register: not live(register))
        registers.values = {register: jit.settled(value) for register, value in registers.values.items()}
    assume((nans.value & registers.active) == 0)
