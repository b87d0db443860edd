"""`.cu` files, through the library and the command line."""

import importlib.metadata
import pickle

import numpy as np
import pytest

import ptxemu
from ptxemu.launch.cuda import nvrtc
from ptxemu.launch.module import source_of
from tests import extras
from tests.commands import PROGRAMS, command, start_python, write
from tests.systems import needs_any_header_name

extras.require("cuda")
pytestmark = pytest.mark.usefixtures("scratch")

FILL = """// ptxemu: --block 4 --arg value=7 --arg out=s32:4 --expect out=7
__global__ void fill(int* out, int value) {
    out[threadIdx.x] = value;
}
"""


def load(text):
    return ptxemu.load(write("k.cu", text))


def result_of(kernel, dtype=np.int32, **options):
    kernel(1, 1, [out := np.zeros(1, dtype)], **options)
    return out[0]


def test_the_example():
    assert "ok: `c`, `row_sums` as expected" in command(f"run {PROGRAMS / 'wmma_gemm.cu'} --sanitize").stderr
    # Sums of small integers are exact in any order.
    a, b = (np.random.default_rng(0).integers(-9, 9, shape).astype(np.float16) for shape in ((96, 160), (160, 64)))
    c, sums, expected = np.zeros((96, 64), np.float32), np.zeros(96, np.float32), a.astype(float) @ b.astype(float)
    ptxemu.load(PROGRAMS / "wmma_gemm.cu").kernel()((2, 3), 128, [64, 160, a, b, c, sums])
    assert (c == expected).all()
    assert (sums == expected.sum(1)).all()


def test_a_pipeline_and_the_c_headers():
    module = load("""
        #include <assert.h>
        #include <cfloat>
        #include <cstdint>
        #include <math.h>
        #include <stdio.h>
        #include <stdint.h>
        #include <cuda.h>
        #include <cuda_runtime.h>
        #include <cuda/pipeline>
        static_assert(sizeof(CUtensorMap) == 128);
        __global__ void reverse(const uint32_t* in, std::uint32_t* out) {
            __shared__ uint32_t staged[32];
            auto pipe = cuda::make_pipeline();
            pipe.producer_acquire();
            cuda::memcpy_async(staged + threadIdx.x, in + threadIdx.x, cuda::aligned_size_t<4>(4), pipe);
            pipe.producer_commit();
            pipe.consumer_wait();
            __syncthreads();
            out[threadIdx.x] = staged[31 - threadIdx.x];
            if (threadIdx.x == 0) printf("%g %g %g\\n", FLT_MAX, -INFINITY, std::sqrt(1.0f * in[4]));
        }""")
    values, out = np.arange(32, dtype=np.uint32), np.zeros(32, np.uint32)
    assert module.kernel()(1, 32, [values, out], sanitize=True).stdout == "3.40282e+38 -inf 2\n"
    assert (out == values[::-1]).all()


def test_the_compiler_is_the_wheels():
    assert f"V{importlib.metadata.version('nvidia-cuda-nvrtc')}" in source_of(load(FILL)).text


def test_the_commands_take_it():
    write("k.cu", FILL)
    assert "[7 7 7 7]" in command("run k.cu").stdout
    assert "fill(out: int*, value: int)" in command("check k.cu").stdout
    assert "st.global" in command("disasm k.cu").stdout
    assert "Breakpoint 1" in command("debug k.cu", input="break fill\nquit\n").stdout
    for flags in "--trace -", "--profile":
        assert "k.cu:3: out[threadIdx.x] = value;" in command(f"run k.cu {flags}").stdout
    report = command("run k.cu --arg out=s32:3", status=1).stderr
    assert report.startswith("k.cu:3:5: fault[out-of-bounds]")
    assert "of `out`" in report


def test_it_is_collected_as_a_test():
    write("test_fill.cu", FILL)
    write("test_host.cu", "int main() {}")
    assert "1 passed, 0 failed" in command("test").stdout
    # The plugin is named, since ptxemu may not be installed.
    process = start_python("-m", "pytest", "-p", "pytest_ptxemu", environment={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "1 passed in" in process.communicate()[0]


@needs_any_header_name
def test_a_header_with_an_unusual_name():
    write("mon dossier/é.cuh", FILL)
    kernel = load('#include "mon dossier/é.cuh"').kernel()
    with pytest.raises(ptxemu.KernelFault, match=r"(?s)^mon dossier/é\.cuh:3:5: .*3 \|     out\[threadIdx"):
        kernel(1, 4, [np.zeros(3, np.int32), 7])


@pytest.mark.parametrize("flags", ["--save out=k.cu", "--trace k.cu", "--report k.cu"])
def test_the_file_is_never_overwritten(flags):
    path = write("k.cu", FILL)
    command(f"run k.cu {flags}", status=2)
    assert path.read_text() == FILL


def test_a_race_shows_both_lines():
    kernel = load("""__global__ void k(int* out) {
        __shared__ int word;
        if (threadIdx.x == 0) word = *out;
        if (threadIdx.x == 32) out[1] = word;
    }""").kernel()
    with pytest.raises(ptxemu.KernelFault, match=r"(?s)^k\.cu:4:.*on k\.cu:3:\n +if \(threadIdx\.x == 0\)"):
        kernel(1, 64, [np.zeros(2, np.int32)], sanitize=True)


def test_errors_are_the_compilers():
    write("k.cu", "__global__ void k() {\n  missing = 1;\n}")
    assert 'k.cu(2): error: identifier "missing" is undefined' in command("run k.cu", status=3).stderr
    assert "never referenced" in load("__global__ void k() { int unused; }").warnings[0]


def test_names():
    module = load("""
        __global__ void one(int* out) { *out = 1; }
        __global__ void one(float* result) { *result = 2; }
        extern "C" __global__ void plain(int* out) { *out = 3; }
        namespace { __global__ void hidden(int* out) { *out = 4; } }
        namespace ns {
            template <class T, unsigned N> __global__ void put(T* where) { *where = N; }
            template __global__ void put<int, 5>(int*);
        }""")
    assert sorted(module.kernels) == ["hidden", "ns::put<int, 5u>", "one(float*)", "one(int*)", "plain"]
    spellings = {"one(int *)": 1, "_Z3onePi": 1, "plain": 3, "hidden": 4, "put": 5, "ns::put<int,5>": 5}
    assert {name: result_of(module.kernel(name)) for name in spellings} == spellings
    assert module.kernel("one(float*)").parameters[0].name == "result"
    made = pickle.loads(pickle.dumps(module.kernel("ns::put<double, 6>")))
    assert (made.parameters[0].name, result_of(made, np.float64)) == ("where", 6)
    with pytest.raises(ptxemu.LaunchError, match=r"(?s)could be 2 kernels.*one\(float\*\)"):
        module.kernel("one")
    with pytest.raises(ptxemu.LaunchError, match="did you mean `plain`"):
        module.kernel("plane")
    with pytest.raises(ptxemu.LaunchError, match=r"(?s)no kernel `ns::put<nothing, 1>`.*nothing"):
        module.kernel("ns::put<nothing, 1>")


def test_each_chip_has_its_own_code_and_the_same_variables():
    module = load("""
        __constant__ int step;
        __device__ int total = 5;
        __global__ void k(int* out) { *out = __CUDA_ARCH__; total += step; }""")
    for step, (chip, architecture) in enumerate([("a100", 800), ("h100", 900), ("b200", 1000), ("a100", 800)], 1):
        module.variable("step", np.int32)[0] = step
        assert result_of(module.kernel(), chip=chip) == architecture
    assert module.variable("total", np.int32)[0] == 5 + 1 + 2 + 3 + 4
    assert "[890]" in command("run k.cu --block 1 --arg out=s32:1 --chip ada").stdout
    with pytest.raises(ptxemu.LaunchError, match="cannot compile for sm_70"):
        result_of(module.kernel(), chip="v100")


@pytest.mark.parametrize(("include", "compilations"), [('"lib/outer.cuh"', 2), ("NAME", 3)])
def test_the_cache_follows_headers(monkeypatch, scratch, include, compilations):
    calls, compile = [], nvrtc.compile_ptx
    monkeypatch.setenv("PTXEMU_CACHE_DIR", str(scratch / "cache"))
    monkeypatch.setattr(nvrtc, "compile_ptx", lambda *arguments: calls.append(1) or compile(*arguments))
    write("lib/outer.cuh", '#include "inner.cuh"\n')
    text = f'#define NAME "lib/outer.cuh"\n#include {include}\n__global__ void k(int* out) {{ *out = VALUE; }}'
    for value in 1, 1, 2:
        write("lib/inner.cuh", f"#define VALUE {value}\n")
        assert result_of(load(text).kernel()) == value
    assert len(calls) == compilations


def test_files_are_linked_as_relocatable_code(scratch):
    caller = """extern __device__ int table[]; extern __device__ int bias; __device__ int twice(int);
    static __device__ int own = 1;
    __global__ void k(int* out) { *out = twice(table[1]) + bias + own++; }"""
    callee = """__device__ int table[2] = {0, 100}, bias = 20; static __device__ int own = 2;
    __device__ int twice(int x) { return own++ * x; }
    template <int N> __global__ void fill(int* out) { *out = N + bias; }"""
    module, out = ptxemu.link([write("a.cu", caller), write("b.cu", callee)]), np.zeros(1, np.int32)
    module.kernel("k")(1, 1, [out], chip="a100")
    assert out[0] == 221 and module.warnings == []
    module.variable("bias", np.int32)[0] = 30
    module.kernel("fill<3>")(1, 1, [out])
    assert out[0] == 33
    assert "warning" not in command("run a.cu --link b.cu --block 1 --arg out=s32:1 --expect out=s32:1:221").stderr


def test_variables_go_by_their_names():
    text = """namespace ns { __device__ int table[2]; } static __device__ int total;
    __global__ void k() { __shared__ volatile int cell; cell = ns::table[1]; total += cell; }"""
    write("k.cu", text)
    command("run k.cu --block 1 --var ns::table=s32:2:7 --expect total=s32:1:7")
    assert "(cell: 4)" in command("check k.cu").stdout


def test_the_code_after_a_nul_byte_is_not_dropped_in_silence():
    with pytest.raises(ptxemu.AssemblyError, match="NUL byte") as raised:
        load(FILL + "// \0\n__global__ void other() {}\n")
    assert (raised.value.line, raised.value.column) == (5, 4)
