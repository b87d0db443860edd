"""Types of parameter that many functions share."""

import ctypes

from ptxemu.host.arguments import finder
from ptxemu.host.core.buffers import Area, Rows
from ptxemu.host.core.call import Call
from ptxemu.host.core.modules import DeviceFunction, Registry
from ptxemu.host.core.streams import Stream
from ptxemu.host.status import ApiError, Status, require
from ptxemu.model.state import Shape

_CONTEXT_FLAGS, _SCHEDULING = 0xFF, 0b111


class Dim3(ctypes.Structure):
    _fields_ = (("x", ctypes.c_uint), ("y", ctypes.c_uint), ("z", ctypes.c_uint))

    @property
    def shape(self) -> Shape:
        return self.x, self.y, self.z


class Extent(ctypes.Structure):
    _fields_ = (("width", ctypes.c_size_t), ("height", ctypes.c_size_t), ("depth", ctypes.c_size_t))

    @property
    def rows(self) -> Rows:
        """If its width is in bytes, as it is unless an array is involved."""
        return Rows(self.width, self.height, self.depth)


class PitchedPointer(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_size_t),
        ("pitch", ctypes.c_size_t),
        ("width", ctypes.c_size_t),
        ("height", ctypes.c_size_t),
    )

    def area(self, call: Call, rows: Rows, x: int = 0, y: int = 0, z: int = 0) -> Area:
        """The rows that start at byte `x` of row `y` of slice `z`."""
        if rows.height * rows.depth > 1:
            fits = rows.width <= self.pitch and (rows.depth == 1 or rows.height <= self.height)
            require(fits, "the rows or slices are larger than their pitch", Status.INVALID_PITCH)
            require(x + rows.width <= self.pitch, "the rows run past their pitch")
            require(y + rows.height <= (self.height or y + rows.height), "the slices run past their height")
        start = self.address + x + self.pitch * (y + self.height * z)
        return call.process.memory.area(start, rows, self.pitch, self.pitch * self.height)


@finder(Stream)
def _find_stream(call: Call, number: int) -> Stream:
    return call.stream(number)


@finder(DeviceFunction)
def find_function(call: Call, number: int) -> DeviceFunction:
    """The runtime also knows a kernel by the address of the host function that nvcc makes for it."""
    try:
        return call.process.part(Registry).functions.get(number) or call.process.handles.find(DeviceFunction, number)
    except ApiError:
        status = Status.INVALID_HANDLE if number or call.is_driver else Status.INVALID_FUNCTION
        raise ApiError(status, f"{number:#x} is no kernel") from None


def check_device(ordinal: int) -> None:
    require(ordinal == 0, f"there is no device {ordinal}", Status.INVALID_DEVICE)


def check_flags(flags: int, known: int) -> None:
    require(not flags & ~known, f"the flags {flags & ~known:#x} mean nothing")


def check_context_flags(flags: int) -> None:
    check_flags(flags, _CONTEXT_FLAGS)
    require((flags & _SCHEDULING).bit_count() <= 1, "there is more than one way to schedule")
