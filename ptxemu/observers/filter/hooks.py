"""The hooks for each duty. An instruction gets only its own, so most keep their plain handlers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from ptxemu.jit import Value, when
from ptxemu.machine.hooks import Hooks, Intent, WatchedWarp
from ptxemu.machine.lanes import lane_set
from ptxemu.model.conduct import Act, Spread
from ptxemu.model.program import Style
from ptxemu.model.state import Block, Callee, Frame, WarpState
from ptxemu.observers.filter import accesses, clocks, convergence, garbage, local_memory, shared_memory
from ptxemu.observers.filter.doubt import suspect, suspect_if
from ptxemu.observers.filter.runtime.garbage import GarbageRoute
from ptxemu.observers.filter.state import FILTER_SLOT, Granules, SiteLimits


class LightHooks(Hooks):
    slot, is_light = FILTER_SLOT, True


@functools.cache
def garbage_hooks(route: GarbageRoute) -> type[Hooks]:
    class Following(LightHooks):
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
def access_hooks(granules: Granules, is_lone: bool) -> type[Hooks]:
    class Accessing(LightHooks):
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
def twin_hooks(granule: int, pooled: int) -> type[Hooks]:
    class StoringTwins(LightHooks):
        @classmethod
        def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
            address, elements = (arguments[each.name] for each in warp.form.inputs[:2])
            accesses.check_twin_store(warp, address.value, elements, granule, pooled)

    return StoringTwins


class PassingHooks(LightHooks):
    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        ends, size = (arguments["destination"].value, arguments["source"].value), warp.first(arguments["size"])
        local_memory.copy(warp.state, warp.frame, accesses.site_of(warp), *ends, size, warp.mask)


class CallHooks(LightHooks):
    @classmethod
    def frame_started(cls, state: WarpState, lanes: Value, frame: Frame, callee: Callee) -> None:
        frame.shadow = SiteLimits(frame.caller.shadow)[state.pc].callee
        local_memory.start_frame(state, lanes, frame, callee, SiteLimits(frame.shadow)[callee.entry].result_bytes)


class WaitHooks(LightHooks):
    @classmethod
    def awaiting_copies(cls, warp: WatchedWarp, pending: Value) -> None:
        shared_memory.finish_copies(warp.state, warp.mask, pending)


class MeetingHooks(LightHooks):
    @classmethod
    def met(cls, warp: WatchedWarp, members: Value) -> None:
        convergence.check_members(warp, members)
        if Act.FENCES in warp.form.acts:
            convergence.pass_warp_barrier(warp, members)

    @classmethod
    def shuffled(cls, warp: WatchedWarp, sources: Value, givers: Value) -> None:
        convergence.check_sources(warp, sources, givers)


class BarrierHooks(LightHooks):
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


class UnspecifiedHooks(LightHooks):
    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        rule = warp.form.unspecified
        assert rule
        found = rule.where(**{name: arguments[name] for name in inspect.signature(rule.where).parameters})
        for each in found if isinstance(found, list) else [found]:
            suspect_if((warp.mask & lane_set(each)) != 0, rule.what)


class UnprovedHooks(LightHooks):
    @classmethod
    def executing(cls, warp: WatchedWarp, arguments: Mapping[str, Any]) -> None:
        with when(warp.mask != 0):
            suspect("an instruction that the filter does not know")
