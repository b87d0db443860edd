"""The warp that runs one instruction, as the code for that instruction sees it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from ptxemu import jit
from ptxemu.jit import BOOL, NULL, Value, Variable, when
from ptxemu.machine.hooks import HookSet, WatchedWarp
from ptxemu.machine.known_locals import KnownLocals
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.program import Form, Function
from ptxemu.model.spaces import Space
from ptxemu.model.state import Frame, Step, WarpState
from ptxemu.model.traits import Trait
from ptxemu.model.turns import POLL_FUEL
from ptxemu.runtime.execution import Execution

FaultCallback = jit.Callback[Execution, ..., NoReturn]
"""It takes the warp and the guilty lanes, then any details, and raises."""


def fault(report: FaultCallback, state: WarpState, lanes: Value, *details: object) -> None:
    """End the launch if there are any `lanes`: `report(execution, warp, lanes, *details)` raises, in Python."""
    with when(lanes != 0, unlikely=True):
        jit.call_python(report, state, lanes, *details)
        jit.abort()


class InlinedCallee(NamedTuple):
    """The function that a call in fused code goes on into, and its row of `Launch.callees`."""

    function: Function
    row: int


class Warp(WatchedWarp):
    """What an instruction can do besides compute: announce itself, fault, and have its say in what runs next."""

    is_fused = False
    may_guess = False
    """If so, `rarely` hands the instruction to its handler, and what follows need not allow for the rare case."""
    known_locals: KnownLocals | None = None
    inlined_callee: InlinedCallee | None = None

    def __init__(self, state: WarpState, frame: Frame, step: Step, mask: Value, form: Form, hooks: HookSet) -> None:
        super().__init__(state, frame, step, mask, form)
        self.hooks = hooks
        self.traits: set[Hashable] = set()
        self.next_step = Variable(step[1].pointer)
        self._in_rare_case = False

    @property
    def is_observed(self) -> bool:
        """Whether some hooks need an access's host pointers and data, which are slow to come by."""
        return not all(hook.is_light for hook in self.hooks)

    @property
    def locals_base(self) -> Lanes:
        """The local address of this call's variables."""
        return self.frame.locals

    @property
    def stack_top(self) -> Lanes:
        return self.frame.stack

    @property
    def block_rank(self) -> Value:
        return self.block.rank

    def block_size(self, axis: int) -> Value:
        return self.launch.block_shape[axis]

    def fault_if(self, condition: Lanes | bool, report: FaultCallback, *details: object) -> None:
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

    def leave_to_handler_if(self, condition: Value) -> None:
        """For fused code that has no way of its own for a rare case. What follows need not allow for it."""
        with self.rarely(condition):
            pass

    def go_to(self, pc: Value) -> None:
        """After this instruction, the path goes on there."""
        self._note_scheduling()
        self.next_step.value = self.launch.steps[pc].pointer

    def reschedule(self) -> None:
        """After this instruction, the scheduler picks what runs. The path must be parked, or `state.pc` set."""
        self._note_scheduling()
        self.next_step.value = NULL

    def sleep(self) -> None:
        """After this instruction the warp is blocked, until whoever it waits for wakes it."""
        self.state.blocked = True
        self.state.barrier_pc, self.state.pc = self.step.pc, self.step.pc + 1
        self.reschedule()

    def suspend(self) -> None:
        """Give up on this instruction for now, with no result. Its lanes must be parked on it."""
        self._note_scheduling()
        jit.leave(Step(NULL))

    def _note_scheduling(self) -> None:
        if not self._in_rare_case:
            self.traits.add(Trait.SCHEDULES)
