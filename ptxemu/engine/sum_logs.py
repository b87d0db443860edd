"""Gives the host threads of a launch the logs of `machine/memory/ordered_sums.py`."""

from collections import deque

from ptxemu.machine.memory.ordered_sums import end_last_batch
from ptxemu.model.state import SUM_LOG_LENGTH, LoggedSum, SumLog
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import Bytes, host_address, zeroed_pages
from ptxemu.runtime.residents import Resident

# Touching fresh pages takes longer than filling them does.
_spare_pages: deque[Bytes] = deque(maxlen=32)


class SumLogs:
    """`leader` has run alone so far, and so has the turn."""

    def __init__(self, execution: Execution, leader: Resident) -> None:
        self._execution, self._end_last_batch = execution, end_last_batch()
        self._pages: list[Bytes] = []
        execution.launch.sums_made_below = 0
        self.open(leader, stop=leader.cluster.batch_end)

    def open(self, resident: Resident, stop: int = 0) -> None:
        try:
            pages = _spare_pages.pop()
        except IndexError:
            pages = zeroed_pages((1 + SUM_LOG_LENGTH) * LoggedSum.SIZE)
        self._pages.append(pages)
        log = SumLog.host(address := host_address(pages))
        log.first, log.stop, log.count, log.slots, log.entries = 0, stop, 0, 0, address + LoggedSum.SIZE
        resident.cluster.sum_log = address

    def finish(self, resident: Resident) -> None:
        self._end_last_batch(self._execution, resident.address)

    def release(self) -> None:
        _spare_pages.extend(self._pages)
