"""The warp that runs one instruction, as the code for that instruction sees it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from ptxemu import jit
from ptxemu.jit import BOOL, NULL, U32, Value, Variable, when
from ptxemu.machine.memory.spaces import Space
from ptxemu.machine.observer import Observers
from ptxemu.machine.program import Form
from ptxemu.machine.state import WARP_SIZE, Block, Cluster, Frame, Launch, Step, WarpState

Lanes = Value
"""A value for each thread of a warp. One that is the same in all lanes may be held as a scalar."""

LANE = jit.iota(WARP_SIZE)
LANE_BIT = jit.vector([1 << lane for lane in range(WARP_SIZE)], U32)

# A turn of polling is 32 times shorter than a turn of computing.
POLL_FUEL = 32


class Trait(enum.Enum):
    """What the machine must know about an instruction before a launch. Emitting its handler finds these out."""

    ORDERED = enum.auto()  # it can tell in which order blocks run
    POLLS = enum.auto()  # a spin loop could be made of it
    COPIES = enum.auto()  # it needs the queue of asynchronous copies
    TRANSFERS = enum.auto()  # it needs the queue of bulk copies
    MULTIPLIES = enum.auto()  # it needs the queue of `wgmma` products
    MAY_WAIT = enum.auto()  # in rare cases it stops its path
    SCHEDULES = enum.auto()  # even in the common case it may stop its path


class Reduction(NamedTuple):
    """A trait: the instruction updates global memory by a commutative operation."""

    operation: str
    type: str


def lane_set(flags: Lanes) -> Value:
    """The lanes in which a predicate is true, as a bitmask."""
    return jit.to_bitmask(flags.broadcast(WARP_SIZE))


@contextmanager
def for_each_value(values: Lanes, lanes: Value) -> Iterator[tuple[Value, Value]]:
    """Each distinct value among some lanes, with the lanes that have it. Nearly always there is only one."""
    pending = Variable(lanes)
    with jit.forever() as loop:
        loop.exit_if(pending.value == 0)
        value = values[jit.trailing_zeros(pending.value)]
        alike = pending.value & lane_set(values == value)
        pending.value &= ~alike
        yield value, alike


def fault(report: Callable[..., NoReturn], state: WarpState, lanes: Value, *details: object) -> None:
    """End the launch if there are any `lanes`: `report(execution, warp, lanes, *details)` raises, in Python."""
    with when(lanes != 0, unlikely=True):
        jit.call_python(report, state, lanes, *details)
        jit.abort()


class Warp:
    """`mask` is the lanes that execute the instruction: those of the running path whose guard is true."""

    is_fused = False

    def __init__(
        self, state: WarpState, frame: Frame, step: Step, mask: Value, form: Form, observers: Observers
    ) -> None:
        self.state = state
        self.frame = frame
        self.step = step
        self.mask = mask
        self.form = form
        self.observers = observers
        self.traits: set[Hashable] = set()
        self.next_step = Variable(step[1].pointer)
        self._in_rare_case = False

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

    def fault_if(self, condition: Lanes | bool, report: Callable[..., NoReturn], *details: object) -> None:
        """Fault if the condition holds in an executing lane."""
        guilty = condition if isinstance(condition, Value) else jit.constant(condition, BOOL)
        fault(report, self.state, lane_set(guilty) & self.mask, *details)

    def poll(self, space: Space) -> None:
        """Note a read that a spin loop could be made of. A warp that keeps polling soon lets others run."""
        self.traits.add(Trait.POLLS)
        self.state.fuel -= POLL_FUEL
        self.state.polled = True
        if space in (Space.GLOBAL, Space.GENERIC):
            self.cluster.polled = True

    def signal(self, space: Space, changes: Value) -> None:
        """Note a write that a spin loop in another block could be waiting for, if it `changes` anything."""
        if space in (Space.GLOBAL, Space.GENERIC):
            self.cluster.signalled |= changes

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        """`when`, for the uncommon case of an instruction that has changed nothing yet. Fused code leaves it out."""
        self.traits.add(Trait.MAY_WAIT)
        self._in_rare_case = True
        with when(condition, unlikely=True):
            yield
        self._in_rare_case = False

    def go_to(self, pc: Value) -> None:
        """After this instruction, the path goes on there."""
        self._note_scheduling()
        self.next_step.value = self.launch.steps[pc].pointer

    def reschedule(self) -> None:
        """After this instruction, the scheduler picks what runs. The path must be parked, or `state.pc` set."""
        self._note_scheduling()
        self.next_step.value = NULL

    def suspend(self) -> None:
        """Give up on this instruction for now, with no result. Its lanes must be parked on it."""
        self._note_scheduling()
        jit.leave(Step(NULL))

    def _note_scheduling(self) -> None:
        if not self._in_rare_case:
            self.traits.add(Trait.SCHEDULES)
