"""`mbarrier`: barriers in shared memory, where arriving and waiting are separate steps, and copies can arrive too."""

from typing import Any

from ptxemu import jit
from ptxemu.isa.declaration import Since, instruction
from ptxemu.isa.load_store import SHARED
from ptxemu.jit import BOOL, U8, U32, U64, Value, Variable, when, where
from ptxemu.machine.asynchronous import mbarriers, polls, transfers
from ptxemu.machine.asynchronous.mbarriers import Change
from ptxemu.machine.control import divergence
from ptxemu.machine.lanes import Lanes, for_each_value, lane_set
from ptxemu.machine.memory import access, cluster_memory
from ptxemu.machine.warp import Warp
from ptxemu.model import mbarrier_bits
from ptxemu.model.conduct import Act
from ptxemu.model.mbarrier_bits import MOST, MOST_IN_V1, V1_TAG, VALID_TAG
from ptxemu.model.memory_model import Ordering, Queue, Use
from ptxemu.model.spaces import Address, Space
from ptxemu.model.state import WARP_SIZE
from ptxemu.runtime import faults

_NEWER = {
    "shared::cta": Since(80, 7.8),
    "shared::cluster cluster": Since(90, 8.0),
    "cta release acquire": Since(80, 8.0),
}
_OWN: dict[str, Any] = {"space": "shared shared::cta", "sm": 80, "ptx": 7.0, "newer": _NEWER}
_ORDERED = "{.semantics}{.scope}{.space}.b64"


def _check(
    semantics: str | None,
    scope: str | None,
    space: Space,
    op: str = "",
    count_literal: int | None = None,
    phase_literal: int | None = None,
    state_is_sink: bool = True,
) -> str | Since | None:
    if (semantics is None) != (scope is None):
        return "a scope and an ordering, such as `.release.cluster`, must be given together"
    if space is Space.CLUSTER and not state_is_sink:
        return "an arrival that may be at another block's barrier has no result: write `_`"
    if count_literal is not None and not 1 <= count_literal <= MOST:
        return f"the count must be 1 to {MOST}"
    if phase_literal not in (None, 0, 1):
        return "a parity is 0 or 1"
    return Since(90, 8.6) if semantics == "relaxed" and not op.endswith("_tx") else None


def _change_each(warp: Warp, barriers: Lanes, change: Change) -> Lanes:
    """The lanes take turns, lowest first. Each gets the bits that it found, which tell what phase it arrived in."""
    found = jit.Array.of(jit.constant(0, U64, WARP_SIZE))
    pointers = jit.Array.of(barriers)
    with jit.for_each_bit(warp.mask) as lane:
        own = Change(*(amount[lane] if isinstance(amount, Value) else amount for amount in change))
        found[lane] = mbarriers.update(warp.state, lane, warp.step.pc, pointers[lane], own, warp.hooks)
    return jit.load(found.pointer, U64, WARP_SIZE)


def _require_count(warp: Warp, count: Lanes, most: int = MOST) -> None:
    warp.fault_if(
        count - 1 >= most, faults.invalid_operand, f"an mbarrier counts 1 to {most} arrivals, not {{}}", count
    )


_TAGS = {"layout::v0": VALID_TAG, "layout::v1": V1_TAG}
_LAYOUTS: dict[str, Any] = {**_OWN, "layout": list(_TAGS), "sm": 90, "ptx": 9.3}


@instruction("mbarrier.init{.space}.b64", "[barrier], count:u32", acts=Act.TRACKS | Act.INITIALIZES, **_OWN)
@instruction("mbarrier.init.layout{.space}.b64", "[barrier], count:u32", acts=Act.TRACKS | Act.INITIALIZES, **_LAYOUTS)
def init(warp: Warp, barrier: Address, count: Lanes, layout: str = "layout::v0") -> None:
    _require_count(warp, count, MOST_IN_V1 if _TAGS[layout] == V1_TAG else MOST)
    access.store(warp, cluster_memory.in_shared(warp, barrier, remote=False), [mbarriers.fresh(count, _TAGS[layout])])


@instruction("mbarrier.check_layout.layout{.space}.b64", "d:pred = [barrier]", acts=Act.TRACKS, **_LAYOUTS)
def check_layout(warp: Warp, barrier: Address, layout: str) -> Lanes:
    barriers = mbarriers.locate(warp, barrier, Use.LOAD, Ordering("relaxed", "cta"), remote=False)
    alike = Variable(jit.constant(0, U32))
    with for_each_value(barriers, warp.mask) as (pointer, lanes):
        mbarriers.require_valid(warp.state, lanes, pointer)
        alike.value |= where(mbarriers.read(pointer).tag == _TAGS[layout], lanes, 0)
    return jit.from_bitmask(alike.value)


@instruction("mbarrier.inval{.space}.b64", "[barrier]", acts=Act.TRACKS, **_OWN)
def inval(warp: Warp, barrier: Address) -> None:
    access.store(warp, cluster_memory.in_shared(warp, barrier, remote=False), [jit.constant(0, U64)])


@instruction(
    f"mbarrier.op{_ORDERED}", "[barrier], size:u32", op="expect_tx complete_tx", semantics="relaxed",
    scope="cta cluster", space=SHARED, check=_check, sm=90, ptx=8.0, acts=Act.TRACKS,
)  # fmt: skip
def count_bytes(warp: Warp, barrier: Address, size: Lanes, op: str, scope: str | None) -> None:
    with cluster_memory.without_departed(warp, barrier):
        barriers = mbarriers.locate(warp, barrier, Use.ATOMIC, Ordering("relaxed", scope or "cta"), remote=True)
        _change_each(warp, barriers, Change(bytes=size if op == "expect_tx" else -size.to(jit.S64)))


_ARRIVE: dict[str, Any] = {
    "op": "arrive arrive_drop",
    "check": _check,
    "newer": _NEWER,
    "sink": True,
    "acts": Act.TRACKS,
}
_ANYWHERE: dict[str, Any] = {**_ARRIVE, "semantics": "release relaxed", "scope": "cta cluster", "space": SHARED}


@instruction(
    f"mbarrier.op.noComplete{_ORDERED}", "state = [barrier], count:u32",
    semantics="release", scope="cta", space="shared shared::cta", sm=80, ptx=7.0, **_ARRIVE,
)  # fmt: skip
@instruction(f"mbarrier.op.expect_tx{_ORDERED}", "state = [barrier], size:u32", sm=90, ptx=8.0, **_ANYWHERE)
@instruction(f"mbarrier.op{_ORDERED}", "state = [barrier], count:u32", sm=90, ptx=7.8, **_ANYWHERE)
@instruction(f"mbarrier.op{_ORDERED}", "state = [barrier]", sm=80, ptx=7.0, **_ANYWHERE)
def arrive(
    warp: Warp,
    barrier: Address,
    op: str,
    semantics: str | None,
    scope: str | None,
    count: Lanes | None = None,
    size: Lanes | int = 0,
    noComplete: bool = False,
) -> Lanes:
    if count is None:
        count = jit.constant(1, U32)
    else:
        _require_count(warp, count)
    semantics = semantics or "release"
    with cluster_memory.without_departed(warp, barrier):
        barriers = mbarriers.locate(warp, barrier, Use.ATOMIC, Ordering(semantics, scope or "cta"), remote=True)
        for hook in warp.hooks:
            hook.mbarrier_reached(warp, barriers, Ordering(semantics, scope))
        state = _change_each(warp, barriers, Change(count, size, drops=count if op == "arrive_drop" else 0))
    if noComplete:
        before = mbarrier_bits.unpack(state)
        completed = (before.pending == count.to(U64)) & (before.outstanding == 0)
        warp.fault_if(completed, faults.invalid_operand, "a `.noComplete` arrival completes the mbarrier's phase")
    return state


@instruction("mbarrier.pending_count.layout::v0.b64", "count:u32 = state", sm=90, ptx=9.3, acts=Act.TRACKS)
@instruction("mbarrier.pending_count.b64", "count:u32 = state", sm=80, ptx=7.0, acts=Act.TRACKS)
def pending_count(state: Lanes) -> Lanes:
    return mbarrier_bits.unpack(state).pending.to(U32)


@instruction("cp.async.mbarrier.arrive{.noinc}{.space}.b64", "[barrier]", acts=Act.ASYNC, queue=Queue.COPIES, **_OWN)
def arrive_after_copies(warp: Warp, barrier: Address, noinc: bool) -> None:
    """Unless the barrier's count allows for this arrival (`.noinc`), the phase now waits for one more."""
    barriers = mbarriers.locate(warp, barrier, Use.ATOMIC, Ordering("relaxed", "cta"), remote=False)
    if not noinc:
        _change_each(warp, barriers, Change(arrivals=-1))
    with for_each_value(barriers, warp.mask) as (pointer, lanes):
        mbarriers.require_valid(warp.state, lanes, pointer)
        transfers.issue(warp, lanes, transfers.finish_copies, 0, pointer).copies_issued = warp.state.copies_issued


_WAIT: dict[str, Any] = {
    "semantics": "acquire relaxed", "scope": "cta cluster", "space": "shared shared::cta",
    "check": _check, "newer": _NEWER, "acts": Act.TRACKS | Act.POLLS,
}  # fmt: skip


@instruction(f"mbarrier.test_wait.parity{_ORDERED}", "done:pred = [barrier], phase:u32", sm=80, ptx=7.1, **_WAIT)
@instruction(
    f"mbarrier.try_wait.parity{_ORDERED}", "done:pred = [barrier], phase:u32, patience:u32?", sm=90, ptx=7.8, **_WAIT
)
def wait_for_parity(warp: Warp, barrier: Address, phase: Lanes, semantics: str | None, scope: str | None) -> Lanes:
    """Whether the last phase of this parity is complete. A poll that fails makes the barrier's copies land."""
    ordering = Ordering(semantics or "acquire", scope or "cta")
    barriers = mbarriers.locate(warp, barrier, Use.LOAD, ordering, remote=False)
    waiting = polls.still_waiting(warp.state, barriers, warp.mask, lane_set((phase & 1) != 0))
    for hook in warp.hooks:
        hook.phase_seen(warp, warp.mask & ~waiting, barriers, ordering)
    with warp.rarely(waiting != 0), when(polls.hurry(warp.state, barriers, waiting)):
        divergence.yield_turn(warp)
    return jit.from_bitmask(~waiting)


@instruction(f"mbarrier.test_wait{_ORDERED}", "done:pred = [barrier], state", sm=80, ptx=7.0, **_WAIT)
@instruction(f"mbarrier.try_wait{_ORDERED}", "done:pred = [barrier], state, patience:u32?", sm=90, ptx=7.8, **_WAIT)
def wait_for_state(warp: Warp, barrier: Address, state: Lanes, semantics: str | None, scope: str | None) -> Lanes:
    return wait_for_parity(warp, barrier, mbarrier_bits.unpack(state).parity, semantics, scope)


def wait_with_flag(
    warp: Warp,
    barrier: Address,
    semantics: str | None,
    scope: str | None,
    phase: Lanes | None = None,
    state: Lanes | None = None,
) -> tuple[Lanes, ...]:
    """Only sm_107's copies and the fabric report anything. So the report is empty, and the two kinds of phase agree."""
    if phase is None:
        assert state is not None
        phase = mbarrier_bits.unpack(state).parity
    return wait_for_parity(warp, barrier, phase, semantics, scope), jit.constant(False, BOOL)


def wait_with_report(
    warp: Warp,
    barrier: Address,
    semantics: str | None,
    scope: str | None,
    phase: Lanes | None = None,
    state: Lanes | None = None,
) -> tuple[Lanes, ...]:
    return *wait_with_flag(warp, barrier, semantics, scope, phase, state), jit.constant(0, U8)


_BY_PHASE_TYPE: dict[str, Any] = {**_WAIT, "sm": 90, "ptx": 9.3}
for _wait, _patience in ("test_wait", ""), ("try_wait", ", patience:u32?"):
    for _parity, _phase in ("", "state"), (".parity", "phase:u32"):
        _pattern, _inputs = (
            f"mbarrier.{_wait}{_parity}.phase_type::primary{_ORDERED}",
            f"[barrier], {_phase}{_patience}",
        )
        instruction(_pattern, f"done:pred|flag:pred? = {_inputs}", **_BY_PHASE_TYPE)(wait_with_flag)
        instruction(_pattern, f"done:pred|flag:pred, report:b8 = {_inputs}", **_BY_PHASE_TYPE)(wait_with_report)
    _pattern = f"mbarrier.{_wait}.parity.phase_type::conditional{_ORDERED}"
    instruction(_pattern, f"done:pred = [barrier], phase:u32{_patience}", **_BY_PHASE_TYPE)(wait_for_parity)
