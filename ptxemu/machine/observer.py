"""The events that the machine announces to whoever watches a launch."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ptxemu import jit
from ptxemu.jit import POINTER, Value
from ptxemu.machine.spaces import Address
from ptxemu.machine.state import Block, Launch

if TYPE_CHECKING:
    from ptxemu.machine.execution import Execution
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


class Access(NamedTuple):
    """A warp's access, already checked. `pointers` are host addresses, valid in the lanes of `mask`."""

    address: Address
    size: Value | int
    use: Use
    ordering: Ordering
    mask: Value
    pointers: Value


class Observer:
    """Watches a launch and never changes its result.

    The class methods emit code into a variant of each handler, so a launch that is not observed pays nothing.
    An instance is the Python side of one launch.
    """

    slot: ClassVar[int]
    """Which of `Launch.observer_state` points to its native state."""

    def start(self, execution: Execution) -> int:
        """Before the first step. Returns the host address of its native state."""
        return 0

    def finish(self, execution: Execution) -> None:
        """After the last step, however the launch ended."""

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


Observers = tuple[type[Observer], ...]
