"""`data_ptr()`. A tensor whose address was taken is within a kernel's reach for as long as it lives.

The GPU's tensors give their addresses on the emulated device. The host's must give true ones, which programs may hand
to C, so those are exchanged for the device's while a kernel that makes pointers from integers runs.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from ptxemu.base.foreign import wrap
from ptxemu.base.forks import LOCK
from ptxemu.launch.arrays import lender_of_storage, storage_bounds
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.pytorch import internals
from ptxemu.pytorch.compiling import untraced
from ptxemu.pytorch.places import holder_of, is_standing_in, residence_of
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.device import current_device
from ptxemu.runtime.pages import host_bytes

_ADDRESS_BYTES = 8
# A smaller number is taken for an address only if it is the very one that `data_ptr` gave.
_UNLIKELY_AS_A_NUMBER = 1 << 32


class Taken(NamedTuple):
    dtype: Any
    description: str
    addresses: set[int]


TAKEN: WeakKeyDictionary[Any, Taken] = WeakKeyDictionary()
"""By storage."""


class _Asker(threading.local):
    is_user = True


_ASKER = _Asker()


def install(undo: contextlib.ExitStack) -> None:
    wrap(undo, torch.Tensor, "data_ptr", untraced(_address_of))
    wrap(undo, torch.UntypedStorage, "data_ptr", untraced(_address_of))
    undo.callback(TAKEN.clear)


@contextlib.contextmanager
def not_by_the_user() -> Iterator[None]:
    """Triton asks for the address of each argument, only to see how it is aligned."""
    outer, _ASKER.is_user = _ASKER.is_user, False
    try:
        yield
    finally:
        _ASKER.is_user = outer


def _address_of(original: Callable[[Any], int], owner: Any) -> int:
    with internals.without_function_modes():
        address = original(owner)
    storage = holder_of(owner) if isinstance(owner, torch.Tensor) else owner
    if not address or not isinstance(storage, torch.UntypedStorage):
        return address
    if _ASKER.is_user:
        if storage not in TAKEN:
            shape = f" of shape {tuple(owner.shape)}" if owner is not storage else ""
            TAKEN[storage] = Taken(getattr(owner, "dtype", torch.uint8), f"a tensor{shape} given by address", set())
        TAKEN[storage].addresses.add(address)
    return address + _shift_of(storage) if residence_of(storage) and is_standing_in() else address


def _shift_of(storage: Any) -> int:
    """From the host's addresses of its bytes to the device's."""
    start, stop = storage_bounds(storage)
    name = TAKEN[storage].description if storage in TAKEN else "a tensor of an earlier launch"
    with LOCK:
        slot = current_device().loans.lend(
            Allocation(name, start, stop - start, True, None), lender_of_storage(storage)
        )
    return (slot << SLOT_BITS) - start


class Exchange:
    """Between the host's addresses and the device's, for the host's tensors that a kernel may reach."""

    def __init__(self, is_reachable: Callable[[Any], bool]) -> None:
        self._storages = [each for each in TAKEN if not residence_of(each) and is_reachable(each)]

    def number(self, value: Any) -> Any:
        if isinstance(value, tuple) and self._storages:
            items = [self.number(each) for each in value]
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else getattr(value, "_make", tuple)(items)
        for storage in self._storages if type(value) is int else ():
            start, stop = storage_bounds(storage)
            if value in TAKEN[storage].addresses or max(start, _UNLIKELY_AS_A_NUMBER) <= value < stop:
                return value + _shift_of(storage)
        return value

    @contextlib.contextmanager
    def in_tables(self, given: Iterable[Any]) -> Iterator[None]:
        """Meanwhile, tensors of integers hold the device's addresses. Those that the kernel stores come back too."""
        typed = {holder_of(each): each.dtype for each in given} | {each: TAKEN[each].dtype for each in TAKEN}
        tables = [_words_of(each) for each, dtype in typed.items() if self._storages and not dtype.is_floating_point]
        moves = [(*storage_bounds(each), _shift_of(each)) for each in self._storages] if tables else []
        _shift(tables, moves)
        try:
            yield
        finally:
            _shift(tables, [(start + shift, stop + shift, -shift) for start, stop, shift in moves])


def _words_of(storage: Any) -> NDArray[np.int64]:
    start, stop = storage_bounds(storage)
    count = (stop - start) // _ADDRESS_BYTES
    return host_bytes(start, count * _ADDRESS_BYTES).view(np.int64) if count else np.zeros(0, np.int64)


def _shift(tables: list[NDArray[np.int64]], moves: list[tuple[int, int, int]]) -> None:
    """The address just past a tensor counts as its own."""
    if moves:
        starts, stops, shifts = np.array(sorted(moves), np.int64).T
        for words in tables:
            nearest = starts.searchsorted(words, "right") - 1
            if (inside := (nearest >= 0) & (words <= stops[nearest])).any():
                words[inside] += shifts[nearest[inside]]
