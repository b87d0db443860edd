import numpy as np
import pytest

import ptxemu

# In each round a thread publishes a number, and after the grid has synchronized it takes that of the next block.
ROTATE = """
.version 8.0
.target sm_90
.address_size 64
.extern .func (.param .b64 handle) cudaCGGetIntrinsicHandle(.param .b32 scope);
.extern .func (.param .b32 status) cudaCGSynchronize(.param .b64 handle, .param .b32 flags);
.visible .entry rotate(.param .u64 numbers) {
    .reg .u32 %index, %next, %value, %round, %block; .reg .u64 %own, %other; .reg .pred %again;
    .param .b32 scope, flags, status; .param .b64 grid;
    st.param.b32 [scope], 1; call (grid), cudaCGGetIntrinsicHandle, (scope);
    ld.param.u64 %own, [numbers];
    mov.u32 %index, %tid.x; mov.u32 %block, %ctaid.y; mad.lo.u32 %index, %block, 40, %index;
    add.u32 %next, %index, 40; rem.u32 %next, %next, 200;
    mad.wide.u32 %other, %next, 4, %own; mad.wide.u32 %own, %index, 4, %own;
    mov.u32 %round, 0;
round:
    ld.u32 %value, [%other];
    st.param.b32 [flags], 0; call (status), cudaCGSynchronize, (grid, flags);
    st.u32 [%own], %value;
    st.param.b32 [flags], 0; call (status), cudaCGSynchronize, (grid, flags);
    add.u32 %round, %round, 1; setp.lt.u32 %again, %round, 3; @%again bra round;
    ret;
}
"""


@pytest.mark.parametrize("sanitize", [False, True])
def test_a_grid_synchronizes(sanitize):
    numbers = np.arange(200, dtype=np.uint32)
    ptxemu.assemble(ROTATE).kernel()((1, 5), 40, [numbers], cooperative=True, sanitize=sanitize)
    assert numbers.tolist() == np.roll(np.arange(200), -120).tolist()


def test_only_a_cooperative_grid_does():
    with pytest.raises(ptxemu.KernelFault, match="Only a cooperative launch"):
        ptxemu.assemble(ROTATE).kernel()((1, 5), 40, [np.arange(200, dtype=np.uint32)])
