"""What lies at a key, in the user's words: `a[5,11]`, `tile[7]` or `n`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ptxemu.base.demangling import variable_name
from ptxemu.model.program import Placed
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import LOCAL_SLOT, PARAM_SLOT, RANK_SHIFT, SHARED_SLOT, SLOT_BITS, WINDOW_BASES, Space
from ptxemu.model.tensor_memory import CELL_BYTES, COLUMN_BYTES, TENSOR_MEMORY_BYTES, TensorUnit
from ptxemu.observers.why.elements import Element, index_at
from ptxemu.observers.why.history import LaunchHistory
from ptxemu.observers.why.records import CLUSTER_NUMBERS, CLUSTER_SHIFT, IN_CLUSTER
from ptxemu.observers.why.terms import Actor
from ptxemu.runtime.pages import host_address


class Names(NamedTuple):
    """Each array is a view of the launch's own memory. One of `np.void` has elements of no known type."""

    arrays: Mapping[str, NDArray[Any]]
    parameters: Sequence[Placed] = ()


class Atlas:
    def __init__(self, history: LaunchHistory, names: Names) -> None:
        self._history, self._parameters, execution = history, names.parameters, history.execution
        self._arrays = sorted(
            ((name, each, *byte_bounds(each)) for name, each in names.arrays.items() if each.size),
            key=lambda each: each[3] - each[2],
        )
        resident = next(iter(execution.residents.values()))
        self._shared = [block.shared - resident.address for block in resident.blocks]
        units = (TensorUnit.host(block.tensor_unit) for block in resident.blocks if block.tensor_unit)
        self._cells = [unit.cells - resident.address for unit in units]
        self._local = [warp.local - resident.address for warp in resident.warps]
        self._program = execution.program
        self._counts_bytes = not source_map(self._program).leads  # PTX has `tile+28` where C++ has `tile[7]`.
        self.warps_per_block = execution.plan.warps_per_block

    def shared_key(self, actor: Actor, offset: int) -> int:
        return self.key_in_block(actor.cluster, actor.warp // self.warps_per_block, Space.SHARED, offset)

    def key_in_block(self, cluster: int, rank: int, space: Space, offset: int) -> int:
        """In shared memory, or in tensor memory as the host has it."""
        starts = self._cells if space is Space.TENSOR else self._shared
        return _in_cluster(cluster, starts[rank] + offset)

    def cell_at(self, key: int) -> tuple[int, int, int, int]:
        """The block's rank, the lane, the column, and the byte of the cell."""
        rank, offset = divmod(key % (1 << CLUSTER_SHIFT) - self._cells[0], TENSOR_MEMORY_BYTES)
        column, offset = divmod(offset, COLUMN_BYTES)
        return rank, offset // CELL_BYTES, column, offset % CELL_BYTES

    def key_at(self, address: int, actor: Actor) -> int:
        """Of a generic address that the thread could use."""
        slot, offset = divmod(address, 1 << SLOT_BITS)
        if slot == SHARED_SLOT:
            rank, offset = divmod(address - WINDOW_BASES[Space.SHARED], 1 << RANK_SHIFT)
            return _in_cluster(actor.cluster, self._shared[rank] + offset)
        if slot == LOCAL_SLOT:
            own = self._local[actor.warp] + actor.lane * self._program.local_bytes
            return _in_cluster(actor.cluster, own + address - WINDOW_BASES[Space.LOCAL])
        return self._history.allocation_in(slot).host + offset

    def space_of(self, key: int) -> Space | None:
        """None is where bulk copies wait on their way."""
        if key < IN_CLUSTER:
            window = self._history.allocations[PARAM_SLOT]
            return Space.PARAM if 0 <= key - window.host < window.size else Space.GLOBAL
        offset = key % (1 << CLUSTER_SHIFT)
        if offset < self._shared[0]:
            return Space.TENSOR if self._cells and offset >= self._cells[0] else None
        return Space.LOCAL if offset >= self._local[0] else Space.SHARED

    def name_of(self, key: int, size: int) -> str:
        first, *others = self.elements_at(key, size)
        if len(others) > 1:
            return f"{first} and the next {len(others)}"
        return f"{first} and the next" if others else str(first)

    def elements_at(self, key: int, size: int) -> Iterator[Element]:
        """There is at least one."""
        space, offset = self.space_of(key), key % (1 << CLUSTER_SHIFT)
        if space is Space.PARAM:
            offset = key - self._history.allocations[PARAM_SLOT].host
            yield self._within(self._parameters, offset, size, counts_bytes=True) or Element(f"param:{offset}")
        elif space is Space.SHARED:
            offset -= max(start for start in self._shared if start <= offset)
            found = self._within(self._program.shared_variables, offset, size, counts_bytes=self._counts_bytes)
            yield found or Element(f"shared:{offset:#x}")
        elif space is Space.TENSOR:
            yield Element("tensor:", self.cell_at(key)[1:3])
        elif space is not Space.GLOBAL:
            yield Element("local memory")
        else:
            yield from self._in_arrays(key, size) or [self._in_allocation(key)]

    @staticmethod
    def _within(variables: Sequence[Placed], offset: int, size: int, *, counts_bytes: bool) -> Element | None:
        for each in (each for each in variables if 0 <= offset - each.offset < each.size):
            name, start = variable_name(each.name), offset - each.offset
            if each.size == size:
                return Element(name)
            return Element(f"{name}+{start}") if counts_bytes or start % size else Element(name, (start // size,))
        return None

    def _in_arrays(self, key: int, size: int) -> list[Element]:
        for name, array, low, high in self._arrays:
            if not low <= key < high:
                continue
            offset = key - host_address(array)
            if array.dtype.type is np.void and not array.dtype.names and array.ndim == 1:
                return [Element(name, (offset // size,) if array.nbytes > size else ())]
            indices = (index_at(array, offset + at) for at in range(0, size, array.itemsize))
            if found := [Element(name, index, array.dtype) for index in indices if index is not None]:
                return found
        return []

    def _in_allocation(self, key: int) -> Element:
        for each in self._history.allocations.values():
            if 0 <= key - each.host < each.size:
                return Element(f"byte {key - each.host} of {each.name}")
        return Element("memory")


def _in_cluster(cluster: int, offset: int) -> int:
    return IN_CLUSTER + ((cluster % CLUSTER_NUMBERS) << CLUSTER_SHIFT) + offset
