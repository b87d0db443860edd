"""The sanitizer as the machine sees it: which check each event goes to."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.engine.observer import Observer
from ptxemu.isa.tensor.descriptors import MatrixDescriptor
from ptxemu.isa.tensor.tcgen05.moves import move_of
from ptxemu.jit import U32, Value, when
from ptxemu.machine.hooks import Access, Hooks, WatchedWarp
from ptxemu.model.conduct import Act, Fence, Spread
from ptxemu.model.memory_model import Ordering, Queue, Use
from ptxemu.model.program import Flow, Form, Style
from ptxemu.model.spaces import RANK_SHIFT, RESERVED_SHARED_BYTES, Space
from ptxemu.model.state import ALL_LANES, WARP_SIZE, Block, Box, Callee, Cluster, Frame, Launch, Transfer, WarpState
from ptxemu.model.tensor_memory import CELL_COLUMNS, Patch, TensorWork
from ptxemu.observers.sanitizer import accesses, convergence, objects, overruns, reports
from ptxemu.observers.sanitizer.options import Checks
from ptxemu.observers.sanitizer.order import (
    customs,
    fences,
    groups,
    history,
    knowledge,
    named_barriers,
    ordering,
    patterns,
    phases,
    proxies,
    tensor_maps,
    usage,
    visits,
)
from ptxemu.observers.sanitizer.runtime import lifetime_wording, printed, shadows
from ptxemu.observers.sanitizer.runtime.facts import MATRIX_STORE
from ptxemu.observers.sanitizer.runtime.findings import Findings
from ptxemu.observers.sanitizer.runtime.suspects import Suspects
from ptxemu.observers.sanitizer.site_records import Bounds
from ptxemu.observers.sanitizer.state import SLOT, exists, watch_of
from ptxemu.observers.sanitizer.tensor import hazards, undefined
from ptxemu.observers.sanitizer.terms import Engine, Reach
from ptxemu.observers.sanitizer.values import contents, definedness, products, registers, unspecified
from ptxemu.runtime.execution import Execution


class _SanitizerHooks(Hooks):
    slot = SLOT

    @classmethod
    def block_started(cls, launch: Launch, block: Block) -> None:
        _start_block(block)

    @classmethod
    def frame_started(cls, state: WarpState, lanes: Value, frame: Frame, callee: Callee) -> None:
        passed = registers.bounds_at(frame.caller, state.pc).callee
        plain = watch_of(state).common.sites[callee.entry].bounds
        registers.start_frame(frame, callee, Bounds(jit.where(exists(passed), passed.pointer, plain.pointer)))
        size = (callee.local_bytes - callee.argument_bytes).broadcast(WARP_SIZE)
        contents.undefine_locals(watch_of(state), lanes, frame.locals + callee.argument_bytes, size)
        unspecified.start_results(watch_of(state), lanes, frame, callee)

    @classmethod
    def stack_grew(cls, warp: WatchedWarp, start: Value, size: Value) -> None:
        contents.undefine_locals(watch_of(warp.state), warp.mask, start, size.broadcast(WARP_SIZE))

    @classmethod
    def before(cls, warp: WatchedWarp) -> None:
        form = warp.form
        usage.note(warp)
        if Act.TENSOR_CORE in form.acts:
            with when(warp.mask == ALL_LANES):
                _before_matrix(warp)
        else:
            _inspect(warp, jit.constant(0, U32) if _exchanges(form) else warp.mask)
        if Act.ASYNC in form.acts and (barrier := accesses.operand_named(warp, "barrier")) is not None:
            watch_of(warp.state).barrier = warp.first(barrier).to(U32) % (1 << RANK_SHIFT)
        if Act.SAMPLES in form.acts:
            accesses.start_texture_read(warp)
        if form.unspecified:
            with when(warp.mask == ALL_LANES if Act.CONVERGES in form.acts else warp.mask != 0):
                unspecified.check(warp, form.unspecified)
        if Act.BLOCK_BARRIER in form.acts:
            convergence.check_barrier(warp)
            for name in "number", "threads":
                if (operand := accesses.operand_named(warp, name)) is not None:
                    convergence.check_uniform(warp, operand.broadcast(WARP_SIZE))
        if form.flow is Flow.EXIT:
            _before_exit(warp)
        if form.fence:
            with when(warp.mask != 0):
                _fence(warp, form.fence)

    @classmethod
    def after(cls, warp: WatchedWarp) -> None:
        if warp.form.flow is Flow.JOIN:
            with when(warp.state.at_barrier != 0, unlikely=True):
                convergence.check_join(watch_of(warp.state))
        if MATRIX_STORE in warp.form.acts:
            with when(warp.mask != 0):
                ordering.synchronize_lanes(watch_of(warp.state), warp.mask, warp.mask.broadcast(WARP_SIZE))
        if warp.form.fence and warp.form.fence.proxy == "tensormap":
            with when(warp.mask != 0):
                _fence_maps(warp, warp.form.fence)

    @classmethod
    def accessed(cls, warp: WatchedWarp, access: Access) -> None:
        accesses.check(warp, access)

    @classmethod
    def box_accessed(cls, warp: WatchedWarp, tensor: Value, box: Box, use: Use) -> None:
        accesses.check_box(warp, tensor, box, use)

    @classmethod
    def tile_described(cls, warp: WatchedWarp, descriptor: Value) -> None:
        watch, fields = watch_of(warp.state), MatrixDescriptor.of(descriptor.to(U32), (descriptor >> 32).to(U32))
        objects.check_swizzle(watch, fields.start, 1 << fields.width_bits)
        overruns.start_tile(watch, fields.start)

    @classmethod
    def texels_read(cls, state: WarpState, lanes: Value, addresses: Value, pointers: Value, size: Value) -> None:
        accesses.check_texels(watch_of(state), lanes, addresses, pointers, size)

    @classmethod
    def met(cls, warp: WatchedWarp, members: Value) -> None:
        form, watch, members = warp.form, watch_of(warp.state), members.broadcast(WARP_SIZE)
        with when(~jit.all_of(members == ALL_LANES)):
            convergence.check_members(watch, warp.mask, members & warp.state.live)
        if Act.ALIGNED in form.acts:
            convergence.check_aligned_meeting(watch, warp.mask)
        if Act.FENCES in form.acts:
            ordering.synchronize_lanes(watch, warp.mask, members)
        elif _exchanges(form):
            customs.meet(watch, warp.mask, members)
            _inspect(warp, warp.mask)
        if form.spread is Spread.SHUFFLE:
            with when((warp.mask != ALL_LANES) | ~jit.all_of(members == ALL_LANES)):
                definedness.inspect_sources(watch, warp.mask, members, jit.constant(form.inputs[0].operands[0], U32))

    @classmethod
    def barrier_reached(cls, state: WarpState) -> None:
        convergence.check_thread_count(state)
        convergence.check_reduction(state)
        convergence.check_same_instruction(state)
        named_barriers.arrive(state)
        ordering.arrive_at_barrier(state)

    @classmethod
    def barrier_opened(cls, block: Block, number: Value) -> None:
        named_barriers.complete_phase(block, number)
        ordering.open_barrier(block, number)
        with when(block.barriers[number].expected == 0):
            reports.end_doubt(watch_of(block.warps))

    @classmethod
    def cluster_barrier_reached(cls, warp: WatchedWarp, ordering: Ordering) -> None:
        phases.arrive_in_cluster(watch_of(warp.state), warp.mask, ordering.semantics == "release")

    @classmethod
    def cluster_barrier_opened(cls, cluster: Cluster) -> None:
        phases.open_cluster_barrier(cluster)

    @classmethod
    def cluster_barrier_passed(cls, warp: WatchedWarp) -> None:
        watch = watch_of(warp.state)
        watch.block.has_met = True
        ordering.acquire(watch, warp.mask, watch.cluster.completed)

    @classmethod
    def mbarrier_reached(cls, warp: WatchedWarp, barriers: Value, ordering: Ordering) -> None:
        if ordering.semantics == "release":
            with when(warp.cluster.block_count > 1):
                visits.note_arrival(watch_of(warp.state), warp.mask, barriers)
        phases.arrive(watch_of(warp.state), warp.mask, barriers, ordering)

    @classmethod
    def mbarrier_missed(cls, warp: WatchedWarp, lanes: Value, ranks: Value) -> None:
        reports.once(
            watch_of(warp.state), lifetime_wording.late_visit, lanes, warp.step.pc, ranks[jit.trailing_zeros(lanes)]
        )

    @classmethod
    def phase_completed(cls, state: WarpState, barrier: Value) -> None:
        phases.complete_phase(watch_of(state), barrier)

    @classmethod
    def phase_seen(cls, warp: WatchedWarp, lanes: Value, barriers: Value, ordering: Ordering) -> None:
        if ordering.semantics != "acquire":
            watch_of(warp.state).block.polls = True
        phases.see_phase(watch_of(warp.state), lanes, barriers, ordering)

    @classmethod
    def group_committed(cls, warp: WatchedWarp, queue: Queue) -> None:
        watch = watch_of(warp.state)
        groups.commit(watch, watch.copies if queue is Queue.COPIES else watch.bulk_copies, warp.mask)

    @classmethod
    def groups_awaited(cls, warp: WatchedWarp, queue: Queue, pending: int) -> None:
        watch, count = watch_of(warp.state), jit.constant(min(pending, U32.highest), U32)
        if queue is Queue.MULTIPLICATIONS:
            groups.await_products(watch, count)
            watch.fenced_since_wait = False
        elif queue in (Queue.CELL_LOADS, Queue.CELL_STORES):
            hazards.await_moves(watch, Engine.CELL_LOAD if queue is Queue.CELL_LOADS else Engine.CELL_STORE)
        elif queue is Queue.COPIES:
            groups.await_groups(watch, watch.copies, warp.mask, count, _set_of(Engine.COPY))
        else:
            engines = [Engine.BULK_READ] + [Engine.BULK_WRITE] * (queue is Queue.BULK_COPIES)
            map_reads = jit.where(watch.reads_maps, _set_of(Engine.MAP_READ), 0)
            groups.await_groups(watch, watch.bulk_copies, warp.mask, count, _set_of(*engines) | map_reads)
            groups.await_stores(watch, warp.mask, count)

    @classmethod
    def transfer_issued(cls, warp: WatchedWarp, transfer: Transfer) -> None:
        if warp.form.queue is Queue.BULK_COPIES:
            groups.note_store(watch_of(warp.state), transfer.lanes)
        else:
            phases.note_issue(watch_of(warp.state), transfer, accesses.engine_of(warp, Use.STORE))

    @classmethod
    def transfer_landed(cls, transfer: Transfer) -> None:
        phases.land(transfer)

    @classmethod
    def columns_allocated(cls, warp: WatchedWarp, first: Value, count: Value) -> None:
        hazards.start_columns(watch_of(warp.state), first, count)
        undefined.start_columns(watch_of(warp.state), first, count)

    @classmethod
    def freeing_columns(cls, warp: WatchedWarp, first: Value, count: Value) -> None:
        hazards.end_columns(watch_of(warp.state), first, count)

    @classmethod
    def cells_accessed(cls, warp: WatchedWarp, address: Value, patches: list[Patch], use: Use) -> None:
        watch, move = watch_of(warp.state), move_of(warp.form)
        assert move
        hazards.check_reach(watch, address)
        for patch in patches:
            hazards.check_move(watch, patch, stores=use is Use.STORE)
        if use is Use.STORE:
            undefined.store(watch, move, patches, registers.any_marked(warp.frame, warp.step, len(warp.form.kinds)))
        else:
            undefined.load(watch, move, patches)

    @classmethod
    def tensor_work_issued(cls, warp: WatchedWarp, work: TensorWork) -> None:
        (hazards.check_work if Act.ASYNC in warp.form.acts else hazards.note_commit)(watch_of(warp.state), work)

    @classmethod
    def tensor_work_landing(cls, work: TensorWork) -> None:
        undefined.land(work)

    @classmethod
    def commit_landed(cls, work: TensorWork) -> None:
        hazards.land_commit(work)


class Sanitizer(Observer):
    hooks = _SanitizerHooks

    def __init__(self, checks: Checks) -> None:
        self._checks = checks

    def start(self, execution: Execution) -> int:
        self.shadows = shadows.Shadows(execution)
        self.findings = Findings(execution, self._checks, self.shadows.common)
        self.shadows.common.knowledge.join = knowledge.merge_function()
        execution.attach(self.shadows)
        execution.attach(self.findings)
        execution.attach(Suspects(execution, self.shadows))
        execution.memory.on_unmap.append(self.shadows.drop_allocation)
        execution.on_read.append(printed.check)
        return self.shadows.address

    def finish(self, execution: Execution) -> None:
        self.findings.finish()
        self.shadows.release()


@jit.routine
def _start_block(block: Block) -> None:
    launch = block.warps.launch
    with when(~exists(watch_of(block.warps)), unlikely=True):
        jit.call_python(shadows.watch_cluster, block.warps.cluster.pointer)
    first = watch_of(block.warps)
    reports.end_doubt(first)
    ordering.start_block(block)
    tensor_maps.start_block(first)
    first.block.has_met, first.block.counted = False, 0
    first.block.fewest_columns = CELL_COLUMNS
    with when(block.rank == 0):
        first.cluster.landing_count = 0
        objects.start_cluster(block.warps.cluster)
    history.forget(first.common, block.shared + first.cluster.to_lines, launch.shared_bytes)
    contents.undefine(first, block.shared, launch.shared_bytes)
    # The system's part starts as zeros, which cooperative groups rely on.
    jit.clear(block.shared + first.cluster.to_undefined, RESERVED_SHARED_BYTES)
    with jit.for_range(block.live_warps) as index:
        state = block.warps[index]
        groups.start_warp(first[index])
        patterns.forget(first[index])
        usage.start_warp(first[index], block.live_warps)
        registers.start_frame(state.kernel_frame, launch.kernel, first.common.sites[launch.kernel.entry].bounds)
        with when(launch.kernel.local_bytes != 0):
            start, size = jit.constant(0, U32, WARP_SIZE), launch.kernel.local_bytes.broadcast(WARP_SIZE)
            contents.undefine_locals(first[index], state.threads, start, size)


def _exchanges(form: Form) -> bool:
    """It waits for other lanes first, so what it computes is followed when the wait is over."""
    return Act.MEETS in form.acts and bool(form.outputs)


def _inspect(warp: WatchedWarp, lanes: Value) -> None:
    with when(registers.any_marked(warp.frame, warp.step, len(warp.form.kinds)), unlikely=True):
        definedness.inspect(watch_of(warp.state), lanes)


def _before_matrix(warp: WatchedWarp) -> None:
    form, watch = warp.form, watch_of(warp.state)
    if (scale_d := accesses.operand_named(warp, "scale_d")) is not None:
        products.claim_accumulators(watch, scale_d[0])
    _inspect(warp, warp.mask)
    _check_matrices(warp)
    if form.queue is Queue.MULTIPLICATIONS and any(each.style is Style.LIST for each in form.inputs):
        products.claim_factors(watch)
    if Act.FENCES in form.acts:
        products.fence(watch)


def _before_exit(warp: WatchedWarp) -> None:
    watch = watch_of(warp.state)
    groups.check_exit(watch, warp.mask)
    with when((warp.block.live_warps == 1) & (warp.mask == warp.state.live)):
        objects.check_end(watch, warp.mask)
        with when(warp.cluster.block_count > 1):
            visits.check_end(watch)


def _check_matrices(warp: WatchedWarp) -> None:
    is_product = warp.form.queue is Queue.MULTIPLICATIONS
    for binding in warp.form.inputs if is_product or warp.form.acts & (Act.LOADS | Act.STORES) else ():
        if binding.name in convergence.MATRIX_PLACES and binding.style is not Style.LIST:
            operand = accesses.operand_named(warp, binding.name)
            assert operand is not None
            convergence.check_matrix_place(warp, binding.name, operand.broadcast(WARP_SIZE))


def _fence_maps(warp: WatchedWarp, fence: Fence) -> None:
    """It comes after the copy that its instruction may make."""
    watch, address = watch_of(warp.state), accesses.operand_named(warp, "map")
    if address is None:
        tensor_maps.release(watch, warp.mask, jit.constant(Reach.of(fence.ordering.scope), U32))
    else:
        tensor_maps.acquire(watch, warp.mask, address.broadcast(WARP_SIZE))


def _set_of(*engines: Engine) -> Value:
    return jit.constant(sum(1 << engine for engine in engines), U32)


def _fence(warp: WatchedWarp, fence: Fence) -> None:
    watch = watch_of(warp.state)
    if fence.proxy == "async":
        engines = [Engine.FENCED_SHARED] * (fence.space is not Space.GLOBAL)
        engines += [Engine.FENCED_GLOBAL] * (fence.space in (Space.GLOBAL, Space.GENERIC))
        proxies.fence(watch, warp.mask, _set_of(*engines))
    elif fence.proxy == "tcgen05":
        hazards.fence(watch, warp.mask, fence.ordering.semantics == "release")
    elif fence.proxy is None:
        fences.run(watch, warp.mask, fence)
