"""The words in which accesses and asynchronous work are described."""

from __future__ import annotations

import enum
from typing import NamedTuple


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
    CELL_LOADS = enum.auto()  # from tensor memory. They need no commit
    CELL_STORES = enum.auto()
