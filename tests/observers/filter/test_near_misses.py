"""Mistakes that the random kernels seldom make, each beside the nearest kernel that is right."""

import numpy as np
import pytest

from tests.kernels import kernel
from tests.observers.filter.both_ways import compare

_START = """.shared .align 256 .b8 tile[1024]; .local .b32 own[2], next[2]; setp.lt.u32 %p0, %t, 32;
    setp.eq.u32 %p1, %t, 0; mov.u32 %r0, tile; mad.lo.u32 %r1, %t, 8, %r0; st.shared.v2.u32 [%r1], {%t, %t};
    fence.proxy.async; bar.sync 0; mov.u32 %r2, %ctaid.x; mad.wide.u32 %d0, %r2, 1024, %out;
    mad.wide.u32 %d1, %t, 4, %d0; mov.u32 %r9, 0;"""
_SAME = ".func (.param .b32 r) same(.param .b32 x) { .reg .b32 %x; ld.param.b32 %x, [x]; st.param.b32 [r], %x; ret; }"
_KEEP = "st.global.u32 [%d1], %r9;"
_SENT = "cp.async.bulk.wait_group.read 0;"
_PRODUCT = """mov.u64 %d2, tile; shr.u64 %d2, %d2, 4; or.b64 %d2, %d2, 0x800080000; wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, {%t, %t, %t, %t}, %d2, 0, 1, 1, 0;
    wgmma.commit_group.sync.aligned;"""

_CASES = {
    "a write after another warp's read": (
        "@%p0 ld.shared.u32 %r9, [%r1 + 256]; ? st.shared.u32 [%r1], 1;" + _KEEP,
        "bar.sync 0;",
        "",
    ),
    "atomics of a block's scope": ("red.?.global.add.u32 [%out], 1;", "gpu", "cta"),
    "a write to the source of a copy": (
        "cp.async.ca.shared.global [%r1], [%d1], 4; st.global.u32 [%d1 + ?], 1; cp.async.wait_all;",
        "512",
        "0",
    ),
    "a barrier while a bulk store reads": (
        "@%p1 cp.async.bulk.global.shared::cta.bulk_group [%d0], [tile], 1024; cp.async.bulk.commit_group;"
        f"? bar.sync 0; st.shared.u32 [%r1], 1; {_SENT}",
        _SENT,
        "",
    ),
    "a store into the next local variable": (
        "st.local.u32 [next], 0; mov.u64 %d2, own; mad.wide.u32 %d2, %r2, ?, %d2; st.local.u32 [%d2], 1;",
        "4",
        "8",
    ),
    "a local variable that only some lanes write": (
        "? st.local.u32 [own], %t; ld.local.u32 %r9, [own];" + _KEEP,
        "",
        "@%p1",
    ),
    "warps at two barrier instructions": ("? bar.sync 0; bra END; ELSE: bar.sync 0; END:", "", "@%p0 bra ELSE;"),
    "an argument that some threads do not write": (
        "{ .param .b32 x, r; ? st.param.b32 [x], %t; GO: call (r), same, (x); ld.param.b32 %r9, [r]; }" + _KEEP,
        "",
        "@%p0 bra GO;",
    ),
    "sums of the group that a wait leaves pending": (
        _PRODUCT + "wgmma.wait_group.sync.aligned ?; st.global.f32 [%d1], %f0; wgmma.wait_group.sync.aligned 0;",
        "0",
        "1",
    ),
}


@pytest.mark.parametrize(("body", "right", "wrong"), _CASES.values(), ids=_CASES)
def test_the_right_one_is_proved_and_the_wrong_one_reported(body, right, wrong):
    def run(filling):
        launched = kernel(_START + body.replace("?", filling), before=_SAME)
        return compare(launched, 2, 128, lambda: [np.zeros(512, np.uint32)])

    assert run(right) == (True, [])
    assert run(wrong).reports
