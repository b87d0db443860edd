import numpy as np
import pytest

import ptxemu
from ptxemu.fragments import in_memory
from ptxemu.fragments.names import instruction_named

# With A the identity, D shows B. Every half in shared memory holds the number of its 16-byte chunk.
SHOW_B = """.version 8.0 .target sm_90a .address_size 64
.entry k(.param .u64 descriptor, .param .u64 a, .param .u64 d) {
    .shared .align 1024 .b8 all[8192];  .reg .b32 %t, %at, %chunk, %a<4>;  .reg .f16 %half;  .reg .f32 %d<4>;
    .reg .b64 %b, %own;  .reg .pred %more;
    mov.u32 %t, %tid.x;  mov.u32 %at, all;  mad.lo.u32 %at, %t, 2, %at;
fill:
    shr.u32 %chunk, %at, 4;  cvt.rn.f16.u32 %half, %chunk;  st.shared.b16 [%at], %half;
    add.u32 %at, %at, 256;  setp.lt.u32 %more, %at, 8192;  @%more bra fill;
    fence.proxy.async;  bar.sync 0;
    ld.param.u64 %b, [descriptor];  ld.param.u64 %own, [a];  mad.wide.u32 %own, %t, 16, %own;
    ld.v4.b32 {%a0, %a1, %a2, %a3}, [%own];  wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%d0, %d1, %d2, %d3}, {%a0, %a1, %a2, %a3}, %b, 0, 1, 1, TRANS;
    wgmma.commit_group.sync.aligned;  wgmma.wait_group.sync.aligned 0;
    ld.param.u64 %own, [d];  mad.wide.u32 %own, %t, 16, %own;  st.v4.f32 [%own], {%d0, %d1, %d2, %d3};  ret;
}"""


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("swizzle", range(4))
def test_the_chart_shows_what_wgmma_reads(swizzle, transposed):
    name, descriptor = "wgmma.m64n8k16.f16", swizzle << 62 | 3 << 49 | 0x40 << 32 | 0x18 << 16 | 0x9A
    a, d = ptxemu.Fragment(name, "A").pack(np.eye(64, 16)), np.zeros((128, 4), "f4")
    ptxemu.assemble(SHOW_B.replace("TRANS", str(int(transposed)))).kernel()(1, 128, [descriptor, a, d])
    read = ptxemu.Fragment(name, "D").unpack(d)[:16] * 16

    chart = in_memory.chart(descriptor, instruction_named(name).product, "B", transposed=transposed)
    shown = np.repeat([[int(cell.parts[0], 16) for cell in row] for row in chart.cells], 8, axis=1)
    assert (shown == (read if transposed else read.T)).all()
