"""What must be known of an instruction before a launch. Emitting its handler finds these out."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Trait(enum.Enum):
    ORDERED = enum.auto()  # it can tell in which order blocks run
    SUMS_FLOATS = enum.auto()  # in global memory, where the order shows only in their rounding and old values
    POLLS = enum.auto()  # a spin loop could be made of it
    LOCKSTEP = enum.auto()  # it is from before Volta, and counts on lanes having met again after a branch
    COPIES = enum.auto()  # it needs the queue of asynchronous copies
    TRANSFERS = enum.auto()  # it needs the queue of bulk copies
    MULTIPLIES = enum.auto()  # it needs the queue of `wgmma` products
    FLAT_LOCALS = enum.auto()  # it needs each thread's local bytes side by side, or moves each thread's stack apart
    TENSOR_MEMORY = enum.auto()  # it needs that, and the queue of `tcgen05`
    MAY_WAIT = enum.auto()  # in rare cases it stops its path
    SCHEDULES = enum.auto()  # even in the common case it may stop its path


class Reduction(NamedTuple):
    """A trait: the instruction updates global memory by a commutative operation."""

    operation: str
    type: str
