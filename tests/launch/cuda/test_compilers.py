"""What must hold whichever compiler takes a file, and how one is chosen."""

import importlib.metadata
import os
import pickle
import types
from pathlib import Path

import numpy as np
import pytest

import ptxemu
from ptxemu.base import shell
from ptxemu.launch.cuda import nvcc
from ptxemu.launch.module import source_of
from tests import extras
from tests.commands import command, write
from tests.systems import needs_any_file_name

extras.require("cuda")
pytestmark = pytest.mark.usefixtures("scratch")

# If this ever ran, it would leave a file.
HOST_CODE = """
#include <stdio.h>
static FILE* at_start = fopen("ran", "w");
int main() { return !at_start; }
"""


@pytest.fixture(params=["", HOST_CODE], ids=["nvrtc", "nvcc"])
def ending(request):
    if request.param:
        extras.require_host_compiler()
    yield request.param
    assert not os.path.exists("ran")


@pytest.fixture
def host_compiler():
    extras.require_host_compiler()


@pytest.fixture
def no_host_compiler(monkeypatch):
    monkeypatch.setenv("NVCC_CCBIN", "no-such-g++")


def results(kernel, count=1, dtype=np.int32, **options):
    kernel(1, 1, [out := np.zeros(count, dtype)], **options)
    return out.tolist()


def test_names_templates_and_chips(ending):
    text = """namespace { __device__ int calls; __global__ void hidden(int* seen) { *seen = ++calls; } }
    template <class T> __device__ void helper(T*) {}
    template <class T, int N> __global__ void put(T* where) { *where = N + __CUDA_ARCH__ + calls; }"""
    module = ptxemu.assemble(text + ending, name="k.cu")
    assert source_of(module).by_nvcc == bool(ending)
    assert (module.kernels, module.kernel().parameters[0].name) == (["hidden"], "seen")
    assert results(module.kernel()) + results(module.kernel(), chip="a100") == [1, 2]
    made = pickle.loads(pickle.dumps(module.kernel("put<double, 6>")))
    assert (made.parameters[0].name, results(made, dtype=float)) == ("where", [908])
    with pytest.raises(ptxemu.LaunchError, match=r"is not a kernel|non-__global__"):
        module.kernel("helper<int>")


def test_linking(ending):
    caller = "__device__ int twice(int); static __global__ void k(int* out) { *out = twice(4); }"
    write(
        "a.cu", f"// ptxemu: --link b.cu -D TWO=2 --kernel k --block 1 --arg out=s32:1 --expect out=8\n{caller}{ending}"
    )
    write("b.cu", "__device__ int twice(int x) { return TWO * x; }" + ending)
    assert "ok: " in command("run a.cu").stderr


def test_each_launch_has_its_own_options(ending):
    write("project/common/base.h", "#define BASE 100\n")
    write("project/near.h", "#define NEAR 20\n")
    launches = "".join(
        f"// ptxemu: -I ../common {flags} --block 1 --arg out=s32:1 --expect out={value}\n"
        for flags, value in [("-D N=3", 123), ("-DN -G", 121)]
    )
    kernel = '#include <base.h>\n#include "../near.h"\n__global__ void k(int* out) { *out = BASE + NEAR + N; }'
    write("project/src/test_k.cu", launches + kernel + ending)
    assert "2 passed" in command("test project").stdout
    assert command("check project/src/test_k.cu").stdout.count("k(out: int*)") == 2
    assert "[125]" in command("run project/src/test_k.cu --launch 1 --no-expect -D N=5").stdout
    assert "test_k.cu:5:" in command("run project/src/test_k.cu --launch 2 --arg out=null --no-expect", status=1).stderr


def write_two_headers_of_one_name():
    write("config.h", "#define OWN 1\n")
    write("include/config.h", "#define THEIRS 20\n")
    write("include/library/all.h", '#include "config.h"\n')


def test_each_file_finds_the_header_beside_it_and_then_those_to_include(ending):
    write_two_headers_of_one_name()
    text = """#include "config.h"
    #include <library/all.h>
    __global__ void k(int* out) { *out = OWN + THEIRS + sizeof(R"(
    #include "config.h")"); }"""
    kernel = ptxemu.load(write("k.cu", text + ending), include=["include"]).kernel()
    assert results(kernel) == [21 + len('\n    #include "config.h"\0')]


def test_nvcc_follows_a_macro_to_a_header_unless_there_is_doubt(host_compiler):
    write_two_headers_of_one_name()
    path = write("k.cu", "#include NAME\n__global__ void k(int* out) { *out = OWN; }" + HOST_CODE)
    assert results(ptxemu.load(path, defines={"NAME": '"config.h"'}).kernel()) == [1]
    with pytest.raises(ptxemu.AssemblyError, match=r"cannot tell .*/include/config\.h"):
        ptxemu.load(path, defines={"NAME": "<library/all.h>"}, include=["include"])


def test_debugging_code_is_not_optimized(ending):
    text = "__device__ int one() { return 1; }\n__global__ void k(int* out) { *out = one(); }" + ending
    plain, debug = (source_of(ptxemu.assemble(text, name="k.cu", debug=each)).text for each in (False, True))
    assert "call" in debug and "call" not in plain


@needs_any_file_name
def test_the_users_text_stays_text(ending, scratch, monkeypatch):
    """Each of these would leave a file if it reached a shell, or came apart into options."""
    monkeypatch.setenv("PTXEMU_CACHE_DIR", str(scratch / "cache"))
    monkeypatch.setenv("HOME", str(scratch))
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DLEAKED")
    odd = "-a $(cd;touch marked) `cd;touch marked`;'\",-DLEAKED @x \\ é"
    write(f"{odd}/h.h", "#define FOUND 1\n")
    shown = odd.replace("\\", "\\\\").replace('"', '\\"')
    text = """#include <h.h>
    #pragma nv_options -DLEAKED
    #ifdef LEAKED
    #error
    #endif
    __global__ void k(int* out) { printf("%s", TEXT); int pair[] = {PAIR}; *out = FOUND + pair[1]; }"""
    path = write(f"{odd}/{odd}.cu", text + ending)
    kernel = ptxemu.load(path, defines={"TEXT": f'"{shown}"', "PAIR": "1,2"}, include=[odd]).kernel()
    assert kernel(1, 1, [out := np.zeros(1, np.int32)]).stdout == odd
    assert (out[0], kernel.parameters[0].name) == (3, "out")
    assert sorted(os.listdir()) == [odd, "cache"]


@pytest.mark.parametrize("flags", ["-D -o=x", "-D 'A -include x'", "-D @file", "-Xcompiler -v", "-D 'A=1\\'"])
def test_a_comment_has_no_other_way_to_the_compiler(flags):
    write("k.cu", f"// ptxemu: {flags} --block 1\n__global__ void k() {{}}")
    command("run k.cu", status=2)


@pytest.mark.parametrize(
    "keywords", [{"defines": ["A"]}, {"defines": {"A": "1\n#error"}}, {"defines": {"A": [1]}}, {"include": "src"}]
)
def test_bad_options(keywords):
    with pytest.raises(ptxemu.LaunchError):
        ptxemu.assemble("", name="k.cu", **keywords)


def test_ptx_takes_no_options():
    write("k.ptx", ".version 8.0\n.target sm_90\n.address_size 64\n.entry k {}")
    assert "not for PTX" in command("run k.ptx --block 1 -D A", status=2).stderr
    with pytest.raises(ptxemu.LaunchError, match="not for PTX"):
        ptxemu.load("k.ptx", debug=True)


def test_the_stand_ins_agree_with_the_c_library(host_compiler, monkeypatch):
    constants = "E LOG2E LOG10E LN2 LN10 PI PI_2 PI_4 1_PI 2_PI 2_SQRTPI SQRT2 SQRT1_2"
    names = [f"M_{name}{suffix}" for name in constants.split() for suffix in ("", "f")]
    names += [f"{name}_{end}" for name in ["CHAR", "SCHAR", "SHRT", "INT", "LONG", "LLONG"] for end in ("MIN", "MAX")]
    names += [f"U{name}_MAX" for name in ["CHAR", "SHRT", "INT", "LONG", "LLONG"]]
    names += [
        "INFINITY",
        "NAN",
        "HUGE_VAL",
        "HUGE_VALF",
        "MAXFLOAT",
        "uint(-1)",
        "ushort(-1)",
        "ulong(-1)",
        "int8_t(-1)",
    ]
    stores = "".join(f"*out++ = {name}; *out++ = sizeof({name});" for name in names)
    text = f"__global__ void k(double* out) {{ {stores} }}"
    by_nvcc = results(ptxemu.assemble(text + HOST_CODE, name="k.cu").kernel(), 2 * len(names), float)
    monkeypatch.setenv("NVCC_CCBIN", "no-such-g++")
    np.testing.assert_array_equal(results(ptxemu.assemble(text, name="k.cu").kernel(), 2 * len(names), float), by_nvcc)


def test_device_code_needs_no_host_compiler(no_host_compiler):
    text = """#include <iostream>
    #include <limits>
    #include <type_traits>
    #include <cub/cub.cuh>
    using namespace std;
    __global__ void k(long long* out) {
        cudaGridDependencySynchronize();
        __shared__ cub::BlockReduce<int, 1>::TempStorage room;
        out[0] = cub::BlockReduce<int, 1>(room).Sum(std::numeric_limits<short>::max() + is_same_v<uint, unsigned>);
        out[1] = (__int128(out[0]) << 70) >> 80;
        void* block = __nv_aligned_device_malloc(64, 4096);
        out[2] = block ? (long long)block % 4096 : -1;
        free(block);
    }"""
    module = ptxemu.assemble(text, name="k.cu")
    assert (results(module.kernel(), 3, np.int64), module.warnings) == ([32768, 32, 0], [])


@pytest.mark.parametrize(
    "text",
    [
        "typedef unsigned long long ulong; constexpr int INT_MAX = 7;",  # Only NVRTC takes this.
        "constexpr int concept = 7;\n#undef INT_MAX\n#define INT_MAX concept",  # Only C++17 takes this.
        '#include "stdint.h"',
    ],
)
def test_files_of_other_dialects(text):
    if "concept" in text:
        extras.require_host_compiler()
    write("stdint.h", "#undef INT_MAX\n#define INT_MAX 7\n")
    assert results(
        ptxemu.assemble(text + "\n__global__ void k(int* out) { *out = INT_MAX; }", name="k.cu").kernel()
    ) == [7]


def test_the_error_is_the_slip_and_not_the_host_code(host_compiler):
    report = command(f"check {shell.quoted(str(write('my k.cu', HOST_CODE + 'int x = missing;')))}", status=3).stderr
    assert 'my k.cu(5): error: identifier "missing" is undefined' in report
    assert report.count("error: ") == 2 and "ptxemu_" not in report


def test_without_a_host_compiler(host_compiler, no_host_compiler):
    with pytest.raises(ptxemu.LaunchError, match=r"(?s)needs nvcc.*`no-such-g\+\+` was not found.*apt install"):
        ptxemu.assemble("int main() {}", name="k.cu")
    with pytest.raises(ptxemu.AssemblyError, match='"missing" is undefined'):
        ptxemu.assemble("__global__ void k() { missing; }", name="k.cu")


def test_nvcc_is_only_for_linux(monkeypatch):
    monkeypatch.setattr(nvcc, "sys", types.SimpleNamespace(platform="win32"))
    with pytest.raises(ptxemu.LaunchError, match=r"(?s)needs nvcc.*only on Linux.*WSL"):
        ptxemu.assemble("int main() {}", name="k.cu")


def test_without_the_wheel(host_compiler, monkeypatch):
    find = importlib.metadata.distribution
    monkeypatch.setattr(importlib.metadata, "distribution", lambda name: find(name.replace("nvcc", "absent")))
    with pytest.raises(ptxemu.LaunchError, match=r"(?s)`nvidia-cuda-nvcc` is not installed.*pip install"):
        ptxemu.assemble("int main() {}", name="k.cu")


def test_the_cache_follows_what_nvcc_read(host_compiler, monkeypatch, scratch):
    calls, compile_ptx = [], nvcc.compile_ptx
    monkeypatch.setattr(nvcc, "compile_ptx", lambda job: calls.append(1) or compile_ptx(job))
    # As with the system's headers, only the compiler knows of this one.
    monkeypatch.setattr("ptxemu.launch.cuda.results.local_headers", lambda job: {})
    text = '#include "a $b#.h"\n__global__ void k(int* out) { *out = VALUE; }' + HOST_CODE
    for value in 1, 2:
        Path("a $b#.h").write_text(f"#define VALUE {value}\n")
        for _ in range(2):
            assert results(ptxemu.assemble(text, name="k.cu").kernel()) == [value]
    assert len(calls) == 2
