"""One host thread's share of a launch. It keeps one cluster resident, and more only when they wait for each other."""

from __future__ import annotations

import math
from collections import deque
from typing import Any, cast

from ptxemu.base import limits
from ptxemu.base.errors import LaunchError
from ptxemu.base.forks import lazy
from ptxemu.engine import deadlock
from ptxemu.engine.deadlock import LoopDetector
from ptxemu.engine.tables import Tables
from ptxemu.engine.waits import Waits
from ptxemu.machine.asynchronous.pending import land_pending_work
from ptxemu.model.spaces import RESERVED_SHARED_BYTES
from ptxemu.model.turns import FIRST_PATIENCE, SHORT_PATIENCE, Halt
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.residents import Resident


class Residency:
    """Hands residents to the workers of a launch. If it runs `in_order`, there is only one worker."""

    def __init__(self, execution: Execution, spares: list[Resident], *, in_order: bool) -> None:
        self._execution, self.spares, self.in_order = execution, spares, in_order
        self.affordable = limits.MAX_RESIDENT_BYTES // execution.plan.thread_state_bytes(execution.program)

    @lazy
    def held_by_chip(self) -> int:
        """How many clusters the chip would hold at once."""
        configuration, shared_bytes = self._execution.configuration, self._execution.plan.shared_bytes
        threads, cluster = math.prod(configuration.block), configuration.cluster and math.prod(configuration.cluster)
        blocks = configuration.chip.resident_blocks(
            threads, configuration.entry_registers, shared_bytes - RESERVED_SHARED_BYTES, cluster
        )
        return blocks // (cluster or 1)

    def admit(self) -> Resident:
        execution = self._execution
        if len(execution.residents) >= self.affordable:
            most = limits.MAX_RESIDENT_BYTES >> 30
            message = f"the blocks that run at once need more than {most} GiB of registers and local variables"
            raise LaunchError(message, limit="host memory")
        try:
            resident = self.spares.pop()
        except IndexError:  # Asking first would not do, since other threads take them too.
            resident = Resident(execution.program, execution.plan, execution.launch)
        cluster = resident.cluster
        cluster.index = cluster.batch_end = cluster.steps = cluster.stop_after_round = cluster.sum_log = 0
        execution.residents[resident.address] = resident
        return resident


class Worker:
    def __init__(self, execution: Execution, tables: Tables, residency: Residency) -> None:
        self._execution, self._residency, self._sums_can_wait = execution, residency, tables.sums_can_wait
        self._hooks = cast(Any, tables.hooks)
        self.waits = Waits(execution, tables)
        self._run = tables.run_clusters
        self._detectors: dict[Resident, LoopDetector] = {}
        self._global_fingerprint = b""
        self.residents: deque[Resident] = deque()
        self.steps = 0
        self._admit()
        self.first_resident = self.residents[0]

    def advance(self, steps: int) -> bool:
        """Run up to `steps` warp instructions. Returns whether any are left; the first resident is then paused."""
        goal = self.steps + steps
        while self.residents:
            resident = self.residents[0]
            cluster, detector = resident.cluster, self._detectors[resident]
            before = cluster.steps
            cluster.pause_at = before + max(goal - self.steps, 0)
            if not cluster.stop_after_round:
                cluster.pause_at = min(cluster.pause_at, max(detector.due_at, before))
            try:
                halt = self._run(self._execution, resident.address)
            finally:
                self.steps += cluster.steps - before
            if halt == Halt.FINISHED:
                self.residents.popleft()
            elif halt == Halt.WAITING:
                self._let_others_run(resident, detector)
            elif halt == Halt.STUCK:
                if not land_pending_work(self._hooks)(self._execution, resident.address):
                    raise deadlock.report(self._execution, self.waits, [resident], looping=False)
            elif self.steps >= goal:
                return True
            else:
                cluster.stop_after_round = detector.worth_checking()
        return False

    def be_patient(self) -> None:
        """Look for endless loops seldom from the start. Each look needs the GIL."""
        self._detectors[self.first_resident].be_patient()

    def _admit(self) -> None:
        self.residents.append(resident := self._residency.admit())
        self._detectors[resident] = LoopDetector(self._execution, self.waits, resident)

    def _let_others_run(self, resident: Resident, detector: LoopDetector) -> None:
        """If the cluster polls or loops, go on to another: a new one while the chip has room, else the next."""
        execution, cluster = self._execution, resident.cluster
        launch = execution.launch
        room = self._residency.in_order and len(self.residents) < self._residency.held_by_chip
        can_admit = room and launch.next_cluster < launch.cluster_limit
        polling = cluster.polling_rounds >= cluster.patience
        if polling and self._sums_can_wait:  # Its `atom`s are no polls, and must keep the order of the blocks.
            polling, cluster.polling_rounds = False, 0
        takes_turns = not can_admit and len(self.residents) > 1
        if cluster.stop_after_round or (takes_turns and detector.worth_checking_after_turn()):
            detector.check()
        cluster.stop_after_round = False
        if detector.looping and land_pending_work(self._hooks)(execution, resident.address):
            detector.forget()
        if not (polling or detector.looping):
            return
        cluster.polling_rounds = 0
        if can_admit:
            self._admit()
        elif all(self._detectors[each].looping for each in self.residents):
            self._confirm_deadlock()
        cluster.patience = SHORT_PATIENCE if len(self.residents) > 1 else FIRST_PATIENCE
        self.residents.rotate(-1)

    def _confirm_deadlock(self) -> None:
        """Every cluster loops. That is final once they have all looped again with no change to global memory."""
        previous, self._global_fingerprint = self._global_fingerprint, deadlock.global_fingerprint(self._execution)
        may_be_released = self._execution.may_be_released
        if not (may_be_released and may_be_released(self._global_fingerprint)) and previous == self._global_fingerprint:
            launch = self._execution.launch
            crowded = self._residency.in_order and launch.next_cluster < launch.cluster_limit
            raise deadlock.report(self._execution, self.waits, self.residents, looping=True, crowded=crowded)
        for detector in self._detectors.values():
            detector.forget()
