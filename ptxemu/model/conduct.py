"""The words in which a declaration says what its instruction does. Observers go by these, and never by its spelling."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from ptxemu.model.memory_model import Ordering
from ptxemu.model.spaces import Space


class Act(enum.Flag):
    """What an instruction does besides computing its results from its operands."""

    NOTHING = 0
    LOOKS = enum.auto()  # it reads something of the warp or the launch, such as which lanes are active

    # To memory
    LOADS = enum.auto()  # bytes go to its results at once, and unchanged
    STORES = enum.auto()  # its operands go to memory at once, and unchanged
    UPDATES = enum.auto()  # it is an atomic, done at once
    REPLACES = enum.auto()  # with UPDATES: what it writes owes nothing to what was there
    STRONG = enum.auto()  # with LOADS: it takes part in the memory model, so another thread may be writing
    NONCOHERENT = enum.auto()  # with LOADS: it reads through a cache that the launch's own writes may not reach
    DISCARDS = enum.auto()  # it leaves bytes with no value
    COPIES = enum.auto()  # bytes go from memory to memory
    PASSES = enum.auto()  # with COPIES: they are a parameter of a call
    ACCESSES = enum.auto()  # it reads or writes in a way of its own, as a surface access does
    SAMPLES = enum.auto()  # with ACCESSES: it reads a texture
    VOLATILE = enum.auto()  # it is strong only by way of `.volatile`

    # Behind the thread's back
    ASYNC = enum.auto()  # it issues work that lands later. Unless that joins a `Form.queue`, it reports to an mbarrier
    ASYNC_PROXY = enum.auto()  # that work sees a thread's writes only after a proxy fence
    TRACKS = enum.auto()  # it commits, awaits or fences such work, or operates on an mbarrier
    INITIALIZES = enum.auto()  # with TRACKS: it begins an mbarrier's life
    POLLS = enum.auto()  # its first result says whether an mbarrier's phase is complete

    # With other threads
    MEETS = enum.auto()  # its lanes wait for those of a member mask, which may come by another instruction
    BUTTERFLY = enum.auto()  # with MEETS: lanes swap values in pairs, whose numbers differ by its second input's bits
    CONVERGES = enum.auto()  # its lanes wait until the whole warp is at this very instruction
    BLOCK_BARRIER = enum.auto()  # it arrives at one of the block's numbered barriers
    ALIGNED = enum.auto()  # it is a barrier that all the warp's lanes must reach by the same instruction
    FENCES = enum.auto()  # it orders accesses: as `Form.fence` says, or else the lanes' that meet, or a product's

    # With other grids
    AWAITS_GRID = enum.auto()  # it waits for the end of the grid that was launched before its own
    ADMITS_GRID = enum.auto()  # it lets the grid that was launched after its own start early

    # On fragments
    TENSOR_CORE = enum.auto()  # it works on whole matrices, and ptxas chooses which lane accesses what
    MULTIPLIES = enum.auto()  # it is a matrix product

    # It is of the family that uses tensor memory. With CONVERGES and a list, it moves that list to or from there
    TENSOR_MEMORY = enum.auto()


class Fence(NamedTuple):
    """A memory fence. One with a `proxy`, such as "async", orders only between that and ordinary accesses."""

    ordering: Ordering = Ordering("acq_rel")
    proxy: str | None = None
    space: Space = Space.GENERIC  # the memory that it covers, where generic is all
    only_inits: bool = False  # it covers nothing but its own thread's `mbarrier.init`


class Unspecified(NamedTuple):
    """Results that the manual leaves open for some inputs, whatever one GPU makes of them.

    `where` takes operands and modifiers by name, as the instruction's function does. It returns a predicate for all
    results, or a list of them that the result registers take in turn.
    """

    what: str
    where: Callable[..., Any]


class Formula(enum.Enum):
    """The outline of what an instruction computes, as far as it takes to follow a pointer through it."""

    OTHER = enum.auto()
    MOVE = enum.auto()  # its input, perhaps packed or unpacked
    ADDRESS = enum.auto()  # the same place, as another space names it
    CONVERSION = enum.auto()  # its input in another form
    SUM = enum.auto()
    DIFFERENCE = enum.auto()
    MULTIPLY_ADD = enum.auto()
    MASK = enum.auto()  # the bits that both inputs have
    LOGIC = enum.auto()  # any other way to combine inputs bit by bit
    CHOICE = enum.auto()  # one of its first two inputs


class Spread(enum.IntEnum):
    """How undefined bits pass from an instruction's inputs to its results."""

    SMEAR = 0  # an undefined bit of any input spoils all of its lane's results
    CARRY = enum.auto()  # it spoils only the bits from its own upwards
    PRODUCT = enum.auto()  # as CARRY, unless a probe finds it multiplied by zero
    PROBE = enum.auto()  # it spoils the bits that change with it, which running the instruction shows
    SHUFFLE = enum.auto()  # as PROBE, and what comes from a lane that takes no part is undefined
    MEMORY = enum.auto()  # the results depend on memory alone
    ACCUMULATE = enum.auto()  # as SMEAR, and the results keep what was undefined in them
