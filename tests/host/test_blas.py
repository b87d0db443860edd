"""Expected values are worked out here in plain Python, or by hand."""

import ctypes
import re
import struct
import subprocess

import pytest

from ptxemu.host.declaration import declared_names
from ptxemu.launch.cuda.wheels import OWN_HEADERS, root_of
from tests import extras
from tests.host.client import Blas, Library, fetch, host, put, runtime
from tests.host.running import run, under_exec

INVALID, UNREACHABLE, FAILED, UNSUPPORTED = 7, 11, 13, 15


@under_exec
def test_products_with_every_operation_and_padding():
    blas, m, n, k, step = Blas(), 2, 3, 4, 5
    a, b, c = ([complex(i * seed % 7 - 3, i % 3) for i in range(20)] for seed in (2, 3, 5))

    def element(matrix, operation, row, column):
        value = matrix[row * step + column] if operation else matrix[column * step + row]
        return value.conjugate() if operation == 2 else value

    def parts(values):
        return [part for value in values for part in (value.real, value.imag)]

    for op_a in range(3):
        for op_b in range(3):
            expected, total = list(c), put("d", *parts(c))
            for i in range(m):
                for j in range(n):
                    products = (element(a, op_a, i, x) * element(b, op_b, x, j) for x in range(k))
                    expected[j * step + i] = 2j * sum(products) - c[j * step + i]
            factors = put("d", *parts(a)), step, put("d", *parts(b)), step
            blas.Zgemm_v2(op_a, op_b, m, n, k, host("d", 0, 2), *factors, host("d", -1, 0), total, step)
            assert fetch("d", total, 40) == parts(expected)


@under_exec
def test_batches_and_types():
    blas, one, zero = Blas(), host("f", 1), host("f", 0)
    a, b, c = put("e", 1, 2, 3, 4), put("e", 10, 100), put("f", 0, 0, 0)
    # B is shared, and the results run backwards.
    blas.GemmStridedBatchedEx(0, 0, 1, 1, 2, one, a, 2, 1, 2, b, 2, 2, 0, zero, c + 8, 0, 1, -2, 2, 68, -1)
    assert fetch("f", c, 3) == [430, 0, 210]
    halves = put("e", 1, 1)
    tables = put("Q", a + 4, a), 1, put("Q", b, b + 2), 1
    blas.HgemmBatched(0, 0, 1, 1, 1, host("e", 2), *tables, host("e", 1), put("Q", halves, halves + 2), 1, 2)
    assert fetch("e", halves, 2) == [61, 201]
    blas.SgemmEx(0, 0, 1, 1, 2, one, a, 2, 1, b, 2, 2, zero, halves, 2, 1)
    assert fetch("e", halves, 1) == [210]
    small, total = put("b", -128, 127, 1, 2), put("i", 5)
    blas.GemmEx(1, 0, 1, 1, 4, host("i", 2), small, 3, 4, small, 3, 4, host("i", 1), total, 10, 1, 72, -1)
    assert fetch("i", total, 1) == [2 * (128**2 + 127**2 + 5) + 5]
    assert blas.status("GemmEx", 0, 0, 1, 1, 1, one, a, 2, 1, b, 0, 1, zero, c, 0, 1, 68, -1) == UNSUPPORTED


@under_exec
def test_inputs_are_rounded_where_the_math_mode_allows_it():
    blas, a, c = Blas(), put("f", 1 + 2**-12, 1), put("f", 0)
    for mode, expected in (0, 1 + 2**-12), (1, 1), (2, 1 + 2**-12), (3, 1), (3 + 16, 1):
        blas.SetMathMode(mode)
        blas.Sgemm_v2(0, 0, 1, 1, 1, host("f", 1), a, 1, a + 4, 1, host("f", 0), c, 1)
        assert fetch("f", c, 1) == [expected]


@under_exec
def test_a_factor_of_zero_leaves_its_matrix_unread():
    blas, nans, two = Blas(), put("f", float("nan"), float("nan")), put("f", 2)
    blas.Sgemm_v2(0, 0, 1, 1, 1, host("f", 0), nans, 1, 0, 1, host("f", 3), two, 1)
    blas.Sgemv_v2(0, 1, 1, host("f", 1), two, 1, two, 1, host("f", 0), nans, 1)
    assert fetch("f", two, 1) + fetch("f", nans, 1) == [6, 36]


@under_exec
def test_vectors():
    blas, x, y, out = Blas(), put("d", 3, -4, 12, -12), put("d", 1, 2, 3, 4), host("d", 0, 0)
    for name, arguments, expected in [
        ("Dnrm2_v2", (3, x, 1), 13),
        ("Dasum_v2", (2, x, 3), 15),
        ("Dzasum_v2", (2, x, 1), 31),
        ("Ddot_v2", (2, x, -2, y, 1), 18),
        ("Ddot_v2", (0, x, 1, y, 1), 0),
        ("Zdotu_v2", (1, x, 1, y, 1), 11),
        ("Zdotc_v2", (1, x, 1, y, 1), -5),
    ]:
        getattr(blas, name)(*arguments, out)
        assert struct.unpack_from("d", out) == (expected,), name
    for name, expected in ("Idamax_v2", 3), ("Idamin_v2", 1):
        getattr(blas, name)(4, x, 1, out)
        assert struct.unpack_from("i", out) == (expected,)
    for name, arguments, expected in [
        ("Daxpy_v2", (2, host("d", 10), x, 0, y, 2), [31, 2, 33, 4]),
        ("Dcopy_v2", (3, x, 1, y, -1), [12, -4, 3, 4]),
        ("Zdscal_v2", (1, host("d", 0.5), y, 1), [6, -2, 3, 4]),
        ("Zscal_v2", (1, host("d", 0, 1), y, 1), [2, 6, 3, 4]),
        ("Dswap_v2", (2, y, 1, y + 16, 1), [3, 4, 2, 6]),
        ("Drot_v2", (2, y, 2, y + 8, 2, host("d", 0), host("d", 1)), [4, -3, 6, -2]),
        ("Drotm_v2", (1, y, 1, y + 8, 1, host("d", 0, 9, 2, 3, 9)), [-5, 5, 6, -2]),
        ("Dgemv_v2", (1, 2, 2, host("d", 1), x, 2, x, 1, host("d", 1), y, -3), [79, 5, 6, 23]),
    ]:
        getattr(blas, name)(*arguments)
        assert fetch("d", y, 4) == expected, name
    blas.Drotg_v2(*(numbers := [host("d", value) for value in (4, 3, 0, 0)]))
    assert [struct.unpack_from("d", each)[0] for each in numbers] == [5, 0.6, 0.8, 0.6]


@under_exec
def test_it_runs_in_its_streams_order_and_reads_device_scalars_then():
    blas, stream = Blas(), runtime.get("cudaStreamCreateWithFlags", 1)
    x, factor = put("f", 3, 4), put("f", 0)
    blas.SetStream_v2(stream)
    blas.SetPointerMode_v2(1)
    blas.Snrm2_v2(2, x, 1, factor)
    blas.Sscal_v2(2, factor, x, 1)
    runtime.cudaStreamSynchronize(stream)
    assert fetch("f", x, 2) == [15, 20]


@under_exec
def test_copies_and_handles():
    library, there, back = Library("libcublas.so.12"), put("i", *[0] * 6), host("i", 0, 0, 0)
    library.cublasSetMatrix(2, 2, 4, host("i", 1, 2, 3, 4), 2, there, 3)
    library.cublasGetVector(3, 4, there, 2, back, 1)
    assert (fetch("i", there, 6), struct.unpack_from("3i", back)) == ([1, 2, 0, 3, 4, 0], (1, 0, 4))
    assert library.status("cublasSetVector", 1, 4, there, 1, back, 1) == UNREACHABLE
    assert library.status("cublasGetVector", 1, 4, back, 1, there, 1) == UNREACHABLE
    light = Library("libcublasLt.so.13")
    light.cublasLtDestroy(handle := light.get("cublasLtCreate"))
    assert light.status("cublasLtDestroy", handle) == library.status("cublasSetStream_v2", 0, 0) == 1
    assert library.status("cublasGetStatusName", 7, returns=ctypes.c_char_p) == b"CUBLAS_STATUS_INVALID_VALUE"


def test_mistakes_are_named(capfd):
    def program():
        blas, one, x = Blas(), host("f", 1), put("f", 1, 2)
        assert blas.status("Sgemm_v2", 0, 0, 2, 1, 1, one, x, 1, x, 1, one, x, 2) == INVALID
        assert blas.status("Strsm_v2") == UNSUPPORTED
        assert blas.status("Sasum_v2", 3, x, 1, one) == FAILED

    status, told = run(program)
    assert capfd.readouterr().out == " ** On entry to SGEMM  parameter number 8 had an illegal value\n"
    assert status == 1 and "cannot run `cublasStrsm`" in told
    assert "fault[out-of-bounds]: in `cublasSasum`, `x` is out of bounds: it runs 4 bytes past the end" in told


def test_the_headers_declare_what_is_implemented():
    extras.require_host_compiler()
    folders = [f"-I{each}" for each in (OWN_HEADERS, root_of("nvidia-cuda-runtime") / "include")]
    text = subprocess.run(["g++", "-E", "-xc++", *folders, "-"], input=b"#include <cublasLt.h>", capture_output=True)
    if b"cublas_api.h" in text.stdout:
        pytest.skip("NVIDIA's own headers are installed")
    declared = set(re.findall(r"\b(cublas(?!\w+_t\b)\w+) ?\(", text.stdout.decode()))
    assert declared == {name.removesuffix("_v2") for name in declared_names() if name.startswith("cublas")}
