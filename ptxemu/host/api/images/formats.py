"""The format of a texel, as the runtime and the driver each describe it."""

import ctypes

import numpy as np

from ptxemu.host.arguments import Int, Out
from ptxemu.host.core.arrays import TexelFormat
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api
from ptxemu.host.status import Refusal, Status, require

_KINDS = "iuf"
_NO_KIND = 3
_DRIVER_FORMATS = {0x1: "u1", 0x2: "u2", 0x3: "u4", 0x8: "i1", 0x9: "i2", 0xA: "i4", 0x10: "f2", 0x20: "f4"}
_FIRST_SPECIAL_FORMAT = 0x50
_SPECIAL = "a compressed, packed or planar format of texel"


class Channels(ctypes.Structure):
    """A `cudaChannelFormatDesc`."""

    _fields_ = (("bits", ctypes.c_int * 4), ("kind", ctypes.c_int))

    @classmethod
    def of(cls, format: TexelFormat) -> "Channels":
        return cls((8 * format.dtype.itemsize,) * format.channels, _KINDS.index(format.dtype.kind))

    @property
    def format(self) -> TexelFormat:
        if self.kind > _NO_KIND:
            raise Refusal(_SPECIAL)
        first, count = self.bits[0], sum(map(bool, self.bits))
        name = f"{_KINDS[self.kind]}{first / 8:g}" if 0 <= self.kind < _NO_KIND else ""
        is_valid = name in _DRIVER_FORMATS.values() and count != 3 and self.bits[:count] == [first] * count
        require(is_valid, "a texel has 1, 2 or 4 equal channels", Status.INVALID_CHANNEL_DESCRIPTOR)
        return TexelFormat(np.dtype(name), count)


class DriverChannels(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("count", ctypes.c_uint))

    @classmethod
    def of(cls, format: TexelFormat) -> "DriverChannels":
        return cls(next(code for code, name in _DRIVER_FORMATS.items() if format.dtype == name), format.channels)

    @property
    def format(self) -> TexelFormat:
        if self.code >= _FIRST_SPECIAL_FORMAT:
            raise Refusal(_SPECIAL)
        require(self.code in _DRIVER_FORMATS and self.count in (1, 2, 4), "there is no such format")
        return TexelFormat(np.dtype(_DRIVER_FORMATS[self.code]), self.count)


@api("cudaCreateChannelDesc")
def describe_channels(call: Call, result: Out[Channels], bits: tuple[Int, Int, Int, Int], kind: Int) -> int:
    """C returns a struct this large through a hidden first parameter."""
    result.set(Channels(bits, kind))
    return result.address
