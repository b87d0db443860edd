"""Notices that a launch can never finish, and says who waits where."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ptxemu.base.errors import KernelFault
from ptxemu.engine.waits import Waits
from ptxemu.jit import U64
from ptxemu.model.state import Block
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import call_stack, lanes_in, make_fault, spell_numbers
from ptxemu.runtime.locations import spell_line
from ptxemu.runtime.residents import Resident

_STEPS_PER_BYTE_HASHED = 16
_FEWEST_STEPS_BETWEEN_CHECKS = 2_000_000
_STEPS_PER_SYSTEM_CALL = 500  # in the time that they take
_MOST_STEPS_BETWEEN_CHECKS = 20_000_000
_TURNS_BETWEEN_CHECKS = 16
_FINGERPRINTS_KEPT = 4096
_SHUFFLED_CHECKS = 16
_WAITS_SHOWN = 12
_LONGEST_WAIT_NANOSECONDS = 60 * 10**9


class LoopDetector:
    """The machine is deterministic, so a cluster that comes back to a state will loop until something else acts."""

    def __init__(self, execution: Execution, waits: Waits, resident: Resident) -> None:
        self._execution, self._waits, self._resident = execution, waits, resident
        self._quiet_since: tuple[int, list[int]] | None = None
        self._seen: set[bytes] = set()
        self._cluster_index = -1
        self._checked_at = self._turns = 0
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

    def be_patient(self) -> None:
        self._gap = _MOST_STEPS_BETWEEN_CHECKS

    def worth_checking(self) -> bool:
        """Whether the same cluster has been running since the last time that this was asked."""
        cluster = self._resident.cluster
        if cluster.index == self._cluster_index:
            self._gap = _FEWEST_STEPS_BETWEEN_CHECKS
            return True
        if self._cluster_index >= 0:
            # While clusters keep finishing, each look only interrupts them.
            self.be_patient()
        self._cluster_index, self._checked_at = cluster.index, cluster.steps + self._steps_in_python
        self.forget()
        return False

    def worth_checking_after_turn(self) -> bool:
        """Among clusters that take turns. Hashing one costs more than its turn at a grid-wide barrier does."""
        self._turns += 1
        return self.worth_checking() and (self.looping or self._turns % _TURNS_BETWEEN_CHECKS == 0)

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
        return all(wait.reason != "running" for warp, _ in awake for wait in self._waits.of(warp))


def global_fingerprint(execution: Execution) -> bytes:
    digest = hashlib.sha256()
    for allocation in list(execution.memory.allocations.values()):
        if allocation.writable:
            digest.update(allocation.contents.data)
    return digest.digest()


def report(
    execution: Execution, waits: Waits, residents: Sequence[Resident], *, looping: bool, crowded: bool = False
) -> KernelFault:
    """The fault, with a note for each set of warps that wait alike. If `crowded`, blocks have yet to start."""
    residents = sorted(residents, key=lambda resident: resident.cluster.index)
    found = [(warp, wait) for each in residents[:_WAITS_SHOWN] for warp in each.warps for wait in waits.of(warp)]
    alike: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for warp, wait in found:
        line = spell_line(execution.program, wait.pc)
        doing = "loop, changing nothing" if wait.reason == "running" else f"wait {wait.reason}"
        alike[tuple(Block.host(warp.block).id), wait.lanes, line, doing].append(warp.index)
    notes = [
        f"{line}: block {block}, {spell_numbers('warp', warps)}, {spell_numbers('lane', lanes_in(lanes))} {doing}"
        for (block, lanes, line, doing), warps in alike.items()
    ]
    if len(notes) > _WAITS_SHOWN or len(residents) > _WAITS_SHOWN:
        notes[_WAITS_SHOWN:] = ["and more"]
    hint = None
    if crowded:
        hint = "the grid has more blocks than the chip holds at once, so a block cannot wait for all the others"
    warp, wait = max(found, key=lambda pair: pair[1].blame)
    message = "the launch can never finish: every thread is waiting"
    if looping:
        message += ", or looping in an unchanging state"
    stack = call_stack(wait.pc, wait.frame)
    return make_fault(execution, warp, wait.lanes, "deadlock", message, notes=notes, hint=hint, stack=stack)
