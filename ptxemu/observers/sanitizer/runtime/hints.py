"""Which step is missing around asynchronous work: the commit, the wait, or a barrier on either side."""

from __future__ import annotations

from typing import NamedTuple

from ptxemu.jit import Host
from ptxemu.model.program import Program
from ptxemu.model.spaces import Space
from ptxemu.model.state import MULTIPLICATION_QUEUE_LENGTH, WARP_SIZE, Cluster, Multiplication, Transfer, WarpState
from ptxemu.observers.sanitizer.ledgers import LANDINGS_REMEMBERED, Landing
from ptxemu.observers.sanitizer.state import (
    GROUPS_REMEMBERED,
    SLOT,
    WARP_BITS,
    BlockWatch,
    ClusterWatch,
    Footprint,
    WarpWatch,
)
from ptxemu.observers.sanitizer.terms import Effect, Engine
from ptxemu.runtime.advice import Advice
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.locations import spell_line
from ptxemu.runtime.whereabouts import describe_address, describe_mbarrier

_COMMITS = {
    Engine.COPY: Advice("`cp.async.commit_group`", "`cp.async.commit_group` (`__pipeline_commit()`)"),
    Engine.BULK_READ: Advice("`cp.async.bulk.commit_group`"),
    Engine.BULK_WRITE: Advice("`cp.async.bulk.commit_group`"),
    Engine.WGMMA: Advice("`wgmma.commit_group`"),
}
_WAITS = {
    Engine.COPY: Advice("`cp.async.wait_group`", "`cp.async.wait_group` (`__pipeline_wait_prior`)"),
    Engine.BULK_READ: Advice("`cp.async.bulk.wait_group.read`"),
    Engine.BULK_WRITE: Advice("`cp.async.bulk.wait_group`"),
    Engine.WGMMA: Advice("`wgmma.wait_group`"),
}
AFTER_TENSOR_WORK = "the thread that issued it must run `tcgen05.commit`, and this must wait for that mbarrier's phase"
_BARRIER = Advice("a barrier", "`__syncthreads()`")
_THEN_SYNCHRONIZE = Advice(
    ", and then synchronize with any others that use the memory",
    cuda=", and then call `__syncthreads()` if other threads use the memory",
)


class _Work(NamedTuple):
    """One lane's share of an instruction that joins a group."""

    issuer: Host[WarpWatch]
    lane: int
    engine: Engine
    time: int

    @property
    def committed(self) -> int:
        if self.engine is Engine.WGMMA:
            return int(WarpState.host(self.issuer.state).multiplications.committed)
        return int((self.issuer.copies if self.engine is Engine.COPY else self.issuer.bulk_copies).committed[self.lane])

    @property
    def group(self) -> int:
        if self.engine is Engine.WGMMA:
            return self.time
        times = (self.issuer.copies if self.engine is Engine.COPY else self.issuer.bulk_copies).times
        remembered = range(max(self.committed - GROUPS_REMEMBERED, 0), self.committed)
        later = (each for each in remembered if times[each % GROUPS_REMEMBERED * WARP_SIZE + self.lane] > self.time)
        return next(later, self.committed)

    def precedes(self, wait_time: int) -> bool:
        if self.engine is not Engine.WGMMA:
            return self.time < wait_time
        entries = WarpState.host(self.issuer.state).multiplication_entries
        last = Multiplication.host(entries + (wait_time - 1) % MULTIPLICATION_QUEUE_LENGTH * Multiplication.SIZE)
        return wait_time > 0 and last.group >= self.time


def for_register(execution: Execution, warp: Host[WarpState], group: int) -> str:
    """The warp uses a register of one of its own products."""
    return _missing_step(execution, _Work(WarpWatch.host(warp.observer_state[SLOT]), 0, Engine.WGMMA, group))


def for_conflict(
    execution: Execution, warp: Host[WarpState], access: Host[Footprint], earlier: Host[Footprint], lane: int, at: int
) -> str | None:
    """One of the two is asynchronous. `lane` made the earlier one, and they meet at the host address `at`."""
    watch = WarpWatch.host(warp.observer_state[SLOT])
    if earlier.engine == Engine.MAP_READ:
        return "a tensor copy reads its map until its mbarrier's phase, or a `cp.async.bulk.wait_group.read` for it"
    if earlier.engine == Engine.TENSOR_CORE:
        return AFTER_TENSOR_WORK
    if earlier.engine >= Engine.TRANSACTION:
        return _for_transfer(execution, warp, access, earlier, at)
    before = None if earlier.engine == Engine.THREAD else _for_group(execution, watch, access, earlier, lane)
    if access.engine == Engine.THREAD or access.effect == Effect.READ or earlier.effect != Effect.READ:
        return before
    # The schedule does not tell whether the read is of the stage's old contents, or came too early for the new.
    if access.engine >= Engine.TRANSACTION:
        before = before or "the copy must wait until the stage is released, at a barrier before it"
        place = describe_address(execution, warp, Space.SHARED, watch.barrier).text
        return f"if that read is of what this copy brings, it must wait for the mbarrier at {place}; if not, {before}"
    barrier = _BARRIER.worded_for(execution.program)
    return before or f"put {barrier} before the copy, so that the last reads of its stage are over"


def _for_group(
    execution: Execution, watch: Host[WarpWatch], access: Host[Footprint], earlier: Host[Footprint], lane: int
) -> str:
    engine, block = Engine(earlier.engine), BlockWatch.host(watch.block)
    if (earlier.agent >> WARP_BITS) != (watch.agent >> WARP_BITS):
        return _wait_for(execution.program, engine)
    issuer = WarpWatch.host(block.warps + earlier.agent % (1 << WARP_BITS) * WarpWatch.SIZE)
    # A pipeline that has been round once, with a wait and a barrier, has those right.
    refills = engine is Engine.COPY and 0 < issuer.waits[engine].first_time[lane] < block.floor <= earlier.time
    if refills and access.effect == Effect.READ and earlier.agent != watch.agent:
        barrier = _BARRIER.worded_for(execution.program)
        return f"that copy refills a stage that is still being read: put {barrier} before the copy"
    return _missing_step(execution, _Work(issuer, lane, engine, earlier.time))


def _missing_step(execution: Execution, work: _Work) -> str:
    waits, lane, group = work.issuer.waits[work.engine], work.lane, work.group
    program = execution.program
    commit, barrier = _COMMITS[work.engine].worded_for(program), _BARRIER.worded_for(program)
    if group < waits.awaited[lane]:
        return f"the thread that issued it has waited for it, but {barrier} must come after that wait and before this"
    if work.precedes(waits.time[lane]):
        wait, newer = f"the wait on {spell_line(program, waits.pc[lane])}", waits.committed[lane] - 1 - group
        if newer < 0:
            return f"{wait} covers only committed groups: put {commit} before it"
        return f"{wait} leaves its group pending: to cover it, the count must be at most {newer}"
    if group == work.committed:
        return f"it has not been committed: run {commit} and {_waiting(program, work.engine)}"
    return _wait_for(program, work.engine)


def _wait_for(program: Program, engine: Engine) -> str:
    return f"the threads that issued it must wait for its group with {_waiting(program, engine)}"


def _waiting(program: Program, engine: Engine) -> str:
    return _WAITS[engine].worded_for(program) + _THEN_SYNCHRONIZE.worded_for(program)


def _for_transfer(
    execution: Execution, warp: Host[WarpState], access: Host[Footprint], earlier: Host[Footprint], at: int
) -> str:
    cluster, watch = Cluster.host(warp.cluster), ClusterWatch.host(WarpWatch.host(warp.observer_state[SLOT]).cluster)
    queued = (Transfer.host(cluster.transfers + index * Transfer.SIZE) for index in range(cluster.transfer_count))
    flying = [each for each in queued if each.pc == earlier.pc and each.barrier]
    numbers = range(max(watch.landing_count - LANDINGS_REMEMBERED, 0), watch.landing_count)
    landed = [watch.landings[each % LANDINGS_REMEMBERED] for each in reversed(numbers)]
    known: list[Host[Transfer] | Host[Landing]] = [*flying, *landed]
    covering = [each for each in known if 0 <= at - (each.destination or 0) < each.source_size]
    barriers = {each.barrier for each in covering[:1] or flying}
    which = describe_mbarrier(execution, warp, barriers.pop()) if len(barriers) == 1 else "its mbarrier"
    hint = f"wait for the phase that expects all of that copy's bytes, at {which}"
    if access.effect == Effect.READ and earlier.agent != access.agent:
        hint += "; or if this reads the stage's old contents, make the copy wait until the stage is released"
    return hint
