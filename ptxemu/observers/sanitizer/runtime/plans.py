"""What each operand of an instruction is for, and how undefined bits spread to its results.

Nothing here says what an instruction computes. Where that matters, its own handler is run: see `values/probes.py`.
"""

import ctypes
import enum

from ptxemu.jit import BOOL, U64, Host
from ptxemu.machine.handlers import handler
from ptxemu.model.conduct import Act, Formula, Spread
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Binding, Form, Instruction, Program, Style
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Frame, OperandRecord
from ptxemu.observers.sanitizer import origins
from ptxemu.observers.sanitizer.site_records import InstructionPlan, OperandPlan

PROBE_REGISTER_BYTES = WARP_SIZE * U64.size


class Role(enum.IntEnum):
    DATA = 0
    ADDRESS = enum.auto()
    CONTROL = enum.auto()  # it decides what the instruction does, not just what it computes
    RESULT = enum.auto()


_STEERING = frozenset({"members", "stride", "policy"})


def spread_of(form: Form) -> Spread:
    return Spread.MEMORY if any(each.style is Style.ADDRESS for each in form.inputs) else form.spread


def role_of(form: Form, binding: Binding) -> Role:
    if binding in form.outputs:
        return Role.RESULT
    if binding.style is Style.ADDRESS:
        return Role.ADDRESS
    if Act.BLOCK_BARRIER in form.acts:
        return Role.CONTROL  # A vote reaches other warps, where it is not followed.
    if binding.name in _STEERING or (form.queue is Queue.MULTIPLICATIONS and binding.style is not Style.LIST):
        return Role.CONTROL
    moves_cells = (Act.TENSOR_MEMORY | Act.CONVERGES) in form.acts and binding.style is Style.LIST
    if form.acts & (Act.STORES | Act.UPDATES) or moves_cells:
        return Role.DATA
    only_acts = form.takes_warp and (not form.outputs or spread_of(form) is Spread.MEMORY)
    return Role.CONTROL if only_acts else Role.DATA


def _addressing_lanes(form: Form) -> int:
    """`ldmatrix` and `stmatrix` take 8 rows for each register."""
    if Act.CONVERGES not in form.acts or Act.TENSOR_CORE in form.acts or not form.acts & (Act.LOADS | Act.STORES):
        return ALL_LANES
    return (1 << (8 * (len(form.kinds) - 1))) - 1


def probe_frame_bytes(program: Program) -> int:
    return Frame.SIZE + PROBE_REGISTER_BYTES * max(len(each.operands) for each in program.instructions)


def _plan_switch(instruction: Instruction, operands: ctypes.Array[Host[OperandPlan]]) -> None:
    """A `cp.async` that reads no bytes may have any source, as when Triton prefetches past its last tile."""
    first = {each.name: each.operands[0] for each in instruction.form.inputs}
    index = first.get("present", first.get("ignore"))
    if index is not None and (register := instruction.operands[index].register):
        source = operands[first["source"]]
        source.switch, source.switch_size = register.offset, operands[index].size
        source.reads_if_set = "present" in first or instruction.form.kinds[index].inverted


def plan(instruction: Instruction, pc: int) -> tuple[Host[InstructionPlan], object, object]:
    """The record, and those that it points to, which must live as long."""
    form, count = instruction.form, len(instruction.operands)
    record, operands, probed = InstructionPlan.ctype(), (OperandPlan.ctype * count)(), (OperandRecord.ctype * count)()
    record.operands, record.count = ctypes.addressof(operands), count
    record.spread, record.has_effects = spread_of(form), form.takes_warp
    record.is_copy = form.formula is Formula.MOVE and any(each is not instruction.guard for each in instruction.reads)
    record.addressing_lanes = _addressing_lanes(form)
    guard = record.guard
    guard.register, guard.used_bits = instruction.guard.offset if instruction.guard else 0, 1
    guard.index = origins.GUARD

    twins: dict[int, int] = {}
    for binding in form.inputs + form.outputs:
        for index in binding.operands:
            operand, kind, planned = instruction.operands[index], form.kinds[index], operands[index]
            planned.role, planned.index = role_of(form, binding), index
            probed[index].register = Frame.SIZE + index * PROBE_REGISTER_BYTES
            # A store is probed with the undefined bits as its data, and a constant has none.
            probed[index].number = 0 if Act.STORES in form.acts and planned.role == Role.DATA else operand.number
            if register := operand.register:
                bits = register.type.bits if planned.role == Role.RESULT else min(register.type.bits, kind.type.bits)
                planned.register, planned.used_bits = register.offset, (1 << bits) - 1
                planned.size = 0 if register.type is BOOL else register.type.size
                planned.twin = twins.setdefault(register.offset, index) if planned.role == Role.DATA else index

    if form.queue is Queue.COPIES and Act.COPIES in form.acts:
        _plan_switch(instruction, operands)

    step = record.step
    step.operands, step.pc, step.guard_flip = ctypes.addressof(probed), pc, ALL_LANES
    replayed = form.acts & (Act.LOADS | Act.STORES | Act.PASSES)
    if replayed or record.spread in (Spread.PRODUCT, Spread.PROBE, Spread.SHUFFLE):
        step.handler = handler(form, ()).address
    return record, operands, probed
