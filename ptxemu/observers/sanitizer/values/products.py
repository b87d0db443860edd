"""The registers of a `wgmma`: it owns them until its group has been waited for, and needs a fence to take them back.

Compilers move and copy registers across a `wgmma.fence`, and the assembler for the GPU puts that right. So a fence is
missing only if the warp has run none at all, or none since the wait after which it used the register. Any other
write after the last fence only warns.

A move is no access: to that assembler it only gives a register another name. So the `wgmma` owns the copy too.
"""

from ptxemu import jit
from ptxemu.jit import BOOL, U32, Value, when, where
from ptxemu.model.conduct import Spread
from ptxemu.observers.sanitizer import reports
from ptxemu.observers.sanitizer.runtime import product_wording
from ptxemu.observers.sanitizer.runtime.plans import Role
from ptxemu.observers.sanitizer.site_records import InstructionPlan, OperandPlan
from ptxemu.observers.sanitizer.state import Mark, WarpWatch, exists
from ptxemu.observers.sanitizer.values import registers
from ptxemu.observers.sanitizer.values.registers import OWNED, for_each_register, mark_at


def fence(watch: WarpWatch) -> None:
    watch.product_fences += 1
    watch.fenced_since_wait = True


@jit.routine
def claim_accumulators(watch: WarpWatch, accumulates: Value) -> None:
    """With scale-d off, they are not read."""
    state = watch.state
    plan = registers.plan_of(watch, state.pc)
    reports.once(
        watch, product_wording.no_product_fence, where(watch.product_fences == 0, state.live, 0), jit.constant(0, U32)
    )
    with for_each_register(plan, Role.RESULT) as operand:
        origin = registers.origin_of(state.frame, operand, state.pc)
        mark_at(state.frame, operand.register).origin = where(accumulates, origin, 0)
        _claim(watch, operand, jit.constant(True, BOOL))
    reports.once(watch, product_wording.late_writes, state.live, jit.constant(0, U32))


@jit.routine
def claim_factors(watch: WarpWatch) -> None:
    """The registers of A, which others may still read."""
    with for_each_register(registers.plan_of(watch, watch.state.pc), Role.DATA) as operand:
        _claim(watch, operand, jit.constant(False, BOOL))


def check_uses(watch: WarpWatch, plan: InstructionPlan, lanes: Value) -> None:
    frame, source = watch.state.frame, jit.Variable(jit.NULL)
    with when(plan.is_copy), for_each_register(plan, Role.DATA) as operand:
        mark = mark_at(frame, operand.register)
        with when((mark.origin & OWNED) != 0), when(mark.accumulates & _is_in_flight(watch, mark)):
            source.value = mark.pointer
    with when(exists(Mark(source.value))), for_each_register(plan, Role.RESULT) as operand:
        _alias(watch, operand, Mark(source.value), lanes)
    with jit.otherwise(), for_each_register(plan) as operand:
        _check_use(watch, plan, operand, lanes)


def _is_in_flight(watch: WarpWatch, mark: Mark) -> Value:
    return (mark.agent == watch.agent) & (mark.group >= watch.state.multiplications.awaited)


def _alias(watch: WarpWatch, operand: OperandPlan, source: Mark, lanes: Value) -> None:
    """A sum may go back to where it came from, but not to a register of another product."""
    mark = mark_at(watch.state.frame, operand.register)
    with when(((mark.origin & OWNED) != 0) & _is_in_flight(watch, mark) & ~mark.is_alias):
        is_foreign = (mark.pc != source.pc) | (mark.group != source.group)
        reports.once(watch, product_wording.owned_register, where(is_foreign, lanes, 0), mark.pc, operand, mark)
    with jit.otherwise():
        mark.origin |= OWNED
        mark.agent, mark.group, mark.pc = source.agent, source.group, source.pc
        mark.accumulates = mark.is_alias = True


def _check_use(watch: WarpWatch, plan: InstructionPlan, operand: OperandPlan, lanes: Value) -> None:
    state = watch.state
    mark, writes = mark_at(state.frame, operand.register), operand.role == Role.RESULT
    is_product = plan.spread == Spread.ACCUMULATE
    with when(((mark.origin & OWNED) != 0) & ~(is_product & writes) & (writes | mark.accumulates)):
        mine = mark.agent == watch.agent
        with when(_is_in_flight(watch, mark) & ~(writes & mark.is_alias)):
            reports.once(watch, product_wording.owned_register, lanes, mark.pc, operand, mark)
        with jit.otherwise():
            mark.origin &= ~OWNED
            with when(mine & ~watch.fenced_since_wait & ~plan.is_copy & ~is_product & ~mark.is_alias):
                mark.agent, mark.group, mark.pc = ~watch.agent, watch.product_fences, state.pc


def _claim(watch: WarpWatch, operand: OperandPlan, accumulates: Value) -> None:
    state = watch.state
    mark = mark_at(state.frame, operand.register)
    unfenced = (mark.agent == ~watch.agent) & (mark.group == watch.product_fences)
    reports.once(watch, product_wording.unfenced_register, where(unfenced, state.live, 0), mark.pc, operand)
    mark.origin |= OWNED
    mark.agent, mark.group, mark.pc = watch.agent, state.multiplications.committed, state.pc
    mark.accumulates, mark.is_alias = accumulates, False
