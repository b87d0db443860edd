"""PTX that was compiled on Windows has a `long` of 32 bits, wherever it runs."""

import ctypes

import numpy as np
import pytest

import ptxemu
from ptxemu.base.data_model import as_on_linux
from ptxemu.base.source import Source
from tests import extras

FILES = {r"C:\\work\\k.cu": np.int32, r"\\\\server\\k.cu": np.int32, "/home/k.cu": np.int64, "k.cu": np.int64}
# It is `void k(long*)`, and prints "%ld" of what that points to.
PRINTING = """.version 8.0
.target sm_90
.address_size 64
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.global .b8 format[4] = {37, 108, 100, 0};
.entry _Z1kPl(.param .u64 values) {
    .reg .b64 %f, %v; .reg .b32 %n;
    ld.param.u64 %v, [values]; cvta.global.u64 %f, format; call (%n), vprintf, (%f, %v);
}
.file 1 "FILE"
"""


@pytest.mark.parametrize(("file", "long"), FILES.items())
def test_arrays_and_printf_go_by_where_it_was_compiled(file, long):
    kernel = ptxemu.assemble(PRINTING.replace("FILE", file)).kernel()
    assert kernel(1, 1, [np.array([np.iinfo(long).min, 7], long)]).stdout == str(np.iinfo(long).min)
    with pytest.raises(ptxemu.LaunchError, match="would misread"):
        kernel(1, 1, [np.zeros(2, np.int64 if long is np.int32 else np.int32)])


def test_only_a_lone_long_is_narrow():
    spelling = "long, unsigned long int*, ulong2, long long, unsigned long long, longlong2, long double, along"
    narrowed = "int, unsigned int*, uint2, long long, unsigned long long, longlong2, long double, along"
    assert as_on_linux(spelling, Source("k.ptx", '.file 1 "c:/k.cu"')) == narrowed


def test_cuda_has_the_long_of_this_computer():
    extras.require("cuda")
    text = """extern "C" __global__ void k(long* out, int64_t* wide, size_t* size) {
        *out = LONG_MAX, *wide = sizeof(ssize_t), *size = sizeof(long);
        printf("%ld %d", -5L, 7);
    }"""
    out, wide, size = (np.zeros(1, dtype) for dtype in (ctypes.c_long, np.int64, np.uint64))
    assert ptxemu.assemble(text, name="k.cu").kernel()(1, 1, [out, wide, size]).stdout == "-5 7"
    assert (out[0], wide[0], size[0]) == (np.iinfo(out.dtype).max, 8, out.itemsize)
