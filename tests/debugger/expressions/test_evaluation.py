"""The debugger must work out an expression as the compiler does."""

import re

import numpy as np
import pytest

import ptxemu
from tests.extras import require, require_host_compiler

require("cuda")

EXPRESSIONS = """
t - 5; u - 5; (t - 9) / 4; (t - 9) % 4; t - 9 < u; (t - 9) >> 1; (u - 9) >> 1; ~t ^ 5 | 64 & t; -t * 2 + 1 << 2; !t;
t && 7 / t; t > 3 ? f : 1; f / 4; f * .5f + 1e-3; (int)(-f); (unsigned char)(t * 20); (char)(t * 20) + 'a';
0x80000000 > t;
-2147483648 < u; 017 + 0b11 + 2ul; (long)t << 40; float(t) / 3; static_cast<short>(t * 3000); big; small + small; flag;
sizeof(Node); sizeof(tile[0]); sizeof(T); min(t, 7); fabsf(3 - f); isnan(f / t); __half2float(h) * 2; (float)(h * h);
(float)pair.y; v.w; node.id; node.low; node.signs; node.bits; node.next->next->id; node.values[t % 3]; (*node.next).low;
x[t]; *(x + 3); x[t] == 2; &x[t] - x; ((const float4*)x)[1].z; reinterpret_cast<const unsigned*>(x)[t];
((const float(*)[4])x)[2][t & 3]; tile[t / 8][t % 8]; **tile; dynamic[31 - t]; counter; table[t & 1]; space::inner;
threadIdx.x + blockDim.x * gridDim.y; warpSize; (int)mode; mode == Mode::Far; color == GREEN; N * 2; ODD; alias; TILE;
GIVEN; FALLBACK; LIMIT; punned.bits; twice
"""
EXPRESSIONS = [each.strip() for each in EXPRESSIONS.split(";")]
SOURCE = """#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define TILE (4 + 4)
#define LOOSE 1 + 2
#ifndef FALLBACK
#define FALLBACK 3
#endif
#if 0
#define UNSEEN 3
#endif
constexpr int LIMIT = TILE * 3;
enum class Mode { Near, Far = 5 };
enum Color { RED, GREEN };
struct Base { int id; };
struct Node : Base { float low; int signs : 5; unsigned bits : 11; Node* next; short values[3]; };
__device__ int counter = 3;
__constant__ float table[2] = {1.5f, 2.5f};
namespace space { __device__ double inner = 0.1; }
__global__ void other(float* o) { __shared__ int tile[3]; tile[threadIdx.x] = 1; *o = tile[0]; }
template <int N, bool ODD, typename T>
__global__ void k(const T* x, double* out) {
    __shared__ T tile[N][TILE];
    extern __shared__ int dynamic[];
    int t = threadIdx.x;
    unsigned u = t;
    float f = t * 1.25f;
    long long big = -5000000000 * t;
    signed char small = 100 - t;
    volatile bool flag = t % 3;
    constexpr int twice = 2 * N;
    half h = f;
    __nv_bfloat162 pair = __floats2bfloat162_rn(1, f);
    float4 v = make_float4(1, 2, 3, f);
    Mode mode = t & 1 ? Mode::Far : Mode::Near;
    Color color = Color(t & 1);
    union { float number; unsigned bits; } punned = {f};
    __int128 wide = (__int128)-t << 70;
    Node node;
    node.id = t, node.low = -f, node.signs = t - 16, node.bits = 60 * t, node.next = &node;
    for (int i = 0; i < 3; i++) node.values[i] = i * t;
    int& alias = node.id;
    tile[t / 8][t % 8] = f + 1, dynamic[t] = t * t;
    __syncthreads();
    double results[] = {RESULTS};
    for (double each : results) *(out + t) = each, out += 32;
    if (wide == 1) *out = 0;
}
""".replace("RESULTS", ", ".join(f"(double)({each})" for each in EXPRESSIONS))
LINE = SOURCE[: SOURCE.index("double results")].count("\n") + 1


def stopped(text):
    module = ptxemu.assemble(text, name="k.cu", debug=True, defines={"GIVEN": 11})
    kernel, x = module.kernel("k<4, true, float>"), np.arange(32, dtype=np.float32)
    kernel(1, 32, [x, expected := np.zeros((len(EXPRESSIONS), 32))], shared_mem=128)
    debugger = ptxemu.Debugger(kernel, 1, 32, [x, np.zeros_like(expected)], shared_mem=128)
    debugger.break_at(LINE)
    debugger.resume()
    return debugger, expected


@pytest.fixture(scope="module")
def debugger():
    return stopped(SOURCE)[0]


@pytest.mark.parametrize("host_code", ["", "int main() { return cudaDeviceSynchronize(); }"], ids=["nvrtc", "nvcc"])
def test_expressions_have_the_values_that_the_kernel_computes(host_code):
    require_host_compiler()
    debugger, expected = stopped(SOURCE + host_code)
    found = {text: debugger.evaluate(text).astype(float).tolist() for text in EXPRESSIONS}
    assert found == dict(zip(EXPRESSIONS, expected.tolist(), strict=True))


def test_a_macro_is_worked_out_once():
    chain = "".join(f"#define M{number} (M{number + 1} + M{number + 1})\n" for number in range(40))
    assert stopped(f"{SOURCE}{chain}#define M40 1L\n")[0].evaluate("M0")[0] == 1 << 40


def test_arrays_and_structs_keep_their_shapes(debugger):
    assert debugger.evaluate("x[2]@3@2")[5].tolist() == [[2, 3, 4], [5, 6, 7]]
    assert debugger.evaluate("dynamic").shape == (32, 32) and debugger.evaluate("h").dtype == np.float16
    assert debugger.evaluate("node")["values"][7].tolist() == [0, 7, 14]
    assert debugger.evaluate("wide")[3] == -3 << 70
    assert debugger.locals()["v"]["w"][4] == 5


def test_what_is_undefined_is_masked(debugger):
    assert debugger.evaluate("7 / t").tolist()[:3] == [None, 7, 3]
    assert debugger.evaluate("x[t + 30]").tolist()[:3] == [30, 31, None]
    assert debugger.evaluate("1 << t + 30").tolist()[:3] == [1 << 30, -(1 << 31), None]
    assert debugger.evaluate("*(int*)0").mask.all()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("t = 3", "`==` compares"),
        ("t +", "ends too soon"),
        ("t ` 1", "goes wrong at `` 1`"),
        ("nodes", "did you mean `node`?"),
        ("node.lwo", "did you mean `low`?"),
        ("node + 1", "cannot be computed with"),
        ("t[1]", "not an array or a pointer"),
        ("f % 2", "needs an integer"),
        ("x * 2", "takes numbers"),
        ("x[f]", "needs an integer"),
        ("&1", "not in memory"),
        ("*(void*)x", "is not known"),
        ("x[0]@t", "the same in every lane"),
        ("x[0]@100000000", "too large"),
        ("expf(f)", "cannot call"),
        ("min(t)", "takes 2 arguments"),
        ("09", "not a number"),
        ("t, u", "several"),
        ("LOOSE * 2", "no brackets"),
        ("UNSEEN", "nothing named"),
        ("-" * 490 + "t", "too deeply"),
        ("__import__('os')", "not an expression"),
    ],
    ids=lambda each: each[:20],
)
def test_slips_are_explained(debugger, text, complaint):
    with pytest.raises(ptxemu.LaunchError, match=re.escape(complaint)):
        debugger.evaluate(text)
