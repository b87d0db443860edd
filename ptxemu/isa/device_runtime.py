"""CUDA's runtime as kernels call it: launches from the device, with their streams, and the steering of graphs."""

from __future__ import annotations

from ptxemu.isa.declaration import instruction
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.memory import access
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.spaces import Address, Space


@instruction("<extern cudaGraphSetConditional>", "handle:u64, value:u32", acts=Act.ACCESSES)
def set_conditional(warp: Warp, handle: Lanes, value: Lanes) -> None:
    """The handle is the address of the word that the graph's conditional node reads."""
    access.store(warp, Address(Space.GLOBAL, handle), [value])
