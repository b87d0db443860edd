"""The records of single rules, which those of `state.py` hold."""

from ptxemu.jit import POINTER, U32, U64, Field, Link, Struct
from ptxemu.model.state import WARP_SIZE

MOST_WARPS = 32
LANDINGS_REMEMBERED = 32


class BarrierPhases(Struct):
    """Which warps have come to a barrier with a thread count, and when. See `order/named_barriers.py`."""

    came = Field(U32)
    came_before = Field(U32)  # in the phase that was last completed
    waited_before = Field(U32)
    times = Field(U32, MOST_WARPS)
    times_before = Field(U32, MOST_WARPS)
    pcs = Field(U32, MOST_WARPS)
    pcs_before = Field(U32, MOST_WARPS)


class AcquiredMap(Struct):
    """A warp's fence for a tensor map, and the releases that it followed. See `order/tensor_maps.py`."""

    next = Link(lambda: AcquiredMap)
    address = Field(U64)
    view = Field(U32)
    agent = Field(U32)
    time = Field(U32)


class GroupWaits(Struct):
    """Each lane's waits for the groups of one engine. Only hints need them."""

    awaited = Field(U32, WARP_SIZE)  # how many groups they have covered
    first_time = Field(U32, WARP_SIZE)
    # Of the last one. The time of a wait for `wgmma` is how many the warp had issued.
    time = Field(U32, WARP_SIZE)
    committed = Field(U32, WARP_SIZE)
    pc = Field(U32, WARP_SIZE)


class Landing(Struct):
    """A transfer that has reported to its mbarrier, so that a hint can name that."""

    destination = Field(POINTER)
    barrier = Field(POINTER)
    source_size = Field(U32)
