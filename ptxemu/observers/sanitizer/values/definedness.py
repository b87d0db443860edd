"""Follows undefined bits from register to register, and reports those that steer a thread.

Correct compiler output computes with garbage that it never uses, so reading it is no fault. It becomes one in an
address, a branch or the like, here, or when it is stored to global memory, in `contents.py`.
"""

from ptxemu import jit
from ptxemu.jit import U32, U64, Value, Variable, when, where
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.conduct import Spread
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.sanitizer import origins, reports
from ptxemu.observers.sanitizer.runtime.plans import Role
from ptxemu.observers.sanitizer.site_records import InstructionPlan
from ptxemu.observers.sanitizer.state import WarpWatch
from ptxemu.observers.sanitizer.terms import Sink
from ptxemu.observers.sanitizer.values import probes, products, registers
from ptxemu.observers.sanitizer.values.registers import for_each_register


@jit.routine
def inspect(watch: WarpWatch, lanes: Value) -> None:
    """Some operand has a mark, and these lanes are about to execute the instruction."""
    state, frame = watch.state, watch.state.frame
    plan = registers.plan_of(watch, state.pc)
    doubtful = state.active & lane_set(registers.undefined_bits(frame, plan.guard) != 0)
    guard_origin = registers.origin_of(frame, plan.guard, state.pc)
    with when(plan.has_effects):
        reports.undefined(watch, jit.constant(Sink.GUARD, U32), doubtful, guard_origin)
    with when(lanes != 0):
        _check_operands(watch, plan, lanes)
        _propagate(watch, plan, lanes)
    registers.spoil_results(state, plan, doubtful, guard_origin)


@jit.routine
def inspect_sources(watch: WarpWatch, lanes: Value, members: Lanes, offer: Value) -> None:
    """A shuffle with less than the whole warp. `inspect` has dealt with its operands."""
    state = watch.state
    plan = registers.plan_of(watch, state.pc)
    with when((state.resumed == 0) & (plan.operands[offer].register != 0)):
        lost = probes.lanes_given_nothing(watch, plan, lanes, members, offer)
        origin = origins.at(state.pc, origins.ABSENT_LANE)
        registers.set_undefined(state, plan.operands[0], lost, jit.constant(-1, U64, WARP_SIZE), origin)


def _check_operands(watch: WarpWatch, plan: InstructionPlan, lanes: Value) -> None:
    state, frame = watch.state, watch.state.frame
    products.check_uses(watch, plan, lanes)
    with for_each_register(plan) as operand:
        with when((operand.role == Role.ADDRESS) | (operand.role == Role.CONTROL)):
            guilty = lanes & lane_set(registers.undefined_bits(frame, operand) != 0)
            guilty &= where(operand.role == Role.ADDRESS, plan.addressing_lanes, guilty)
            reading = Variable(guilty)
            with when((guilty != 0) & (operand.switch != 0)):
                is_set = lane_set(registers.read(frame.pointer + operand.switch, operand.switch_size) != 0)
                reading.value = where(operand.reads_if_set, is_set, ~is_set)
            guilty &= reading.value
            sink = where(operand.role == Role.ADDRESS, jit.constant(Sink.ADDRESS, U32), Sink.OPERAND)
            reports.undefined(watch, sink, guilty, registers.origin_of(frame, operand, state.pc))


def _propagate(watch: WarpWatch, plan: InstructionPlan, lanes: Value) -> None:
    state, spread = watch.state, plan.spread
    inputs, origin = registers.undefined_data(state.frame, plan, lanes)
    with when(spread == Spread.ACCUMULATE):
        registers.spoil_results(state, plan, lanes & lane_set(inputs != 0), origin)
    with jit.otherwise():
        probed = (spread == Spread.PRODUCT) | (spread == Spread.PROBE) | (spread == Spread.SHUFFLE)
        # Lanes that have waited for others at another instruction cannot be probed, and get the benefit of the doubt.
        spoilt = (origin != 0) & (spread != Spread.MEMORY) & ~(probed & (state.resumed != 0))
        with when(spoilt & probed):
            probes.find_dependence(watch, plan, lanes)
        upwards = inputs | -inputs
        with for_each_register(plan, Role.RESULT) as operand:
            bits = Variable(where(spread == Spread.CARRY, upwards, where(inputs != 0, jit.constant(-1, U64), 0)))
            with when(spoilt & probed):
                changing = probes.result(watch, plan, operand)
                bits.value = where(spread == Spread.PRODUCT, where(changing != 0, upwards, 0), changing)
            registers.set_undefined(state, operand, lanes, where(spoilt, bits.value, 0), origin)
