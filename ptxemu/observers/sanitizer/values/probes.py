"""Asks an instruction itself where undefined bits go, by running its plain handler in a frame of the sanitizer's.

Run with the undefined bits all 0 and then all 1, a move, a mask or a shuffle shows exactly which bits of its results
depend on them. So does a matrix product, since all ones is a NaN. A load or a store is run on the shadow of memory.
"""

from ptxemu import jit
from ptxemu.jit import POINTER, U32, U64, Value, Variable, when, where
from ptxemu.machine.lanes import LANE_BIT, Lanes, lane_set
from ptxemu.machine.memory.windows import region_of
from ptxemu.model.state import WARP_SIZE, Frame, Step
from ptxemu.observers.sanitizer.runtime.plans import PROBE_REGISTER_BYTES, Role
from ptxemu.observers.sanitizer.site_records import InstructionPlan, OperandPlan
from ptxemu.observers.sanitizer.state import WarpWatch
from ptxemu.observers.sanitizer.values import registers
from ptxemu.observers.sanitizer.values.registers import for_each_register

_MOST_OPERANDS, _MOST_RESULTS = 256, 16
_MOST_VARIED_APART = 3


def result(watch: WarpWatch, plan: InstructionPlan, operand: OperandPlan) -> Lanes:
    """What the last run left in an operand."""
    return registers.read(_slot(watch, plan, operand), operand.size)


@jit.routine
def find_dependence(watch: WarpWatch, plan: InstructionPlan, lanes: Value) -> None:
    """Leaves as each result the bits that depend on undefined ones. A few inputs are varied in every combination."""
    frame = watch.state.frame
    # For each input, which bit of a combination's number sets it.
    ranks, count = jit.Array(jit.scratch(_MOST_OPERANDS * U32.size), U32), Variable(jit.constant(0, U32))
    with for_each_register(plan, Role.DATA) as operand:
        ranks[operand.index] = where(operand.twin == operand.index, count.value, ranks[operand.twin])
        spoilt = (lanes & lane_set(registers.undefined_bits(frame, operand) != 0)) != 0
        count.value += (spoilt & (operand.twin == operand.index)).to(U32)
    apart = count.value <= _MOST_VARIED_APART
    always, ever = (jit.scratch(_MOST_RESULTS * PROBE_REGISTER_BYTES) for _ in range(2))
    with jit.for_range(where(apart, 1 << count.value, 2)) as combination:
        with for_each_register(plan) as operand, when(operand.role != Role.RESULT):
            undefined = where(operand.role == Role.DATA, registers.undefined_bits(frame, operand), 0)
            chosen = where(apart, (combination >> ranks[operand.index]) & 1, combination) != 0
            actual = registers.read(frame.pointer + operand.register, operand.size)
            varied = where(chosen, actual | undefined, actual & ~undefined)
            registers.write(_slot(watch, plan, operand), operand.size, varied)
        _run(watch, plan, lanes)
        with for_each_register(plan, Role.RESULT) as operand:
            bits, at = result(watch, plan, operand), operand.index % _MOST_RESULTS * PROBE_REGISTER_BYTES
            jit.store(always + at, where(combination == 0, bits, bits & jit.load(always + at, U64, WARP_SIZE)))
            jit.store(ever + at, where(combination == 0, bits, bits | jit.load(ever + at, U64, WARP_SIZE)))
    with for_each_register(plan, Role.RESULT) as operand:
        at = operand.index % _MOST_RESULTS * PROBE_REGISTER_BYTES
        changing = jit.load(always + at, U64, WARP_SIZE) ^ jit.load(ever + at, U64, WARP_SIZE)
        registers.write(_slot(watch, plan, operand), operand.size, changing)


@jit.routine
def lanes_given_nothing(watch: WarpWatch, plan: InstructionPlan, lanes: Value, members: Lanes, offer: Value) -> Value:
    """Of a shuffle whose operand `offer` is a register: the lanes whose source is absent, or not a member."""
    _copy_inputs(watch, plan)
    jit.store(_slot(watch, plan, plan.operands[offer]), LANE_BIT)
    _run(watch, plan, lanes)
    return lanes & lane_set((result(watch, plan, plan.operands[0]).to(U32) & members) == 0)


@jit.routine
def replay(watch: WarpWatch, plan: InstructionPlan, lanes: Value, slot: Value, distance: Value) -> None:
    """Run a load or store with undefined bits for data, and with the slot's memory moved to one of its shadows."""
    state, frame = watch.state, watch.state.frame
    _copy_inputs(watch, plan)
    with for_each_register(plan, Role.DATA) as operand:
        registers.write(_slot(watch, plan, operand), operand.size, registers.undefined_bits(frame, operand))

    def move_memory(by: Value) -> None:
        def move(field: Value) -> None:
            jit.store(field, jit.load(field, POINTER) + by)

        move(state.address_of("local"))
        move(region_of(state.launch, slot).address_of("host_address"))
        with jit.for_range(state.cluster.block_count) as rank:
            move(state.cluster.blocks[rank].address_of("shared"))

    move_memory(distance)
    _run(watch, plan, lanes)
    move_memory(-distance)


def _slot(watch: WarpWatch, plan: InstructionPlan, operand: OperandPlan) -> Value:
    return watch.common.probe_frame + plan.step.operands[operand.index].register


def _copy_inputs(watch: WarpWatch, plan: InstructionPlan) -> None:
    with for_each_register(plan) as operand:
        size = where(operand.size == 0, U32.size, operand.size * WARP_SIZE)
        jit.copy(_slot(watch, plan, operand), watch.state.frame.pointer + operand.register, size)


@jit.routine
def _run(watch: WarpWatch, plan: InstructionPlan, lanes: Value) -> None:
    state, probe_frame = watch.state, Frame(watch.common.probe_frame)
    frame, active, fuel = state.frame, state.active, state.fuel
    probe_frame.locals, probe_frame.stack = frame.locals, frame.stack
    state.frame, state.active = probe_frame, lanes
    jit.call_pointer(plan.step.handler, Step, state, plan.step)
    state.frame, state.active, state.fuel = frame, active, fuel
