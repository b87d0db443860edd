"""What a routine reads and writes. Each is looked for only when it is needed, as a kernel's pointers are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ptxemu.base import limits
from ptxemu.host.blas.handles import Blas
from ptxemu.host.core.buffers import Area, Rows
from ptxemu.host.core.call import Call
from ptxemu.host.core.memory import AddressSpace
from ptxemu.host.status import ApiError, Status, check_limit, require

Numbers = NDArray[Any]

BY_LETTER: dict[str, DTypeLike] = {
    "h": np.float16,
    "s": np.float32,
    "d": np.float64,
    "c": np.complex64,
    "z": np.complex128,
}
BY_NUMBER: dict[int, DTypeLike] = {
    0: np.float32,
    1: np.float64,
    2: np.float16,
    3: np.int8,
    4: np.complex64,
    5: np.complex128,
    10: np.int32,
    14: ml_dtypes.bfloat16,
}
"""By `cudaDataType`."""


def letter_type(call: Call, position: int = 0) -> np.dtype[Any]:
    """A routine's name says its type, as the S of `cublasSgemm` does."""
    return np.dtype(BY_LETTER[call.site.function.removeprefix("cublas")[position].lower()])


def real_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.empty(0, dtype).real.dtype


def widened(values: Numbers) -> Numbers:
    with np.errstate(invalid="ignore"):
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


@dataclass
class BlasArray:
    """A matrix that is stored by columns, which begin `step` elements apart. A vector is one row of such a matrix."""

    name: str
    memory: AddressSpace
    address: Callable[[], int]
    dtype: np.dtype[Any]
    rows: int = 1
    columns: int = 1
    step: int = 1
    is_the_hosts: bool = False

    @property
    def area(self) -> Area:
        """With a step of zero, all columns are one."""
        size, address = self.dtype.itemsize, self.address()
        extent = Rows(self.rows * size, self.columns if self.step else 1)
        try:
            area = self.memory.area(address, extent, abs(self.step) * size)
            require(area.buffer or self.is_the_hosts, f"{address:#x} is not memory that the GPU can reach")
        except ApiError as error:
            raise ApiError(Status.ILLEGAL_ADDRESS, f"`{self.name}` is out of bounds: {error.reason}") from None
        require(address % size == 0 or self.is_the_hosts, f"`{self.name}` is misaligned", Status.MISALIGNED_ADDRESS)
        return area

    def read(self) -> Numbers:
        """A copy. With a negative step, the columns run backwards from the last."""
        columns = np.array(self.area.read()[0]).view(self.dtype)[:: -1 if self.step < 0 else 1]
        return np.broadcast_to(columns.T, (self.rows, self.columns))

    def write(self, values: Any) -> None:
        values = np.broadcast_to(values, (self.rows, self.columns))
        if self.dtype.kind == "i":
            values = np.clip(values, np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        columns = values.T[:: -1 if self.step < 0 else 1] if self.step else values.T[-1:]
        self.area.write(np.ascontiguousarray(columns, self.dtype).view(np.uint8))


def vector(call: Call, name: str, address: int, dtype: np.dtype[Any], count: int, step: int) -> BlasArray:
    if not step:  # Then no allocation bounds the count.
        check_limit(count, limits.MAX_REPEATS, "elements in a vector whose step is 0", Status.NOT_SUPPORTED)
    return BlasArray(name, call.process.memory, lambda: address, dtype, 1, count, step)


def result(call: Call, handle: Blas, name: str, address: int, dtype: DTypeLike) -> BlasArray:
    """A number that the routine writes, where the handle's pointer mode says."""
    require(address, f"`{name}` is null")
    on_host = not handle.scalars_are_on_device
    return BlasArray(name, call.process.memory, lambda: address, np.dtype(dtype), is_the_hosts=on_host)


class Scalar:
    """A few numbers that the routine reads: from the host during the call, or else from the device in their turn."""

    def __init__(self, call: Call, handle: Blas, name: str, address: int, dtype: DTypeLike, count: int = 1) -> None:
        require(address, f"`{name}` is null")
        self.operands: list[BlasArray] = []
        if handle.scalars_are_on_device:
            self.operands.append(vector(call, name, address, np.dtype(dtype), count, 1))
        else:
            self._known = np.frombuffer(call.memory.read(address, count * np.dtype(dtype).itemsize), dtype)

    @property
    def values(self) -> Numbers:
        return widened(self.operands[0].read()[0] if self.operands else self._known)

    @property
    def value(self) -> Any:
        return self.values[0]
