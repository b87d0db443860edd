"""Pages for a program's allocations. Those of device memory cost nothing until they are touched."""

import ctypes
import functools
import mmap
import os
import re
import threading
import weakref
from pathlib import Path

import numpy as np

from ptxemu.host.status import ApiError, Status, require
from ptxemu.jit import round_up
from ptxemu.model.unwritten import UNWRITTEN_BYTES
from ptxemu.runtime.pages import Bytes, host_address
from ptxemu.runtime.unwritten import GRAIN, FollowedBytes, Unwritten

READ_AND_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
MAP_FAILED = (1 << 64) - 1
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_MFD_CLOEXEC = 1
_LAZY_FROM_BYTES = 1 << 18
_TILE_BYTES = 16 << 20

# Python's own `mmap` keeps a descriptor open for each mapping, and cannot choose an address.
_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.mmap.restype = ctypes.c_size_t
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def memory_file() -> int:
    """The descriptor of a new, empty file in RAM. The Pythons of conda and uv have no `os.memfd_create`."""
    descriptor: int = _libc.memfd_create(b"ptxemu", _MFD_CLOEXEC)
    require(descriptor >= 0, "the computer has no file descriptor or memory left", Status.OUT_OF_MEMORY)
    return descriptor


def shared_pages(descriptor: int, size: int) -> Bytes:
    return _owning(_map(0, size, mmap.MAP_SHARED, descriptor), size)


def discard(pages: Bytes) -> None:
    """Give back shared pages that start at a page, with the rest of the last."""
    _libc.madvise(host_address(pages), pages.size, mmap.MADV_REMOVE)


def available_bytes() -> int:
    """What this computer can still give, from its memory and its swap."""
    kibibytes = re.findall(r"(?:MemAvailable|SwapFree): +(\d+)", Path("/proc/meminfo").read_text("ascii"))
    return sum(map(int, kibibytes)) << 10


def unwritten_pages(size: int) -> FollowedBytes:
    """Memory that holds the pattern. If it is large, that is one tile, mapped again and again and copied on writing."""
    if (padded := round_up(size, GRAIN)) < _LAZY_FROM_BYTES:
        return FollowedBytes.of(size)
    pages = repeated_pages(padded, UNWRITTEN_BYTES).view(FollowedBytes)
    pages.unwritten = Unwritten(pages.size)
    return pages


def repeated_pages(size: int, pattern: bytes) -> Bytes:
    if size < _LAZY_FROM_BYTES:
        return np.tile(np.frombuffer(pattern, np.uint8), size // len(pattern))
    private = mmap.MAP_PRIVATE | _MAP_NORESERVE
    pages = _owning(_map(0, size, private | mmap.MAP_ANONYMOUS, -1), size)
    _cover(pages, pattern)
    return pages


def renew(pages: FollowedBytes) -> None:
    """Make what `unwritten_pages` gave unwritten again."""
    if pages.size < _LAZY_FROM_BYTES:
        pages.renew()
    else:
        _cover(pages, UNWRITTEN_BYTES)
        pages.unwritten = Unwritten(pages.size)


def _cover(pages: Bytes, pattern: bytes) -> None:
    size, flags = pages.size, mmap.MAP_PRIVATE | _MAP_NORESERVE | _MAP_FIXED
    tile = _tile_of(pattern).of_at_least(min(size, _TILE_BYTES))
    for offset in range(0, size, _TILE_BYTES):
        _map(host_address(pages) + offset, min(size - offset, _TILE_BYTES), flags, tile)


class _Tile:
    """A file in memory that holds a pattern, as far as it has been needed."""

    def __init__(self, pattern: bytes) -> None:
        self._pattern = pattern
        self._lock, self._descriptor, self._size = threading.Lock(), memory_file(), 0

    def of_at_least(self, size: int) -> int:
        with self._lock:
            if self._size < size:
                part = self._pattern * (_LAZY_FROM_BYTES // len(self._pattern))
                while self._size < size:
                    self._size += os.write(self._descriptor, part)
            return self._descriptor


_tile_of = functools.cache(_Tile)


def _map(address: int, size: int, flags: int, descriptor: int) -> int:
    mapped: int = _libc.mmap(address, size, READ_AND_WRITE, flags, descriptor, 0)
    if mapped == MAP_FAILED:
        raise ApiError(Status.OUT_OF_MEMORY, f"this computer cannot map {size} more bytes")
    return mapped


def _owning(address: int, size: int) -> Bytes:
    """The pages are unmapped when the last view of this array is gone."""
    pages = (ctypes.c_uint8 * (1 << size.bit_length())).from_address(address)  # ctypes keeps a type for each length.
    weakref.finalize(pages, _libc.munmap, address, size).atexit = False
    return np.frombuffer(memoryview(pages), np.uint8, size)
