"""Notices that a launch can never finish, and says who waits where."""

from __future__ import annotations

import enum
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ptxemu.errors import KernelFault
from ptxemu.jit import U64
from ptxemu.machine.asynchronous import mbarriers
from ptxemu.machine.faults import call_stack, lanes_in, make_fault, spell_numbers
from ptxemu.machine.host.residents import Resident
from ptxemu.machine.state import WARP_SIZE, Block
from ptxemu.machine.warp import Trait

if TYPE_CHECKING:
    from ptxemu.machine.host.execution import Execution

_STEPS_PER_BYTE_HASHED = 16
_FEWEST_STEPS_BETWEEN_CHECKS = 2_000_000
_STEPS_PER_SYSTEM_CALL = 500  # in the time that they take
_MOST_STEPS_BETWEEN_CHECKS = 20_000_000
_FINGERPRINTS_KEPT = 4096
_SHUFFLED_CHECKS = 16
_WAITS_SHOWN = 12
_LONGEST_WAIT_NANOSECONDS = 60 * 10**9


class LoopDetector:
    """The machine is deterministic, so a cluster that comes back to a state will loop until something else acts."""

    def __init__(self, execution: Execution, resident: Resident) -> None:
        self._execution, self._resident = execution, resident
        self._quiet_since: tuple[int, list[int]] | None = None
        self._seen: set[bytes] = set()
        self._cluster_index = -1
        self._checked_at = 0
        self._gap = _FEWEST_STEPS_BETWEEN_CHECKS
        self.looping = False

    @property
    def due_at(self) -> int:
        """The count of steps at which another check is worth its cost."""
        interval = max(self._gap, _STEPS_PER_BYTE_HASHED * self._resident.state_bytes)
        return self._checked_at + interval - self._steps_in_python

    @property
    def _steps_in_python(self) -> int:
        return self._execution.system_calls.total() * _STEPS_PER_SYSTEM_CALL

    def worth_checking(self) -> bool:
        """Whether the same cluster has been running since the last time that this was asked."""
        cluster = self._resident.cluster
        if cluster.index == self._cluster_index:
            self._gap = _FEWEST_STEPS_BETWEEN_CHECKS
            return True
        if self._cluster_index >= 0:
            # While clusters keep finishing, each look only interrupts them.
            self._gap = _MOST_STEPS_BETWEEN_CHECKS
        self._cluster_index, self._checked_at = cluster.index, cluster.steps + self._steps_in_python
        self.forget()
        return False

    def check(self) -> None:
        """Call this between rounds."""
        cluster, fingerprint = self._resident.cluster, self._resident.fingerprint()
        self._checked_at = cluster.steps + self._steps_in_python
        self.looping = fingerprint in self._seen or self._has_overslept()
        if len(self._seen) >= _SHUFFLED_CHECKS:
            # Random turns could keep a loop from ever repeating a state.
            cluster.random, cluster.preempt_at = 0, U64.highest
        if len(self._seen) >= _FINGERPRINTS_KEPT:
            self._seen.clear()
        self._seen.add(fingerprint)

    def forget(self) -> None:
        self._seen.clear()
        self.looping, self._quiet_since = False, None

    def _has_overslept(self) -> bool:
        """`cuda::barrier` reads the clock as it waits, so it never repeats a state. A minute of that counts as looping.

        No mbarrier may have changed in that minute, and whoever is not blocked must have spent it polling one.
        """
        changes, warps = self._resident.cluster.mbarrier_changes, self._resident.warps
        if not self._quiet_since or self._quiet_since[0] != changes:
            self._quiet_since = changes, [warp.clock for warp in warps]
        awake = [
            (warp, then)
            for warp, then in zip(warps, self._quiet_since[1], strict=True)
            if warp.live and not warp.blocked
        ]
        if not awake or any(warp.clock - then < _LONGEST_WAIT_NANOSECONDS for warp, then in awake):
            return False
        return all(wait.reason != "running" for warp, _ in awake for wait in waits(self._execution, warp))


def global_fingerprint(execution: Execution) -> bytes:
    digest = hashlib.sha256()
    for allocation in list(execution.memory.allocations.values()):
        if allocation.writable:
            digest.update(allocation.contents.data)
    return digest.digest()


class Blame(enum.IntEnum):
    """How likely some lanes are to be the cause of a deadlock, by what they wait for. The worst are reported."""

    OWN_WARP = enum.auto()
    OWN_WARP_AT_BARRIER = enum.auto()
    OTHER_THREADS = enum.auto()
    MEMORY = enum.auto()


class Wait(NamedTuple):
    """Lanes of one warp that are in one place for one reason."""

    blame: Blame
    lanes: int
    pc: int
    frame: int
    reason: str


def waits(execution: Execution, warp: Any) -> Iterator[Wait]:
    """Where each live lane of a warp is, and what it waits for."""
    groups: dict[Wait, int] = defaultdict(int)
    for lane in lanes_in(warp.live):
        groups[_wait_of(execution, warp, lane)._replace(lanes=0)] |= 1 << lane
    return (wait._replace(lanes=lanes) for wait, lanes in groups.items())


def _wait_of(execution: Execution, warp: Any, lane: int) -> Wait:
    bit = 1 << lane
    pc, frame = (warp.pc, warp.frame) if warp.active & bit else (warp.lane_pc[lane], warp.lane_frame[lane])
    if warp.blocked:
        return Wait(Blame.OTHER_THREADS, bit, warp.barrier_pc, frame, _why_blocked(execution, warp))
    if warp.at_barrier & bit:
        reason = f"at barrier {warp.barrier}, for the rest of the warp"
        return Wait(Blame.OWN_WARP_AT_BARRIER, bit, warp.barrier_pc, frame, reason)
    if warp.meeting & bit:
        absent = lanes_in(warp.meeting_members[lane] & warp.live & ~warp.meeting)
        return Wait(Blame.OTHER_THREADS, bit, pc, frame, f"for {spell_numbers('lane', absent)}")
    if (warp.joining | warp.converging) & bit:
        return Wait(Blame.OWN_WARP, bit, pc, frame, "for the rest of the warp")
    if (barrier := warp.polled_barrier[lane]) and _polls_mbarrier(execution, pc - 1):
        return Wait(Blame.MEMORY, bit, pc - 1, frame, f"for {mbarriers.describe(execution, warp, barrier)}")
    return Wait(Blame.MEMORY, bit, _loop_culprit(execution, pc), frame, "running")


def _why_blocked(execution: Execution, warp: Any) -> str:
    if warp.waits_for_cluster:
        others = execution.residents[warp.cluster].warps
        missing = sum((other.live & ~other.cluster_arrived).bit_count() for other in others)
        return f"at the cluster's barrier, for {missing} more threads"
    if warp.waits_for_warpgroup:
        return "for the other warps of the warpgroup"
    block = Block.host(warp.block)
    barrier = block.barriers[warp.barrier]
    expected = barrier.expected or block.live_warps * WARP_SIZE
    return f"at barrier {warp.barrier}, where {barrier.arrived} of {expected} threads are"


def report(execution: Execution, residents: Sequence[Resident], *, looping: bool) -> KernelFault:
    """The fault, with a note for each set of warps that wait alike."""
    residents = sorted(residents, key=lambda resident: resident.cluster.index)
    found = [
        (warp, wait) for each in residents[:_WAITS_SHOWN] for warp in each.warps for wait in waits(execution, warp)
    ]
    alike: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for warp, wait in found:
        line = execution.program.instructions[wait.pc].at.line
        doing = "loop, changing nothing" if wait.reason == "running" else f"wait {wait.reason}"
        alike[tuple(Block.host(warp.block).id), wait.lanes, line, doing].append(warp.index)
    notes = [
        f"line {line}: block {block}, {spell_numbers('warp', warps)}, {spell_numbers('lane', lanes_in(lanes))} {doing}"
        for (block, lanes, line, doing), warps in alike.items()
    ]
    if len(notes) > _WAITS_SHOWN or len(residents) > _WAITS_SHOWN:
        notes[_WAITS_SHOWN:] = ["and more"]
    hint = None
    if looping and execution.launch.next_cluster < execution.launch.cluster_limit and execution.in_order:
        hint = "the grid has more blocks than the chip holds at once, so a block cannot wait for all the others"
    warp, wait = max(found, key=lambda pair: pair[1].blame)
    message = "the launch can never finish: every thread is waiting"
    if looping:
        message += ", or looping in an unchanging state"
    stack = call_stack(wait.pc, wait.frame)
    return make_fault(execution, warp, wait.lanes, "deadlock", message, notes=notes, hint=hint, stack=stack)


def _polls_mbarrier(execution: Execution, pc: int) -> bool:
    """A poll that fails ends its path's turn, so lanes that wait for an mbarrier are always found just after one."""
    is_poll = Trait.POLLS in execution.tables.handlers[pc].traits
    return is_poll and execution.program.instructions[pc].form.opcode == "mbarrier"


def _loop_culprit(execution: Execution, pc: int) -> int:
    """A loop can be interrupted anywhere. The read that it polls says more, if it has one."""
    for end in range(pc, execution.program.function_at(pc).pcs.stop):
        if heads := [target for target in execution.program.instructions[end].targets if target <= pc]:
            loop = range(max(heads), end + 1)
            return next((each for each in loop if Trait.POLLS in execution.tables.handlers[each].traits), loop.start)
    return pc
