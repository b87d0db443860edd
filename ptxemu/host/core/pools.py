"""Memory that is allocated and freed in a stream's order.

A pool here only counts. It never hands out an address twice, so a use after the free finds nothing there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ptxemu.host.core.buffers import ApiBuffer, Area, MemoryKind, Rows
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.listeners import Listener
from ptxemu.host.core.memory import AddressSpace
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import Process
from ptxemu.host.core.streams import Operation, Work
from ptxemu.host.status import Status
from ptxemu.jit import round_up

POOL_GRAIN = 32 << 20
"""A pool takes memory from the device in pieces of this size."""


@dataclass
class Gauge:
    """A number of bytes, and its high-water mark."""

    current: int = 0
    highest: int = 0

    def set(self, size: int) -> None:
        self.current, self.highest = size, max(self.highest, size)


@dataclass(eq=False)
class MemoryPool(Handle):
    if_invalid = Status.INVALID_VALUE

    kind: MemoryKind = MemoryKind.DEVICE
    largest: int = 0
    """The most that it may hold, or 0 for no limit of its own."""
    release_threshold: int = 0
    reuse_policies: dict[int, int] = field(default_factory=dict)
    access: dict[int, int] = field(default_factory=dict)
    """What the program has granted, by the type of location."""
    used: Gauge = field(default_factory=Gauge)
    reserved: Gauge = field(default_factory=Gauge)

    def take(self, buffer: ApiBuffer) -> None:
        buffer.notes[MemoryPool], buffer.is_released = self, False
        self.used.set(self.used.current + buffer.size)
        self.reserved.set(max(self.reserved.current, round_up(self.used.current, POOL_GRAIN)))

    def trim(self, kept: int) -> None:
        self.reserved.set(min(self.reserved.current, round_up(max(kept, self.used.current), POOL_GRAIN)))


def release(buffer: ApiBuffer) -> None:
    """The program has given it up, though work that is still to run may use it."""
    pool = buffer.notes.get(MemoryPool)
    if isinstance(pool, MemoryPool) and not buffer.is_released:
        pool.used.set(pool.used.current - buffer.size)
    buffer.is_released = True


class Pools(Listener):
    """A process's. Each gives back what it holds beyond its threshold whenever the host synchronizes."""

    def __init__(self, process: Process) -> None:
        self.defaults = {kind: MemoryPool(kind) for kind in MemoryKind}
        self.current = dict(self.defaults)
        self.created: list[MemoryPool] = []
        self.of_graphs = MemoryPool()
        process.listeners.append(self)

    def synchronized(self, site: CallSite, operations: Sequence[Operation]) -> None:
        for pool in *self.defaults.values(), *self.created:
            if pool.reserved.current:
                pool.trim(pool.release_threshold)


@dataclass(eq=False)
class Allocating(Work):
    """A graph's allocation has the same address in every launch, and starts unwritten each time."""

    memory: AddressSpace
    buffer: ApiBuffer

    def run(self, operation: Operation) -> None:
        self.memory.revive(self.buffer)


@dataclass(eq=False)
class Freeing(Work):
    """It counts as a write, so it races with any use that is not ordered before it."""

    memory: AddressSpace
    buffer: ApiBuffer

    def __post_init__(self) -> None:
        size = self.buffer.size
        self.writes = [Area(self.memory.client, self.buffer, self.buffer.address, Rows(size), size, size)]

    def run(self, operation: Operation) -> None:
        self.memory.free(self.buffer, operation.site)
