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
from ptxemu.observers.sanitizer.runtime import facts, inputs, plans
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
from ptxemu.observers.sanitizer.terms import MOST_MBARRIERS
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import Bytes, host_address, zeroed_pages

_MOST_BLOCKS = 1 << 25
_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 16, 1 << 24
_PAGES_FROM_BYTES = 1 << 16
_LARGE_HISTORY = 32 << 20


class Shadows:
    """Large pieces are mapped lazily, so they cost memory only where the kernel touches what they stand for."""

    def __init__(self, execution: Execution) -> None:
        if (blocks := math.prod(execution.configuration.grid)) > _MOST_BLOCKS:
            raise LaunchError(f"the sanitizer follows at most {_MOST_BLOCKS} blocks, not {blocks}", limit="sanitize")
        self._kept: list[object] = []
        self._pool_bytes, self._discards = 0, execution.program.derived(facts.discards)
        self._written: set[int] | None = None  # once the history is large: the only slots that need one
        self._frames: list[Host[Frame]] = []
        self._warps: list[Host[WarpState]] = []
        self._by_slot: dict[int, list[Bytes]] = {}
        self.holders_of_views: list[Bytes] = []
        self.address = self.reserve(Common.SIZE, holds_views=True)
        self.common = common = Common.host(self.address)
        self.nodes = Nodes(common.knowledge, blocks)
        common.clock, common.blocks_per_cluster = 1, math.prod(execution.plan.cluster)
        self.sites = Sites(execution.program, execution.configuration.dynamic_shared_bytes)
        common.is_turing = execution.program.architecture <= 75
        common.sites = ctypes.addressof(self.sites.records)
        self.sites.describe_shared(common, execution.shared_variables)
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

    def add_allocation(self, slot: int, allocation: Allocation) -> int:
        """Returns the address of its record."""
        self._by_slot[slot] = planes = [_zeroed_lines(AllocationShadow.SIZE), _zeroed_lines(allocation.size)]
        record = AllocationShadow.host(host_address(planes[0]))
        record.lines, record.is_scratch = host_address(planes[1]), allocation.on_heap
        record.is_input = self._written is not None and slot not in self._written and not allocation.on_heap
        if (whole := allocation.followed) is not None and whole.unwritten:
            start = allocation.host - host_address(whole)
            planes.append(whole.unwritten.undefined_bits(np.asarray(whole), start, start + allocation.size))
            planes.append(_zeroed_lines(whole.size))
            record.to_undefined, record.to_origins = (host_address(each) - host_address(whole) for each in planes[2:])
        elif self._discards:
            planes += [_zeroed_lines(allocation.size), _zeroed_lines(allocation.size)]
            record.to_undefined, record.to_origins = (host_address(each) - allocation.host for each in planes[2:])
        return host_address(planes[0])

    def drop_allocation(self, slot: int) -> None:
        self._by_slot.pop(slot, None)

    def add_plan(self, instruction: Instruction, pc: int) -> None:
        self._kept.append(records := plans.plan(instruction, pc))
        self.sites.records[pc].plan = ctypes.addressof(records[0])

    def refill(self, pool: Host[Pool], record_size: int, *, holds_views: bool) -> None:
        size = min(max(self._pool_bytes // 4, _SMALLEST_CHUNK), _LARGEST_CHUNK) // record_size * record_size
        self._pool_bytes += size
        pool.fresh = self.reserve(size, holds_views=holds_views)
        pool.end = pool.fresh + size

    def economize(self, execution: Execution) -> None:
        self.common.is_large = self._pool_bytes >= _LARGE_HISTORY
        if self.common.is_large and self._written is None:
            self._written = inputs.slots_written(execution)
            for slot in () if self._written is None else self._by_slot.keys() - self._written:
                record = AllocationShadow.host(host_address(self._by_slot[slot][0]))
                record.is_input = not (record.was_written or record.is_scratch)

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
    cluster.to_lines, cluster.to_undefined, cluster.to_origins, cluster.to_objects = (
        shadows.reserve(resident.size) - address for _ in range(4)
    )
    blocks = shadows.reserve(len(resident.blocks) * BlockWatch.SIZE, holds_views=True)
    shadows.watch_warps(resident.warps)
    shadows.common.resident_count += 1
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
def shadow_allocation(execution: Execution, slot: int) -> None:
    memory = execution.memory
    memory.region(slot).shadow = execution.attached(Shadows).add_allocation(slot, memory.allocations[slot])


@jit.callback
def make_plan(execution: Execution, pc: int) -> None:
    execution.attached(Shadows).add_plan(execution.program.instructions[pc], pc)


@jit.callback
def refill(execution: Execution, pool: Host[Pool], record_size: int, holds_views: bool) -> None:
    execution.attached(Shadows).refill(pool, record_size, holds_views=holds_views)
    execution.attached(Shadows).economize(execution)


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


@jit.callback
def out_of_engines(execution: Execution) -> NoReturn:
    message = f"the sanitizer follows one warp's copies to at most {MOST_MBARRIERS} mbarriers"
    raise LaunchError(message, limit="sanitize", hint="use each mbarrier for several phases")


def _zeroed_lines(size: int) -> Bytes:
    padded = size + 2 * LINE_BYTES
    memory = zeroed_pages(padded) if size >= _PAGES_FROM_BYTES else np.zeros(padded, np.uint8)
    return memory[-host_address(memory) % LINE_BYTES :]
