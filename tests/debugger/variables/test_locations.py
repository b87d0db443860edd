"""At each `SEE`, the debugger must give what a second build of the kernel, which records its variables there, gives."""

import re

import numpy as np
import pytest

import ptxemu
from tests.extras import require, require_host_compiler

require("cuda")

SOURCE = """
#ifdef RECORD
#define SEE(n, ...) { float seen[] = {__VA_ARGS__}; \\
    float* row = log + (threadIdx.x * 200 + count[threadIdx.x]++) * 8; \\
    row[7] = n; for (int z = 0; z < sizeof seen / 4; z++) row[z] = seen[z]; }
#else
#define SEE(n, ...) count[threadIdx.x]++;
#endif
#define F (float)
__device__ int count[32];
__device__ __forceinline__ int pick(int a, float* log) {
    if (a & 1) return a;
    for (int j = 0; j < a; j++) {
        SEE(1, F a, F j)
        if (j == 2) return j;
    }
    return 0;
}
__device__ __noinline__ int fall(int n, float* log) {
    int below = n - 1;
    int product = n > 1 ? n * fall(below, log) : 1;
    SEE(2, F n, F below, F product)
    return product;
}
__global__ void k(const float* x, int n, float* log, float* out) {
    int t = threadIdx.x;
    if (t == 30) return;
    float m = -1, sum = 0, previous = 0;
    x += t;
    for (int i = 0; i < n + t % 3; i++) {
        SEE(3, m, sum, previous, F i, *x)
        if (i == 2 + t % 2) continue;
        float old = m;
        if (t & 4) {
            m = x[i];
            SEE(4, m, old)
        } else {
            SEE(5, m, old)
            m = -x[i];
            float t = m * 2;
            SEE(6, m, t)
        }
        int q = pick(i + t, log);
        SEE(7, F q, F t, m)
        if (q > 27) break;
        previous = old;
        sum = sum * 2 + q;
    }
    SEE(8, m, sum, previous)
    int a = 1, b = t;
    do {
        int swapped = a;
        a = b;
        b = swapped;
        SEE(9, F a, F b, F swapped, F n)
    } while (--n > t % 4);
    switch (t % 4) {
    case 1: sum = a; break;
    case 2:
        SEE(10, sum, F a, F b)
        sum = b;
    }
    SEE(11, sum, F n)
    out[t] = m + sum + previous + fall(t % 3 + 1, log) + a + b + n;
}
"""
LINES = {
    number: found
    for number, line in enumerate(SOURCE.split("\n"), 1)
    if (found := re.search(r"SEE\((\d+), (.*)\)", line))
}


@pytest.mark.parametrize(("by_nvcc", "chip"), [(False, "h100"), (True, "h100"), (False, "b200")])
def test_variables_are_followed_through_branches_loops_and_calls(by_nvcc, chip):
    if by_nvcc:
        require_host_compiler()
    text = SOURCE + "int main() { return cudaDeviceSynchronize(); }" * by_nvcc
    log = np.zeros((32, 200, 8), np.float32)
    args = [np.arange(64, dtype=np.float32), 5, log, np.zeros(32, np.float32)]
    ptxemu.assemble(text, name="k.cu", defines={"RECORD": 1}).kernel()(1, 32, args)
    expected = [[row for row in rows.tolist() if row[7]] for rows in log]

    seen = [[] for _ in range(32)]
    with ptxemu.Debugger(ptxemu.assemble(text, name="k.cu", debug=True).kernel(), 1, 32, args, chip=chip) as debugger:
        for line in LINES:
            debugger.break_at(line)
        while (stop := debugger.resume()).reason == "breakpoint":
            number, names = LINES[stop.source.line].groups()
            columns = [debugger.evaluate(name.removeprefix("F ")) for name in names.split(", ")]
            for lane in stop.lanes:
                seen[lane].append([*(each.tolist()[lane] for each in columns), *[0] * (7 - len(columns)), int(number)])
    assert seen == expected and {row[7] for rows in seen for row in rows} == set(range(1, 12))


def test_a_variable_that_has_no_value_says_so():
    text = """__global__ void k(float* out) {
        int t = threadIdx.x, some;
        float last = 5;
        if (t < 4) some = t;
        for (int i = 0; i < 2; i++) {
            float fresh = t + i, pair[2] = {fresh, 1};
            if (t & 1) last = fresh;
            out[t] += pair[t & 1];
        }
        out[t] += some;
    }"""
    kernel = ptxemu.assemble(text, name="k.cu", debug=True).kernel()
    with ptxemu.Debugger(kernel, 1, 8, [np.zeros(8, np.float32)]) as debugger:
        debugger.break_at(6, condition="i == 1")
        debugger.break_at(10)
        debugger.resume()
        assert debugger.evaluate("some").tolist()[:8] == [0, 1, 2, 3, None, None, None, None]
        # Both still hold what the first round left in them.
        assert debugger.evaluate("fresh").mask.all() and debugger.evaluate("pair").mask.all()
        debugger.resume()
        # Nothing reads it, so the compiler has not kept it in one place.
        last = debugger.evaluate("last").tolist()
        assert all(last[t] in (None, t + 1 if t & 1 else 5) for t in range(8))
