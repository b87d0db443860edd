"""One host thread's share of a launch. It keeps one cluster resident, and more only when they wait for each other."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from ptxemu.machine.control import lifecycle, scheduler
from ptxemu.machine.control.scheduler import Stop
from ptxemu.machine.host import deadlock
from ptxemu.machine.host.deadlock import LoopDetector
from ptxemu.machine.host.residents import Resident

if TYPE_CHECKING:
    from ptxemu.machine.host.execution import Execution


class Worker:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._run = scheduler.run_clusters(execution.observer_types)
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
                stop = self._run(self._execution, resident.address)
            finally:
                self.steps += cluster.steps - before
            if stop == Stop.FINISHED:
                self.residents.popleft()
            elif stop == Stop.WAITING:
                self._let_others_run(resident, detector)
            elif stop == Stop.STUCK:
                if not scheduler.land_pending_work()(self._execution, resident.address):
                    raise deadlock.report(self._execution, [resident], looping=False)
            elif self.steps >= goal:
                return True
            else:
                cluster.stop_after_round = detector.worth_checking()
        return False

    def _admit(self) -> None:
        self.residents.append(resident := self._execution.new_resident())
        self._detectors[resident] = LoopDetector(self._execution, resident)

    def _let_others_run(self, resident: Resident, detector: LoopDetector) -> None:
        """If the cluster polls or loops, go on to another: a new one while the chip has room, else the next."""
        execution, cluster = self._execution, resident.cluster
        launch = execution.launch
        room = execution.in_order and len(self.residents) < execution.resident_limit
        can_admit = room and launch.next_cluster < launch.cluster_limit
        polling = cluster.polling_rounds >= cluster.patience
        if cluster.stop_after_round or (not can_admit and len(self.residents) > 1 and detector.worth_checking()):
            detector.check()
        cluster.stop_after_round = False
        if detector.looping and scheduler.land_pending_work()(execution, resident.address):
            detector.forget()
        if not (polling or detector.looping):
            return
        cluster.polling_rounds = 0
        if can_admit:
            self._admit()
        elif all(self._detectors[each].looping for each in self.residents):
            self._confirm_deadlock()
        cluster.patience = scheduler.SHORT_PATIENCE if len(self.residents) > 1 else lifecycle.FIRST_PATIENCE
        self.residents.rotate(-1)

    def _confirm_deadlock(self) -> None:
        """Every cluster loops. That is final once they have all looped again with no change to global memory."""
        previous, self._global_fingerprint = self._global_fingerprint, deadlock.global_fingerprint(self._execution)
        if previous == self._global_fingerprint:
            raise deadlock.report(self._execution, self.residents, looping=True)
        for detector in self._detectors.values():
            detector.forget()
