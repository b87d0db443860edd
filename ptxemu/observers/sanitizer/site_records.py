"""What the sanitizer records of each instruction, which native code and Python both read."""

from __future__ import annotations

from ptxemu.jit import BOOL, U8, U32, U64, Field, Link, Records, Struct
from ptxemu.model.state import Step


class OperandPlan(Struct):
    register = Field(U64)  # its offset in the frame, or 0
    used_bits = Field(U64)
    size = Field(U32)  # bytes for each lane, or 0 for a predicate
    role = Field(U32)
    twin = Field(U32)  # the first input that is the same register
    index = Field(U32)
    switch = Field(U64)  # for a source that may go unread: the offset of the register that decides, or 0
    switch_size = Field(U32)
    reads_if_set = Field(BOOL)


class InstructionPlan(Struct):
    """How undefined bits pass through one instruction. `step` runs it, unobserved, in the probe's frame."""

    step = Records(Step)
    operands = Link(lambda: OperandPlan)
    count = Field(U32)
    spread = Field(U32)
    addressing_lanes = Field(U32)  # those whose address is used
    has_effects = Field(BOOL)
    is_copy = Field(BOOL)  # a move between registers, which the compiler may have added
    guard = Records(OperandPlan)


class Bounds(Struct):
    """The variable that an instruction's address comes from. Each frame has a table of these, by pc."""

    callee = Link(lambda: Bounds)  # of a call: the table for the pointers that it passes, or null
    start = Field(U32)
    size = Field(U32)
    variable = Field(U32)  # its index in `Sites.variables`
    root = Field(U32)  # instead of all those, the register of a `RootedPointer`
    root_size = Field(U8)
    is_loaded = Field(BOOL)
    depth = Field(U8)
    is_local = Field(BOOL)
    is_constant = Field(BOOL)
    known = Field(BOOL)


class Site(Struct):
    """What is known of the instruction at one pc."""

    plan = Link(lambda: InstructionPlan)  # made when first needed
    bounds = Link(lambda: Bounds)  # at a function's entry: its table when nothing is known of its arguments
    result_bytes = Field(U32)  # at a function's entry
    result_is_used = Field(BOOL)
    is_volatile = Field(BOOL)
    stores_matrix = Field(BOOL)
    lacks_proxy_fence = Field(BOOL)  # that has been warned of
    needs_no_proxy_fence = Field(BOOL)  # it is a `tcgen05.alloc`, or reads the result of one
    columns = Field(U32, 2)  # of the table in `runtime/usage.py`
    grain = Field(U8)  # the size of the scalars that it accesses, or 0 if that is left open
    is_noncoherent = Field(BOOL)
    initializes = Field(BOOL)  # an mbarrier
    compares = Field(BOOL)  # it is a compare-and-swap
    is_expected = Field(BOOL)  # what it loads is what a compare-and-swap expects
    is_passed = Field(BOOL)  # what it loads is passed to a function, or returned
    pooled_lanes = Field(U8)  # it stores a butterfly's total over lanes that differ in these bits of their number
    copies_fields = Field(BOOL)  # it is one of several loads, or of a vector, whose values are only stored again
    value_matters = Field(BOOL)  # it has loaded a value in a race, which was then used
