"""Host memory as arrays of bytes."""

import ctypes
import mmap
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import LaunchError

Bytes = NDArray[np.uint8]

# Windows has no fork, and would count pages that are copied on writing twice against its limit.
_PRIVATE = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY


def host_address(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def host_bytes(address: int, size: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)


def zeroed_pages(size: int) -> Bytes:
    """Page-aligned zeros that cost nothing until they are touched, and that a forked child does not share."""
    try:
        return np.frombuffer(mmap.mmap(-1, max(size, 1), access=_PRIVATE), np.uint8)[:size]
    except (OSError, OverflowError) as error:
        raise LaunchError(f"this computer cannot spare {size} bytes for the launch", limit="host memory") from error
