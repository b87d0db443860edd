"""Texture and surface objects. Each has a slot of the device, which is what its handle names."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

from ptxemu.host.core.arrays import MipmappedArray, TexelArray
from ptxemu.host.core.buffers import ApiBuffer
from ptxemu.host.core.listeners import Listener
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import Process
from ptxemu.host.status import require
from ptxemu.jit import Host
from ptxemu.model.images import FIRST_HANDLE, Image
from ptxemu.runtime.allocations import Allocation


@dataclass(eq=False)
class ImageObject:
    kind: str
    record: Host[Image]
    buffers: Sequence[ApiBuffer]
    resource: bytes
    sampling: bytes = b""
    """Like `resource`, the struct that the program made it from."""


class ImageObjects(Listener):
    """A process's, by handle. An object stops working when its memory is freed, and an array ends with its buffer."""

    def __init__(self, process: Process) -> None:
        self._process, self._slots = process, process.memory.device.slots
        self._objects: dict[int, ImageObject] = {}
        process.listeners.append(self)

    def add(self, image: ImageObject) -> int:
        allocation = Allocation(f"a {image.kind}", 0, 0, False, image, image=ctypes.addressof(image.record))
        handle = FIRST_HANDLE + self._slots.add(allocation)
        self._objects[handle] = image
        return handle

    def find(self, kind: str, handle: int) -> ImageObject:
        require(self.has(kind, handle), f"{handle:#x} is no {kind} object that exists")
        return self._objects[handle]

    def has(self, kind: str, handle: int) -> bool:
        return handle in self._objects and self._objects[handle].kind == kind

    def remove(self, handle: int, fate: str) -> None:
        self._slots.remove(handle - FIRST_HANDLE, f"a {self._objects.pop(handle).kind} {fate}")

    def freed(self, buffer: ApiBuffer, site: CallSite) -> None:
        if not self._process.memory.is_reserved(buffer):
            for handle in [handle for handle, image in self._objects.items() if buffer in image.buffers]:
                self.remove(handle, f"whose memory `{site.function}` has freed")
        for kind in TexelArray, MipmappedArray:
            if isinstance(array := buffer.notes.pop(kind, None), TexelArray | MipmappedArray):
                self._process.handles.remove(array)
