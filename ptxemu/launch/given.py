"""What a launch is given: the bytes of its parameters, and the memory that those point to."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.jit import Host
from ptxemu.model.images import FIRST_HANDLE, Image
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.device import Device
from ptxemu.runtime.loans import Lender, followed_part
from ptxemu.runtime.pages import Bytes

_GRID_WORKSPACE_BYTES = 256


@dataclass
class Given:
    """It keeps its `allocations` alive. A caller whose memory is on the device already needs only a `window`."""

    device: Device
    window: Bytes = field(default_factory=lambda: np.zeros(0, np.uint8))
    allocations: dict[int, Allocation] = field(default_factory=dict)
    grid_workspace: int = 0
    arrays: Sequence[tuple[str, NDArray[Any]]] = ()
    """Those among the arguments, with their names. Of several with one name, the first is what the user means."""
    is_captured: bool = False
    """A launch with these arguments has been written to its folder, and going backwards must not do that again."""

    def lend(self, allocation: Allocation, lender: Lender) -> int:
        """Its address, which stays good after the launch for as long as the lender lives."""
        allocation.followed = followed_part(lender.owner)
        return self._lend(allocation, lender) << SLOT_BITS

    def lend_image(self, name: str, record: Host[Image], owner: object) -> int:
        """The handle of a texture or surface."""
        allocation = Allocation(name, 0, 0, writable=False, owner=(owner, record), image=ctypes.addressof(record))
        return FIRST_HANDLE + self._lend(allocation, Lender(owner), record)

    def add_grid_workspace(self) -> None:
        """A cooperative launch counts its blocks there."""
        if not self.grid_workspace:
            zeros = np.zeros(_GRID_WORKSPACE_BYTES, np.uint8)
            self.grid_workspace = self.lend(Allocation.of("the grid's workspace", zeros), Lender(zeros))

    def _lend(self, allocation: Allocation, lender: Lender, record: object = None) -> int:
        slot = self.device.loans.lend(allocation, lender, record=record, remark=" of an earlier launch")
        self.allocations[slot] = allocation
        return slot
