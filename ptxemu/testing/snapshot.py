"""A launch's arguments, frozen so that they can be copied afresh in any process."""

import io
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError
from ptxemu.launch.arrays import as_array
from ptxemu.runtime.loans import followed_part, lender_of
from ptxemu.runtime.pages import host_address
from ptxemu.runtime.unwritten import FollowedBytes


class _View(NamedTuple):
    """An array, as a place in one of the snapshot's blocks of memory."""

    name: str
    block: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    writable: bool


class Snapshot:
    """Plain pickling would not do: a kernel can tell if arrays stop overlapping, or a view loses its strides."""

    def __init__(self, names: Sequence[str], arguments: Sequence[Any]) -> None:
        found: list[tuple[str, NDArray[Any]]] = []
        self._pickles = [_pickled(argument, name, found) for name, argument in zip(names, arguments, strict=True)]
        spans: list[list[int]] = []
        for low, high in sorted(_bounds(array) for _, array in found):
            if spans and low < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], high)
            else:
                spans.append([low, high])
        self._blocks = [np.zeros(high - low, np.uint8) for low, high in spans]
        self._views = []
        self._unwritten_types: dict[int, np.dtype[Any]] = {}  # of the blocks that are parts of `empty` arrays
        for name, array in found:
            block = max(index for index, (low, _) in enumerate(spans) if low <= _bounds(array)[0])
            offset = host_address(array) - spans[block][0]
            view = _View(name, block, offset, array.shape, array.strides, array.dtype, array.flags.writeable)
            _array_at(view, self._blocks)[...] = array
            self._views.append(view)
            if followed_part(lender_of(array).owner) is not None:
                self._unwritten_types[block] = array.dtype

    def restore(self) -> tuple[list[Any], list[tuple[str, NDArray[Any]]]]:
        """New arguments, and the arrays among them with their parameters' names."""
        blocks = [_copy_of(block, self._unwritten_types.get(index)) for index, block in enumerate(self._blocks)]
        arrays = [_array_at(view, blocks) for view in self._views]
        for view, array in zip(self._views, arrays, strict=True):
            array.flags.writeable = view.writable

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: int) -> NDArray[Any]:
                return arrays[pid]

        arguments = [Unpickler(io.BytesIO(each)).load() for each in self._pickles]
        return arguments, [(view.name, array) for view, array in zip(self._views, arrays, strict=True)]


def _copy_of(block: NDArray[np.uint8], unwritten_type: np.dtype[Any] | None) -> NDArray[np.uint8]:
    if unwritten_type is None:
        return block.copy()
    copy = FollowedBytes.of(block.size, unwritten_type)
    copy[: block.size] = block
    return copy


def _pickled(argument: Any, name: str, found: list[tuple[str, NDArray[Any]]]) -> bytes:
    """Its arrays are added to `found`, and pickled as their indices there."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            if isinstance(obj, type) or (array := as_array(obj)) is None or not array.size:
                return None
            found.append((name, array))
            return len(found) - 1

    try:
        Pickler(stream := io.BytesIO()).dump(argument.tobytes() if isinstance(argument, memoryview) else argument)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise LaunchError(f"parameter `{name}`: it cannot be copied: {error}", parameter=name) from None
    return stream.getvalue()


def _bounds(array: NDArray[Any]) -> tuple[int, int]:
    return byte_bounds(array.view(f"V{array.itemsize}"))


def _array_at(view: _View, blocks: Sequence[NDArray[np.uint8]]) -> NDArray[Any]:
    return np.ndarray(view.shape, view.dtype, blocks[view.block], view.offset, view.strides)
