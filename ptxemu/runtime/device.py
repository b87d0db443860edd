"""The GPU as it outlasts launches and modules: what lies at which address."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

from ptxemu.base import limits
from ptxemu.runtime.allocations import Slots
from ptxemu.runtime.heap import Heap
from ptxemu.runtime.loans import Loans
from ptxemu.runtime.pages import Bytes


class Device:
    """Hold `forks.LOCK` to change it. Devices that share their `numbers` never use the same slot."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.slots = Slots(numbers)
        self.loans = Loans(self.slots)
        self.heap = Heap(self.slots)
        self.stack_bytes = limits.GPU_STACK_BYTES
        self.stack_is_settled = False
        """Whether `stack_bytes` is what a GPU would have, because the kernels' real host is running."""
        self.place_managed: Callable[[str, int], tuple[int, Bytes]] | None = None
        """If a host shares `.managed` variables, it gives one of a name and size its slot, and zeroed memory there."""
        self.is_host_address: Callable[[int], bool] = lambda address: False
        """Whether an address is that of a program's own memory, which kernels cannot reach."""
        self._next_function = 0

    def new_function(self) -> int:
        """A number, and so an address, that no other module's function has."""
        self.reserve_functions([number := self._next_function])
        return number

    def reserve_functions(self, numbers: Iterable[int]) -> None:
        self._next_function = max(self._next_function, max(numbers, default=-1) + 1)


_current = ContextVar("device", default=Device())  # noqa: B039 (the process's one device, shared on purpose)


def current_device() -> Device:
    """The one that new modules are loaded on."""
    return _current.get()


@contextlib.contextmanager
def using(device: Device) -> Iterator[Device]:
    """For what must mean the same whatever ran before it, such as one test of a file."""
    token = _current.set(device)
    try:
        yield device
    finally:
        _current.reset(token)
