"""Records that native code takes and gives back, without calling Python until a pool runs dry."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from ptxemu import jit
from ptxemu.jit import NULL, POINTER, Struct, Value, Variable, otherwise, when
from ptxemu.observers.sanitizer.ledgers import AcquiredMap
from ptxemu.observers.sanitizer.runtime import shadows
from ptxemu.observers.sanitizer.state import BegunPattern, Footprint, Pool, Signal, exists

_Linked = TypeVar("_Linked", Footprint, Signal, BegunPattern, AcquiredMap)


def take(pool: Pool, record: type[Struct]) -> Value:
    """A pointer to a record with arbitrary contents."""
    taken = Variable(pool.free)
    with when(taken.value != NULL):
        pool.free = jit.load(taken.value, POINTER)
    with otherwise():
        with when(pool.fresh == pool.end, unlikely=True):
            jit.call_python(shadows.refill, pool, record.SIZE, record in (Signal, BegunPattern, AcquiredMap))
        taken.value = pool.fresh
        pool.fresh += record.SIZE
    return taken.value


def give_back(pool: Pool, record: Struct) -> None:
    jit.store(record.pointer, pool.free)
    pool.free = record.pointer


@contextmanager
def for_each_linked(first: _Linked) -> Iterator[_Linked]:
    """The records of a list. Each may be given back as it comes."""
    cursor = Variable(first.pointer)
    with jit.forever() as walk:
        record = type(first)(cursor.value)
        walk.exit_if(~exists(record))
        cursor.value = record.next.pointer
        yield record
