"""The events that the machine announces to whoever watches a launch."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ptxemu import jit
from ptxemu.jit import POINTER, Value
from ptxemu.machine.memory.spaces import Address
from ptxemu.machine.state import Block, Box, Callee, Cluster, Frame, Launch, ObserverSlot, Transfer, WarpState

if TYPE_CHECKING:
    from ptxemu.machine.host.execution import Execution
    from ptxemu.machine.warp import Warp


class Use(enum.StrEnum):
    """What an access does to memory."""

    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"


class Ordering(NamedTuple):
    """An access's place in the memory model, in PTX's words. `volatile` is `relaxed` at `sys` scope."""

    semantics: str = "weak"
    scope: str | None = None


WEAK = Ordering()


class Queue(enum.Enum):
    """A kind of asynchronous work that is committed and waited for in groups."""

    COPIES = enum.auto()
    BULK_COPIES = enum.auto()
    BULK_SOURCES = enum.auto()  # a wait for bulk copies only to have read
    MULTIPLICATIONS = enum.auto()


class Access(NamedTuple):
    """A warp's access, already checked. `pointers` are host addresses, valid in the lanes of `mask`."""

    address: Address
    size: Value | int
    use: Use
    ordering: Ordering
    mask: Value
    pointers: Value
    data: Value | None = None  # where each lane's bytes are, for a store that has them at hand


class Observer:
    """Watches a launch and never changes its result.

    The class methods emit code into a variant of each handler, so a launch that is not observed pays nothing.
    An instance is the Python side of one launch.
    """

    slot: ClassVar[ObserverSlot]
    """Which of `Launch.observer_state` points to its native state."""
    overwrites_a_file: ClassVar[bool] = False

    def start(self, execution: Execution) -> int:
        """Before the first step. Returns the host address of its native state."""
        return 0

    def finish(self, execution: Execution) -> None:
        """After the last step, however the launch ended."""

    def allocated(self, execution: Execution, address: int) -> None:
        """`malloc` is about to return a block."""

    def freed(self, execution: Execution, address: int) -> None:
        """`free` has taken a block back."""

    @classmethod
    def native_state(cls, launch: Launch) -> Value:
        return jit.load(launch.address_of("observer_state") + cls.slot * POINTER.size, POINTER, invariant=True)

    @classmethod
    def block_started(cls, launch: Launch, block: Block) -> None:
        """Its warps are reset, and none has run."""

    @classmethod
    def before(cls, warp: Warp) -> None:
        """A path is at an instruction. `warp.mask` may be empty."""

    @classmethod
    def accessed(cls, warp: Warp, access: Access) -> None:
        """The instruction is about to touch memory."""

    @classmethod
    def after(cls, warp: Warp) -> None:
        """The instruction has written its results. Lanes that must wait to run it again do not get here."""

    @classmethod
    def frame_started(cls, state: WarpState, lanes: Value, frame: Frame, callee: Callee) -> None:
        """Some lanes are about to enter a function that they called."""

    @classmethod
    def stack_grew(cls, warp: Warp, start: Value, size: Value) -> None:
        """Each lane has reserved bytes at a local address."""

    # Synchronization

    @classmethod
    def met(cls, warp: Warp, members: Value) -> None:
        """All the live lanes of each lane's member mask have come, and none has gone on."""

    @classmethod
    def barrier_reached(cls, state: WarpState) -> None:
        """A whole warp arrives at `state.barrier`, which has not counted it yet."""

    @classmethod
    def barrier_opened(cls, block: Block, number: Value) -> None:
        """Its record still says who waited."""

    @classmethod
    def cluster_barrier_reached(cls, warp: Warp) -> None:
        """The lanes arrive."""

    @classmethod
    def cluster_barrier_opened(cls, cluster: Cluster) -> None:
        """The warps that waited still say so."""

    @classmethod
    def cluster_barrier_passed(cls, warp: Warp) -> None:
        """The lanes need not wait, since it has opened already."""

    @classmethod
    def phase_completed(cls, state: WarpState, barrier: Value) -> None:
        """Of the mbarrier at a host address."""

    @classmethod
    def phase_seen(cls, warp: Warp, lanes: Value, barriers: Value, ordering: Ordering) -> None:
        """These lanes find that their mbarrier's phase is complete."""

    # Asynchronous work

    @classmethod
    def group_committed(cls, warp: Warp, queue: Queue) -> None:
        """The lanes close a group."""

    @classmethod
    def groups_awaited(cls, warp: Warp, queue: Queue, pending: int) -> None:
        """The lanes go on only when all their groups are complete, but for the newest `pending`."""

    @classmethod
    def box_accessed(cls, warp: Warp, tensor: Value, box: Box, use: Use) -> None:
        """One lane's tensor copy will touch a box of the allocation that holds the global address `tensor`."""

    @classmethod
    def transfer_issued(cls, warp: Warp, transfer: Transfer) -> None:
        """Its accesses have been announced."""

    @classmethod
    def transfer_landed(cls, transfer: Transfer) -> None:
        """It is about to report to its mbarrier."""


Observers = tuple[type[Observer], ...]
