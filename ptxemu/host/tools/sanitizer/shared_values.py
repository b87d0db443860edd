"""Pinned and managed memory start uninitialised too.

The host writes it unseen, so whatever still holds the pattern when a kernel starts counts as unwritten. That would be
wrong for a kernel that waits for the host to write something. While any runs that could, nothing is followed.
"""

import numpy as np

from ptxemu.host.core.buffers import ApiBuffer, MemoryKind
from ptxemu.host.core.memory import AddressSpace
from ptxemu.host.core.streams import Operation
from ptxemu.model.conduct import Act
from ptxemu.model.program import Program
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.unwritten import FollowedBytes


class SharedValues:
    def __init__(self, memory: AddressSpace) -> None:
        self._memory = memory
        self._followed: dict[ApiBuffer, tuple[Allocation, FollowedBytes]] = {}
        self._listening: set[Operation] = set()

    def allocated(self, buffer: ApiBuffer) -> None:
        slot = buffer.address >> SLOT_BITS
        has_own_slot = buffer.kind in (MemoryKind.PINNED, MemoryKind.MANAGED) and slot not in self._memory.shared.crowds
        if has_own_slot and (allocation := self._memory.device.slots.find(slot)):
            self._followed[buffer] = allocation, FollowedBytes.over(buffer.contents, np.dtype(np.uint8))
            self._follow(buffer)

    def freed(self, buffer: ApiBuffer) -> None:
        self._followed.pop(buffer, None)

    def launching(self, operation: Operation, program: Program) -> None:
        if program.derived(_could_hear_from_host):
            self._listening.add(operation)
            self._follow(*self._followed)

    def ended(self, operation: Operation) -> None:
        if operation in self._listening:
            self._listening.remove(operation)
            self._follow(*self._followed)

    def _follow(self, *buffers: ApiBuffer) -> None:
        for allocation, followed in map(self._followed.__getitem__, buffers):
            allocation.followed = None if self._listening else followed


def _could_hear_from_host(program: Program) -> bool:
    forms = (each.form for each in program.instructions)
    return any(Act.STRONG in form.acts or (Act.UPDATES in form.acts and form.outputs) or form.fence for form in forms)
