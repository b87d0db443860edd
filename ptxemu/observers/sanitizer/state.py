"""The sanitizer's records, which native code and Python both read."""

from __future__ import annotations

import enum

from ptxemu import jit
from ptxemu.jit import BOOL, POINTER, S32, U8, U32, U64, Field, Link, Records, Struct, Value
from ptxemu.model.state import BARRIERS_PER_BLOCK, WARP_SIZE, Box, ObserverSlot, Step, WarpState
from ptxemu.observers.sanitizer.ledgers import LANDINGS_REMEMBERED, AcquiredMaps, BarrierPhases, GroupWaits, Landing

SLOT = ObserverSlot.SANITIZER
LINE_BYTES = 64
GROUPS_REMEMBERED = 32
REPORTS_REMEMBERED = 1024
WARP_BITS = 5
"""An *agent* is a warp, numbered through the launch: its block's number above this many bits of index."""

ABSENT = 0xFF
"""The offset of a lane that takes no part in an access."""


class Engine(enum.IntEnum):
    """Who performs an access. Asynchronous work counts as other threads, which nobody follows until they wait."""

    THREAD = 0
    COPY = enum.auto()  # cp.async
    BULK_READ = enum.auto()  # the source side of a bulk group
    BULK_WRITE = enum.auto()
    WGMMA = enum.auto()
    MAP_READ = enum.auto()  # a tensor load, as it reads its map
    # These perform nothing. They hold the part of THREAD's past that has gone through a proxy fence.
    FENCED_SHARED = enum.auto()
    FENCED_GLOBAL = enum.auto()
    FENCED_COPIES = enum.auto()  # the same of COPY
    # Nor do these. They hold the part that has gone through a `fence.sc` of each scope: see `order/fence_sc.py`.
    SETTLED_IN_BLOCK = enum.auto()
    SETTLED_IN_CLUSTER = enum.auto()
    SETTLED_IN_GRID = enum.auto()
    # What is followed only in shared memory, and only in `mbarrier.init`: see `order/fences.py`.
    SHARED_ONLY = enum.auto()
    INITS_ONLY = enum.auto()
    # What is followed on a GPU, though not in the model: see `order/customs.py`.
    MET = enum.auto()
    TICKETED = enum.auto()
    PERFORMED = enum.auto()
    # Work that completes on an mbarrier takes a number from here up, by the barrier: see `order/completion.py`.
    TRANSACTION = 32


MBARRIERS_KEPT_APART = U8.highest + 1 - Engine.TRANSACTION


class Reach(enum.IntEnum):
    """The scope of a strong operation, and equally the distance between two threads."""

    WEAK = 0
    BLOCK = enum.auto()
    CLUSTER = enum.auto()
    GRID = enum.auto()

    @classmethod
    def of(cls, scope: str | None) -> Reach:
        return {None: cls.WEAK, "cta": cls.BLOCK, "cluster": cls.CLUSTER}.get(scope, cls.GRID)


SCOPES = (Reach.BLOCK, Reach.CLUSTER, Reach.GRID)


class Effect(enum.IntEnum):
    READ = 0
    WRITE = enum.auto()
    UPDATE = enum.auto()  # an atomic whose result is never used
    EXCHANGE = enum.auto()  # an atomic that observes what it replaces
    REWRITE = enum.auto()  # a weak write that is known to have changed nothing


class Conflict(enum.IntEnum):
    UNORDERED = 0
    SAME_VALUE = enum.auto()
    UNFENCED = enum.auto()  # ordered, but with no proxy fence on the way
    LOCKSTEP = enum.auto()  # ordered only if a matrix store ends in all lanes at once
    PARTIAL_OVERLAP = enum.auto()  # both are strong, but on scalars of different sizes
    NONCOHERENT = enum.auto()  # ordered, but the read is through a cache that writes do not reach


class Custom(enum.IntEnum):
    """Why a race does no harm on today's GPUs. See `order/customs.py`."""

    NONE = 0
    MEETING = enum.auto()
    TICKET = enum.auto()
    PERFORMED_READ = enum.auto()
    FIRST_GUESS = enum.auto()
    REWRITE = enum.auto()
    WIDER_ATOMIC = enum.auto()
    POOLED_TOTAL = enum.auto()


class Sink(enum.IntEnum):
    """Where an undefined value starts to matter."""

    STORE = 0
    ADDRESS = enum.auto()
    GUARD = enum.auto()
    OPERAND = enum.auto()
    PRINT = enum.auto()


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


class BegunPattern(Struct):
    """A release or acquire pattern that one thread has begun on a location. See `order/patterns.py`."""

    next = Link(lambda: BegunPattern)
    location = Field(U64)  # the address of its `Line` plus its offset there, or 0 for any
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
    maps_released = Field(U32)  # the view that has gone through a tensor map's release fence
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
    maps = Records(AcquiredMaps)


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
    tile = Link(lambda: Bounds)  # the variable in which the tile starts that its `wgmma` is reading, or null
    swizzle = Field(U32)  # of the tensor load that it is issuing
    storing = Field(U32)  # lanes that have issued a bulk store, and not waited for it to read
    store_group = Field(U32, WARP_SIZE)  # of each one's last
    store_pc = Field(U32, WARP_SIZE)
    product_fences = Field(U32)  # how many `wgmma.fence` it has run
    fenced_since_wait = Field(BOOL)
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


class OperandPlan(Struct):
    register = Field(U64)  # its offset in the frame, or 0
    used_bits = Field(U64)
    size = Field(U32)  # bytes for each lane, or 0 for a predicate
    role = Field(U32)
    twin = Field(U32)  # the first input that is the same register
    index = Field(U32)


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


class Mark(Struct):
    """Of a register. All but the first field are for those of a `wgmma`, which have room. See `values/products.py`."""

    origin = Field(U32)  # see `origins.py`
    agent = Field(U32)  # inverted once another instruction has used it, with no fence since the wait
    group = Field(U32)  # of the `wgmma`; after that use, the warp's count of fences
    pc = Field(U32)
    accumulates = Field(BOOL)
    is_alias = Field(BOOL)  # it is no operand of the `wgmma`, but was moved from one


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


class AllocationShadow(Struct):
    """The shadows of one slot of the address space. The distances are 0 unless it began unwritten."""

    lines = Field(POINTER)
    to_undefined = Field(U64)
    to_origins = Field(U64)
    is_scratch = Field(BOOL)  # as in shared memory, undefined values may be kept here: it is on the heap


class Common(Struct):
    knowledge = Records(Knowledge)
    clock = Field(U32)
    blocks_per_cluster = Field(U32)
    maps_released = Field(U32)  # as the cluster's, for the whole grid
    is_turing = Field(BOOL)  # the target is sm_75 or older
    any_released = Field(BOOL)  # some thread has released through global memory
    any_settled = Field(BOOL)  # some thread has run a `fence.sc`
    before_stale_reads = Field(U32)  # what was settled before reads that returned an old value
    mbarrier_count = Field(U32)
    mbarriers = Field(U32, MBARRIERS_KEPT_APART)  # the address for each engine that is in use
    usage = Field(POINTER)  # the table in `runtime/usage.py`
    usage_columns = Field(U32)
    awaited_columns = Field(POINTER)  # a flag for each: a racy value waits there
    in_doubt = Field(BOOL)  # see `runtime/findings.py`
    entries = Records(Pool)
    signals = Records(Pool)
    patterns = Records(Pool)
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
