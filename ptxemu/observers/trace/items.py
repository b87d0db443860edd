"""The layout of the trace's buffer, which native code fills and Python reads."""

from __future__ import annotations

from ptxemu.jit import BOOL, POINTER, U32, U64, Field, Link, Records, Struct
from ptxemu.model.memory_model import Use
from ptxemu.model.spaces import Space
from ptxemu.model.state import WARP_SIZE

CAPACITY = 1 << 18
SPACES, USES = list(Space), list(Use)
SAME_JOINS = U32.highest
QUEUES = "copies", "transfers", "products", "tensor_work"


class Span(Struct):
    """Where a register lies in its frame."""

    offset = Field(U32)
    size = Field(U32)


class Recording(Struct):
    """What to record at one pc."""

    kept = Field(BOOL)
    span_count = Field(U32)
    spans = Link(lambda: Span)


class StepItem(Struct):
    """The registers that the step wrote follow it, and then the divergence stack."""

    is_access = Field(BOOL)
    kept = Field(BOOL)  # if not, it is there only because the divergence stack has changed
    size = Field(U32)
    number = Field(U64)
    warp_state = Field(POINTER)
    pc = Field(U32)
    block = Field(U32, 3)
    warp = Field(U32)
    active = Field(U32)
    guarded = Field(U32)  # those of `active` whose guard is true
    mask = Field(U32)
    join_depth = Field(U32)  # or SAME_JOINS
    in_flight = Field(U32, len(QUEUES))
    mbarrier = Field(POINTER)  # the one that its first lane used, if any
    mbarrier_bits = Field(U64)


class AccessItem(Struct):
    """It comes before the item of its step."""

    is_access = Field(BOOL)
    number = Field(U64)
    space = Field(U32)
    use = Field(U32)
    width = Field(U32)
    mask = Field(U32)
    wavefronts = Field(U32)
    ideal_wavefronts = Field(U32)
    sectors = Field(U32)
    ideal_sectors = Field(U32)
    addresses = Field(U64, WARP_SIZE)


class Buffer(Struct):
    plans = Link(lambda: Recording, fixed=True)
    blocks = Field(POINTER, fixed=True)  # three coordinates for each block to trace
    block_count = Field(U32, fixed=True)  # 0 for all
    warps = Field(U32, fixed=True)
    lanes = Field(U32, fixed=True)
    remaining = Field(U64)  # records, until the limit
    start = Field(POINTER, fixed=True)
    used = Field(U32)
    current = Records(StepItem)  # `kept` is true from the start of a step to be recorded until its end
