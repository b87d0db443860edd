"""Gives a seeded launch the memory that it needs for stale loads."""

from ptxemu.engine.observer import Observer
from ptxemu.machine.memory.staleness import Staleness
from ptxemu.model.conduct import Act
from ptxemu.model.program import Program
from ptxemu.model.recent_writes import RecentWrites
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import host_address, zeroed_pages


class StaleLoads(Observer):
    """It is part of the machine, and the only observer that changes a result."""

    hooks = Staleness

    def start(self, execution: Execution) -> int:
        self._memory = zeroed_pages(RecentWrites.SIZE)
        return host_address(self._memory)


def has_strong_loads(program: Program) -> bool:
    return any((Act.LOADS | Act.STRONG) in each.form.acts for each in program.instructions)
