"""Faults, warnings, profiles and traces of CUDA C++ speak of its lines."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import ptxemu
from ptxemu.launch.module import source_of
from tests import extras
from tests.commands import command, write
from tests.kernels import fault_of

extras.require("cuda")
pytestmark = pytest.mark.usefixtures("scratch")

CALLS = """\
// ptxemu: --block 32 --arg a=f32:1024 --arg b=f32:1024
__device__ __forceinline__ void put(float* p) {
    asm volatile("st.global.f32 [%0], 1.0;" :: "l"(p));
}
__device__ __noinline__ void far(float* p) {
    put(p + threadIdx.x);
}
__global__ void k(float* a, float* b) {
    for (int i = 0; i < 4; i++) put(a + i * 32 + threadIdx.x);
    put(a + threadIdx.x * 32);
    far(a);
    far(b);
}
"""
RACES = """\
__device__ __noinline__ float get(volatile float* p) { return *p; }
__global__ void k(float* out) {
    __shared__ float rows[4][64], cells[64];
    int t = threadIdx.x;
    for (int i = 0; i < 4; i++) rows[i][t] = t;
    for (int i = 0; i < 4; i++) out[t] += rows[i][63 - t];
    cells[t] = t;
    out[t] += get(&cells[63 - t]);
}
"""


def load(text, **options):
    return ptxemu.load(write("k.cu", text), **options)


def floats(*sizes):
    return [np.zeros(size, np.float32) for size in sizes]


@pytest.mark.parametrize("debug", [False, True])
def test_a_fault_leads_with_the_line_and_its_calls(debug):
    module = load(CALLS, debug=debug)
    fault = pickle.loads(pickle.dumps(fault_of(module.kernel(), 1, (8, 4), floats(1024, 4))))
    assert str(fault).splitlines()[:6] == [
        "k.cu:3:5: fault[out-of-bounds]: 4-byte global store out of bounds",
        "  |",
        '3 |     asm volatile("st.global.f32 [%0], 1.0;" :: "l"(p));',
        "  |     ^",
        "  = called from k.cu:6: put(p + threadIdx.x);",
        "  = called from k.cu:12: far(b);",
    ]
    assert "lane 4 is threadIdx (4, 0, 0)" in fault.notes[2]
    assert [(each.line, each.function) for each in fault.source.chain] == [(3, "put"), (6, "far"), (12, "k")]
    assert "st.global.f32" in source_of(module).line(fault.line)


def test_ptx_from_nvcc_leads_with_its_own_line():
    module = ptxemu.load(write("k.ptx", source_of(load(CALLS)).text))
    fault = fault_of(module.kernel("k"), 1, 32, floats(200, 32))
    assert str(fault).startswith(f"k.ptx:{fault.line}:")
    assert fault.notes[-1] == "called from k.cu:10: put(a + threadIdx.x * 32);"
    assert fault.source.line == 3


def test_an_error_in_inline_ptx_names_its_line():
    with pytest.raises(ptxemu.AssemblyError, match=r"(?s)^k\.cu:3:5: error.*called from k\.cu:6: put") as caught:
        load(CALLS.replace("[%0]", "%0"))
    assert caught.value.source.line == 3


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize(
    ("ignored", "pairs"),
    [([], [{1, 7}, {5, 6}]), (["k.cu:6"], [{1, 7}]), (["k.cu:8"], [{5, 6}]), (["j.cu:6", 6], [{1, 7}, {5, 6}])],
)
def test_keeping_going_gives_a_fault_for_each_pair_of_lines(debug, ignored, pairs):
    checks = ptxemu.Checks(keep_going=True, ignore_lines=ignored)
    first = fault_of(load(RACES, debug=debug).kernel(), 1, 64, floats(64), sanitize=checks)
    faults = [first, *first.others]
    assert sorted(({each.source.line, each.other_source.line} for each in faults), key=min) == pairs
    assert all("`__syncthreads()`" in each.hint and "_ZZ" not in str(each) for each in faults)


def test_a_warning_comes_once_for_its_line():
    text = "__global__ void k(float* out) {\n#pragma unroll\nfor (int i = 0; i < 4; i++) out[i] = 1; }"
    (warning,) = pickle.loads(pickle.dumps(load(text).kernel()(2, 1, floats(4), sanitize=True))).warnings
    assert warning.startswith("k.cu:3:")


@pytest.mark.parametrize(
    ("grid", "body", "words"),
    [
        (1, "s[t] = t; o[t] = s[63 - t];", "add `__syncthreads()`"),
        (1, "s[t] = t; o[t] = s[t ^ 1];", "`__syncwarp()`"),
        (1, "s[t / 32 * 31 + t % 32] = t; __syncthreads(); o[t] = s[t % 63];", "no barrier can part them"),
        (1, "\n#pragma unroll 1\nfor (int i = 0; i < 2; i++) o[t ^ 32 * i] = t;", "between the rounds"),
        (2, "o[t] = blockIdx.x;", "depend on `blockIdx`"),
    ],
)
def test_a_hint_is_a_mend_in_cuda(grid, body, words):
    text = f"__global__ void k(float* o) {{ __shared__ float s[64]; int t = threadIdx.x; {body} }}"
    assert words in fault_of(load(text).kernel(), grid, 64, floats(64), sanitize=True).hint


def test_a_profile_has_a_row_for_each_call():
    profile = load(CALLS).kernel()(1, 32, floats(1024, 32), profile=True).profile
    sectors = {label: (row.sectors, row.ideal_sectors) for label, row in profile.by_source.items() if row.sectors}
    assert sectors == {"k.cu:3 from k.cu:10": (32, 4), "k.cu:3 from k.cu:9": (16, 16), "k.cu:3 from k.cu:6": (8, 8)}
    assert profile.by_source.counters == profile.counters
    assert all(isinstance(line, int) for line in profile)
    worst = str(profile).partition("source\n")[2].splitlines()[0]
    assert "32/4  k.cu:3: asm" in worst
    assert worst.endswith("from k.cu:10: put(a + threadIdx.x * 32);")


def test_the_report_lists_the_source():
    write("k.cu", CALLS.replace("far(a);", "far(a); // <b>"))
    command("run k.cu --report r.html")
    source = Path("r.html").read_text().partition('id="listing"')[2].partition("</table>")[0]
    call = next(row for row in source.split("<tr") if "put(a + threadIdx.x * 32)" in row)
    assert '32<span class="dim"> / 4<' in call
    assert "// &lt;b&gt;" in source


@pytest.mark.parametrize(("lines", "stores"), [("k.cu:9", 4), ("k.cu:9-10", 5), ("k.cu:6,10", 3), ("k.cu:3", 7)])
def test_tracing_lines_of_source(lines, stores):
    write("k.cu", CALLS)
    assert command(f"run k.cu --trace - --trace-line {lines}").stdout.count("global store") == stores


@pytest.mark.parametrize(("lines", "complaint"), [("k.cu:9,1", "no instruction on `k.cu:1`"), ("3", "`FILE:LINE`")])
def test_tracing_a_line_with_no_code(lines, complaint):
    write("k.cu", CALLS)
    assert complaint in command(f"run k.cu --trace - --trace-line {lines}", status=2).stderr
