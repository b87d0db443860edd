"""The memory that a launch can reach, kept as it was so that the launch can be made again."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ptxemu.harness.comparison.closeness import bits
from ptxemu.launch.arrays import storage_bounds
from ptxemu.observers.why.elements import Element, index_at
from ptxemu.pytorch.addresses import TAKEN
from ptxemu.pytorch.places import holder_of, numpy_type
from ptxemu.runtime.loans import followed_part
from ptxemu.runtime.pages import host_bytes


class SavedStorage:
    """A whole storage. `view` is the tensor that it was given as, if any."""

    def __init__(self, name: str, storage: Any, dtype: Any, view: Any = None) -> None:
        self.name, self._storage, self._view = name, storage, view
        start, stop = storage_bounds(storage)
        size = stop - start - (stop - start) % dtype.itemsize
        self.elements = host_bytes(start, size).view(numpy_type(dtype))
        self.before = self.elements.copy()
        self._followed = followed_part(storage)
        self._unwritten = None if self._followed is None else copy.deepcopy(self._followed.unwritten)

    def restore(self) -> None:
        if not is_same(self.elements, self.before).all():  # The memory of a tensor that is only read may be read-only.
            self.elements[:] = self.before
        if self._followed is not None and self._unwritten:
            self._followed.unwritten = self._unwritten.copy()

    def name_of(self, element: int) -> str:
        """By its indices in the view, if it has any."""
        if (view := self._view) is not None and view.numel() and element >= (first := view.storage_offset()):
            size = self.elements.itemsize
            outline = as_strided(self.elements[first:], view.shape, [each * size for each in view.stride()])
            if (index := index_at(outline, (element - first) * size)) is not None:
                return str(Element(self.name, index))
        return f"element {element} of {self.name}"


class SavedMemory:
    """Those of some named tensors, and of all whose addresses were taken."""

    def __init__(self, tensors: Iterable[tuple[str, Any]]) -> None:
        given = {holder_of(tensor): (name, tensor.dtype, tensor) for name, tensor in reversed(list(tensors))}
        taken = {storage: (each.description, each.dtype, None) for storage, each in TAKEN.items()}
        self.all = [
            SavedStorage(name, storage, dtype, view)
            for storage, (name, dtype, view) in reversed((taken | given).items())
            if all(storage_bounds(storage))
        ]

    def changed(self) -> dict[SavedStorage, NDArray[Any]]:
        return {each: each.elements.copy() for each in self.all if not is_same(each.elements, each.before).all()}

    def restore(self) -> None:
        for each in self.all:
            each.restore()


def is_same(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.bool_]:
    """Bit for bit."""
    return np.asarray(bits(one) == bits(other))
