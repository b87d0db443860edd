import numpy as np
import pytest

import ptxemu
from tests.kernels import kernel


def empty(directives=""):
    return ptxemu.assemble(f".version 8.0 .target sm_90 .address_size 64 .entry k() {directives} {{ }}").kernel()


@pytest.mark.parametrize(
    ("directives", "grid", "block", "options", "limit"),
    [
        ("", 0, 1, {}, "grid"),
        ("", 2.0, 1, {}, "grid"),
        ("", "2", 1, {}, "grid"),
        ("", (), 1, {}, "grid"),
        ("", (1, 1, 1, 1), 1, {}, "grid"),
        ("", (1, 65536), 1, {}, "grid"),
        ("", 1, 1025, {}, "block"),
        ("", 1, (32, 33), {}, "block"),
        ("", 1, (1, 1, 65), {}, "block"),
        (".reqntid 32, 2", 1, 64, {}, "reqntid"),
        (".maxntid 32, 2", 1, 65, {}, "maxntid"),
        ("", 1, 1, {"shared_mem": -1}, "shared_mem"),
        ("", 1, 1, {"shared_mem": 227 * 1024 + 1}, "shared_mem"),
        ("", 3, 1, {"cluster": 2}, "cluster"),
        ("", (8, 4), 1, {"cluster": (8, 4)}, "cluster"),
        (".explicitcluster", 2, 1, {}, "cluster"),
        (".reqnctapercluster 2", 4, 1, {"cluster": 4}, "cluster"),
        ("", 265, 1024, {"cooperative": True}, "cooperative"),
        ("", 1, 1, {"chip": "a100"}, "chip"),
        ("", 1, 1, {"chip": "h10"}, "chip"),
        ("", 1, 1, {"threads": 0}, "threads"),
        ("", 1, 1, {"seed": -1}, "seed"),
        ("", 1, 1, {"max_steps": 0}, "max_steps"),
    ],
)
def test_limits(directives, grid, block, options, limit):
    with pytest.raises(ptxemu.LaunchError) as caught:
        empty(directives)(grid, block, **options)
    assert caught.value.limit == limit


def test_a_launch_at_the_limits_runs():
    out = np.zeros(3, np.uint32)
    body = """mov.u32 %r0, %dynamic_smem_size; mov.u32 %r1, dynamic; add.u32 %r1, %r1, %r0; st.shared.u32 [%r1+-4], 1;
        st.u32 [%out], %r0; mov.u32 %r0, %ntid.z; st.u32 [%out+4], %r0; mov.u32 %r0, %nctaid.y; st.u32 [%out+8], %r0;"""
    launch = kernel(body, before=".extern .shared .u32 dynamic[];")
    launch(np.array([1, 2]), (np.int64(16), 1, 64), [out], shared_mem=227 * 1024, seed=2**70, max_steps=2**70)
    assert out.tolist() == [227 * 1024, 64, 2]


@pytest.mark.parametrize("block", [32, 1])
@pytest.mark.parametrize(("directive", "blocks"), [(".blocksareclusters", 8), ("", 4)])
def test_the_grid_may_count_clusters_and_one_thread_means_the_required_block(block, directive, blocks):
    out = np.zeros(3, np.uint32)
    body = """mov.u32 %r0, %nctaid.x; st.u32 [%out], %r0; mov.u32 %r0, %ntid.x; st.u32 [%out+4], %r0;
        mov.u32 %r0, %nclusterid.x; st.u32 [%out+8], %r0;"""
    kernel(body, directives=f".reqntid 32 .reqnctapercluster 2 {directive}")(4, block, [out])
    assert out.tolist() == [blocks, 32, blocks // 2]
