"""A launch in progress, as data. It is the first argument of every callback; `engine/runner.py` drives it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ptxemu.base import limits
from ptxemu.base.errors import KernelFault
from ptxemu.jit import Host
from ptxemu.model.chips import Chip
from ptxemu.model.program import Placed, Program
from ptxemu.model.state import Launch, Shape, WarpState
from ptxemu.runtime.children import Children
from ptxemu.runtime.memory import Memory
from ptxemu.runtime.pages import Bytes
from ptxemu.runtime.residents import Floorplan, Resident

_Part = TypeVar("_Part")


@dataclass(frozen=True)
class Configuration:
    """How to launch. It has been checked against the kernel and the chip."""

    grid: Shape
    block: Shape
    cluster: Shape | None
    dynamic_shared_bytes: int
    chip: Chip
    threads: int
    seed: int | None
    max_steps: int | None
    slots: Sequence[int]
    """Those of the module's variables, of the arguments and of the constants, in that order."""
    const_base: int
    grid_workspace: int
    entry_registers: int = 0
    """What each thread starts with, if `setmaxnreg` takes effect."""
    stack_bytes: int = limits.GPU_STACK_BYTES
    """A thread's stack on the GPU. A kernel that would overflow it gets a warning."""


@dataclass(eq=False)
class Execution:
    program: Program
    configuration: Configuration
    plan: Floorplan
    memory: Memory
    launch: Host[Launch]
    residents: dict[int, Resident] = field(default_factory=dict)
    """By the address of each one's `Cluster`."""
    runs_to_end: bool = False
    """As opposed to being stepped."""
    may_be_released: Callable[[bytes], bool] | None = None
    """Whether something outside the launch could still end its spinning. It is given a digest of global memory."""
    children: Children | None = None
    """What its threads launch, if whoever launched it will run that."""

    stdout: bytearray = field(default_factory=bytearray)
    warnings: list[str] = field(default_factory=list)
    deferred_faults: list[KernelFault] = field(default_factory=list)
    """Found by an observer that lets the launch go on."""
    system_calls: Counter[str] = field(default_factory=Counter)
    on_read: list[Callable[["Execution", Host[WarpState], int, Bytes], None]] = field(default_factory=list)
    """Each is told of the memory that a system call reads for a lane."""

    _parts: dict[type, object] = field(default_factory=dict)

    def attach(self, part: object) -> None:
        """Let callbacks find an object of a higher layer, by its class."""
        self._parts[type(part)] = part

    def attached(self, kind: type[_Part]) -> _Part:
        part = self._parts[kind]
        assert isinstance(part, kind)
        return part

    @property
    def printed(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def shared_variables(self) -> list[Placed]:
        dynamic = Placed("dynamic shared memory", self.program.dynamic_shared_offset, self.launch.dynamic_shared_bytes)
        return [*self.program.shared_variables, dynamic] if dynamic.size else self.program.shared_variables
