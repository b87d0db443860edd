"""Filling memory with one value."""

from ptxemu.host.arguments import Address, Size, UChar, UInt
from ptxemu.host.core import transfers
from ptxemu.host.core.buffers import Area, Rows
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Stream
from ptxemu.host.declaration import api
from ptxemu.host.parameters import Extent, PitchedPointer
from ptxemu.host.status import ApiError, Status, require


def _declare(element_bytes: int, flat: str, flat_async: str, pitched: str, pitched_async: str) -> None:
    """The same four functions exist for each size of element. They count in elements, but for the pitch."""

    def fill_rows(call: Call, address: int, pitch: int, value: int, width: int, height: int, to: Stream | None) -> None:
        rows = Rows(width * element_bytes, height)
        require(height <= 1 or rows.width <= pitch, "the rows are wider than their pitch")
        element = value.to_bytes(4, "little")[:element_bytes]
        transfers.fill(call, call.process.memory.area(address, rows, pitch), element, to)

    @api(flat)
    def fill(call: Call, address: Address, value: UInt, count: Size) -> None:
        fill_rows(call, address, 0, value, count, 1, None)

    @api(flat_async)
    def fill_async(call: Call, address: Address, value: UInt, count: Size, stream: Stream) -> None:
        fill_rows(call, address, 0, value, count, 1, stream)

    @api(pitched)
    def fill_2d(call: Call, address: Address, pitch: Size, value: UInt, width: Size, height: Size) -> None:
        fill_rows(call, address, pitch, value, width, height, None)

    @api(pitched_async)
    def fill_2d_async(
        call: Call, address: Address, pitch: Size, value: UInt, width: Size, height: Size, stream: Stream
    ) -> None:
        fill_rows(call, address, pitch, value, width, height, stream)


_declare(1, "cudaMemset", "cudaMemsetAsync", "cudaMemset2D", "cudaMemset2DAsync")
_declare(1, "cuMemsetD8_v2", "cuMemsetD8Async", "cuMemsetD2D8_v2", "cuMemsetD2D8Async")
_declare(2, "cuMemsetD16_v2", "cuMemsetD16Async", "cuMemsetD2D16_v2", "cuMemsetD2D16Async")
_declare(4, "cuMemsetD32_v2", "cuMemsetD32Async", "cuMemsetD2D32_v2", "cuMemsetD2D32Async")


@api("cudaMemset3D")
def fill_3d(call: Call, target: PitchedPointer, value: UChar, extent: Extent) -> None:
    transfers.fill(call, _box(call, target, extent), bytes([value]), None)


@api("cudaMemset3DAsync")
def fill_3d_async(call: Call, target: PitchedPointer, value: UChar, extent: Extent, stream: Stream) -> None:
    transfers.fill(call, _box(call, target, extent), bytes([value]), stream)


def _box(call: Call, target: PitchedPointer, extent: Extent) -> Area:
    try:
        return target.area(call, extent.rows)
    except ApiError as error:  # Only copies have a code for a bad pitch.
        raise ApiError(Status.INVALID_VALUE, error.reason) from None
