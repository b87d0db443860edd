"""The filter as the machine sees it. Only the instructions that need a check get hooks, and each only its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from ptxemu import jit
from ptxemu.base.interrupts import interrupts_held
from ptxemu.engine.observer import Observer
from ptxemu.jit import POINTER, U32, Value, when
from ptxemu.machine.hooks import Hooks, HookSet, Intent, WatchedWarp
from ptxemu.machine.lanes import lane_set
from ptxemu.model.conduct import Act, Spread
from ptxemu.model.memory_model import Queue
from ptxemu.model.program import Program, Style
from ptxemu.model.spaces import Space
from ptxemu.model.state import Block, Callee, Frame, Launch, WarpState
from ptxemu.observers.filter import accesses, clocks, convergence, garbage, local_memory, products, shared_memory
from ptxemu.observers.filter.doubt import suspect, suspect_if
from ptxemu.observers.filter.runtime import duties, ledgers
from ptxemu.observers.filter.runtime.accumulators import has_products
from ptxemu.observers.filter.runtime.allocations import Allocations
from ptxemu.observers.filter.runtime.duties import Duty
from ptxemu.observers.filter.runtime.experience import Experience
from ptxemu.observers.filter.runtime.garbage import GarbageRoute, garbage_routes
from ptxemu.observers.filter.runtime.intervals import lone_reads
from ptxemu.observers.filter.runtime.parameters import proved_moves
from ptxemu.observers.filter.runtime.suspicion import Contention
from ptxemu.observers.filter.state import FILTER_SLOT, Granules, Ledger, SiteLimits
from ptxemu.observers.filter.tally import claims_shown
from ptxemu.runtime.execution import Execution


class _Light(Hooks):
    slot, is_light = FILTER_SLOT, True


class _FilterHooks(_Light):
    @classmethod
    def at(cls, program: Program, pc: int) -> HookSet:
        route = (program.derived(garbage_routes) or {}).get(pc)
        return (_following(route), *cls._by_duty(program, pc)) if route else cls._by_duty(program, pc)

    @staticmethod
    def _by_duty(program: Program, pc: int) -> HookSet:
        form = program.instructions[pc].form
        duty = duties.duty_of(form)
        assert duty
        if pc in program.derived(proved_moves):
            return ()
        if (pooled := program.derived(duties.twin_stores).get(pc)) is not None:
            hooks: HookSet = (_storing_twins(program.derived(duties.granules_of).in_shared, pooled),)
        elif duty is Duty.ACCESS:
            hooks = (_accessing(duties.granules_for(program, form), pc in program.derived(lone_reads)),)
        else:
            hooks = _BY_DUTY[duty]
        if program.derived(has_products):
            hooks += (_BesideProducts,) * (duty in (Duty.ACCESS, Duty.WAIT, Duty.FENCE) and Act.LOADS not in form.acts)
            hooks = (_BarriersBesideProducts,) if duty is Duty.BARRIER else hooks
        return (*hooks, _Unspecified) if form.unspecified else hooks

    @classmethod
    def block_started(cls, launch: Launch, block: Block) -> None:
        first, cluster = block.warps, block.warps.cluster
        with when(jit.load(clocks.ledger_link(first), POINTER) == jit.NULL, unlikely=True):
            jit.call_python(ledgers.open_ledger, cluster.pointer)
        ledger = Ledger(jit.load(clocks.ledger_link(first), POINTER))
        _start_block(ledger, first)


@jit.routine
def _start_block(ledger: Ledger, first: WarpState) -> None:
    clocks.start(ledger, first.cluster)
    shared_memory.start_block(ledger, first.launch)
    local_memory.start_block(ledger, first.cluster)
    garbage.start_block(ledger, first.cluster)
    products.start_block(ledger, first.cluster.warp_count)


@functools.cache
def _following(route: GarbageRoute) -> type[Hooks]:
    class Following(_Light):
        @classmethod
        def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
            garbage.check_inputs(warp, route, arguments)

        @classmethod
        def executed(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
            if warp.form.spread is not Spread.SHUFFLE:
                garbage.set_results(warp, route, arguments)

        @classmethod
        def shuffled(cls, warp: WatchedWarp, sources: Value, givers: Value) -> None:
            garbage.shuffle(warp, route, sources)

    return Following


@functools.cache
def _accessing(granules: Granules, is_lone: bool) -> type[Hooks]:
    class Accessing(_Light):
        @classmethod
        def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
            if Act.TENSOR_CORE in warp.form.acts:
                for binding in (each for each in warp.form.inputs if each.style is not Style.LIST):
                    operand = arguments[binding.name]
                    convergence.check_uniform(warp, operand.value if binding.space else operand)

        @classmethod
        def addressing(cls, warp: WatchedWarp, intent: Intent) -> None:
            accesses.check(warp, intent, granules, is_lone=is_lone)

    return Accessing


@functools.cache
def _storing_twins(granule: int, pooled: int) -> type[Hooks]:
    class StoringTwins(_Light):
        @classmethod
        def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
            address, elements = (arguments[each.name] for each in warp.form.inputs[:2])
            accesses.check_twin_store(warp, address.value, elements, granule, pooled)

    return StoringTwins


class _Passing(_Light):
    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        ends = arguments["destination"].value, arguments["source"].value
        local_memory.copy(
            warp.state, warp.frame, accesses.site_of(warp), *ends, warp.first(arguments["size"]), warp.mask
        )


class _Calling(_Light):
    @classmethod
    def frame_started(cls, state: WarpState, lanes: Value, frame: Frame, callee: Callee) -> None:
        frame.shadow = SiteLimits(frame.caller.shadow)[state.pc].callee
        local_memory.start_frame(state, lanes, frame, callee, SiteLimits(frame.shadow)[callee.entry].result_bytes)


class _Awaiting(_Light):
    @classmethod
    def awaiting_copies(cls, warp: WatchedWarp, pending: Value) -> None:
        shared_memory.finish_copies(warp.state, warp.mask, pending)


class _Meeting(_Light):
    @classmethod
    def met(cls, warp: WatchedWarp, members: Value) -> None:
        convergence.check_members(warp, members)
        if Act.FENCES in warp.form.acts:
            convergence.pass_warp_barrier(warp, members)

    @classmethod
    def shuffled(cls, warp: WatchedWarp, sources: Value, givers: Value) -> None:
        convergence.check_sources(warp, sources, givers)


class _Barriers(_Light):
    """An exit has these too, since it may be what a barrier was waiting for."""

    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        if Act.BLOCK_BARRIER in warp.form.acts:
            convergence.check_lanes_at_barrier(warp)
            for name in "number", "threads":
                if arguments.get(name) is not None:
                    convergence.check_uniform(warp, arguments[name])

    @classmethod
    def barrier_reached(cls, state: WarpState) -> None:
        convergence.check_warp_at_barrier(state)

    @classmethod
    def barrier_opened(cls, block: Block, number: Value) -> None:
        clocks.pass_barrier(clocks.ledger_of(block.warps))


class _Products(_Light):
    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        for descriptor in (each for each in arguments.values() if isinstance(each, Value) and each.type.bits == 64):
            convergence.check_uniform(warp, descriptor)

    @classmethod
    def tile_spanned(cls, warp: WatchedWarp, start: Value, low: Value, high: Value) -> None:
        products.read_tile(warp.state, start, low, high)

    @classmethod
    def groups_awaited(cls, warp: WatchedWarp, queue: Queue, pending: int) -> None:
        products.finish_groups(warp.state, jit.constant(pending, U32))


class _BesideProducts(_Light):
    """What writes and proxy fences must do too, in a program that has a `wgmma`."""

    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        if (fence := warp.form.fence) and fence.proxy == "async" and fence.space is not Space.GLOBAL:
            products.fence(warp.state, warp.mask)

    @classmethod
    def addressing(cls, warp: WatchedWarp, intent: Intent) -> None:
        accesses.check_beside_products(warp, intent)

    @classmethod
    def awaiting_copies(cls, warp: WatchedWarp, pending: Value) -> None:
        products.note_write(warp.state)


class _BarriersBesideProducts(_Barriers):
    @classmethod
    def barrier_opened(cls, block: Block, number: Value) -> None:
        ledger = clocks.ledger_of(block.warps)
        old_floor = ledger.shared_clock.floor
        super().barrier_opened(block, number)
        products.pass_barrier(ledger, block.warps.cluster.warp_count, old_floor)


class _Unspecified(_Light):
    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        rule = warp.form.unspecified
        assert rule
        found = rule.where(**{name: arguments[name] for name in inspect.signature(rule.where).parameters})
        for each in found if isinstance(found, list) else [found]:
            suspect_if((warp.mask & lane_set(each)) != 0, rule.what)


class _Unproved(_Light):
    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        with when(warp.mask != 0):
            suspect("an instruction that the filter does not know")


_BY_DUTY: dict[Duty, HookSet] = {
    Duty.NONE: (),
    Duty.FENCE: (),
    Duty.PRODUCT: (_Products,),
    Duty.PASSING: (_Passing,),
    Duty.CALL: (_Calling,),
    Duty.WAIT: (_Awaiting,),
    Duty.MEETING: (_Meeting,),
    Duty.BARRIER: (_Barriers,),
    Duty.UNPROVED: (_Unproved,),
}


class RunFilter(Observer):
    """Watches one run. That ends with `conclude` or `undo`, unless it is interrupted."""

    hooks = _FilterHooks

    def __init__(self, experience: Experience) -> None:
        self._experience = experience

    def start(self, execution: Execution) -> int:
        granule = execution.program.derived(duties.granules_of).in_global
        self._ledgers, self._allocations = ledgers.Ledgers(execution), Allocations(execution, granule, self._experience)
        execution.attach(self._ledgers)
        execution.attach(self._allocations)
        return 0

    def conclude(self) -> None:
        """The run has ended with nothing suspect."""
        if (claims := self._ledgers.claims) is not None and sum(map(claims_shown, self._allocations.stamps)) != claims:
            raise Contention
        with interrupts_held():
            self._allocations.record_writes()

    def undo(self) -> None:
        self._allocations.restore()

    def finish(self, execution: Execution) -> None:
        self._ledgers.release()
        self._allocations.release()
