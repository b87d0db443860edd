"""Products of matrices: C = alpha op(A) op(B) + beta C, singly and in batches, and the same with vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ptxemu.base import limits
from ptxemu.host.arguments import Address, Int, Long
from ptxemu.host.blas.handles import Blas
from ptxemu.host.blas.operands import BY_NUMBER, BlasArray, Numbers, Scalar, letter_type, vector, widened
from ptxemu.host.blas.precision import Compute, precision_of
from ptxemu.host.blas.work import check_arguments, submit
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api
from ptxemu.host.status import Refusal, Status, check_limit

_PLAIN, _, _CONJUGATED = _OPERATIONS = range(3)
_ADDRESS = np.dtype(np.uint64)


class Stored(NamedTuple):
    """The matrices of a batch. Without a `stride`, `address` is that of a table of their addresses."""

    address: int
    dtype: np.dtype[Any]
    step: int
    stride: int | None = 0


@dataclass
class Gemm:
    """What the variants have in common."""

    call: Call
    handle: Blas
    op_a: int
    op_b: int
    m: int
    n: int
    k: int

    def submit(
        self, alpha: int, a: Stored, b: Stored, beta: int, c: Stored, count: int = 1, mode: int | None = None
    ) -> None:
        """`mode` is a `cublasComputeType_t`."""
        shape_a = (self.k, self.m) if self.op_a else (self.m, self.k)
        shape_b = (self.n, self.k) if self.op_b else (self.k, self.n)
        validity = {
            1: self.op_a in _OPERATIONS,
            2: self.op_b in _OPERATIONS,
            3: self.m >= 0,
            4: self.n >= 0,
            5: self.k >= 0,
            8: a.step >= max(1, shape_a[0]),
            10: b.step >= max(1, shape_b[0]),
            13: c.step >= max(1, self.m),
            14: count >= 0,
        }
        check_arguments(self.call, validity)
        precision = precision_of(self.handle, a.dtype, b.dtype, c.dtype, mode)
        check_limit(count, limits.MAX_BATCH, "products in a batch", Status.NOT_SUPPORTED)
        if not (self.m and self.n and count):
            return

        def product(left: BlasArray, right: BlasArray) -> Numbers:
            first, second = precision.rounded(left.read()), precision.rounded(right.read())
            return _applied(self.op_a, first) @ _applied(self.op_b, second)

        tables: list[BlasArray] = []
        batches = [
            self._batch(name, stored, shape, count, tables)
            for name, stored, shape in [("A", a, shape_a), ("B", b, shape_b), ("C", c, (self.m, self.n))]
        ]
        factors = [
            Scalar(self.call, self.handle, *each, precision.factor_type) for each in [("alpha", alpha), ("beta", beta)]
        ]
        _accumulate(self.call, self.handle, factors, product if self.k else None, batches, tables)

    def _batch(
        self, name: str, stored: Stored, shape: tuple[int, int], count: int, tables: list[BlasArray]
    ) -> list[BlasArray]:
        first = BlasArray(name, self.call.process.memory, lambda: stored.address, stored.dtype, *shape, stored.step)

        def locate(index: int) -> Callable[[], int]:
            if (stride := stored.stride) is not None:
                return lambda: stored.address + index * stride * stored.dtype.itemsize
            address = stored.address + index * _ADDRESS.itemsize
            entry = vector(self.call, f"the table of {name}", address, _ADDRESS, 1, 1)
            tables.append(entry)
            return lambda: int(entry.read()[0, 0])

        return [replace(first, address=locate(index)) for index in range(count)]


def _accumulate(
    call: Call,
    handle: Blas,
    factors: Sequence[Scalar],
    product: Callable[[BlasArray, BlasArray], Numbers] | None,
    batches: Sequence[Sequence[BlasArray]],
    tables: Sequence[BlasArray] = (),
) -> None:
    """What has a factor of zero is not read, so it may hold anything."""
    (alpha, beta), (lefts, rights, totals) = factors, batches

    def inputs() -> list[BlasArray | Scalar]:
        multiplied = [*lefts, *rights] if product and alpha.value else []
        return [alpha, beta, *tables, *multiplied, *(totals if beta.value else [])]

    def compute() -> None:
        for left, right, total in zip(lefts, rights, totals, strict=True):
            new = alpha.value * product(left, right) if product and alpha.value else 0
            total.write(new + beta.value * widened(total.read()) if beta.value else new)

    submit(call, handle, compute, inputs, totals)


def _applied(operation: int, matrix: Numbers) -> Numbers:
    matrix = widened(matrix).conj() if operation == _CONJUGATED else widened(matrix)
    return matrix if operation == _PLAIN else matrix.T


def _data_type(number: int) -> np.dtype[Any]:
    if number not in BY_NUMBER:
        raise Refusal(f"the type of data {number}")
    return np.dtype(BY_NUMBER[number])


# fmt: off
@api("cublasHgemm cublasSgemm_v2 cublasDgemm_v2 cublasCgemm_v2 cublasZgemm_v2")
def gemm(
    call: Call, handle: Blas, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: Address,
    a: Address, lda: Int, b: Address, ldb: Int, beta: Address, c: Address, ldc: Int,
) -> None:
    dtype = letter_type(call)
    Gemm(call, handle, op_a, op_b, m, n, k).submit(
        alpha, Stored(a, dtype, lda), Stored(b, dtype, ldb), beta, Stored(c, dtype, ldc)
    )


@api(" ".join(f"cublas{letter}gemmBatched" for letter in "HSDCZ"))
def gemm_batched(
    call: Call, handle: Blas, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: Address,
    a: Address, lda: Int, b: Address, ldb: Int, beta: Address, c: Address, ldc: Int, count: Int,
) -> None:
    dtype = letter_type(call)
    Gemm(call, handle, op_a, op_b, m, n, k).submit(
        alpha, Stored(a, dtype, lda, None), Stored(b, dtype, ldb, None), beta, Stored(c, dtype, ldc, None), count
    )


@api(" ".join(f"cublas{letter}gemmStridedBatched" for letter in "HSDCZ"))
def gemm_strided_batched(
    call: Call, handle: Blas, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: Address,
    a: Address, lda: Int, stride_a: Long, b: Address, ldb: Int, stride_b: Long,
    beta: Address, c: Address, ldc: Int, stride_c: Long, count: Int,
) -> None:
    dtype = letter_type(call)
    left, right = Stored(a, dtype, lda, stride_a), Stored(b, dtype, ldb, stride_b)
    Gemm(call, handle, op_a, op_b, m, n, k).submit(alpha, left, right, beta, Stored(c, dtype, ldc, stride_c), count)


@api("cublasSgemmEx")
def single_gemm_ex(
    call: Call, handle: Blas, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: Address,
    a: Address, type_a: Int, lda: Int, b: Address, type_b: Int, ldb: Int,
    beta: Address, c: Address, type_c: Int, ldc: Int,
) -> None:
    matrices = a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc
    gemm_ex(call, handle, op_a, op_b, m, n, k, alpha, *matrices, Compute.F32)


@api("cublasGemmEx")
def gemm_ex(
    call: Call, handle: Blas, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: Address,
    a: Address, type_a: Int, lda: Int, b: Address, type_b: Int, ldb: Int,
    beta: Address, c: Address, type_c: Int, ldc: Int, mode: Int,
) -> None:
    """The last parameter chooses among cuBLAS's kernels, which all compute this."""
    left, right = Stored(a, _data_type(type_a), lda), Stored(b, _data_type(type_b), ldb)
    total = Stored(c, _data_type(type_c), ldc)
    Gemm(call, handle, op_a, op_b, m, n, k).submit(alpha, left, right, beta, total, 1, mode)


@api("cublasGemmBatchedEx")
def gemm_batched_ex(
    call: Call, handle: Blas, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: Address,
    a: Address, type_a: Int, lda: Int, b: Address, type_b: Int, ldb: Int,
    beta: Address, c: Address, type_c: Int, ldc: Int, count: Int, mode: Int,
) -> None:
    left, right = Stored(a, _data_type(type_a), lda, None), Stored(b, _data_type(type_b), ldb, None)
    total = Stored(c, _data_type(type_c), ldc, None)
    Gemm(call, handle, op_a, op_b, m, n, k).submit(alpha, left, right, beta, total, count, mode)


@api("cublasGemmStridedBatchedEx")
def gemm_strided_batched_ex(
    call: Call, handle: Blas, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: Address,
    a: Address, type_a: Int, lda: Int, stride_a: Long, b: Address, type_b: Int, ldb: Int, stride_b: Long,
    beta: Address, c: Address, type_c: Int, ldc: Int, stride_c: Long, count: Int, mode: Int,
) -> None:
    left, right = Stored(a, _data_type(type_a), lda, stride_a), Stored(b, _data_type(type_b), ldb, stride_b)
    total = Stored(c, _data_type(type_c), ldc, stride_c)
    Gemm(call, handle, op_a, op_b, m, n, k).submit(alpha, left, right, beta, total, count, mode)


@api("cublasSgemv_v2 cublasDgemv_v2 cublasCgemv_v2 cublasZgemv_v2")
def gemv(
    call: Call, handle: Blas, operation: Int, m: Int, n: Int, alpha: Address,
    a: Address, lda: Int, x: Address, x_step: Int, beta: Address, y: Address, y_step: Int,
) -> None:
    validity = {1: operation in _OPERATIONS, 2: m >= 0, 3: n >= 0, 6: lda >= max(1, m), 8: x_step != 0, 11: y_step != 0}
    check_arguments(call, validity)
    if not (m and n):
        return
    dtype, (x_count, y_count) = letter_type(call), (m, n) if operation else (n, m)
    matrix = BlasArray("A", call.process.memory, lambda: a, dtype, m, n, lda)
    given, total = vector(call, "x", x, dtype, x_count, x_step), vector(call, "y", y, dtype, y_count, y_step)
    factors = Scalar(call, handle, "alpha", alpha, dtype), Scalar(call, handle, "beta", beta, dtype)

    def product(left: BlasArray, right: BlasArray) -> Numbers:
        return _applied(operation, left.read()) @ widened(right.read()[0])

    _accumulate(call, handle, factors, product, [[matrix], [given], [total]])
# fmt: on
