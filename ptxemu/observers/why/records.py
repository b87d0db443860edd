"""What native code writes down during a replay, and what it is told beforehand.

A *time* is an epoch's number above the index of a step in it, or of a row for what concerns memory. A *key* is a host
address, but for shared and local memory, which lie elsewhere in each replay and serve one cluster after another.
"""

import enum

from ptxemu.jit import BOOL, POINTER, U8, U32, U64, Field, Link, Struct

EPOCH_SHIFT = 32

STEP_CAPACITY, ROW_CAPACITY, DATA_CAPACITY = 1 << 16, 160 << 10, 7 << 20
# The largest step is a reduction of all shared memory.
ROW_HEADROOM, DATA_HEADROOM = 32 << 10, 1 << 19
LONGEST_PIECE = 128

IN_CLUSTER = 1 << 63
CLUSTER_SHIFT, CLUSTER_NUMBERS = 36, 1 << 26
"""Such a key has this flag, the cluster's index, and an offset into the host's memory for a cluster."""

GRANULE_BITS, CHUNK_BITS, CHUNKS = 2, 22, 1 << 20
"""Before its own epoch, a replay notes only in which epoch each granule was last written, in chunks made at need."""

NO_TAG = U32.highest


class RowRole(enum.IntEnum):
    READ = 0
    WRITE = enum.auto()  # from registers, or from what the same step has read
    UPDATE = enum.auto()  # an atomic
    COPY = enum.auto()  # from `source`
    ROUND = enum.auto()  # the same, but as tf32
    COMBINE = enum.auto()  # a reduction with `source`
    FILL = enum.auto()  # the part of a copy that has no source


class StepRecord(Struct):
    """An instruction that writes something, or the landing of its work. Its inputs are at `data`."""

    position = Field(U64)  # how many steps of the launch have begun, as the debugger counts them
    cluster = Field(U64)
    detail = Field(U64)  # a product's number in its warp, or when a transfer was issued
    block = Field(U32, 3)
    warp = Field(U32)  # in the cluster
    pc = Field(U32)
    mask = Field(U32)
    depth = Field(U32)  # of calls
    data = Field(U32)
    first_row = Field(U32)
    is_landing = Field(BOOL)


class RowRecord(Struct):
    """A run of bytes that a step touches. What they held before is at `data`, unless registers tell."""

    key = Field(U64)
    source = Field(U64)
    size = Field(U32)
    step = Field(U32)
    data = Field(U32)
    lane = Field(U8)
    role = Field(U8)


class RegisterSpan(Struct):
    offset = Field(U32)
    size = Field(U32)


class ChainLink(Struct):
    """A step writes the register of tag `target`. It goes on with the chain of `source`, if that is not `NO_TAG`."""

    target = Field(U32)
    source = Field(U32)
    source_offset = Field(U32)  # in the frame, of the lane's very bytes
    mask = Field(U64)  # The chain holds only while those bytes, so masked, are from `low` to `high`.
    low = Field(U64)
    high = Field(U64)
    size = Field(U32)
    weight = Field(U32)


class StepPlan(Struct):
    """There are two for each pc: for the instruction, and for the landing of its work."""

    spans = Link(lambda: RegisterSpan)
    links = Link(lambda: ChainLink)
    span_count = Field(U32)
    link_count = Field(U32)
    data_bytes = Field(U32)


class ChainTag(Struct):
    """A value is `length` links away from what a step wrote to the register of tag `origin`, just before `start`."""

    start = Field(U64)
    length = Field(U64)
    origin = Field(U32)


class Chase(Struct):
    """A chain that is followed forwards until `limit`: in one thread's registers, or else at one `key`."""

    limit = Field(U64)
    cluster = Field(U64)
    warp = Field(U32)
    lane = Field(U32)
    depth = Field(U32)
    tags = Link(lambda: ChainTag)
    key = Field(U64)
    link = Link(lambda: ChainLink)
    follows_stores = Field(BOOL)


class Logbook(Struct):
    """The counts run on whether or not it `is_recording`, so that every replay has the same epochs and times."""

    position = Field(U64)
    epoch = Field(U32)
    is_recording = Field(BOOL)
    step_count = Field(U32)
    row_count = Field(U32)
    data_bytes = Field(U32)
    steps = Link(lambda: StepRecord)
    rows = Link(lambda: RowRecord)
    data = Field(POINTER)

    plans = Link(lambda: StepPlan)
    pc_count = Field(U32)
    cluster_bytes = Field(U64)
    last_runs = Field(POINTER)  # for each warp of a cluster and each pc: the last epoch that it ran in, plus one
    last_writes = Field(POINTER)  # the same for memory: a pointer to each chunk
    chase = Link(lambda: Chase)
