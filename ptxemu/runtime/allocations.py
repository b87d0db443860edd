"""Which allocation lies in which slot of a device's addresses."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ptxemu.base import limits
from ptxemu.base.errors import LaunchError
from ptxemu.model.spaces import FIRST_GLOBAL_SLOT, LARGEST_ALLOCATION, REGION_ROWS, SLOT_COUNT
from ptxemu.runtime.pages import Bytes, host_address, host_bytes
from ptxemu.runtime.unwritten import FollowedBytes

_EPITAPHS_KEPT = 1 << 14


@dataclass(slots=True)
class Allocation:
    """Host memory that a device can reach. `owner` keeps it alive, and `name` is how messages refer to it."""

    name: str
    host: int
    size: int
    writable: bool
    owner: object
    dtype: np.dtype[Any] | None = None
    """That of the array which it was given as."""
    followed: FollowedBytes | None = None
    """What it is a part of, if that began unwritten."""
    on_heap: bool = False
    image: int = 0
    """The host address of an `Image`, if the slot stands for a texture or surface and holds no bytes."""

    @classmethod
    def of(cls, name: str, array: NDArray[Any], *, writable: bool = True) -> Allocation:
        return cls(name, host_address(array), array.nbytes, writable, array)

    @property
    def contents(self) -> Bytes:
        return host_bytes(self.host, self.size)

    def unowned(self, name: str) -> Allocation:
        """A copy that keeps nothing alive."""
        return Allocation(name, self.host, self.size, self.writable, None, self.dtype, None, self.on_heap, self.image)

    def pinned(self) -> Allocation:
        return self


class Tenant(Protocol):
    """What a slot holds: an allocation, or a loan of one."""

    @property
    def size(self) -> int: ...

    @property
    def name(self) -> str: ...

    def pinned(self) -> Allocation | None:
        """An allocation that keeps its memory alive, unless that is gone."""


class Slots:
    """Slots are handed out in order and not again, so that a stale pointer leads to nothing.

    It takes no lock, since the garbage collector removes loans at any moment: each change is one atomic operation.
    """

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.numbers = numbers or itertools.count(FIRST_GLOBAL_SLOT)
        self.latest = FIRST_GLOBAL_SLOT - 1
        """The last of the numbers that it has drawn."""
        self._by_row: dict[int, tuple[int, Tenant]] = {}
        self._epitaphs: dict[int, tuple[int, str]] = {}

    def add(self, tenant: Tenant, slot: int | None = None) -> int:
        """Returns its slot: a new one, or else the vacant one that is named."""
        if tenant.size >= LARGEST_ALLOCATION:
            raise LaunchError(f"{tenant.name} is {LARGEST_ALLOCATION >> 30} GiB or larger", limit="allocation size")
        if len(self._by_row) >= limits.MAX_ALLOCATIONS:
            raise LaunchError(f"the device holds at most {limits.MAX_ALLOCATIONS} allocations", limit="allocations")
        while slot is None or not self._take(slot, tenant):
            slot = self.latest = next(self.numbers) % SLOT_COUNT
        return slot

    def remove(self, slot: int, epitaph: str) -> None:
        """`epitaph` is how messages refer to it from now on."""
        if self._tenant(slot):
            self._epitaphs[slot % _EPITAPHS_KEPT] = slot, epitaph
            self._by_row.pop(slot % REGION_ROWS, None)

    def find(self, slot: int) -> Allocation | None:
        tenant = self._tenant(slot)
        return tenant.pinned() if tenant else None

    def epitaph(self, slot: int) -> str | None:
        """What a vacant slot once held."""
        if tenant := self._tenant(slot):
            return f"{tenant.name}, whose memory has moved"
        buried, epitaph = self._epitaphs.get(slot % _EPITAPHS_KEPT, (None, ""))
        if buried == slot:
            return epitaph
        return "memory that was freed long ago" if buried and FIRST_GLOBAL_SLOT <= slot < buried else None

    def _take(self, slot: int, tenant: Tenant) -> bool:
        """A launch's table has a row for each slot's low bits, so no two that are in use may share those."""
        row, entry = slot % REGION_ROWS, (slot, tenant)
        return row >= FIRST_GLOBAL_SLOT and self._by_row.setdefault(row, entry) is entry

    def _tenant(self, slot: int) -> Tenant | None:
        held, tenant = self._by_row.get(slot % REGION_ROWS, (None, None))
        return tenant if held == slot else None
