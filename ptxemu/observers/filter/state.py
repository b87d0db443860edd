"""The filter's records, which native code and Python both read."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from ptxemu.jit import BOOL, POINTER, U8, U32, U64, Field, Link, Records, Struct, divide_up
from ptxemu.model.state import WARP_SIZE, ObserverSlot, Shape

FILTER_SLOT = ObserverSlot.SANITIZER
"""The two never watch at once."""

MOST_WARPS = 32
GROUPS_IN_FLIGHT = 4
_MOST_SHARED_PIECES = 2048
STAMPS_AT_ONCE = 16
"""They are read as vectors of this many."""

# The fields of a stamp, from its low end. `stamps.py` explains them.
DIRTY, HELD = 1, 2
LANE_SHIFT, WHO_SHIFT, WARP_SHIFT = 2, 7, 9
BY_BLOCK, BY_WARP, BY_READER, BY_WRITER = (number << WHO_SHIFT for number in range(4))

# These stamps are no block's. Times begin above the first, and end below the rest.
UNTOUCHED = 0
UNDEFINED = U32.highest
IN_FLIGHT = UNDEFINED - 4
GRID_UPDATED = UNDEFINED - 8
GRID_READ = UNDEFINED - DIRTY - HELD
BULK_LOADED = 0  # in shared memory. It counts as settled, and needs no proxy fence: see `transfers.py`


def tick_of(block: Shape) -> int:
    """A stamp's time lies above its warp's number."""
    return 1 << (WARP_SHIFT + (divide_up(math.prod(block), WARP_SIZE) - 1).bit_length())


def span_of(grid: Shape, block: Shape) -> int:
    """A block's share of all the times but the first and the last. It is 0 if there are too few to go round."""
    tick = tick_of(block)
    return ((1 << U32.bits) // tick - 2) // math.prod(grid) * tick


class Deed(enum.IntEnum):
    """What an access does, as far as the rules of `stamps.py` care."""

    READ = 0
    LONE_READ = enum.auto()  # no write can come between the same two barriers: see `runtime/intervals.py`
    CACHED_READ = enum.auto()  # through a cache that the launch's own writes do not reach
    LATE_READ = enum.auto()  # the source of a `cp.async` or a bulk load
    WRITE = enum.auto()
    TWIN_WRITE = enum.auto()  # others may make the same: see `twins.py`
    LATE_WRITE = enum.auto()  # the destination of a `cp.async`
    BULK_WRITE = enum.auto()  # the destination of a bulk store
    BLOCK_UPDATE = enum.auto()  # an atomic whose scope may hold no more than its block
    GRID_UPDATE = enum.auto()

    @property
    def reads(self) -> bool:
        return self < Deed.WRITE


class Granules(NamedTuple):
    """How many bytes share a stamp, in each space. No store of the program is smaller."""

    in_shared: int
    in_global: int


class Unstamped(enum.IntEnum):
    """In place of a `Region.shadow`: all that has been done to the allocation is of one kind, which cannot race."""

    READ = 1
    UPDATED = 2

    @classmethod
    def allowing(cls, deed: Deed) -> Unstamped | None:
        return cls.READ if deed.reads else cls.UPDATED if deed is Deed.GRID_UPDATE else None


class StampedPart(Struct):
    """The `Region.shadow` of any other allocation. Between two offsets it has stamps, and its bytes are saved."""

    low = Field(U64)
    high = Field(U64)
    stamps = Field(POINTER)  # where those of offset 0 would be


class Limits(Struct):
    """The variable that an address must stay in."""

    start = Field(U32, fixed=True)
    size = Field(U32, fixed=True)


class SiteLimits(Struct):
    """What is known of the instruction at one pc. Where its address comes from no variable, the window is the limit."""

    shared = Records(Limits)
    const = Records(Limits)
    local = Records(Limits)
    callee = Field(POINTER, fixed=True)  # of a call: the table for the pointers that it passes
    result_bytes = Field(U32, fixed=True)  # at a function's entry
    depth = Field(U32, fixed=True)  # the local limits count from the variables of the frame so many calls up
    is_local = Field(BOOL, fixed=True)  # there are local limits
    exits = Field(BOOL, fixed=True)  # all lanes that come here end


class Clock(Struct):
    """A block's time in one space. All of its times are multiples of `Ledger.tick`."""

    start = Field(U32)
    end = Field(U32)
    floor = Field(U32)  # of the block's last barrier
    latest = Field(U32)  # that any warp has come to
    warp_times = Field(U32, MOST_WARPS)  # of each warp's last `bar.warp.sync`, or 0


class _ChunkSet(Struct):
    chunks = Field(U32, WARP_SIZE)


class WarpTiles(Struct):
    groups = Records(_ChunkSet, GROUPS_IN_FLIGHT)  # what its products read, by the group's number, in a ring
    stored = Field(U32, WARP_SIZE)  # the chunks that its bulk stores read
    storing = Field(U32)  # the lanes that have issued those
    uncommitted = Field(U32)
    fenced = Field(U32)  # as the block's `all_fenced`, for this warp alone
    loads_seen = Field(U32)  # by all its lanes


class ProxyLedger(Struct):
    """See `tiles.py`, `mbarriers.py` and `transfers.py`."""

    busy = Field(U32, WARP_SIZE)
    all_fenced = Field(U32)  # all that came before this time has been through a proxy fence that every thread follows
    writes_fenced = Field(U32)  # the same for writes alone
    has_fence = Field(BOOL)  # since the last barrier
    writers = Field(U32)  # the warps that have written since then, and since their own last fence
    readers = Field(U32)  # the same for reads, which are followed only where there are bulk copies

    mbarriers = Field(U32, WARP_SIZE)
    mbarrier_stamps = Field(U32, WARP_SIZE)

    load_starts = Field(U32, WARP_SIZE)
    load_ends = Field(U32, WARP_SIZE)
    load_barriers = Field(U32, WARP_SIZE)  # known once it has landed
    # Sets of the places in those three, from the start of a load on
    loads = Field(U32)
    landed = Field(U32)
    completed = Field(U32)
    seen = Field(U32)

    swizzles = Field(U8, _MOST_SHARED_PIECES)  # of the last box that came to each 128 bytes, or 0
    warps = Records(WarpTiles, MOST_WARPS)


class Ledger(Struct):
    """All that the filter keeps for a resident block."""

    sites = Link(lambda: SiteLimits, fixed=True)
    tick = Field(U32, fixed=True)
    span = Field(U32, fixed=True)  # of the times that each block has for global memory
    shared_stamps = Field(POINTER, fixed=True)
    shared_granule = Field(U32, fixed=True)
    local_lanes = Field(POINTER, fixed=True)  # see `local_memory.py`
    garbage = Field(POINTER, fixed=True)  # see `garbage.py`
    proxy = Link(lambda: ProxyLedger, fixed=True)  # null if the program does not use the async proxy
    whole_shared = Records(Limits)
    shared_variables = Link(lambda: Limits, fixed=True)
    shared_variable_count = Field(U32, fixed=True)
    local_reach = Field(U32)
    claims = Field(U64)  # see `stamps.claims_in`
    shared_clock = Records(Clock)
    global_clock = Records(Clock)
