"""Host memory that is lent to a device: it keeps its address while it lives, and is not kept alive for that."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ptxemu.base import limits
from ptxemu.runtime.allocations import Allocation, Slots
from ptxemu.runtime.unwritten import GRAIN, FollowedBytes


class Lender(NamedTuple):
    """The object whose life decides that of some memory. If that can move, `bounds(owner)` says where it is now."""

    owner: object
    bounds: Callable[[Any], tuple[int, int]] | None = None


class _Borrowed:
    def __init__(self, array: NDArray[Any], lender: Lender) -> None:
        self.array, self.lender = array, lender
        # The interface cannot spell the types of ml_dtypes.
        self.__array_interface__ = array.view(f"V{array.itemsize}").__array_interface__


def borrowed(array: NDArray[Any], lender: Lender) -> NDArray[Any]:
    """The same array, marked as only a passing view of memory that something else owns, such as a tensor."""
    return np.asarray(_Borrowed(array, lender)).view(array.dtype)


def lender_of(array: NDArray[Any]) -> Lender:
    """A view lasts as long as the array that it was taken from."""
    link: object = array
    while link is not None:
        if isinstance(link, _Borrowed):
            return link.lender
        array = link if isinstance(link, np.ndarray) else array
        link = getattr(link, "base", None)
    return Lender(array, byte_bounds)


@dataclass(slots=True)
class _Loan:
    """`terms` is the allocation without its owner. `record` is memory of the device's own that goes with it."""

    terms: Allocation
    owner: weakref.ref[Any]
    bounds: Callable[[Any], tuple[int, int]] | None
    record: object

    @property
    def name(self) -> str:
        return self.terms.name

    @property
    def size(self) -> int:
        return self.terms.size

    def pinned(self) -> Allocation | None:
        if (owner := self.owner()) is None:
            return None
        if self.bounds and self.size:
            low, high = self.bounds(owner)
            if not low <= self.terms.host <= high - self.size:
                return None
        return replace(self.terms, owner=(owner, self.record), followed=followed_part(owner))


def owner_of(allocation: Allocation) -> object:
    """The lender's, for what `Slots.find` gave."""
    return allocation.owner[0] if isinstance(allocation.owner, tuple) else allocation.owner


def followed_part(owner: object) -> FollowedBytes | None:
    """The owner itself, or what a tensor's storage has as `followed`, unless it has been resized since."""
    if isinstance(owner, FollowedBytes):
        return owner if owner.unwritten else None
    part: FollowedBytes | None
    part, is_in_place = getattr(owner, "followed", (None, None))
    return part if is_in_place and is_in_place(owner) else None


@dataclass(slots=True)
class _Account:
    """The loans of one owner with their slots, those used longest ago first."""

    owner: weakref.ref[Any]
    loans: dict[Hashable, tuple[int, _Loan]] = field(default_factory=dict)


class Loans:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._accounts: dict[int, _Account] = {}

    def lend(
        self,
        allocation: Allocation,
        lender: Lender,
        *,
        slot: int | None = None,
        record: object = None,
        remark: str = "",
    ) -> int:
        """Its slot, which is the same each time that an owner lends the same bytes.

        Each view has a slot and bounds of its own, so that a kernel cannot run from one into the rest of its array.
        The `remark` is added to its name.
        """
        account, key = self._account_of(lender.owner), (allocation.host, allocation.size)
        if known := account.loans.pop(key, None):
            slot, loan = known
            loan.terms, loan.record = allocation.unowned(loan.name), record
        else:
            loan = _Loan(allocation.unowned(allocation.name + remark), account.owner, lender.bounds, record)
            slot = self._slots.add(loan, slot)
        account.loans[key] = slot, loan
        if len(account.loans) > limits.MAX_VIEWS:
            oldest, loan = account.loans.pop(next(iter(account.loans)))
            self._slots.remove(oldest, f"{loan.name}, one of more than {limits.MAX_VIEWS} views of an array")
        return slot

    def lent_by(self, owner: object) -> list[tuple[str, int, int]]:
        """The name, host address and size of each of its loans, the latest first."""
        loans = [*account.loans.values()] if (account := self._accounts.get(id(owner))) else []
        return [(loan.name, loan.terms.host, loan.size) for _, loan in reversed(loans)]

    def ends_before_its_owner(self, allocation: Allocation) -> bool:
        """Whether what `Slots.find` gave is a view, with more of its owner's data behind it."""
        owner = owner_of(allocation)
        account = self._accounts.get(id(owner))
        known = account.loans.get((allocation.host, allocation.size)) if account else None
        if not known or not (bounds := known[1].bounds):
            return False
        padding = GRAIN - 1 if isinstance(owner, FollowedBytes) else 0
        return allocation.host + allocation.size + padding < bounds(owner)[1]

    def _account_of(self, owner: object) -> _Account:
        if (identity := id(owner)) not in self._accounts:
            self._accounts[identity] = _Account(weakref.ref(owner, lambda _: self._close(identity)))
        return self._accounts[identity]

    def _close(self, identity: int) -> None:
        for slot, loan in self._accounts.pop(identity).loans.values():
            self._slots.remove(slot, f"{loan.name}, which no longer exists")
