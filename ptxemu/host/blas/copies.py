"""The copies that cuBLAS offers. A vector is a matrix of one row."""

from ptxemu.host.arguments import Address, Int
from ptxemu.host.blas_status import MAPPING_ERROR
from ptxemu.host.core.buffers import Rows
from ptxemu.host.core.call import Call
from ptxemu.host.core.streams import Stream
from ptxemu.host.core.transfers import Direction, checked_copy
from ptxemu.host.declaration import api
from ptxemu.host.status import BadRange, require


# fmt: off
@api("cublasSetMatrixAsync cublasGetMatrixAsync")
def copy_matrix_async(
    call: Call, rows: Int, columns: Int, size: Int,
    source: Address, source_step: Int, target: Address, target_step: Int, stream: Address,
) -> None:
    _copy(call, rows, columns, size, (source, source_step), (target, target_step), call.stream(stream))


@api("cublasSetMatrix cublasGetMatrix")
def copy_matrix(
    call: Call, rows: Int, columns: Int, size: Int, source: Address, source_step: Int, target: Address, target_step: Int
) -> None:
    _copy(call, rows, columns, size, (source, source_step), (target, target_step), None)


@api("cublasSetVectorAsync cublasGetVectorAsync")
def copy_vector_async(
    call: Call, count: Int, size: Int,
    source: Address, source_step: Int, target: Address, target_step: Int, stream: Address,
) -> None:
    copy_matrix_async(call, 1, count, size, source, source_step, target, target_step, stream)
# fmt: on


@api("cublasSetVector cublasGetVector")
def copy_vector(
    call: Call, count: Int, size: Int, source: Address, source_step: Int, target: Address, target_step: Int
) -> None:
    copy_matrix(call, 1, count, size, source, source_step, target, target_step)


def _copy(
    call: Call,
    rows: int,
    columns: int,
    size: int,
    source: tuple[int, int],
    target: tuple[int, int],
    stream: Stream | None,
) -> None:
    """Each side is an address, and the elements from one column to the next."""
    require(min(rows, columns) >= 0 and size > 0, "a size is not valid")
    require(min(source[1], target[1]) >= max(rows, 1), "the columns overlap")
    to, of = (call.process.memory.area(at, Rows(rows * size, columns), step * size) for at, step in (target, source))
    is_upload = call.site.function.startswith("cublasSet")
    try:
        checked_copy(call, to, of, Direction.HOST_TO_DEVICE if is_upload else Direction.DEVICE_TO_HOST, stream)
    except BadRange as error:
        error.status = MAPPING_ERROR
        raise
