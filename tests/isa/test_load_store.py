import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.integers import assert_agrees, read_as
from tests.kernels import UNWRITTEN, kernel, per_thread, refusal_of

SLOTS = 96
# Rows, broadcasts and nearby words each have a quick path of their own.
PATTERNS = (
    st.builds(
        lambda start, stride: [start + stride * lane for lane in range(32)], st.integers(0, 33), st.integers(0, 2)
    )
    | st.permutations(range(SLOTS - 32, SLOTS))
    | st.lists(st.integers(0, SLOTS - 1), min_size=32, max_size=32)
)


@pytest.mark.parametrize(
    ("type", "registers", "size"),
    [("u8", "%r2", 1), ("u32", "%r2", 4), ("b64", "%d2", 8), ("v4.b32", "{%r2, %r3, %r4, %r5}", 16)],
)
def test_gather_and_scatter(type, registers, size):
    copy = kernel(
        f"""
        mad.wide.u32 %d0, %t, 4, %plan; ld.global.u32 %r0, [%d0]; ld.global.u32 %r1, [%d0+128];
        setp.ge.s32 %p0, %r0, 0;
        mad.wide.s32 %d0, %r0, {size}, %source; mad.wide.u32 %d1, %r1, {size}, %out;
        @%p0 ld.global.{type} {registers}, [%d0];
        @%p0 st.global.{type} [%d1], {registers};
        """,
        "plan source out",
    )
    source = np.random.default_rng(0).integers(1, 256, (SLOTS, size), np.uint8)

    @given(PATTERNS, PATTERNS, st.just(set()) | st.sets(st.integers(0, 31)))
    def check(reads, writes, idle):
        out, expected = np.zeros_like(source), np.zeros_like(source)
        for lane in sorted(set(range(32)) - idle):
            expected[writes[lane]] = source[reads[lane]]
        reads = [-(2**31) if lane in idle else slot for lane, slot in enumerate(reads)]
        copy(1, 32, [np.array([reads, writes], np.int32), source, out])
        assert np.array_equal(out, expected)

    check()


@pytest.mark.parametrize("type", ["s8", "u16", "s32"])
def test_a_narrow_load_extends_by_its_own_sign(type):
    code = f".local .b64 cell; .reg .b64 wide; st.local.b64 [cell], a; ld.local.{type} wide, [cell]; mov.b64 d, wide;"
    assert_agrees(code, lambda a: read_as(type, a), a="b64")


def test_one_generic_load_reaches_a_different_space_in_each_lane():
    body = """
        .shared .u32 s; .local .u32 l;
        st.shared.u32 [s], 10; st.local.u32 [l], %t;
        cvta.shared.u64 %d0, s;
        setp.eq.u32 %p0, %t, 1; @%p0 cvta.global.u64 %d0, g;
        setp.eq.u32 %p0, %t, 2; @%p0 cvta.const.u64 %d0, c;
        setp.ge.u32 %p0, %t, 3; @%p0 cvta.local.u64 %d0, l;
        ld.u32 %r0, [%d0];
        isspacep.shared %p0, %d0; @%p0 add.u32 %r0, %r0, 100;
        isspacep.global %p0, %d0; @%p0 add.u32 %r0, %r0, 200;
        isspacep.local %p0, %d0; @%p0 add.u32 %r0, %r0, 300;
    """
    assert per_thread(body, 5, before=".global .u32 g = 20; .const .u32 c = 30;") == [110, 220, 30, 303, 304]


def test_each_block_starts_with_unwritten_shared_and_local_memory():
    out = np.ones((4, 2), np.uint32)
    kernel("""
        .shared .u32 s; .local .u32 l;
        ld.shared.u32 %r0, [s]; ld.local.u32 %r1, [l]; st.shared.u32 [s], 5; st.local.u32 [l], 5;
        mov.u32 %r2, %ctaid.x; mad.wide.u32 %d0, %r2, 8, %out; st.global.v2.u32 [%d0], {%r0, %r1};
    """)(4, 1, [out], threads=1)
    assert (out == UNWRITTEN).all()


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("ld.shared.L2::128B.u32 %r0, [%t];", "for global memory"),
        ("ld.global.v4.b64 {%d0, %d1, %d2, %d3}, [%out];", "sm_100"),
        ("ld.global.v2.u32 %r0, [%out];", "a list of 2"),
        ("st.param.u64 [out], 0;", "read-only"),
    ],
)
def test_refusals(code, reason):
    assert reason in refusal_of(code)


def test_the_shared_window_ends_where_it_does_on_an_h100():
    offsets = ".shared .u32 s; .global .s64 offsets[] = {0, -2000, 0x1000000, 0x100000000};"
    body = """
        cvta.shared.u64 %d0, s; ld.global.u64 %d1, offsets[%t]; add.u64 %d0, %d0, %d1; mov.u32 %r0, 0;
        isspacep.global %p0, %d0; @%p0 or.b32 %r0, %r0, 1;
        isspacep.shared %p0, %d0; @%p0 or.b32 %r0, %r0, 2;
        isspacep.shared::cluster %p0, %d0; @%p0 or.b32 %r0, %r0, 4;"""
    assert per_thread(body, 4, before=offsets) == [6, 1, 4, 1]
