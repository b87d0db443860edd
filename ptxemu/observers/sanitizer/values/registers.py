"""Shadow registers.

Behind each frame lie two more of its shape. The first holds a `Mark` for each register. The second holds its undefined
bits, which count only while the mark has an origin. So an instruction whose marks are all zero costs a few loads.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.jit import BOOL, U32, U64, Field, Link, Struct, Value, Variable, when, where
from ptxemu.machine.handlers import read_register, write_register
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.state import WARP_SIZE, Callee, Frame, Step, WarpState
from ptxemu.observers.sanitizer import origins
from ptxemu.observers.sanitizer.runtime import shadows
from ptxemu.observers.sanitizer.runtime.plans import Role
from ptxemu.observers.sanitizer.site_records import Bounds, InstructionPlan, OperandPlan
from ptxemu.observers.sanitizer.state import Mark, WarpWatch, exists

_MOST_UNROLLED = 5
OWNED = 1 << 31
"""Added to the origin of a register that a `wgmma` may still be using."""


class _Head(Struct):
    """Lies where the frame has its own head."""

    no_register = Field(U32)  # the mark of operands that are no register, which stays zero
    frame_bytes = Field(U32)
    bounds = Link(lambda: Bounds)


def start_frame(frame: Frame, callee: Callee, bounds: Bounds) -> None:
    """Only the registers that may be read before they are written need a mark."""
    with when(frame.shadow == jit.NULL, unlikely=True):
        jit.call_python(shadows.shadow_frame, frame.pointer, 2 * callee.frame_bytes)
        _Head(frame.shadow).frame_bytes = callee.frame_bytes
    _Head(frame.shadow).bounds = bounds
    jit.clear(frame.shadow + Frame.SIZE, callee.unwritten_bytes, origins.NEVER_WRITTEN & 0xFF)
    jit.clear(frame.shadow + callee.frame_bytes + Frame.SIZE, callee.unwritten_bytes, 0xFF)


def bounds_at(frame: Frame, pc: Value) -> Bounds:
    return _Head(frame.shadow).bounds[pc]


def mark_at(frame: Frame, offset: Value) -> Mark:
    return Mark(frame.shadow + offset)


def any_marked(frame: Frame, step: Step, count: int) -> Value:
    marks = Variable(mark_at(frame, step.guard).origin)
    if count <= _MOST_UNROLLED:
        for index in range(count):
            marks.value |= mark_at(frame, step.operands[index].register).origin
    else:
        with jit.for_range(count) as position:
            marks.value |= mark_at(frame, step.operands[position].register).origin
    return marks.value != 0


def plan_of(watch: WarpWatch, pc: Value) -> InstructionPlan:
    site = watch.common.sites[pc]
    with when(~exists(site.plan), unlikely=True):
        jit.call_python(shadows.make_plan, pc)
    return site.plan


@contextmanager
def for_each_register(plan: InstructionPlan, role: Role | None = None) -> Iterator[OperandPlan]:
    with jit.for_range(plan.count) as index:
        operand = plan.operands[index]
        with when((operand.register != 0) & (True if role is None else operand.role == role)):
            yield operand


@jit.routine
def read(pointer: Value, size: Value) -> Lanes:
    """A register of any width, as u64."""
    for width in 4, 8, 2, 1:
        with when(size == width):
            jit.leave(read_register(pointer, jit.unsigned(8 * width)).to(U64))
    return read_register(pointer, BOOL).to(U64)


@jit.routine
def write(pointer: Value, size: Value, bits: Lanes) -> None:
    for width in 4, 8, 2, 1:
        with when(size == width):
            write_register(pointer, bits.to(jit.unsigned(8 * width)))
            jit.leave()
    write_register(pointer, (bits & 1) != 0)


@jit.routine
def undefined_bits(frame: Frame, operand: OperandPlan) -> Lanes:
    with when((mark_at(frame, operand.register).origin & ~OWNED) == 0):
        jit.leave(jit.constant(0, U64, WARP_SIZE))
    return read(_bits_at(frame, operand), operand.size) & operand.used_bits


def origin_of(frame: Frame, operand: OperandPlan, pc: Value) -> Value:
    """The first read of a register that was never written becomes the origin of what follows."""
    origin = mark_at(frame, operand.register).origin & ~OWNED
    return where(origin == origins.NEVER_WRITTEN, origins.at(pc, operand.index), origin)


@jit.routine
def set_undefined(state: WarpState, operand: OperandPlan, lanes: Value, bits: Lanes, origin: Value) -> None:
    frame = state.frame
    mark, new = mark_at(frame, operand.register), bits & operand.used_bits
    merged = where(jit.from_bitmask(lanes), new, undefined_bits(frame, operand))
    kept = where((state.live & lane_set(merged != 0)) != 0, mark.origin & ~OWNED, 0)
    mark.origin = where((lanes & lane_set(new != 0)) != 0, origin, kept) | (mark.origin & OWNED)
    with when((mark.origin & ~OWNED) != 0):
        write(_bits_at(frame, operand), operand.size, merged)


@jit.routine
def undefined_data(frame: Frame, plan: InstructionPlan, lanes: Value) -> tuple[Lanes, Value]:
    """The undefined bits of all inputs together, and the origin of one that has any in these lanes, or else 0."""
    bits, origin = Variable(jit.constant(0, U64, WARP_SIZE)), Variable(jit.constant(0, U32))
    with for_each_register(plan, Role.DATA) as operand:
        own = undefined_bits(frame, operand)
        bits.value |= own
        with when((origin.value == 0) & ((lanes & lane_set(own != 0)) != 0)):
            origin.value = origin_of(frame, operand, plan.step.pc)
    return bits.value, origin.value


@jit.routine
def spoil_results(state: WarpState, plan: InstructionPlan, lanes: Value, origin: Value) -> None:
    with when(lanes != 0), for_each_register(plan, Role.RESULT) as operand:
        set_undefined(state, operand, lanes, jit.constant(-1, U64, WARP_SIZE), origin)


def _bits_at(frame: Frame, operand: OperandPlan) -> Value:
    return frame.shadow + _Head(frame.shadow).frame_bytes + operand.register
