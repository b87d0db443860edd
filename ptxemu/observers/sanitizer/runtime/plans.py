"""What each operand of an instruction is for, and by which rule undefined bits reach its results.

Nothing here says what an instruction computes. Where that matters, its own handler is run: see `values/probes.py`.
"""

import ctypes
import enum

from ptxemu.jit import BOOL, U64, Host
from ptxemu.machine.handlers import handler
from ptxemu.model.program import Binding, Form, Instruction, Program, Style
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Frame, OperandRecord
from ptxemu.observers.sanitizer.state import InstructionPlan, OperandPlan

PROBE_REGISTER_BYTES = WARP_SIZE * U64.size
GUARD = 0xFD
"""The guard's index among the operands."""


class Role(enum.IntEnum):
    DATA = 0
    ADDRESS = enum.auto()
    CONTROL = enum.auto()  # it decides what the instruction does, not just what it computes
    RESULT = enum.auto()


class Spread(enum.IntEnum):
    SMEAR = 0  # an undefined bit of any input spoils all of its lane's results
    CARRY = enum.auto()  # it spoils only the bits from its own upwards
    PRODUCT = enum.auto()  # as CARRY, unless a probe finds it multiplied by zero
    PROBE = enum.auto()  # it spoils the bits that change with it
    SHUFFLE = enum.auto()  # as PROBE, and what comes from a lane that takes no part is undefined
    MEMORY = enum.auto()  # the results depend on memory alone
    ACCUMULATE = enum.auto()  # as SMEAR, and the results keep what was undefined in them


_PROBED = frozenset({
    "mov", "selp", "and", "or", "xor", "not", "lop3", "shl", "shr", "shf", "prmt", "bfe", "bfi", "brev", "szext",
    "vote", "redux", "match", "movmatrix", "mma", "wmma",
})  # fmt: skip
_STEERING = frozenset({"members", "stride", "policy"})


def is_plain_store(form: Form) -> bool:
    return (form.opcode in ("st", "stmatrix") and "async" not in form.modifiers) or form.name.startswith("wmma.store")


def is_plain_load(form: Form) -> bool:
    return form.opcode in ("ld", "ldu", "ldmatrix") or form.name.startswith("wmma.load")


def is_atomic(form: Form) -> bool:
    return form.opcode in ("atom", "red") and "async" not in form.modifiers


def is_product(form: Form) -> bool:
    return form.name.startswith("wgmma.mma_async")


def rule_of(form: Form) -> Spread:
    opcode, words = form.opcode, set(form.modifiers)
    on_integers = not any(word.startswith(("f", "bf", "tf", "e4", "e5")) for word in words) and "sat" not in words
    if any(each.style is Style.ADDRESS for each in form.inputs):
        return Spread.MEMORY
    if is_product(form):
        return Spread.ACCUMULATE
    if opcode == "shfl":
        return Spread.SHUFFLE
    if opcode in _PROBED or (opcode == "cvt" and on_integers) or any(word.endswith("x2") for word in words):
        return Spread.PROBE
    if on_integers and opcode in ("add", "sub", "neg") and "cc" not in words:
        return Spread.CARRY
    return Spread.PRODUCT if on_integers and opcode in ("mul", "mad") and words & {"lo", "wide"} else Spread.SMEAR


def role_of(form: Form, binding: Binding) -> Role:
    if binding in form.outputs:
        return Role.RESULT
    if binding.style is Style.ADDRESS:
        return Role.ADDRESS
    if form.opcode in ("bar", "barrier"):
        return Role.CONTROL  # A vote reaches other warps, where it is not followed.
    if binding.name in _STEERING or (is_product(form) and binding.style is not Style.LIST):
        return Role.CONTROL
    if is_plain_store(form) or is_atomic(form):
        return Role.DATA
    only_acts = form.takes_warp and (not form.outputs or rule_of(form) is Spread.MEMORY)
    return Role.CONTROL if only_acts else Role.DATA


def probe_frame_bytes(program: Program) -> int:
    return Frame.SIZE + PROBE_REGISTER_BYTES * max(len(each.operands) for each in program.instructions)


def plan(instruction: Instruction, pc: int) -> tuple[Host[InstructionPlan], object, object]:
    """The record, and those that it points to, which must live as long."""
    form, count = instruction.form, len(instruction.operands)
    record, operands, probed = InstructionPlan.ctype(), (OperandPlan.ctype * count)(), (OperandRecord.ctype * count)()
    record.operands, record.count = ctypes.addressof(operands), count
    record.rule, record.has_effects = rule_of(form), form.takes_warp
    record.is_copy = form.opcode == "mov" and any(each is not instruction.guard for each in instruction.reads)
    guard = record.guard
    guard.register, guard.used_bits, guard.index = instruction.guard.offset if instruction.guard else 0, 1, GUARD

    twins: dict[int, int] = {}
    for binding in form.inputs + form.outputs:
        for index in binding.operands:
            operand, kind, planned = instruction.operands[index], form.kinds[index], operands[index]
            planned.role, planned.index = role_of(form, binding), index
            probed[index].register = Frame.SIZE + index * PROBE_REGISTER_BYTES
            # A store is probed with the undefined bits as its data, and a constant has none.
            probed[index].number = 0 if is_plain_store(form) and planned.role == Role.DATA else operand.number
            if register := operand.register:
                bits = register.type.bits if planned.role == Role.RESULT else min(register.type.bits, kind.type.bits)
                planned.register, planned.used_bits = register.offset, (1 << bits) - 1
                planned.size = 0 if register.type is BOOL else register.type.size
                planned.twin = twins.setdefault(register.offset, index) if planned.role == Role.DATA else index

    step = record.step
    step.operands, step.pc, step.guard_flip = ctypes.addressof(probed), pc, ALL_LANES
    replayed = is_plain_load(form) or is_plain_store(form) or form.opcode == "<pass>"
    if replayed or record.rule in (Spread.PRODUCT, Spread.PROBE, Spread.SHUFFLE):
        step.handler = handler(form, ()).address
    return record, operands, probed
