"""What the queues of `cp.async` copies and of transfers have in common: work lands out of order, and in groups."""

from collections.abc import Callable
from typing import TypeVar

from ptxemu import jit
from ptxemu.jit import S32, U32, Struct, Value, Variable, when

Work = TypeVar("Work", bound=Struct)


def group_count(pending: int) -> Value:
    """How many groups a wait leaves pending, for `is_awaited`."""
    return jit.constant(min(pending, S32.highest), S32)


def is_awaited(group: Value, committed: Value, pending: Value) -> Value:
    """Whether a group is among those committed so far, but for the newest `pending`. The counts may wrap."""
    return (committed - group).signed > pending


def sweep(entries: Work, count: Value, land: Callable[[Work], Value]) -> Value:
    """Offer each entry to `land`, oldest first, which says if it stays. Those close up, and their count is returned."""
    kept = Variable(jit.constant(0, U32))
    with jit.for_range(count) as index:
        entry = entries[index]
        with when(land(entry)):
            with when(kept.value != index):
                jit.copy(entries[kept.value].pointer, entry.pointer, entry.SIZE)
            kept.value += 1
    return kept.value
