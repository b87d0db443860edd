"""The bounds of pinned and managed allocations that share a slot.

Native code checks an access only against its slot. So while there is such a crowd, each launch logs the bytes that it
touches, and those are checked when it has ended.
"""

import numpy as np

from ptxemu.base.byte_runs import ByteRuns
from ptxemu.base.errors import KernelFault
from ptxemu.engine.observer import Observer
from ptxemu.host.core.shared import SharedMemory
from ptxemu.model.program import Program
from ptxemu.observers.contacts import Contact, ContactLog
from ptxemu.runtime.locations import placed


class CrowdCheck:
    def __init__(self, memory: SharedMemory, observers: list[Observer]) -> None:
        """A launch can have only one log, and the sanitizer may have given it that."""
        self._memory = memory
        if logs := [each for each in observers if isinstance(each, ContactLog)]:
            self._log = logs[0]
        else:
            observers.append(log := ContactLog(is_dependent=False))
            self._log = log

    def fault(self, program: Program) -> KernelFault | None:
        for (slot, contact), runs in self._log.touched.items():
            if (crowd := self._memory.crowds.get(slot)) and (stray := _first_outside(crowd, runs)):
                address, pc = stray
                message = f"global {'store' if Contact.WRITES in contact else 'load'} out of bounds"
                return placed(
                    KernelFault("out-of-bounds", message, notes=[_whereabouts(crowd, address)]), program, [pc]
                )
        return None


def _first_outside(crowd: dict[int, int], runs: ByteRuns) -> tuple[int, int] | None:
    """The lowest address of the runs that is in no allocation, and the pc that touched it."""
    starts, sizes = np.fromiter(crowd, np.int64), np.fromiter(crowd.values(), np.int64)
    before = starts.searchsorted(runs.starts, "right") - 1
    ends = np.where(before >= 0, starts[before] + sizes[before], 0)
    if not (strays := np.flatnonzero(runs.stops > ends)).size:
        return None
    first = strays[0]
    return int(max(runs.starts[first], ends[first])), int(runs.labels[first]) - 1


def _whereabouts(crowd: dict[int, int], address: int) -> str:
    start = min(crowd, key=lambda each: max(each - address, address - each - crowd[each]))
    nearest = f"offset {address - start} of the nearest that is not freed ({crowd[start]} bytes)"
    return f"{address:#x} is in no allocation of pinned or managed memory: it is {nearest}"
