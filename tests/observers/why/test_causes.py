"""Each way in which a value can move leads back to the right place."""

import numpy as np
import pytest

import ptxemu
from tests.commands import PROGRAMS, command
from tests.kernels import kernel
from tests.observers.why.asking import inputs_in, why

OWN = "mad.wide.u32 %d0, %t, 4, %x; mad.wide.u32 %d1, %t, 4, %out;"
LOAD, STORE = "ld.global.b32 %r0, [%d0];", "st.global.b32 [%d1], %r0;"
TILE = ".shared .align 128 .b8 tile[1024]; mov.u32 %r10, tile; mad.lo.u32 %r11, %t, 4, %r10;"


def answer(body, where, dtype=np.uint32, block=32, grid=1, before="", **options):
    """x counts from 100, so that a value tells which element it is."""
    x, out = (np.arange(256) + 100).astype(dtype), np.zeros(256, dtype)
    text = why(kernel(OWN + body, "x out", before=before), where, [x, out], block, grid, **options)
    return text, out[int(where[4:-1])]


CALLEE = """.func (.param .b32 r) f(.param .b32 v, .reg .b32 n) { .reg .b32 %v; .reg .pred %p; .local .b32 kept;
    ld.param.b32 %v, [v]; st.local.b32 [kept], %v; setp.eq.b32 %p, n, 0; @%p bra END;
    { .param .b32 a, b; st.param.b32 [a], 1; call (b), f, (a, 0); ld.param.b32 %v, [b]; }
    END: ld.local.b32 %v, [kept]; st.param.b32 [r], %v; }"""
MOVES = {
    "shuffle": f"{LOAD} shfl.sync.down.b32 %r0, %r0, 3, 31, -1;",
    "shuffle across paths": f"""{LOAD} setp.lt.u32 %p0, %t, 16; @%p0 bra LOW; mov.b32 %r1, %r0;
        shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; bra END; LOW: shfl.sync.bfly.b32 %r0, %r0, 16, 31, -1; END:""",
    "another warp": f"""{TILE} {LOAD} st.shared.b32 [%r11], %r0; bar.sync 0; xor.b32 %r11, %r11, 132;
        ld.shared.b32 %r0, [%r11];""",
    "vector": "ld.global.v4.b32 {%r1, %r2, %r0, %r3}, [%x+32];",
    "guard": f"{LOAD} setp.eq.u32 %p0, %t, 4; @%p0 ld.global.b32 %r0, [%x]; @!%p0 ld.global.b32 %r1, [%x];",
    "choice": f"{LOAD} ld.global.b32 %r1, [%x+8]; setp.eq.u32 %p0, %t, 5; selp.b32 %r0, %r0, %r1, !%p0;",
    "halves of 64 bits": "ld.global.b64 %d2, [%x+16]; shr.u64 %d2, %d2, 32; cvt.u32.u64 %r0, %d2;",
    "recursion": f"{LOAD} {{ .param .b32 a, b; st.param.b32 [a], %r0; call (b), f, (a, 1); ld.param.b32 %r0, [b]; }}",
    "exchange": f"{TILE} {LOAD} atom.shared.exch.b32 %r0, [tile], %r0; setp.eq.u32 %p0, %t, 0; @%p0 mov.b32 %r0, 0;",
    "compare and swap": f"""{TILE} {LOAD} st.shared.b32 [tile], 0; bar.sync 0; add.u32 %r1, %t, -2;
        atom.shared.cas.b32 %r1, [tile], %r1, %r0; bar.sync 0; ld.shared.b32 %r0, [tile];""",
    "cp.async": f"{TILE} cp.async.ca.shared.global [%r11], [%d0+12], 4; cp.async.wait_all; ld.shared.b32 %r0, [%r11];",
    "a copy that has not landed": f"""{TILE} {LOAD} st.shared.b32 [%r11], %r0;
        cp.async.ca.shared.global [%r11], [%d0+12], 4; ld.shared.b32 %r0, [%r11];""",
    "a copy that lands over a store": f"""{TILE} {LOAD} cp.async.ca.shared.global [%r11], [%d0+12], 4;
        st.shared.b32 [%r11], %r0; cp.async.wait_all; ld.shared.b32 %r0, [%r11];""",
    "the heap": f"{LOAD} call (%d2), malloc, (8); st.b32 [%d2+4], %r0; ld.b32 %r0, [%d2+4];",
}


@pytest.mark.parametrize("name", MOVES)
def test_a_moved_value_leads_to_the_element_that_has_it(name):
    before = CALLEE + ".extern .func (.param .u64 p) malloc(.param .u64 n);"
    text, value = answer(MOVES[name] + STORE, "out[5]", block=64 if "warp" in name else 32, before=before)
    assert inputs_in(text) == [f"x[{value - 100}]"], text


HALVES = "mad.lo.u32 %r12, %t, 16, %r10;"
MATRIX_MOVES = {
    "permutation": f"{LOAD} ld.global.b32 %r1, [%d0+40]; prmt.b32 %r0, %r0, %r1, 0x5432;",
    "packing": f"{LOAD} mov.b32 {{%h0, %h1}}, %r0; mov.b32 %r0, {{%h1, %h0}};",
    "movmatrix": f"{LOAD} movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;",
    "ldmatrix": f"""{TILE} {LOAD} st.shared.b32 [%r11], %r0; st.shared.b32 [%r11+128], %r0; bar.sync 0;
        {HALVES} xor.b32 %r12, %r12, 48; ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {{%r1, %r0}}, [%r12];""",
    "stmatrix": f"""{TILE} {LOAD} {HALVES} stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%r12], {{%t, %r0}};
        bar.sync 0; ld.shared.b32 %r0, [%r11+128];""",
}


@pytest.mark.parametrize("name", MATRIX_MOVES)
@pytest.mark.parametrize("index", [10, 23])
def test_so_does_half_of_a_register(name, index):
    text, value = answer(MATRIX_MOVES[name] + STORE, f"out[{index}]", np.uint16)
    assert inputs_in(text) == [f"x[{value - 100}]"], text


def test_a_bulk_store_reads_its_source_when_it_is_waited_for():
    body = f"""{TILE} {LOAD} st.shared.b32 [%r11], %r0; bar.sync 0; setp.eq.u32 %p0, %t, 0;
        @%p0 cp.async.bulk.global.shared::cta.bulk_group [%out], [tile+16], 64; cp.async.bulk.commit_group;
        cp.async.bulk.wait_group.read 0; st.shared.b32 [%r11], 0;"""
    text, value = answer(body, "out[5]")
    assert inputs_in(text) == ["x[9]"] and value == 109


def test_a_store_to_another_block_of_the_cluster():
    body = f""".shared .align 8 .b64 barrier; {TILE} mov.u32 %r1, %cluster_ctarank;
        mad.wide.u32 %d0, %r1, 4, %x; {LOAD}
        mbarrier.init.shared.b64 [barrier], 1; mbarrier.arrive.expect_tx.shared.b64 _, [barrier], 4;
        barrier.cluster.arrive; barrier.cluster.wait; xor.b32 %r2, %r1, 1; mapa.shared::cluster.u32 %r3, tile, %r2;
        mapa.shared::cluster.u32 %r4, barrier, %r2;
        st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r3], %r0, [%r4];
        mov.b32 %r0, 0; WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [barrier], 0; @!%p0 bra WAIT;
        ld.shared.b32 %r0, [tile]; mad.wide.u32 %d1, %r1, 4, %out; {STORE}
        barrier.cluster.arrive; barrier.cluster.wait;"""
    text, _ = answer(body, "out[0]", block=1, grid=2, cluster=2)
    assert inputs_in(text) == ["x[1]"] and "of block 1" in text


def test_a_pair_is_computed_half_by_half():
    body = f"{LOAD} ld.global.b32 %r1, [%x]; mul.f16x2 %r0, %r0, %r1; {STORE}"
    assert inputs_in(answer(body, "out[7]", np.float16)[0]) == ["x[7]", "x[1]"]
    x, out = np.array([1, 2], np.float32), np.zeros(2, np.float16)
    k = kernel("ld.v2.f32 {%f0, %f1}, [%x]; cvt.rn.f16x2.f32 %r0, %f0, %f1; st.b32 [%out], %r0;", "x out")
    assert inputs_in(why(k, "out[0]", [x, out])) == ["x[1]"] and out[0] == 2


def test_a_value_that_several_wrote_is_pieced_together():
    body = f"ld.global.b16 %h0, [%x+8]; {LOAD} {STORE} st.global.b16 [%d1+2], %h0;"
    text, _ = answer(body, "out[5]")
    assert "pieced together" in text and inputs_in(text) == ["x[5]", "x[2]"]


def test_a_reduction_across_lanes_has_all_its_members():
    assert "x[0:32]" in answer(f"{LOAD} redux.sync.add.u32 %r0, %r0, -1; {STORE}", "out[5]")[0]


def test_a_chosen_constant_leads_to_its_condition():
    text, _ = answer(f"{LOAD} setp.gt.u32 %p0, %r0, 103; selp.b32 %r0, 0, %r0, %p0; {STORE}", "out[5]")
    assert "0, a constant, chosen" in text and "setp.gt(105, 103)" in text and inputs_in(text) == ["x[5]"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", "out[5] = 0, which nothing in this launch has written"),
        (STORE, "the register %r0, never written"),
        (f"{TILE} ld.shared.b32 %r0, [%r11]; {STORE}", "tile+20, never written"),
        (
            MOVES["cp.async"].replace("], 4;", "], 4, 0;") + STORE,
            "filled in",
        ),
        (f"setp.lt.u32 %p0, %t, 8; @%p0 shfl.sync.idx.b32 %r0, %t, 9, 31, 255; {STORE}", "a lane that takes no part"),
        (f"mov.u32 %r0, %laneid; {STORE}", "%laneid = 5"),
    ],
)
def test_what_came_from_nowhere_says_so(body, words):
    assert words in answer(body, "out[5]")[0]


def test_shared_memory_is_unwritten_again_for_each_block():
    body = f"""{TILE} mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %r1, 0; @%p0 st.shared.b8 [%r11], 1;
        ld.shared.u8 %r0, [%r11]; {STORE}"""
    assert "never written" in answer(body, "out[5]", grid=2)[0]


def test_views_variables_and_parameters_have_their_names():
    text = """.version 8.0 .target sm_90 .address_size 64 .const .f32 table[3] = {1.0, 2.0, 3.0};
        .entry k(.param .u64 x, .param .f32 scale) { .reg .b64 %x; .reg .f32 %f<3>; ld.param.u64 %x, [x];
        ld.param.f32 %f0, [scale]; ld.const.f32 %f1, [table+8]; ld.f32 %f2, [%x+24]; fma.rn.f32 %f0, %f0, %f1, %f2;
        st.f32 [%x], %f0; }"""
    x = np.arange(12, dtype=np.float32).reshape(3, 4).T
    found = why(ptxemu.assemble(text).kernel(), "x[0][0]", [ptxemu.Pointer(x), 0.5])
    assert inputs_in(found) == ["scale", "table[2]", "x[2,1]"] and found.startswith("x[0,0] = 7.5")


@pytest.mark.parametrize(
    ("name", "element", "sources"),
    [
        ("mma_gemm", "c[37,11]", ["a[37,0:128]", "b[0:128,11]"]),
        ("tiled_gemm", "c[99,71]", ["a[99,0:200], a copy's fill", "b[0:200,71]", "c[99,71] = "]),
        ("hopper_gemm", "c[130,70]", ["a[130,0:320]", "b[70,0:320]"]),
        ("wmma_32x8x16", "d[20,3]", ["a[20,0:48]", "b[3,0:48]"]),
        ("reduction", "total", ["x[0:1000]"]),
        ("transpose", "out[95,0]", ["in[0,95] = 95.0, an input"]),
        ("rotate_image", "rotated[5,6]", ["image[5,5] = 1.0, an input"]),
    ],
)
def test_the_programs(name, element, sources):
    text = command(f"why {PROGRAMS / name}.ptx '{element}'").stdout
    assert all(each in text for each in sources) and text.count("\n") < 20, text
