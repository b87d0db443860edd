"""The terms in which the sanitizer tells accesses and findings apart."""

from __future__ import annotations

import enum

from ptxemu.jit import U8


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
    ARRIVED = enum.auto()
    ARRIVED_FENCED = enum.auto()
    NARROW_ARRIVAL = enum.auto()
    NARROW_WAIT = enum.auto()
    # What has gone through a tensor map's release fence: see `order/tensor_maps.py`.
    MAP_RELEASED = enum.auto()
    # Those of `tcgen05`, and what is followed only in its issue: see `tensor/hazards.py`.
    CELL_LOAD = enum.auto()
    CELL_STORE = enum.auto()
    TENSOR_CORE = enum.auto()
    TENSOR_ISSUE = enum.auto()
    # Work that completes on an mbarrier takes a number from here up, by the barrier: see `order/completion.py`.
    TRANSACTION = 64


MOST_MBARRIERS = U8.highest + 1 - Engine.TRANSACTION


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
    RELAXED_ARRIVAL = enum.auto()
    NARROW_ARRIVAL = enum.auto()
    NARROW_WAIT = enum.auto()


class Sink(enum.IntEnum):
    """Where an undefined value starts to matter."""

    STORE = 0
    ADDRESS = enum.auto()
    GUARD = enum.auto()
    OPERAND = enum.auto()
    PRINT = enum.auto()
