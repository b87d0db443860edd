"""All that a launch did, as far as it is asked for. Each question that no epoch at hand answers costs a replay.

A replay also notes when each register and each granule of memory was last written before its epoch, so a search goes
straight to the epoch that has the answer. Only a few epochs are kept, however long the launch is.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ptxemu.base.errors import KernelFault
from ptxemu.engine.loaded import Loaded
from ptxemu.engine.observer import Observer
from ptxemu.engine.runner import Runner
from ptxemu.jit import Host, default_float_mode
from ptxemu.model.state import WARP_SIZE
from ptxemu.observers.steps import is_within_a_step
from ptxemu.observers.why import records
from ptxemu.observers.why.epochs import Epoch, PastRow, PastStep
from ptxemu.observers.why.pages import PageFull, Pages
from ptxemu.observers.why.plans import Passage, Plans, RegisterField
from ptxemu.observers.why.recorder import RecorderHooks
from ptxemu.observers.why.records import EPOCH_SHIFT, ChainLink, ChainTag, Chase, StepPlan
from ptxemu.observers.why.terms import Actor, AtKey, BitRange, Datum, InRegister
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.children import Children
from ptxemu.runtime.device import Device
from ptxemu.runtime.execution import Configuration, Execution
from ptxemu.runtime.journal import Journal
from ptxemu.runtime.memory import Memory
from ptxemu.runtime.pages import host_bytes
from ptxemu.runtime.unwritten import FollowedBytes

_EPOCHS_KEPT = 3
_SLICE_STEPS = 200_000
_NO_KEY = records.IN_CLUSTER - 1
# A replay costs about this many steps before it has run any.
_STEPS_TO_START = 100_000
# What an answer cannot do without may take this many replays. Detail may take only this many steps in all.
_MOST_REPLAYS, _STEPS_FOR_DETAIL = 64, 20_000_000


class OutOfReach(Exception):
    """The answer would take too many replays."""


class Rerun(NamedTuple):
    """A launch that has not run yet, on a device that nobody else uses. `allocations` are mapped from the start."""

    loaded: Loaded
    configuration: Configuration
    device: Device
    allocations: Mapping[int, Allocation]
    children: Children | None = None


class Instant(NamedTuple):
    """A point in the launch, as a time for registers and one for memory."""

    steps: int
    rows: int


class _Replayer(Observer):
    hooks = RecorderHooks

    def __init__(self, pages: Pages) -> None:
        self._pages = pages

    def start(self, execution: Execution) -> int:
        execution.attach(self._pages)
        self._pages.logbook.cluster_bytes = next(iter(execution.residents.values())).size
        return ctypes.addressof(self._pages.logbook)


class LaunchHistory:
    """After `run_to`, memory is as the launch had it then, until the next question."""

    execution: Execution
    """That of the latest replay."""

    def __init__(self, rerun: Rerun) -> None:
        self._rerun, self._journal = rerun, Journal(rerun.device)
        self.program = rerun.loaded.program
        self.plans = self.program.derived(Plans)
        self.allocations = dict(rerun.allocations)
        """All that any replay has mapped."""
        self.fault: KernelFault | None = None
        self._earlier_blocks = set(rerun.device.heap.blocks)
        self._heap_buffers: dict[int, FollowedBytes] = {}
        self._epochs: dict[int, Epoch] = {}
        self._clusters_begun: list[int] = []
        self._replays = self._steps_for_detail = 0
        self.replayed_steps = 0
        self._last_epoch = self._position = 0
        self._is_detail = self._has_run = False

    def run_to(self, position: int | None = None) -> None:
        """Run so many steps, or else to the end or the first fault."""
        self._epochs.clear()  # The last may have been cut short.
        pages = self._replay(None, until=position)
        self._last_epoch, self._position = pages.logbook.epoch, pages.logbook.position
        if self.fault and position is None:
            self._position -= is_within_a_step(self.fault)

    def instant(self, position: int | None = None) -> Instant:
        """Without a position, it is where `run_to` stopped."""
        self._replays = self._steps_for_detail = 0
        epoch = next((each for each in self._epochs.values() if position and each.covers(position)), None)
        if not epoch:
            if position is not None:
                self.run_to(position)
            epoch, position = self._epoch(self._last_epoch), self._position
        assert position is not None
        return Instant(*epoch.times_at(position))

    @contextlib.contextmanager
    def for_detail(self) -> Iterator[None]:
        """Meanwhile it gives up sooner."""
        was_detail, self._is_detail = self._is_detail, True
        try:
            yield
        finally:
            self._is_detail = was_detail

    def runs_before(self, actor: Actor, pcs: tuple[int, ...], time: int) -> Iterator[PastStep]:
        """The steps at these pcs that a thread took part in, the latest first."""
        number = time >> EPOCH_SHIFT
        while pcs and number >= self._first_epoch_of(actor.cluster):
            epoch = self._epoch(number)
            yield from epoch.runs_before(actor, pcs, time)
            number = int(epoch.pages.last_runs[actor.warp, list(pcs)].max()) - 1

    def write_before(self, key: int, size: int, time: int) -> tuple[PastStep, PastRow] | None:
        cluster = (key - records.IN_CLUSTER) >> records.CLUSTER_SHIFT if key >= records.IN_CLUSTER else 0
        number = time >> EPOCH_SHIFT
        while number >= self._first_epoch_of(cluster):
            epoch = self._epoch(number)
            if row := epoch.write_before(key, size, time):
                return epoch.step(row.step), row
            number = epoch.pages.last_write(key, size)
        return None

    def allocation_in(self, slot: int) -> Allocation:
        allocation = self.allocations.get(slot) or self._rerun.device.slots.find(slot)
        assert allocation
        return allocation

    def first_bits(self, key: int, size: int) -> int:
        """What global memory held before the launch."""
        self._rewind()
        return int.from_bytes(host_bytes(key, size).data, "little")

    def chase_registers(self, datum: Datum, passages: Mapping[tuple[int, RegisterField], Passage]) -> tuple[Datum, int]:
        """Where the chain that ends in a register begins, and its length. One replay follows it forwards."""
        home = datum.home
        assert isinstance(home, InRegister)
        sizes = {each.source: each.size for each in passages.values()} | {RegisterField(*home[1:]): datum.size}
        fields = [*sizes]
        tags = (ChainTag.ctype * len(fields))(*(ChainTag.ctype(origin=tag) for tag in range(len(fields))))
        plans, _links = self.plans.chasing(fields, passages, home.actor.lane)
        self._chase(Chase.ctype(datum.time, *home.actor, tags=ctypes.addressof(tags), key=_NO_KEY), plans)
        tag = tags[fields.index(RegisterField(*home[1:]))]
        first = fields[tag.origin]
        type = datum.type if sizes[first] == datum.size else None
        return Datum(InRegister(home.actor, *first), sizes[first], tag.start, None, type), tag.length

    def chase_memory(self, datum: Datum, band: BitRange, *, follows_stores: bool) -> tuple[Datum, int]:
        """The same for a run of atomics at one place, or of any writes there, that found a value in the band."""
        assert isinstance(datum.home, AtKey)
        tag, link = ChainTag.ctype(), ChainLink.ctype(size=datum.size, **band._asdict())
        chase = Chase.ctype(datum.time, key=datum.home.key, follows_stores=follows_stores)
        chase.tags, chase.link = ctypes.addressof(tag), ctypes.addressof(link)
        self._chase(chase, self.plans.records)
        return datum._replace(time=tag.start, bits=None), tag.length

    def _chase(self, chase: Host[Chase], plans: ctypes.Array[Host[StepPlan]]) -> None:
        self._pay()
        self._replay(chase.limit >> EPOCH_SHIFT, chase=chase, plans=plans)

    def _first_epoch_of(self, cluster: int) -> int:
        return bisect_right(self._clusters_begun, cluster)

    def _epoch(self, number: int) -> Epoch:
        if number not in self._epochs:
            self._pay()
            while len(self._epochs) >= _EPOCHS_KEPT:
                del self._epochs[next(iter(self._epochs))]
            self._epochs[number] = Epoch(self._replay(number, writes_down=True))
        self._epochs[number] = self._epochs.pop(number)
        return self._epochs[number]

    def _pay(self) -> None:
        if self._is_detail:
            if (spent := self._steps_for_detail + self._position + _STEPS_TO_START) > _STEPS_FOR_DETAIL:
                raise OutOfReach
            self._steps_for_detail = spent
        elif self._replays >= _MOST_REPLAYS:
            raise OutOfReach
        else:
            self._replays += 1

    @default_float_mode()
    def _replay(
        self,
        last_epoch: int | None,
        *,
        until: int | None = None,
        writes_down: bool = False,
        chase: Host[Chase] | None = None,
        plans: ctypes.Array[Host[StepPlan]] | None = None,
    ) -> Pages:
        loaded, configuration, device, allocations, children = self._rerun
        self._rewind()
        warps = math.prod(configuration.cluster or ()) * -(-math.prod(configuration.block) // WARP_SIZE)
        chase = Chase.ctype(key=_NO_KEY) if chase is None else chase
        pages = Pages(warps, len(self.program.instructions), last_epoch, chase, writes_down=writes_down)
        pages.logbook.plans = ctypes.addressof(self.plans.records if plans is None else plans)
        if last_epoch is not None:
            # An epoch's steps after the last that was asked about are of use only if they come cheap.
            until = self._position + records.STEP_CAPACITY

        self._has_run, memory = True, Memory(device, allocations)
        runner = Runner(loaded, configuration, memory, [_Replayer(pages)])
        self.execution = runner.execution
        if children:
            self.execution.children = Children(children.parameter_bytes, children.can_launch)
        self._journal.watch(memory)
        memory.on_map.append(self._note_mapped)
        memory.use_buffers([*self._heap_buffers.values()])
        fault = None
        try:
            with contextlib.suppress(PageFull), runner:
                _run_silently(runner, math.inf if until is None else until)
        except KernelFault as raised:
            fault = raised.with_traceback(None)
        self.replayed_steps += pages.logbook.position + _STEPS_TO_START
        if last_epoch is None:
            self.fault = fault
        self._clusters_begun = max(self._clusters_begun, pages.clusters_begun, key=len)
        return pages

    def _note_mapped(self, slot: int, allocation: Allocation) -> None:
        """The blocks of `malloc` must lie at the same host addresses in every replay."""
        self.allocations[slot] = allocation
        if allocation.on_heap and allocation.followed is not None and slot not in self._earlier_blocks:
            self._heap_buffers.setdefault(allocation.host, allocation.followed)

    def _rewind(self) -> None:
        if self._has_run:
            self._journal.undo()
        self._has_run = False


def _run_silently(runner: Runner, until: float) -> None:
    worker = runner.worker
    while runner.advance(int(min(until - worker.steps, _SLICE_STEPS))) and worker.steps < until:
        runner.execution.stdout.clear()
