"""The observer that counts, in native code."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from ptxemu import jit
from ptxemu.base.demangling import plain_name
from ptxemu.engine.observer import Observer
from ptxemu.jit import U32, U64, Field, Host, Link, Records, Struct, Value, when, where
from ptxemu.machine.handlers import FrameOperands
from ptxemu.machine.hooks import Access, Hooks, WatchedWarp
from ptxemu.machine.lanes import Lanes, lane_set
from ptxemu.model.conduct import Act
from ptxemu.model.memory_model import Queue, Use
from ptxemu.model.program import Flow, Form
from ptxemu.model.source_map import source_map
from ptxemu.model.state import WARP_SIZE, ObserverSlot, WarpState
from ptxemu.model.tensor_memory import TensorWork
from ptxemu.observers import banks
from ptxemu.observers.listing import Listing
from ptxemu.observers.profile.table import BankConflict, KernelProfile, LineProfile, Profile
from ptxemu.observers.steps import lanes_taking_part
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in
from ptxemu.runtime.locations import known_place
from ptxemu.runtime.pages import host_address, zeroed_pages


class Runs(Struct):
    """How one instruction ran."""

    executions = Field(U64)
    lanes = Field(U64)
    divergent = Field(U64)
    failed_polls = Field(U64)
    tile_bytes = Field(U64)  # of shared memory, for a bulk copy, a `wgmma` or `tcgen05`


class Traffic(Struct):
    """One instruction's accesses to one memory. A cost is in wavefronts or in sectors."""

    requests = Field(U64)
    cost = Field(U64)
    ideal = Field(U64)
    # An instruction mostly repeats one pattern at another base address, so the last pattern's cost is kept.
    last_mask = Field(U32)
    last_width = Field(U32)
    last_cost = Field(U32)
    last_ideal = Field(U32)
    last_offsets = Field(U64, WARP_SIZE)


class WorstConflict(Struct):
    wavefronts = Field(U32)
    ideal = Field(U32)
    mask = Field(U32)
    width = Field(U32)
    phase_lanes = Field(U32)
    warp = Field(U32)
    block = Field(U32, 3)
    addresses = Field(U32, WARP_SIZE)


class Accesses(Struct):
    shared = Records(Traffic)
    global_ = Records(Traffic)
    worst = Records(WorstConflict)


class Counts(Struct):
    """`runs` and `accesses` have a record for each pc."""

    runs = Link(lambda: Runs, fixed=True)
    accesses = Link(lambda: Accesses, fixed=True)
    path = Field(U32)  # the lanes that came to the current branch


class _ProfileHooks(Hooks):
    slot = ObserverSlot.PROFILE
    counts_traffic = True

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        if warp.form.flow is Flow.BRANCH:
            Counts(cls.native_state(warp.launch)).path = lanes_taking_part(warp)

    @classmethod
    def accessed(cls, warp: WatchedWarp, access: Access) -> None:
        if _moves_tile(warp.form, access):
            size = access.size if isinstance(access.size, Value) else jit.constant(access.size, U32)
            moved = jit.reduce("add", where(jit.from_bitmask(access.mask), size.to(U64), 0))
            Counts(cls.native_state(warp.launch)).runs[warp.step.pc].tile_bytes += moved
        if not banks.kind_of(warp.form):
            return
        accesses = Counts(cls.native_state(warp.launch)).accesses[warp.step.pc]
        width = banks.width_of(warp.form, access)
        if shared := banks.in_shared(access):
            _count_shared(accesses, warp.state, *shared, width, banks.lanes_may_pair(warp.form))
        if global_ := banks.in_global(access):
            _count_global(accesses.global_, *global_, width)

    @classmethod
    def tensor_work_issued(cls, warp: WatchedWarp, work: TensorWork) -> None:
        read = (work.a.rows * work.a.row_bytes + work.b.rows * work.b.row_bytes) * work.block_count
        Counts(cls.native_state(warp.launch)).runs[warp.step.pc].tile_bytes += read.to(U64)

    @classmethod
    def after(cls, warp: WatchedWarp) -> None:
        counts = Counts(cls.native_state(warp.launch))
        runs, is_branch = counts.runs[warp.step.pc], warp.form.flow is Flow.BRANCH
        runs.executions += 1
        runs.lanes += jit.count_ones(counts.path if is_branch else warp.mask).to(U64)
        if Act.POLLS in warp.form.acts:
            done = jit.load(FrameOperands(warp).pointer(0), U32)
            runs.failed_polls += ((warp.mask & ~done) != 0).to(U64)
        if is_branch:
            # Lanes that may have parted are parked, each at its own target.
            with when(warp.state.active == 0, unlikely=True):
                targets = warp.state.lane_pc
                elsewhere = counts.path & lane_set(targets != targets[jit.trailing_zeros(counts.path)])
                runs.divergent += (elsewhere != 0).to(U64)


class Profiler(Observer):
    """Once the launch has ended, `profile` is its table."""

    hooks = _ProfileHooks

    def start(self, execution: Execution) -> int:
        length = len(execution.program.instructions)
        self._buffers = [zeroed_pages(size) for size in (Counts.SIZE, length * Runs.SIZE, length * Accesses.SIZE)]
        self._counts = Counts.host(address := host_address(self._buffers[0]))
        self._counts.runs, self._counts.accesses = map(host_address, self._buffers[1:])
        return address

    def finish(self, execution: Execution) -> None:
        program, listing = execution.program, Listing(execution.program)
        by_line = defaultdict(list)
        for pc, instruction in enumerate(program.instructions):
            if not instruction.hidden and Runs.host(self._counts.runs + pc * Runs.SIZE).executions:
                by_line[program.line_at(pc)].append(pc)
        lines = []
        for line, pcs in sorted(by_line.items(), key=lambda item: (item[0].file or "", item[0].number)):
            instructions = [program.instructions[pc] for pc in pcs]
            counters: Counter[str] = Counter()
            for pc, instruction in zip(pcs, instructions, strict=True):
                counters.update(self._counters_at(pc, instruction.form))
            worst = max((self._accesses_at(pc).worst for pc in pcs), key=lambda each: each.wavefronts - each.ideal)
            text, place = "; ".join(map(listing.instruction, pcs)), known_place(program, pcs[0])
            origin = place.quoted if place else None
            lines.append(LineProfile(line.number, text, origin, dict(+counters), _conflict(worst), line.file, place))
        self.profile = Profile(lines, source_leads=source_map(program).leads and any(each.place for each in lines))

    def _accesses_at(self, pc: int) -> Host[Accesses]:
        return Accesses.host(self._counts.accesses + pc * Accesses.SIZE)

    def _counters_at(self, pc: int, form: Form) -> dict[str, int]:
        runs = Runs.host(self._counts.runs + pc * Runs.SIZE)
        counters = {"warp_instructions": runs.executions, "thread_instructions": runs.lanes}
        if form.flow is Flow.BRANCH:
            counters |= {"branches": runs.executions, "divergent_branches": runs.divergent}
        if Act.POLLS in form.acts:
            counters |= {"mbarrier_polls": runs.executions, "mbarrier_failed_polls": runs.failed_polls}
        if banks.is_unpriced(form):
            counters["unpriced_accesses"] = runs.executions
        if runs.tile_bytes:
            name = "wgmma_shared_bytes" if Act.MULTIPLIES in form.acts else "bulk_copy_bytes"
            counters["tcgen05_shared_bytes" if Act.TENSOR_MEMORY in form.acts else name] = runs.tile_bytes
        if kind := banks.kind_of(form):
            accesses = self._accesses_at(pc)
            for memory, unit, each in (
                ("shared", "wavefronts", accesses.shared),
                ("global", "sectors", accesses.global_),
            ):
                counters[f"{memory}_{kind}_requests"] = each.requests
                counters[f"{memory}_{kind}_{unit}"] = each.cost
                counters[f"{memory}_{kind}_{unit}_ideal"] = each.ideal
        return counters


def kernel_profile(execution: Execution) -> KernelProfile:
    """Of a profiled launch that has ended."""
    kernel = execution.program.functions[0]
    return KernelProfile(plain_name(kernel.name), kernel.source.name, 1, execution.attached(Profiler).profile)


def _moves_tile(form: Form, access: Access) -> bool:
    """A bulk copy is measured at its end in shared memory, or at its destination if both are there."""
    if Act.MULTIPLIES in form.acts:
        return True
    is_data = Act.ASYNC_PROXY in form.acts and isinstance(access.size, Value)  # Barriers and maps have fixed sizes.
    reads_shared = form.queue is Queue.BULK_COPIES
    return is_data and (access.use is Use.LOAD) == reads_shared


@jit.routine
def _count_shared(accesses: Accesses, state: WarpState, at: Lanes, mask: Value, width: int, may_pair: bool) -> None:
    traffic, worst = accesses.shared, accesses.worst
    with _new_pattern(traffic, at, mask, width, banks.BANK_BYTES):
        wavefronts, ideal, phase_lanes = banks.wavefronts(at, mask, width, may_pair)
        traffic.last_cost, traffic.last_ideal = wavefronts, ideal
        with when(wavefronts - ideal > worst.wavefronts - worst.ideal):
            worst.wavefronts, worst.ideal, worst.phase_lanes = wavefronts, ideal, phase_lanes
            worst.addresses, worst.mask, worst.width = at, mask, width
            worst.block, worst.warp = state.block.id, state.index


@jit.routine
def _count_global(traffic: Traffic, at: Lanes, mask: Value, width: int) -> None:
    with _new_pattern(traffic, at, mask, width, banks.SECTOR_BYTES):
        traffic.last_cost, traffic.last_ideal = banks.sectors(at, mask, width)


@contextmanager
def _new_pattern(traffic: Traffic, at: Lanes, mask: Value, width: int, period: int) -> Iterator[None]:
    """Count an access. The block prices it, unless it is the last one moved by a multiple of `period` bytes."""
    with when(mask != 0):
        base = jit.reduce("min", where(jit.from_bitmask(mask), at, at.type.highest)) & -period
        offsets, last_offsets = at - base, traffic.address_of("last_offsets")
        moved = mask & lane_set(offsets != jit.load(last_offsets, at.type, WARP_SIZE))
        with when((moved != 0) | (mask != traffic.last_mask) | (traffic.last_width != width)):
            jit.store(last_offsets, offsets)
            traffic.last_mask, traffic.last_width = mask, width
            yield
        traffic.requests += 1
        traffic.cost += traffic.last_cost.to(U64)
        traffic.ideal += traffic.last_ideal.to(U64)


def _conflict(worst: Host[WorstConflict]) -> BankConflict | None:
    if not worst.wavefronts:
        return None
    addresses = {lane: worst.addresses[lane] for lane in lanes_in(worst.mask)}
    return BankConflict(
        tuple(worst.block), worst.warp, addresses, worst.width, worst.phase_lanes, worst.wavefronts, worst.ideal
    )
