"""Gets the PTX out of what nvcc embeds in a program. ptxemu cannot run machine code."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ptxemu.base import limits
from ptxemu.host.link.memory import ClientMemory
from ptxemu.host.status import ApiError, Refusal, Status, check_limit, require
from ptxemu.model.chips import Chip

FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
WRAPPER_MAGIC = struct.pack("<I", 0x466243B1)

_WRAPPER = struct.Struct("<4sIQQ")
_HEADER = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _LTO_IR = 1, 8
_LINKED = 2
_DEFINES_A_LAUNCH = re.compile(rb"\n\.(visible|weak) +\.func[^\n]* __cudaCDP2LaunchDeviceV2\(")
_LZ4, _ZSTD, _ONE_ARCHITECTURE, _ONE_FAMILY = 0x2000, 0x8000, 0x10_0000, 0x20_0000


class FatbinEntry(NamedTuple):
    """A module as it was compiled for one architecture."""

    kind: int
    architecture: int
    flags: int
    payload: bytes
    plain_size: int

    @property
    def is_ptx(self) -> bool:
        return self.kind == _PTX

    @property
    def is_lto_ir(self) -> bool:
        return self.kind == _LTO_IR

    def runs_on(self, chip: Chip) -> bool:
        if self.flags & _ONE_ARCHITECTURE:
            return self.architecture == chip.architecture
        if self.flags & _ONE_FAMILY and self.architecture // 10 != chip.architecture // 10:
            return False
        return self.architecture <= chip.architecture

    def unpacked(self) -> bytes:
        if not self.flags & (_LZ4 | _ZSTD):
            return self.payload
        import cramjam

        check_limit(self.plain_size, limits.MAX_UNPACKED_BYTES, "bytes in a fatbin's entry", Status.INVALID_IMAGE)
        try:
            if self.flags & _LZ4:
                return bytes(cramjam.lz4.decompress_block(self.payload, output_len=self.plain_size))
            plain = bytearray(self.plain_size)
            return bytes(plain[: cramjam.zstd.decompress_into(self.payload, plain)])
        except cramjam.DecompressionError as error:
            raise ApiError(Status.INVALID_IMAGE, f"a fatbin is damaged: {error}") from None


def read_wrapped(memory: ClientMemory, address: int) -> list[bytes]:
    """The fatbin that a wrapper points to. After a device link, which leaves no PTX, those of the units instead."""
    magic, version, fatbin, units = _WRAPPER.unpack(memory.read(address, _WRAPPER.size))
    require(magic == WRAPPER_MAGIC, "this is no wrapper of a fatbin", Status.INVALID_IMAGE)
    if version != _LINKED:
        return [read_fatbin(memory, fatbin)]
    fatbins: list[bytes] = []
    while unit := memory.word(units + 8 * len(fatbins)):
        check_limit(len(fatbins) + 1, limits.MAX_LINKED_FILES, "files in a link", Status.INVALID_IMAGE)
        fatbins.append(read_fatbin(memory, unit))
    return fatbins


def read_fatbin(memory: ClientMemory, address: int) -> bytes:
    magic, header_size, size = _HEADER.unpack(memory.read(address, _HEADER.size))
    require(magic == FATBIN_MAGIC, "this is no fatbin", Status.INVALID_IMAGE)
    return memory.read(address, header_size + size)


def split(section: bytes) -> Iterator[bytes]:
    """An object that was linked from several has their fatbins in a row."""
    at = 0
    while (at := section.find(FATBIN_MAGIC, at)) >= 0:
        require(at + _HEADER.size <= len(section), "a fatbin is cut short", Status.INVALID_IMAGE)
        _, header_size, size = _HEADER.unpack_from(section, at)
        require(header_size >= _HEADER.size, "a fatbin is damaged", Status.INVALID_IMAGE)
        yield section[at : (at := at + header_size + size)]


def entries(fatbin: bytes) -> Iterator[FatbinEntry]:
    require(len(fatbin) >= _HEADER.size, "a fatbin is cut short", Status.INVALID_IMAGE)
    _, at, size = _HEADER.unpack_from(fatbin)
    end, count = at + size, 0
    while at < end:
        check_limit(count := count + 1, limits.MAX_FATBIN_ENTRIES, "entries in a fatbin", Status.INVALID_IMAGE)
        require(at + _ENTRY.size <= len(fatbin), "a fatbin is cut short", Status.INVALID_IMAGE)
        kind, header_size, size, packed_size, architecture, flags, plain_size = _ENTRY.unpack_from(fatbin, at)
        require(header_size >= _ENTRY.size, "a fatbin is damaged", Status.INVALID_IMAGE)
        at += header_size
        yield FatbinEntry(kind, architecture, flags, fatbin[at : at + (packed_size or size)], plain_size)
        at += size


def is_device_runtime(fatbin: bytes) -> bool:
    """Whether it is libcudadevrt, which a device link adds. ptxemu has its own functions in place of those."""
    first = next((entry for entry in entries(fatbin) if entry.is_ptx), None)
    return bool(first and _DEFINES_A_LAUNCH.search(first.unpacked()))


def ptx_in(fatbin: bytes, chip: Chip) -> bytes:
    """The newest that the chip can run."""
    offered = [entry for entry in entries(fatbin) if entry.is_ptx]
    if usable := [entry for entry in offered if entry.runs_on(chip)]:
        best = max(usable, key=lambda entry: (entry.architecture, bool(entry.flags & _ONE_ARCHITECTURE)))
        return best.unpacked().partition(b"\0")[0]
    hint = f"build it with `-arch=sm_{chip.architecture}`" + (", or choose another `--chip`" if offered else "")
    targets = ", ".join(f"sm_{entry.architecture}" for entry in offered)
    what = f"a module with PTX only for {targets} on the {chip.name}" if offered else "a module that holds no PTX"
    raise Refusal(what, hint=hint, status=Status.NO_BINARY_FOR_GPU)
