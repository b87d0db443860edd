"""The sanitizer's records of a launch, which native code and Python both read."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import BOOL, POINTER, S32, U8, U32, U64, Field, Link, Records, Struct, Value
from ptxemu.model.state import BARRIERS_PER_BLOCK, WARP_SIZE, Box, ObserverSlot, WarpState
from ptxemu.model.tensor_memory import WORK_QUEUE_LENGTH
from ptxemu.observers.sanitizer.ledgers import LANDINGS_REMEMBERED, AcquiredMap, BarrierPhases, GroupWaits, Landing
from ptxemu.observers.sanitizer.site_records import Bounds, Site
from ptxemu.observers.sanitizer.terms import MOST_MBARRIERS, SCOPES, Engine

SLOT = ObserverSlot.SANITIZER
LINE_BYTES = 64
GROUPS_REMEMBERED = 32
REPORTS_REMEMBERED = 1024
WARP_BITS = 5
"""An *agent* is a warp, numbered through the launch: its block's number above this many bits of index."""

ABSENT = 0xFF
"""The offset of a lane that takes no part in an access."""

MERGED = 0
"""The time of an entry that stands for several of blocks that have ended. See `order/thinning.py`."""


class Pool(Struct):
    """Records of one size. Those given back are linked through their first word."""

    free = Field(POINTER)
    fresh = Field(POINTER)
    end = Field(POINTER)


class Footprint(Struct):
    """What one instruction of one warp did to one line of memory."""

    next = Link(lambda: Footprint)
    bytes = Field(U64)  # bit i: byte i of the line, unless a later write has taken over
    agent = Field(U32)
    time = Field(U32)
    pc = Field(U32)
    engine = Field(U8)
    effect = Field(U8)
    reach = Field(U8)
    size = Field(U8)
    offsets = Field(U8, WARP_SIZE)


class History(Struct):
    """A list of entries, newest first."""

    first = Link(lambda: Footprint)
    growth = Field(S32)  # when this gets large, the list is thinned
    narrow = Field(BOOL)  # it may hold an entry that does not reach the whole grid, or that has another `grain`
    grain = Field(U8)


class Scoped(Struct):
    """A view for each scope. The narrow ones are for the block and the cluster of `agent`."""

    views = Field(U32, len(SCOPES))
    agent = Field(U32)


class Signal(Struct):
    """What has been released through one location. See `order/observation.py`."""

    next = Link(lambda: Signal)
    offset = Field(U32)
    size = Field(U32)
    released = Records(Scoped)
    overwritten = Field(U32)  # under a seed: what earlier values carried, for a read that returns one
    before_reads = Records(Scoped)  # what its strong readers had settled
    performed = Field(U32)  # the reads that its writers' barriers had waited for
    arrivals = Field(U32)  # of an mbarrier: all so far, and those of its completed phases
    completed = Field(U32)
    remote_arrivals = Field(U32)  # the same from other blocks
    remote_completed = Field(U32)


class BegunPattern(Struct):
    """A release or acquire pattern that one thread has begun on a location. See `order/patterns.py`."""

    next = Link(lambda: BegunPattern)
    location = Field(U64)  # the address of its `Line` plus its offset there
    views = Field(U32, len(SCOPES))


class Line(Struct):
    """The past of `LINE_BYTES` of memory. It is as large as they are, so it lies at a fixed distance from them."""

    reads = Records(History)
    weak_writes = Records(History)
    strong_writes = Records(History)
    signals = Link(lambda: Signal)
    cached = Field(BOOL)  # it has been read and then written, so a cache may hold old contents


class Touch(Struct):
    """The access being checked. `entry` describes its share of the current line."""

    entry = Records(Footprint)
    communicates = Field(BOOL)  # it can release or acquire through its address
    acquires = Field(BOOL)
    releases = Field(BOOL)
    fence = Field(U32)  # the engine that must know a thread's write, or THREAD if no proxy fence is needed
    has_data = Field(BOOL)
    is_global = Field(BOOL)
    stale = Field(U32)  # lanes whose strong read returns what the last write replaced
    repeats = Field(BOOL)  # it is a bulk store of the bytes that are there already, or on their way
    addresses = Field(U64, WARP_SIZE)  # generic
    line_offset = Field(U64)  # in an access of many lines: from the first to the current one
    memory = Field(POINTER, WARP_SIZE)
    data = Field(POINTER, WARP_SIZE)  # what a store is about to write
    # What the copy that is being issued has read: each lane's undefined bits, or else a box's
    source_bits = Field(POINTER, WARP_SIZE)
    source_sizes = Field(U32, WARP_SIZE)
    source_box = Link(lambda: Box)
    box_to_undefined = Field(U64)


class Groups(Struct):
    """When each lane committed its latest groups of one kind of asynchronous work."""

    committed = Field(U32, WARP_SIZE)
    times = Field(U32, GROUPS_REMEMBERED * WARP_SIZE)


class BegunPatterns(Struct):
    """Each lane's list."""

    lanes = Field(U32)  # those that have one
    firsts = Field(POINTER, WARP_SIZE)


class Visit(Struct):
    """An access to the shared memory of another block."""

    lanes = Field(U32)
    time = Field(U32)
    pc = Field(U32)
    is_strong = Field(BOOL)


class ClusterWatch(Struct):
    """Each byte of the cluster's host memory has four shadows, at these distances."""

    to_lines = Field(U64)
    to_undefined = Field(U64)
    to_origins = Field(U64)
    to_objects = Field(U64)  # see `objects.py`
    mbarriers_start = Field(U32)  # every mbarrier lies between these offsets of its block's shared memory
    mbarriers_end = Field(U32)
    landing_count = Field(U32)
    landings = Records(Landing, LANDINGS_REMEMBERED)
    arrivals = Field(U32)  # at the cluster barrier: all so far, and those of its completed phases
    completed = Field(U32)


class BlockWatch(Struct):
    warps = Link(lambda: WarpWatch)
    floor = Field(U32)  # all its threads follow all that they did before this time
    barriers = Field(U32, BARRIERS_PER_BLOCK)  # the view that has arrived at each
    reduces = Field(U32)  # bit i: the last warp came to barrier i by `bar.red`
    signals = Field(BOOL)  # after a barrier, one of its threads has written a flag in global memory
    polls = Field(BOOL)  # it is in a cluster, and has made a strong read of its own shared memory
    has_met = Field(BOOL)  # it has been through the cluster's barrier
    counted = Field(U32)  # bit i: barrier i was last given a thread count, and its phases are kept
    phases = Records(BarrierPhases, BARRIERS_PER_BLOCK)
    maps = Link(lambda: AcquiredMap)  # the newest of a list
    fewest_columns = Field(U32)  # that it has allocated of tensor memory at once
    commits = Field(U32, WORK_QUEUE_LENGTH)  # the view that each `tcgen05.commit` of its queue will bring


class WarpWatch(Struct):
    common = Link(lambda: Common, fixed=True)
    cluster = Link(lambda: ClusterWatch, fixed=True)
    block = Link(lambda: BlockWatch, fixed=True)
    state = Link(lambda: WarpState, fixed=True)
    agent = Field(U32)
    floor = Field(U32)  # as the block's, among its own lanes
    aligned_barrier = Field(U32)  # the pc of the last one that it came to
    views = Field(U32, WARP_SIZE)  # what else each lane follows
    released = Field(U32, len(SCOPES) * WARP_SIZE)  # each lane's past at its last fence of each scope
    observed = Field(U32, len(SCOPES) * WARP_SIZE)  # what its next fence of each scope acquires
    overtaken = Field(U32, len(SCOPES) * WARP_SIZE)  # what was settled before reads that missed its strong writes
    releasing = Records(BegunPatterns)
    acquiring = Records(BegunPatterns)
    met_at = Field(U32)  # when its lanes last met in a shuffle or the like, and which
    met_lanes = Field(U32)
    has_news = Field(BOOL)  # since then, some lane has come to follow another thread through memory
    usage = Field(POINTER)  # its row of the table in `runtime/usage.py`
    copies = Records(Groups)
    bulk_copies = Records(Groups)
    waits = Records(GroupWaits, Engine.WGMMA + 1)  # by engine
    has_waited = Field(BOOL)
    reads_maps = Field(BOOL)  # it has used a tensor map that could be edited
    barrier = Field(U32)  # the offset of the mbarrier of the transfer that it is issuing
    mbarrier_count = Field(U32)
    mbarriers = Field(U32, MOST_MBARRIERS)  # the address for each engine that is in use
    tile = Link(lambda: Bounds)  # the variable in which the tile starts that its `wgmma` is reading, or null
    swizzle = Field(U32)  # of the tensor load that it is issuing
    storing = Field(U32)  # lanes that have issued a bulk store, and not waited for it to read
    store_group = Field(U32, WARP_SIZE)  # of each one's last
    store_pc = Field(U32, WARP_SIZE)
    product_fences = Field(U32)  # how many `wgmma.fence` it has run
    fenced_since_wait = Field(BOOL)
    pipelined = Field(U32)  # the work of other threads that its `tcgen05` work has been queued behind
    visited = Field(U32)  # the entries of `visits` that are from after the last cluster barrier
    visits = Records(Visit, U32.bits)


class Knowledge(Struct):
    """The nodes that views are made of. See `order/knowledge.py`."""

    nodes = Field(POINTER)
    free = Field(POINTER)  # a stack of node numbers
    free_count = Field(U32)
    reserve = Field(U32)  # with fewer free nodes than this, it is time to collect
    block_digits = Field(U32)
    join = Field(POINTER)
    merge_count = Field(U32)
    merged = Field(POINTER)  # recent joins: two views and the result, at a hash of the two


class Mark(Struct):
    """Of a register. All but the first field are for those of a `wgmma`, which have room. See `values/products.py`."""

    origin = Field(U32)  # see `origins.py`
    agent = Field(U32)  # inverted once another instruction has used it, with no fence since the wait
    group = Field(U32)  # of the `wgmma`; after that use, the warp's count of fences
    pc = Field(U32)
    accumulates = Field(BOOL)
    is_alias = Field(BOOL)  # it is no operand of the `wgmma`, but was moved from one


class AllocationShadow(Struct):
    """The shadows of one slot of the address space. The distances are 0 unless it began unwritten."""

    lines = Field(POINTER)
    to_undefined = Field(U64)
    to_origins = Field(U64)
    is_scratch = Field(BOOL)  # as in shared memory, undefined values may be kept here: it is on the heap
    was_written = Field(BOOL)
    is_input = Field(BOOL)  # its reads are no longer remembered: see `runtime/inputs.py`
    lacks_reads = Field(BOOL)  # and there have been some since


class Common(Struct):
    knowledge = Records(Knowledge)
    clock = Field(U32)
    blocks_per_cluster = Field(U32)
    maps_released = Field(U32)  # what has gone through a tensor map's release fence for the whole grid
    is_turing = Field(BOOL)  # the target is sm_75 or older
    any_released = Field(BOOL)  # some thread has released through global memory
    any_settled = Field(BOOL)  # some thread has run a `fence.sc`
    before_stale_reads = Field(U32)  # what was settled before reads that returned an old value
    is_large = Field(BOOL)  # the history is, and so is kept shorter
    resident_count = Field(U32)  # how many clusters have run side by side
    usage = Field(POINTER)  # the table in `runtime/usage.py`
    usage_columns = Field(U32)
    awaited_columns = Field(POINTER)  # a flag for each: a racy value waits there
    in_doubt = Field(BOOL)  # see `runtime/findings.py`
    entries = Records(Pool)
    signals = Records(Pool)
    patterns = Records(Pool)
    maps = Records(Pool)
    sites = Link(lambda: Site)
    shared_variables = Link(lambda: Bounds)
    shared_variable_count = Field(U32)
    probe_frame = Field(POINTER)
    touch = Records(Touch)
    reported = Field(U64, REPORTS_REMEMBERED)


def watch_of(state: WarpState) -> WarpWatch:
    return WarpWatch(jit.load(state.address_of("observer_state") + SLOT * POINTER.size, POINTER))


def words(record: Struct, field: str) -> jit.Array:
    """A vector of u32, to be indexed at run time."""
    return jit.Array(record.address_of(field), U32)


def exists(record: Struct) -> Value:
    return record.pointer != jit.NULL


def line_at(watch: WarpWatch, pointer: Value) -> Line:
    """Of a host address in the cluster's own memory."""
    return Line(((pointer.view(U64) + watch.cluster.to_lines) & -LINE_BYTES).view(POINTER))
