import numpy as np
import pytest

import ptxemu
from ptxemu.testing.coverage import Coverage
from tests import extras
from tests.commands import write

PTX = """.version 8.0 .target sm_80 .address_size 64
.func helper() { ret; }
.entry k() { .reg .u32 %t; .reg .pred %low, %never;
    mov.u32 %t, %tid.x; setp.lt.u32 %low, %t, 5; setp.gt.u32 %never, %t, 99;
    @%never call helper;
    @%low add.u32 %t, %t, 1;
    @!%never bra end;
    @%low trap;
    // a comment
    trap;
end: ret; }
.entry unused() { ret; }
"""


def measured():
    coverage, kernel = Coverage(), ptxemu.load(write("k.ptx", PTX)).kernel("k")
    with coverage.measuring():
        kernel(1, 64)
    kernel(1, 64)
    return coverage


def test_the_table(scratch):
    assert measured().table().splitlines() == [
        "File   Lines  Run  Cover  Never run    Guard never true",
        "k.ptx      9    5    55%  2, 8-10, 12  5",
    ]


def test_lcov_counts_warps_and_adds_up(scratch):
    total = Coverage()
    total.merge(measured().rows() * 2)
    branches = "5,13,0,0 5,13,1,4 6,11,0,2 6,11,1,4 7,14,0,4 7,14,1,0 8,11,0,- 8,11,1,-"
    assert total.lcov().split() == [
        "SF:k.ptx",
        *(f"BRDA:{each}" for each in branches.split()),
        *["BRF:8", "BRH:4"],
        *(f"DA:{each}" for each in ["2,0", "4,4", "5,4", "6,4", "7,4", "8,0", "10,0", "11,4", "12,0"]),
        *["LF:9", "LH:5", "end_of_record"],
    ]


CUDA = """#include "put.cuh"
__global__ void k(int* out, int n) {
    if (n > 100)
        put(out + 1, n);
    for (int i = 0; i < n; i++)
        put(out, i);
}
__global__ void unused(int* out) { *out = 1; }
"""
HEADER = """__device__ __forceinline__ void put(int* p, int v) {
    atomicAdd(p, v);
}
"""


@pytest.mark.parametrize("debug", [False, True])
def test_cuda_is_covered_by_its_own_lines(scratch, debug):
    extras.require("cuda")
    write("put.cuh", HEADER)
    coverage, kernel = Coverage(), ptxemu.load(write("k.cu", CUDA), debug=debug).kernel("k")
    with coverage.measuring():
        kernel(1, 64, [np.zeros(2, np.int32), 3])
    rows = [row.split() for row in coverage.table().splitlines()[1:]]
    assert [(row[0], row[4:]) for row in rows] == [("k.cu", ["4,", "8"]), ("put.cuh", [])]
    own, header = (set(each.split()) for each in coverage.lcov().split("end_of_record")[:2])
    assert {"SF:k.cu", "DA:3,2", "DA:4,0", "DA:6,6", "DA:8,0"} <= own
    assert {"SF:put.cuh", "DA:2,6"} <= header
