import pytest

import ptxemu
from ptxemu.launch.kernel import executable_of
from ptxemu.model.source_map import source_map
from tests import extras
from tests.commands import write
from tests.kernels import kernel

pytestmark = pytest.mark.usefixtures("scratch")

NESTED = """\
__device__ __forceinline__ void put(float* p) { asm volatile("st.global.f32 [%0], 0.0;" :: "l"(p)); }
__device__ __forceinline__ void twice(float* p) {
    put(p);
    put(p + 32);
}
__global__ void k(float* a, float* b) {
    twice(a);
    twice(b);
}
"""


def chains(kernel, opcode):
    program = executable_of(kernel).link()
    pcs = [pc for pc, each in enumerate(program.instructions) if each.form.opcode == opcode]
    return source_map(program), pcs, [source_map(program).place_at(pc) for pc in pcs]


@pytest.mark.parametrize("debug", [False, True])
def test_inlined_calls(debug):
    extras.require("cuda")
    lines, stores, places = chains(ptxemu.load(write("k.cu", NESTED), debug=debug).kernel(), "st")
    assert [[each.line for each in place.chain] for place in places] == [[1, 3, 7], [1, 4, 7], [1, 3, 8], [1, 4, 8]]
    assert [(each.file, each.function) for each in places[0].chain] == [("k.cu", x) for x in ("put", "twice", "k")]
    assert places[3].calls[0].quoted == "k.cu:4: put(p + 32);"
    assert [pc for pc in lines.pcs_named("k.cu:8") if pc in stores] == stores[2:]
    assert [pc for pc in lines.pcs_named("./k.cu:3") if pc in stores] == stores[::2]
    assert lines.pcs_named("other/k.cu:3") == []
    assert lines.leads


@pytest.mark.parametrize(
    "load",
    ["return *(volatile float*)p;", 'float v; asm volatile("ld.f32 %0, [%1];" : "=f"(v) : "l"(p)); return v;'],
)
def test_later_rounds_of_an_unrolled_loop_keep_their_calls(load):
    extras.require("cuda")
    text = f"""__device__ __forceinline__ float get(const float* p) {{ {load} }}
    __device__ __forceinline__ float pair(const float* p) {{ return get(p) + get(p + 1); }}
    __global__ void k(const float* a, const float* b, float* out) {{
        for (int i = 0; i < 3; i++) {{
            *out += pair(a + 2 * i);
            *out *= pair(b + 2 * i);
        }}
    }}"""
    _, _, places = chains(ptxemu.load(write("k.cu", text)).kernel(), "ld")
    assert [place.calls[1].line for place in places if place.line == 1] == [5, 5, 6, 6] * 3


@pytest.mark.parametrize("tiles", ["a[1024], b[1024]", "all[2048]; short *a = all, *b = all + 1024"])
def test_the_rest_of_an_unrolled_loop_keeps_its_calls(tiles):
    extras.require("cuda")
    text = f"""__device__ __forceinline__ int get(unsigned at) {{
        int v; asm volatile("ld.shared.b32 %0, [%1];" : "=r"(v) : "r"(at)); return v; }}
    __device__ __forceinline__ int row(short* tile) {{ return get(__cvta_generic_to_shared(tile + threadIdx.x * 64)); }}
    __global__ void k(int* out, int n) {{ __shared__ short {tiles}; int sum = 0;
        for (int round = 0; round < n; round++) for (int i = 0; i < 4; i++) {{
            int first = row(a + 16 * i);
            sum += first ^ row(b + 16 * i);
        }}
        *out = sum;
    }}"""
    _, _, places = chains(ptxemu.load(write("k.cu", text)).kernel(), "ld")
    calls = [place.calls[1].line for place in places if place.line == 2]
    assert len(calls) > 8 and calls == [6, 7] * (len(calls) // 2)


@pytest.mark.parametrize(
    ("header", "is_library"),
    [
        ("/usr/local/cuda/bin/../targets/x86_64-linux/include/mma.h", True),
        ("/v/site-packages/nvidia/cu13/bin/..//include/crt/mma.hpp", True),
        ("/v/site-packages/triton/language/standard.py", True),
        ("/home/me/cuda/include/mine.cuh", False),
    ],
)
def test_a_library_is_charged_to_its_caller(header, is_library):
    body = ".loc 1 7 3\n.loc 2 90 1, function_name f, inlined_at 1 7 3\nst.u32 [%out], 0;"
    lines, _, (place,) = chains(kernel(body, before=f'.file 1 "k.cu" .file 2 "{header}"'), "st")
    assert [each.line for each in place.chain] == ([7] if is_library else [90, 7])
    assert not lines.leads


def test_damaged_debug_information_gives_the_plain_line():
    sections = '.file 1 "k.cu" .section .debug_abbrev { .b8 1, 17 } .section .debug_info { .b32 9 .b8 2, 0, 7 }'
    text = f".version 9.0\n.target sm_90, debug\n.address_size 64\n.entry k {{ .loc 1 7 3\ntrap; }} {sections}"
    assert chains(ptxemu.assemble(text).kernel(), "trap")[2] == [("k.cu", 7, 3, "k", "", ())]


def test_kernels_of_ptx_from_nvcc_go_by_their_names():
    entries = "".join(f".entry {symbol} {{ ret; }}" for symbol in ("_ZN2ns5scaleEPf", "_Z3addi", "_Z3addf"))
    module = ptxemu.assemble(f".version 9.0 .target sm_90 .address_size 64 {entries}")
    assert module.kernels == ["ns::scale", "add(int)", "add(float)"]
    assert module.kernel("scale") is module.kernel("_ZN2ns5scaleEPf")
    with pytest.raises(ptxemu.LaunchError, match="could be 2 kernels"):
        module.kernel("add")
