import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptxemu
from tests.kernels import fault_of, kernel

VARIABLES = ".shared .u32 s[4]; .local .u32 l[4]; ld.shared.u32 %r9, [s];"


def fault_in(body):
    return fault_of(kernel(f"{VARIABLES}\n{body}", before=".const .u32 c[2];"), 1, 1, [np.zeros(4, np.uint32)])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("ld.global.u32 %r0, [%out+16];", "offset 16 of `out` (16 bytes), reaching 4 bytes past its end"),
        ("st.global.u32 [%out+-8], 0;", "8 bytes before the start of `out` (16 bytes)"),
        ("atom.global.add.u32 %r0, [%out+16], 1;", "4-byte global atomic out of bounds"),
        ("mov.u64 %d0, 0; ld.u32 %r0, [%d0+12];", "a null pointer plus 12"),
        ("mov.u64 %d0, 0x1000; ld.u32 %r0, [%d0];", "a shared or local address that needs `cvta`"),
        ("ld.u32 %r0, [%d0+12];", "never written: `--sanitize`"),
        ("mad.wide.u32 %d0, %r1, 4, %out; ld.u32 %r0, [%d0];", "never written: `--sanitize`"),
        ("mov.u32 %r0, s; mad.lo.u32 %r0, %r1, 4, %r0; ld.shared.u32 %r0, [%r0];", "never written: `--sanitize`"),
        ("mov.u64 %d0, -4; ld.u32 %r0, [%d0];", "in no allocation"),
        ("st.shared.u32 [s+16], 0;", "reaching 4 bytes past its end and outside the block's shared memory"),
        ("st.local.u32 [l+4000], 0;", "of `l` (16 bytes), reaching 3988 bytes past its end and outside the thread's"),
        # An H200 reports these as out of bounds, though they are misaligned too.
        ("st.shared.u32 [s+5001], 0;", "outside the block's shared memory"),
        ("cvta.local.u64 %d0, l; st.u32 [%d0+5001], 0;", "outside the thread's"),
        ("ld.local.u32 %r0, [l+-4];", "4 bytes before the start of `l`"),
        ("ld.const.u32 %r0, [c+8];", "offset 8 of constant memory (8 bytes)"),
        ("cvta.const.u64 %d0, c; st.u32 [%d0], 0;", "constant memory, which is read-only"),
        ("ld.param.u32 %r0, [out+8];", "offset 8 of the kernel's parameters"),
        ("cvta.shared.u64 %d0, s; ld.global.u32 %r0, [%d0];", "leave out `.global`"),
        ("cvta.shared.u64 %d0, s; ld.shared.u32 %r0, [%d0];", "needs `cvta.to.shared` first"),
    ],
)
def test_out_of_bounds(body, words):
    fault = fault_in(body)
    assert (fault.kind, fault.line) == ("out-of-bounds", 2)
    assert words in str(fault)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("ld.global.u32 %r0, [%out+2];", "4-byte global load from an address that is not a multiple of 4"),
        ("st.shared.v2.u32 [s+4], {0, 0};", "8-byte shared store to an address that is not a multiple of 8"),
        ("red.add.u32 [%out+1], 1;", "4-byte generic atomic on an address that is not a multiple of 4"),
        # An H200 reports an address that is wild too as misaligned.
        ("st.global.u32 [%out+98], 0;", "4-byte global store out of bounds, to an address that is not a multiple of 4"),
    ],
)
def test_misaligned(body, words):
    fault = fault_in(body)
    assert (fault.kind, fault.message) == ("misaligned", words)


def test_a_fault_names_exactly_the_guilty_lanes():
    body = "mad.wide.u32 %d0, %t, 4, %out; setp.ne.u32 %p0, %t, 42;\n@%p0 st.global.u32 [%d0], 1;"
    fault = fault_of(kernel(body), 1, 45, [np.zeros(40, np.uint32)])
    assert (fault.line, fault.block, fault.warp, fault.lanes) == (2, (0, 0, 0), 1, (8, 9, 11, 12))
    assert "in block (0, 0, 0), warp 1, lanes 8-9, 11-12" in fault.notes


@pytest.mark.parametrize("space", ["", ".global", ".shared", ".local"])
def test_no_address_reaches_beyond_what_the_kernel_was_given(space):
    poke = kernel(
        f"{VARIABLES} add.u64 %d0, %out, %offset; mad.wide.u32 %d0, %t, 4, %d0;"
        f"ld{space}.u32 %r0, [%d0]; st{space}.u32 [%d0], -1;",
        "out offset",
    )
    near_a_slot = st.builds(lambda slot, at: (slot << 36) + at, st.integers(-7, 40), st.integers(-200, 200))

    @given(near_a_slot | st.integers(-200, 1200) | st.integers(-(2**63), 2**63 - 1))
    def check(offset):
        host = np.zeros(3 * 64, np.uint32)
        try:
            poke(1, 32, [host[64:128], offset])
        except ptxemu.KernelFault as fault:
            assert fault.kind in ("out-of-bounds", "misaligned")
        assert not host[:64].any() and not host[128:].any()

    check()
