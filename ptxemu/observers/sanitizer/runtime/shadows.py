"""The host memory behind the sanitizer's records. Native code asks for each piece when it first needs it."""

from __future__ import annotations

import ctypes
import math
from typing import NoReturn

import numpy as np

from ptxemu import jit
from ptxemu.base.errors import LaunchError
from ptxemu.jit import Host
from ptxemu.model.program import Instruction
from ptxemu.model.state import Frame, WarpState
from ptxemu.observers.sanitizer.runtime import plans
from ptxemu.observers.sanitizer.runtime.nodes import Nodes
from ptxemu.observers.sanitizer.runtime.sites import Sites
from ptxemu.observers.sanitizer.state import (
    LINE_BYTES,
    SLOT,
    AllocationShadow,
    BlockWatch,
    ClusterWatch,
    Common,
    Pool,
    WarpWatch,
)
from ptxemu.runtime.allocations import Allocation, Bytes, host_address, zeroed_pages
from ptxemu.runtime.execution import Execution

_MOST_BLOCKS = 1 << 25
_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 16, 1 << 24
_PAGES_FROM_BYTES = 1 << 16


class Shadows:
    """Large pieces are mapped lazily, so they cost memory only where the kernel touches what they stand for."""

    def __init__(self, execution: Execution) -> None:
        if (blocks := math.prod(execution.configuration.grid)) > _MOST_BLOCKS:
            raise LaunchError(f"the sanitizer follows at most {_MOST_BLOCKS} blocks, not {blocks}", limit="sanitize")
        self._kept: list[object] = []
        self._pool_bytes = 0
        self._frames: list[Host[Frame]] = []
        self._warps: list[Host[WarpState]] = []
        self._allocations = np.zeros(0, np.uint8)
        self._by_slot: dict[int, list[Bytes]] = {}
        self.holders_of_views: list[Bytes] = []
        self.address = self.reserve(Common.SIZE)
        self.common = common = Common.host(self.address)
        self.nodes = Nodes(common.knowledge, blocks)
        common.clock, common.blocks_per_cluster = 1, math.prod(execution.plan.cluster)
        self.sites = Sites(execution.program, execution.configuration.dynamic_shared_bytes)
        common.sites = ctypes.addressof(self.sites.records)
        common.probe_frame = self.reserve(plans.probe_frame_bytes(execution.program))

    def reserve(self, size: int, *, holds_views: bool = False) -> int:
        """The address of zeros that start on a line."""
        self._kept.append(memory := _zeroed_lines(size))
        if holds_views:
            self.holders_of_views.append(memory[:size])
        return host_address(memory)

    def watch_warps(self, warps: list[Host[WarpState]]) -> None:
        """Give each a `WarpWatch`."""
        first = self.reserve(len(warps) * WarpWatch.SIZE, holds_views=True)
        for number, state in enumerate(warps):
            state.observer_state[SLOT] = first + number * WarpWatch.SIZE
        self._warps += warps

    def add_frame(self, frame: Host[Frame], size: int) -> None:
        frame.shadow = self.reserve(size)
        self._frames.append(frame)

    def add_allocation(self, slot: int, allocation: Allocation, *, undefined: bool) -> None:
        common = self.common
        if slot >= common.allocation_count:
            table = np.zeros(2 * slot * AllocationShadow.SIZE, np.uint8)
            table[: self._allocations.size] = self._allocations
            self._allocations, common.allocations, common.allocation_count = table, host_address(table), 2 * slot
        record = AllocationShadow.host(common.allocations + slot * AllocationShadow.SIZE)
        self._by_slot[slot] = planes = [_zeroed_lines(allocation.size) for _ in range(3 if undefined else 1)]
        record.lines = host_address(planes[0])
        if undefined:
            planes[1][:] = 0xFF
            record.to_undefined, record.to_origins = (host_address(each) - allocation.host for each in planes[1:])

    def drop_allocation(self, slot: int) -> None:
        if self._by_slot.pop(slot, None):
            self._allocations[slot * AllocationShadow.SIZE :][: AllocationShadow.SIZE] = 0

    def add_plan(self, instruction: Instruction, pc: int) -> None:
        self._kept.append(records := plans.plan(instruction, pc))
        self.sites.records[pc].plan = ctypes.addressof(records[0])

    def refill(self, pool: Host[Pool], record_size: int, *, holds_views: bool) -> None:
        size = min(max(self._pool_bytes // 4, _SMALLEST_CHUNK), _LARGEST_CHUNK) // record_size * record_size
        self._pool_bytes += size
        pool.fresh = self.reserve(size, holds_views=holds_views)
        pool.end = pool.fresh + size

    def release(self) -> None:
        """Residents outlive the launch, and must not point here when the next one starts."""
        for frame in self._frames:
            frame.shadow = 0
        for warp in self._warps:
            warp.observer_state[SLOT] = 0
        self._kept, self._by_slot, self.holders_of_views = [], {}, []


@jit.callback
def watch_cluster(execution: Execution, address: int) -> None:
    shadows, resident = execution.attached(Shadows), execution.residents[address]
    cluster = ClusterWatch.host(shadows.reserve(ClusterWatch.SIZE, holds_views=True))
    cluster.to_lines, cluster.to_undefined, cluster.to_origins = (
        shadows.reserve(resident.size) - address for _ in range(3)
    )
    blocks = shadows.reserve(len(resident.blocks) * BlockWatch.SIZE, holds_views=True)
    shadows.watch_warps(resident.warps)
    for number, state in enumerate(resident.warps):
        watch = WarpWatch.host(state.observer_state[SLOT])
        watch.common, watch.cluster, watch.state = shadows.address, ctypes.addressof(cluster), ctypes.addressof(state)
        watch.block = blocks + number // execution.plan.warps_per_block * BlockWatch.SIZE
        if state.index == 0:
            BlockWatch.host(watch.block).warps = ctypes.addressof(watch)


@jit.callback
def shadow_frame(execution: Execution, address: int, size: int) -> None:
    execution.attached(Shadows).add_frame(Frame.host(address), size)


@jit.callback
def shadow_allocation(execution: Execution, slot: int, *, undefined: bool = False) -> None:
    execution.attached(Shadows).add_allocation(slot, execution.memory.allocations[slot], undefined=undefined)


@jit.callback
def make_plan(execution: Execution, pc: int) -> None:
    execution.attached(Shadows).add_plan(execution.program.instructions[pc], pc)


@jit.callback
def refill(execution: Execution, pool: Host[Pool], record_size: int, holds_views: bool) -> None:
    execution.attached(Shadows).refill(pool, record_size, holds_views=holds_views)


@jit.callback
def collect_nodes(execution: Execution) -> None:
    shadows = execution.attached(Shadows)
    shadows.nodes.collect(shadows.holders_of_views)


@jit.callback
def add_nodes(execution: Execution) -> None:
    execution.attached(Shadows).nodes.grow()


@jit.callback
def out_of_time(execution: Execution) -> NoReturn:
    raise LaunchError("the launch synchronizes more often than the sanitizer can count", limit="sanitize")


def _zeroed_lines(size: int) -> Bytes:
    padded = size + 2 * LINE_BYTES
    memory = zeroed_pages(padded) if size >= _PAGES_FROM_BYTES else np.zeros(padded, np.uint8)
    return memory[-host_address(memory) % LINE_BYTES :]
