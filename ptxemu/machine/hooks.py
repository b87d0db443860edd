"""The events that the machine announces to whoever watches a launch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from ptxemu import jit
from ptxemu.jit import POINTER, Value
from ptxemu.machine.lanes import LANE, Lanes
from ptxemu.model.memory_model import Ordering, Queue, Use
from ptxemu.model.program import Form, Program
from ptxemu.model.spaces import Address
from ptxemu.model.state import (
    Block,
    Box,
    Callee,
    Cluster,
    Copy,
    Frame,
    Launch,
    Multiplication,
    ObserverSlot,
    Step,
    Transfer,
    WarpState,
)
from ptxemu.model.tensor_memory import Patch, TensorWork


class Intent(NamedTuple):
    """A warp's access, before it is checked. Its addresses may be anything."""

    address: Address
    size: Value | int
    use: Use
    ordering: Ordering
    mask: Value
    alignment: int


class Access(NamedTuple):
    """A warp's access, already checked. `pointers` are host addresses, valid in the lanes of `mask`."""

    address: Address
    size: Value | int
    use: Use
    ordering: Ordering
    mask: Value
    pointers: Value
    data: Value | None = None  # where each lane's bytes are, for a store that has them at hand
    stale: Value | None = None  # the lanes of a strong load that get what the last write replaced


class WatchedWarp:
    """The warp that runs one instruction, as far as it can be looked at without changing anything.

    `mask` is the lanes that execute the instruction: those of the running path whose guard is true.
    """

    def __init__(self, state: WarpState, frame: Frame, step: Step, mask: Value, form: Form) -> None:
        self.state = state
        self.frame = frame
        self.step = step
        self.mask = mask
        self.form = form

    @property
    def launch(self) -> Launch:
        return self.state.launch

    @property
    def cluster(self) -> Cluster:
        return self.state.cluster

    @property
    def block(self) -> Block:
        return self.state.block

    @property
    def executing(self) -> Lanes:
        """`mask`, as a predicate."""
        return jit.from_bitmask(self.mask)

    @property
    def lane(self) -> Lanes:
        return LANE

    def thread_index(self, axis: int) -> Lanes:
        return (self.state.tid_x, self.state.tid_y, self.state.tid_z)[axis]

    def first(self, value: Lanes) -> Value:
        """The value in the lowest executing lane."""
        return value[jit.trailing_zeros(self.mask)]


class Hooks:
    """The code that an observer adds to each handler. A launch that is not observed has none, and pays nothing."""

    slot: ClassVar[ObserverSlot]
    """Which of `Launch.observer_state` points to its native state."""
    counts_traffic: ClassVar[bool] = False
    """If so, it hears of a partly used load as the hardware makes it, and otherwise of only the used bytes."""

    is_light: ClassVar[bool] = False
    """If so, it may be fused and run on many host threads. It then cannot count on `before`, `accessed` or `after`."""

    follows_landings: ClassVar[bool] = False
    """If so, it hears of the bytes that asynchronous work moves, at the moment when it moves them."""

    @classmethod
    def at(cls, program: Program, pc: int) -> HookSet:
        """What watches one instruction in its place. With nothing, that has its plain handler."""
        return (cls,)

    @classmethod
    def native_state(cls, launch: Launch) -> Value:
        return jit.load(launch.address_of("observer_state") + cls.slot * POINTER.size, POINTER, invariant=True)

    @classmethod
    def block_started(cls, launch: Launch, block: Block) -> None:
        """Its warps are reset, and none has run."""

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        """A path is at an instruction. `warp.mask` may be empty."""

    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        """The instruction's function is about to get these arguments. It may yet wait, and be started again."""

    @classmethod
    def executed(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        """It has returned its results."""

    @classmethod
    def addressing(cls, warp: WatchedWarp, intent: Intent) -> None:
        """The instruction is about to check an access, and make it."""

    @classmethod
    def accessed(cls, warp: WatchedWarp, access: Access) -> None:
        """The instruction is about to touch memory."""

    @classmethod
    def texels_read(cls, state: WarpState, lanes: Value, addresses: Value, pointers: Value, size: Value) -> None:
        """A texture read uses one texel for each lane, at a global address and on the host."""

    @classmethod
    def after(cls, warp: WatchedWarp) -> None:
        """The instruction has written its results. Lanes that must wait to run it again do not get here."""

    @classmethod
    def frame_started(cls, state: WarpState, lanes: Value, frame: Frame, callee: Callee) -> None:
        """Some lanes are about to enter a function that they called."""

    @classmethod
    def stack_grew(cls, warp: WatchedWarp, start: Value, size: Value) -> None:
        """Each lane has reserved bytes at a local address."""

    # Synchronization

    @classmethod
    def met(cls, warp: WatchedWarp, members: Value) -> None:
        """All the live lanes of each lane's member mask have come, and none has gone on."""

    @classmethod
    def shuffled(cls, warp: WatchedWarp, sources: Value, givers: Value) -> None:
        """Each lane takes the value of the lane that `sources` names. Its `givers` are those that have one for it."""

    @classmethod
    def barrier_reached(cls, state: WarpState) -> None:
        """A whole warp arrives at `state.barrier`, which has not counted it yet."""

    @classmethod
    def barrier_opened(cls, block: Block, number: Value) -> None:
        """Its record still says who waited."""

    @classmethod
    def cluster_barrier_reached(cls, warp: WatchedWarp, ordering: Ordering) -> None:
        """The lanes arrive."""

    @classmethod
    def cluster_barrier_opened(cls, cluster: Cluster) -> None:
        """The warps that waited still say so."""

    @classmethod
    def cluster_barrier_passed(cls, warp: WatchedWarp) -> None:
        """The lanes need not wait, since it has opened already."""

    @classmethod
    def mbarrier_reached(cls, warp: WatchedWarp, barriers: Value, ordering: Ordering) -> None:
        """Each lane arrives at the mbarrier at a host address. The scope is None if the instruction gives none."""

    @classmethod
    def mbarrier_missed(cls, warp: WatchedWarp, lanes: Value, ranks: Value) -> None:
        """These lanes' mbarriers are in blocks that have exited, so they do nothing."""

    @classmethod
    def phase_completed(cls, state: WarpState, barrier: Value) -> None:
        """Of the mbarrier at a host address."""

    @classmethod
    def phase_seen(cls, warp: WatchedWarp, lanes: Value, barriers: Value, ordering: Ordering) -> None:
        """These lanes find that their mbarrier's phase is complete."""

    # Asynchronous work

    @classmethod
    def group_committed(cls, warp: WatchedWarp, queue: Queue) -> None:
        """The lanes close a group."""

    @classmethod
    def awaiting_copies(cls, warp: WatchedWarp, pending: Value) -> None:
        """The `cp.async` copies that the lanes wait for are still in the warp's queue."""

    @classmethod
    def groups_awaited(cls, warp: WatchedWarp, queue: Queue, pending: int) -> None:
        """The lanes go on only when all their groups are complete, but for the newest `pending`."""

    @classmethod
    def box_accessed(cls, warp: WatchedWarp, tensor: Value, box: Box, use: Use) -> None:
        """One lane's tensor copy will touch a box of the allocation that holds the global address `tensor`."""

    @classmethod
    def tile_described(cls, warp: WatchedWarp, descriptor: Value) -> None:
        """The accesses that a `wgmma` announces next are to the tile of this matrix descriptor."""

    @classmethod
    def tile_spanned(cls, warp: WatchedWarp, descriptor: Value, low: Value, high: Value) -> None:
        """For light hooks, in place of those accesses: the shared addresses that they span."""

    @classmethod
    def transfer_issued(cls, warp: WatchedWarp, transfer: Transfer) -> None:
        """Its accesses have been announced."""

    @classmethod
    def transfer_landed(cls, transfer: Transfer) -> None:
        """It is about to report to its mbarrier."""

    # Tensor memory

    @classmethod
    def columns_allocated(cls, warp: WatchedWarp, first: Value, count: Value) -> None:
        """They have just been made unwritten."""

    @classmethod
    def freeing_columns(cls, warp: WatchedWarp, first: Value, count: Value) -> None:
        """The work in flight has not landed yet."""

    @classmethod
    def cells_accessed(cls, warp: WatchedWarp, address: Value, patches: list[Patch], use: Use) -> None:
        """The warp is about to move its list of registers from or to these cells."""

    @classmethod
    def tensor_work_issued(cls, warp: WatchedWarp, work: TensorWork) -> None:
        """Its operands have been checked. Its reads of shared memory are not announced otherwise."""

    @classmethod
    def tensor_work_landing(cls, work: TensorWork) -> None:
        """A product or a copy is about to read its operands."""

    @classmethod
    def tensor_work_landed(cls, work: TensorWork) -> None:
        """It has written its result."""

    @classmethod
    def commit_landed(cls, work: TensorWork) -> None:
        """It is about to arrive at its mbarrier."""

    # Only for those that follow landings

    @classmethod
    def copy_landing(cls, state: WarpState, copy: Copy, lanes: Value) -> None:
        """These lanes' bytes of a `cp.async` are about to move."""

    @classmethod
    def transfer_staging(cls, transfer: Transfer, staged: Value) -> None:
        """It is about to copy its source to there."""

    @classmethod
    def transfer_moving(cls, transfer: Transfer, move: object) -> None:
        """It is about to land. `move` is the function that emits what its kind does."""

    @classmethod
    def transfer_moved(cls, transfer: Transfer, move: object) -> None:
        """Its bytes have arrived."""

    @classmethod
    def product_landing(
        cls, state: WarpState, entry: Multiplication, a: Value, b: Value, b_bytes: Value, type: object
    ) -> None:
        """A `wgmma` has read factors of `type`: A is a vector of [word][row], and `b` points to [column][word]."""


HookSet = tuple[type[Hooks], ...]


def following_landings(hooks: HookSet) -> HookSet:
    """The others must not cause the code that lands work to be compiled again."""
    return tuple(each for each in hooks if each.follows_landings)
