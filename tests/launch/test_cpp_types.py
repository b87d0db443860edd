import shlex

import ml_dtypes
import numpy as np
import pytest

import ptxemu
from ptxemu.launch.module import source_of
from tests import extras
from tests.commands import command, write

pytestmark = pytest.mark.usefixtures("scratch")
HEADERS = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"


def mangled(types):
    return ptxemu.assemble(f".version 9.0 .target sm_90 .address_size 64 .entry _Z1k{types}(.param .u64 p) {{ ret; }}")


def accepts(kernel, *arguments):
    try:
        kernel(1, 1, list(arguments))
    except ptxemu.LaunchError as error:
        assert "would misread" in error.message and error.parameter == kernel.parameters[0].name
        return False
    return True


@pytest.mark.parametrize(
    ("types", "right", "wrong"),
    [
        ("Pf", ["f4", "u1", "i1", "c8", "V4", "f4,i4"], ["f8", "i4", "f2", "?", "c16", ml_dtypes.float8_e5m2]),
        ("PKd", ["f8", "c16"], ["f4", "i8"]),
        ("PVj", ["i4", "u4"], ["i8", "f4", "u2"]),
        ("Px", ["i8", "u8"], ["i4", "f8"]),
        ("Pb", ["?", "u1"], ["i4"]),
        ("PK6__half", ["f2", "u1"], ["f4", "u2", ml_dtypes.bfloat16]),
        ("P13__nv_bfloat16", [ml_dtypes.bfloat16, "V2"], ["f2", "f4"]),
        ("P13__nv_fp8_e4m3", [ml_dtypes.float8_e4m3fn, "u1"], [ml_dtypes.float8_e5m2, "f4"]),
        ("PA4_f", ["f4"], ["f8"]),
        ("RKf", ["f4"], ["f8"]),
        ("PPf", ["u8"], ["f4"]),
        *((types, ["f8", "i2"], []) for types in ("Pv", "PKc", "Ph", "Pa", "P6float4", "P7__half2", "P3BoxIfE", "m")),
    ],
)
def test_what_a_pointer_takes(types, right, wrong):
    kernel = mangled(types).kernel("k")
    assert [dtype for dtype in right + wrong if accepts(kernel, np.zeros(4, dtype))] == right


def test_views_and_tables_are_checked_too():
    doubles = np.zeros(8)
    assert not accepts(mangled("Pf").kernel(), ptxemu.Pointer(doubles[::2]))
    assert accepts(mangled("Pf").kernel(), doubles.view(np.float32))
    assert not accepts(mangled("PPf").kernel(), [doubles])
    assert accepts(mangled("PPd").kernel(), [doubles, None])


def test_a_files_bits_can_be_passed_as_bytes():
    write("k.ptx", source_of(mangled("Pf")).text)
    np.save("x.npy", np.ones((2, 3)))
    assert "float64" in command("run k.ptx --block 1 --arg x=x.npy", status=2).stderr
    assert "x = u8:48" in command("run k.ptx --block 1 --arg x=u8:x.npy --print x").stdout


def test_tensors():
    extras.require("triton")
    import torch

    halves, brains = mangled("P6__half").kernel(), mangled("P13__nv_bfloat16").kernel()
    tensors = [torch.zeros(4, dtype=dtype) for dtype in (torch.float16, torch.bfloat16, torch.float32)]
    assert [accepts(halves, each) for each in tensors] == [True, False, False]
    assert [accepts(brains, each) for each in tensors] == [False, True, False]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("typedef half real; __global__ void k(const real* __restrict__ p) {}", "k"),
        ('#define REAL half\nusing In = const REAL*; extern "C" __global__ void k(In p) {}', "k"),
        ('extern "C" __global__ void k(const half* /* in */ __restrict__ p) {}', "k"),
        ('#define float half\nextern "C" __global__ void k(const float* p) {}', "k"),
        ('namespace a { enum {}; namespace c::d { using R = half; extern "C" __global__ void k(const R* p) {} }}', "k"),
        ("template <class T> __global__ void k(const T* p) {}", "k<half>"),
        ("struct A { using in = half; }; template <class T> __global__ void k(const typename T::in* p) {}", "k<A>"),
        ('using R = half; extern "C" __global__ void k(const R* p) {}\nint main() {}', "k"),
    ],
)
def test_the_type_is_the_compilers(text, name):
    extras.require_host_compiler() if "main" in text else extras.require("cuda")
    kernel = ptxemu.load(write("k.cu", HEADERS + text)).kernel(name)
    assert kernel.parameters[0].cpp_type == "const half*"
    assert [accepts(kernel, np.zeros(1, dtype)) for dtype in ("f2", "f4")] == [True, False]


def test_a_number_becomes_a_half():
    extras.require("cuda")
    text = "__global__ void k(float* out, half a, __nv_bfloat16 b) { out[0] = a; out[1] = b; }"
    kernel, out = ptxemu.load(write("k.cu", HEADERS + text)).kernel(), np.zeros(2, np.float32)
    kernel(1, 1, [out, 0.1, np.float16(3)])
    assert out.tolist() == [np.float16(0.1), 3]
    with pytest.raises(ptxemu.LaunchError, match="100000 does not fit in a `half`"):
        kernel(1, 1, [out, 100000, 0])


def test_the_suggested_launch_has_the_types_and_runs():
    extras.require("cuda")
    pointers = "const half* a, __nv_bfloat16* b, double* c, uint4* d, void* e, bool* f, int** g"
    write("k.cu", f"{HEADERS}enum E {{}}; __global__ void k({pointers}, size_t n, half h, bool on, E mode) {{}}")
    words = shlex.split(command("run k.cu", status=2).stderr.partition("ptxemu run")[2])
    values = [word.removesuffix(":zeros").removesuffix(":1024") for word in words if "=" in word]
    assert " ".join(values) == "a=f16 b=bf16 c=f64 d=u32 e=u8:4096 f=bool g=table:s32 n=32 h=1.0 on=1 mode=0"
    command(f"run {shlex.join(words)}")
    refusal = command(f"run {shlex.join(words).replace('a=f16', 'a=f32')}", status=2).stderr
    assert "parameter `a`: it is a `const half*`, which would misread an array of float32" in refusal
