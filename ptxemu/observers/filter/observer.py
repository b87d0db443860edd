"""The filter as the machine sees it. It gives each instruction the hooks for its duty."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.base.interrupts import interrupts_held
from ptxemu.engine.observer import Observer
from ptxemu.jit import POINTER, when
from ptxemu.machine.hooks import HookSet
from ptxemu.model.conduct import Act
from ptxemu.model.program import Program
from ptxemu.model.state import Block, Launch, WarpState
from ptxemu.observers.filter import (
    clocks,
    garbage,
    hooks,
    local_memory,
    proxy_hooks,
    shared_memory,
    tiles,
)
from ptxemu.observers.filter.runtime import duties, ledgers
from ptxemu.observers.filter.runtime.allocations import Allocations
from ptxemu.observers.filter.runtime.duties import Duty
from ptxemu.observers.filter.runtime.experience import Experience
from ptxemu.observers.filter.runtime.garbage import garbage_routes
from ptxemu.observers.filter.runtime.granules import granules_for, granules_of
from ptxemu.observers.filter.runtime.intervals import lone_reads
from ptxemu.observers.filter.runtime.parameters import proved_moves
from ptxemu.observers.filter.runtime.suspicion import Contention
from ptxemu.observers.filter.state import Ledger
from ptxemu.observers.filter.tally import claims_shown
from ptxemu.runtime.execution import Execution


class _FilterHooks(hooks.LightHooks):
    @classmethod
    def at(cls, program: Program, pc: int) -> HookSet:
        if pc in program.derived(proved_moves):
            found: HookSet = ()
        elif program.derived(duties.uses_async_proxy):
            found = _beside_proxy(program, pc)
        else:
            found = _by_duty(program, pc)
        if program.instructions[pc].form.unspecified:
            found = (*found, hooks.UnspecifiedHooks)
        route = (program.derived(garbage_routes) or {}).get(pc)
        return (hooks.garbage_hooks(route), *found) if route else found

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
    tiles.start_block(ledger, first.cluster.warp_count)


def _by_duty(program: Program, pc: int) -> HookSet:
    form = program.instructions[pc].form
    duty, granules = duties.duty_of(form), program.derived(granules_of)
    if (pooled := program.derived(duties.twin_stores).get(pc)) is not None:
        return (hooks.twin_hooks(granules.in_shared, pooled),)
    if duty is Duty.ACCESS:
        # A bulk load that comes later must know of every read.
        is_lone = not program.derived(duties.has_transfers) and pc in program.derived(lone_reads)
        return (hooks.access_hooks(granules_for(program, form), is_lone),)
    if duty is Duty.TRANSFER:
        return (proxy_hooks.transfer_hooks(granules.in_global),)
    assert duty
    return _BY_DUTY[duty]


def _beside_proxy(program: Program, pc: int) -> HookSet:
    form = program.instructions[pc].form
    if (duty := duties.duty_of(form)) is Duty.BARRIER:
        return (proxy_hooks.ProxyBarrierHooks,)
    is_heeded = Act.LOADS not in form.acts or program.derived(duties.has_transfers)
    if is_heeded and duty in (Duty.ACCESS, Duty.WAIT, Duty.FENCE):
        return *_by_duty(program, pc), proxy_hooks.BesideProxyHooks
    return _by_duty(program, pc)


_BY_DUTY: dict[Duty, HookSet] = {
    Duty.NONE: (),
    Duty.FENCE: (),
    Duty.PRODUCT: (proxy_hooks.ProductHooks,),
    Duty.MBARRIER: (proxy_hooks.MbarrierHooks,),
    Duty.PASSING: (hooks.PassingHooks,),
    Duty.CALL: (hooks.CallHooks,),
    Duty.WAIT: (hooks.WaitHooks,),
    Duty.MEETING: (hooks.MeetingHooks,),
    Duty.BARRIER: (hooks.BarrierHooks,),
    Duty.UNPROVED: (hooks.UnprovedHooks,),
}


class RunFilter(Observer):
    """Watches one run. That ends with `conclude` or `undo`, unless it is interrupted."""

    hooks = _FilterHooks

    def __init__(self, experience: Experience) -> None:
        self._experience = experience

    def start(self, execution: Execution) -> int:
        granule = execution.program.derived(granules_of).in_global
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
