"""All the state of a running launch, as records that native code and Python both read.

Sets of lanes are bitmasks: bit i is lane i.
"""

from __future__ import annotations

import enum

from ptxemu.jit import BOOL, POINTER, S32, S64, U8, U16, U32, U64, Field, Link, Records, Struct, Value

WARP_SIZE = 32
ALL_LANES = (1 << WARP_SIZE) - 1
HOST_CACHE_LINE = 64
BARRIERS_PER_BLOCK = 16
JOIN_STACK_DEPTH = 64
COPY_QUEUE_LENGTH = 256
TRANSFER_QUEUE_LENGTH = 1024
STAGING_BYTES = 256 << 10  # more than any block's shared memory
MULTIPLICATION_QUEUE_LENGTH = 64
SUM_LOG_LENGTH = 4096
RECENT_ACCESSES = 16
VISIT_COUNTS = 3  # by part of a warp, by all of it, and by fused code whose guess has failed
NO_JOIN = U32.highest

Shape = tuple[int, int, int]


class ObserverSlot(enum.IntEnum):
    """Where each kind of observer keeps its native state. Compiled code holds these numbers."""

    TRACE, PROFILE, SANITIZER, COVERAGE, TIMELINE, DEBUGGER, CONTACTS, STALENESS, REPLAY, NANS = range(10)


# The warp program


class OperandRecord(Struct):
    register = Field(U64, fixed=True)  # its offset in the frame
    number = Field(U64, fixed=True)  # an immediate, or an offset to add


class Step(Struct):
    """One row of the warp program."""

    handler = Field(POINTER)
    plain_handler = Field(POINTER, fixed=True)  # where fusion has replaced it
    gate = Field(POINTER, fixed=True)
    fused = Field(POINTER, 2)  # the regions that start here: for part of a warp, and for all of it
    operands = Link(lambda: OperandRecord, fixed=True)
    pc = Field(U32, fixed=True)
    guard = Field(U32, fixed=True)  # the predicate's offset in the frame
    guard_flip = Field(U32, fixed=True)  # all ones for `@!p`
    join = Field(U32, fixed=True)  # where lanes that part here meet again
    weight = Field(U32, fixed=True)  # 0 for a step that the assembler added, else 1
    recent_access = Field(U32, fixed=True)  # its place in a warp's `recent_addresses`


class Callee(Struct):
    """A function. Its local variables begin with its results and parameters."""

    index = Field(U32, fixed=True)
    entry = Field(U32, fixed=True)
    frame_bytes = Field(U32, fixed=True)  # 0 if this launch cannot call it
    unwritten_bytes = Field(U32, fixed=True)  # the registers that may be read before they are written come first
    argument_bytes = Field(U32, fixed=True)
    variable_bytes = Field(U32, fixed=True)
    local_bytes = Field(U32, fixed=True)  # both, with padding
    gpu_excess = Field(S32, fixed=True)  # what a call takes of a GPU's stack at the least, less `local_bytes`


# The launch and its memory


class Region(Struct):
    """The host memory behind one slot of the address space. All is zero until the launch has mapped it."""

    origin = Field(U64)  # the address of its first byte, which tells it from other slots of the same row
    host_address = Field(POINTER)
    readable = Field(U64)  # bytes
    writable = Field(U64)  # the same, or 0
    image = Field(POINTER)  # the record of a texture or surface, if the slot stands for one
    shadow = Field(POINTER)  # the sanitizer's record of this memory


class FixedWindow(Struct):
    """A read-only region that stays put for a whole launch, so that fused code need look it up only once."""

    host_address = Field(POINTER, fixed=True)
    size = Field(U32, fixed=True)


class Launch(Struct):
    """What all the clusters of a grid share."""

    steps = Link(lambda: Step, fixed=True)
    callees = Link(lambda: Callee, fixed=True)
    kernel = Link(lambda: Callee, fixed=True)
    callee_count = Field(U32, fixed=True)
    first_callee = Field(U64, fixed=True)  # the address of the function in the first row
    regions = Link(lambda: Region, fixed=True)
    const_window = Records(FixedWindow)
    const_base = Field(U64, fixed=True)  # the generic address of the module's constants
    param_window = Records(FixedWindow)
    grid_shape = Field(U32, 3, fixed=True)
    block_shape = Field(U32, 3, fixed=True)
    cluster_shape = Field(U32, 3, fixed=True)
    explicit_cluster = Field(BOOL, fixed=True)
    shared_bytes = Field(U32, fixed=True)  # reserved, static and dynamic
    dynamic_shared_bytes = Field(U32, fixed=True)
    local_bytes = Field(U32, fixed=True)  # for each thread
    interleaves_locals = Field(BOOL, fixed=True)  # by word, as opposed to lane after lane
    stack_limit = Field(U32, fixed=True)  # leaves room above it for the arguments of one more call
    stack_alignment = Field(U32, fixed=True)
    gpu_stack_limit = Field(S32)  # past it comes a warning, and then it is lifted
    entry_registers = Field(S32, fixed=True)  # of each thread, or 0 if `setmaxnreg` has no effect
    grid_workspace = Field(U64, fixed=True)  # for `grid.sync()`, in a cooperative launch
    multiprocessors = Field(U32, fixed=True)
    warps_per_multiprocessor = Field(U32, fixed=True)
    seed = Field(U64, fixed=True)
    leaves_warps_split = Field(BOOL, fixed=True)  # under some seeds, lanes that part do not always meet again
    observer_state = Field(POINTER, len(ObserverSlot))
    next_cluster = Field(U64)  # claimed by all host threads, `batch` at a time
    cluster_limit = Field(U64)
    batch = Field(U64, fixed=True)
    sums_made_below = Field(U64)  # the logged sums of the clusters before this one have been carried out


# Asynchronous work in flight


class Copy(Struct):
    """One `cp.async`, in flight for `lanes`."""

    lanes = Field(U32)
    size = Field(U32)
    pc = Field(U32)
    number = Field(U32)  # how many its warp had issued before it
    destination = Field(POINTER, WARP_SIZE)
    source = Field(POINTER, WARP_SIZE)
    source_size = Field(U32, WARP_SIZE)
    group = Field(U32, WARP_SIZE)


class Box(Struct):
    """The box of a tensor copy, as rows of bytes. The vectors are for the four outer dimensions."""

    origin = Field(POINTER)  # where a row would start whose outer coordinates are 0
    limit = Field(POINTER)  # the end of the tensor's allocation
    strides = Field(S64, 4)
    dims = Field(S64, 4)
    starts = Field(S64, 4)  # the coordinates of the first row
    restarts = Field(S64, 4)  # where each goes on from its stop; if it `is_gathered`, the numbers of its four rows
    stops = Field(S64, 4)
    steps = Field(S64, 4)
    rows = Field(U32)
    row_bytes = Field(U32)
    bytes_from = Field(U32)  # the range of each row that is inside the tensor
    bytes_to = Field(U32)
    piece_bytes = Field(U32)  # so many of the tensor's take 16 in shared memory
    pitch = Field(U32)  # in shared memory, where narrow rows are padded to the swizzle
    size = Field(U32)  # of all rows together
    footprint = Field(U32)  # in shared memory
    shared_address = Field(U32)
    swizzle = Field(U32)  # in bytes, or 0
    atom = Field(U32)  # the bytes that a swizzle keeps together
    fill = Field(U16)
    padding = Field(U16)  # what a piece holds after its bytes
    rounds = Field(BOOL)  # it loads f32 as tf32
    is_gathered = Field(BOOL)


class Transfer(Struct):
    """Asynchronous work in flight, other than `cp.async` and `wgmma`."""

    land = Field(POINTER)  # the function that does it
    issuer = Link(lambda: WarpState)
    lanes = Field(U32)
    pc = Field(U32)
    barrier = Field(POINTER)  # the mbarrier that it reports to; without one, it belongs to a bulk group
    group = Field(U32)
    size = Field(U32)
    destination = Field(POINTER)
    source = Field(POINTER)
    source_size = Field(U32)  # what it reads, which need not be the `size` that its mbarrier counts
    staged = Field(BOOL)  # it has read its source, and `source` now points to a copy
    combine = Field(POINTER)  # the function of a reduction
    copies_issued = Field(U32)  # by its warp, for `cp.async.mbarrier.arrive`
    stamp = Field(U32, 2)  # the sanitizer's note of when it was issued
    byte_mask = Field(U32)  # of each 16 bytes, those that a masked copy moves
    skipped = Field(U32)  # the bytes before `destination` that a trimmed copy spoils
    payload = Field(U8, 16)  # of `st.async` and `red.async`
    box = Records(Box)


class Multiplication(Struct):
    """One warp's share of a `wgmma` in flight, with all that it took from registers when it was issued."""

    landing = Field(POINTER)  # the code that carries it out
    pc = Field(U32)
    group = Field(U32)
    frame = Link(lambda: Frame)
    accumulators = Link(lambda: OperandRecord)
    columns = Field(U32)
    accumulates = Field(BOOL)
    negation = Field(U32)  # the bits to flip in each word of A
    a_descriptor = Field(U64)
    b_descriptor = Field(U64)
    a = Field(U32, 4 * WARP_SIZE)
    metadata = Field(U64, 16)


class MultiplicationQueue(Struct):
    """Running counts. The entries numbered from `landed` up to `issued` are in flight, in a ring."""

    issued = Field(U32)
    landed = Field(U32)
    committed = Field(U32)  # groups
    awaited = Field(U32)  # groups


class LoggedSum(Struct):
    """A warp's atomic sum of floats, which waits for those of earlier blocks."""

    carry_out = Field(POINTER)
    lanes = Field(U32)
    pointers = Field(POINTER, WARP_SIZE)
    addends = Field(U64, WARP_SIZE)  # room for f32 or f64


class SumLog(Struct):
    """A host thread's, for its batch of clusters: those from `first` up to `stop`."""

    first = Field(U64)
    stop = Field(U64)
    count = Field(U64)
    slots = Field(U64)  # a bit for each allocation that they are meant for
    entries = Link(lambda: LoggedSum, fixed=True)


# Threads, from the inside out: a call, a warp, a block, a cluster


class Frame(Struct):
    """The head of one call's registers, which follow it. Each register holds 32 lanes side by side."""

    never = Field(U32)  # a predicate that stays false: an unguarded step runs under `@!never`
    users = Field(U32)  # lanes that have not returned yet
    return_pc = Field(U32)
    gpu_excess = Field(S32)  # summed over the calls in progress
    caller = Link(lambda: Frame)  # in a pooled frame, the next one
    callee = Link(lambda: Callee)
    shadow = Field(POINTER)  # the sanitizer's record of these registers
    locals = Field(U32, WARP_SIZE)  # the local address of this call's variables
    stack = Field(U32, WARP_SIZE)  # the first free local address


class Join(Struct):
    """An entry of the divergence stack: lanes that parted, and where they meet again."""

    pc = Field(U32)
    lanes = Field(U32)
    arrived = Field(U32)
    frame = Field(POINTER)


class WarpState(Struct):
    """All of a warp but its registers, which are in its frames."""

    # The running path: lanes that are at one instruction of one call.
    active = Field(U32)
    pc = Field(U32)
    frame = Link(lambda: Frame)

    live = Field(U32)
    blocked = Field(BOOL)  # the whole warp has arrived at a barrier, and waits for other warps
    polled = Field(BOOL)  # in this turn it has read something that another thread may be about to change
    fuel = Field(S32)  # backward branches left in this turn

    # Why parked lanes wait. Those in none of these sets are ready to run.
    joining = Field(U32)  # at a reconvergence point
    meeting = Field(U32)  # at a `.sync` instruction, for the rest of their member mask
    converging = Field(U32)  # at an `.aligned` instruction, for the whole warp
    at_barrier = Field(U32)  # at a barrier, for the whole warp

    resumed = Field(U32)  # their wait is over: they run the same instruction again, first, to collect its result
    yielded = Field(U32)  # they used up a turn, so other paths go first
    impatience = Field(U32)  # of the lanes that are joining
    join_depth = Field(U32)

    # Asynchronous work, and waits beyond the block
    copy_count = Field(U32)
    copies_issued = Field(U32)
    cluster_arrived = Field(U32)  # lanes that have arrived at the cluster's barrier in its current phase
    cluster_may_wait = Field(U32)  # lanes that have arrived there, and not yet waited
    waits_for_cluster = Field(BOOL)  # that is the barrier at which it is blocked
    multiplications = Records(MultiplicationQueue)
    waits_for_warpgroup = Field(BOOL)  # it is `blocked` at a `wgmma.wait_group`
    waits_for_registers = Field(BOOL)  # it is `blocked` at a `setmaxnreg`
    waits_for_peer = Field(BOOL)  # it is `blocked` until its pair's other block allocates or frees tensor memory too
    wanted_columns = Field(U32)  # it is `blocked` until so much tensor memory is free
    wanted_registers = Field(S32)  # how many more it asks for there
    extra_registers = Field(S32)  # how many more it holds than it started with

    # Its place in the launch
    launch = Link(lambda: Launch, fixed=True)
    cluster = Link(lambda: Cluster, fixed=True)
    block = Link(lambda: Block, fixed=True)
    index = Field(U32, fixed=True)  # in its block
    threads = Field(U32, fixed=True)  # the lanes that exist
    kernel_frame = Link(lambda: Frame, fixed=True)
    local = Field(POINTER, fixed=True)
    copies = Link(lambda: Copy, fixed=True)
    multiplication_entries = Link(lambda: Multiplication, fixed=True)
    clock = Field(U64)
    observer_state = Field(POINTER, len(ObserverSlot))
    traced = Field(BOOL)
    traced_joins = Field(U64)  # a digest of the divergence stack, as the trace last recorded it

    # The block's barriers
    barrier = Field(U32)  # the one that it last came to
    barrier_votes = Field(U32)  # lanes whose predicate was true there
    barrier_request = Field(U32)  # the thread count that it gave
    barrier_pc = Field(U32)
    barrier_waits = Field(BOOL)
    barrier_repeats = Field(BOOL)
    barrier_yes = Field(U32)  # over all warps, once the barrier completes
    barrier_voters = Field(U32)

    stack_reach = Field(U32)  # how much of any lane's local memory its calls and `alloca`s have used

    # A value for each lane
    recent_addresses = Field(U64, RECENT_ACCESSES)  # where each access went last: a hint for the host's cache
    tid_x = Field(U32, WARP_SIZE, fixed=True)
    tid_y = Field(U32, WARP_SIZE, fixed=True)
    tid_z = Field(U32, WARP_SIZE, fixed=True)
    lane_pc = Field(U32, WARP_SIZE)  # of parked lanes
    lane_frame = Field(POINTER, WARP_SIZE)
    meeting_members = Field(U32, WARP_SIZE)
    meeting_topic = Field(U32, WARP_SIZE)
    meeting_offer = Field(U64, WARP_SIZE)
    copy_group = Field(U32, WARP_SIZE)  # how many groups each lane has committed
    bulk_group = Field(U32, WARP_SIZE)  # the same for bulk copies
    polled_barrier = Field(POINTER, WARP_SIZE)  # the mbarrier that each lane last found incomplete
    joins = Records(Join, JOIN_STACK_DEPTH)


class Barrier(Struct):
    """One of a block's named barriers. `yes` and `voters` count threads, for `bar.red`."""

    arrived = Field(U32)  # threads, counted in whole warps
    expected = Field(U32)  # 0 for all that have not exited
    waiting = Field(U32)  # bit i is warp i
    yes = Field(U32)
    voters = Field(U32)


class Block(Struct):
    warps = Link(lambda: WarpState, fixed=True)
    shared = Field(POINTER, fixed=True)
    rank = Field(U32, fixed=True)
    place = Field(U32, 3, fixed=True)  # in its cluster
    id = Field(U32, 3)
    live_warps = Field(U32)
    busy_barriers = Field(U32)  # bit i: some warp has arrived at barrier i
    on_exit = Field(POINTER)  # what a warp must call as it exits, once any has used `wgmma` or tensor memory
    tensor_unit = Field(POINTER, fixed=True)  # see `tensor_memory.py`
    barriers = Records(Barrier, BARRIERS_PER_BLOCK)


class Cluster(Struct):
    """Room for one cluster (one block, in most launches). When that finishes, the next takes its place."""

    launch = Link(lambda: Launch, fixed=True)
    blocks = Link(lambda: Block, fixed=True)
    warps = Link(lambda: WarpState, fixed=True)
    block_count = Field(U32, fixed=True)
    warp_count = Field(U32, fixed=True)
    frame_pools = Field(POINTER, fixed=True)  # for each function, a list of frames not in use
    visits = Field(POINTER, fixed=True)  # counts for each pc, for fusion: see `VISIT_COUNTS`

    index = Field(U64)
    batch_end = Field(U64)
    live_warps = Field(U32)
    barrier_busy = Field(BOOL)  # some thread has arrived at the cluster's barrier

    sum_log = Link(lambda: SumLog)  # or null
    mbarrier_changes = Field(U64)
    transfers = Link(lambda: Transfer, fixed=True)
    transfer_count = Field(U32)
    staging = Field(POINTER, fixed=True)  # holds what bulk stores have read and not yet written
    staged_bytes = Field(U32)
    tensor_work_count = Field(U32)  # in the queues of all its blocks

    cursor = Field(U32)  # the warp whose turn it is
    steps = Field(U64)
    pause_at = Field(U64)  # a count of steps
    preempt_at = Field(U64)
    random = Field(U64)  # 0 unless the order of warps is shuffled
    ran = Field(BOOL)  # some warp could run in this round
    polled = Field(BOOL)  # some warp polled global memory in this round
    signalled = Field(BOOL)  # some warp changed what another may be polling, in this round
    polling_rounds = Field(U32)
    patience = Field(U32)  # after this many of those, other clusters get a chance
    stop_after_round = Field(BOOL)

    @property
    def warps_per_block(self) -> Value:
        return self.warp_count // self.block_count
