import numpy as np
import pytest

import ptxemu
from tests.isa.test_mbarrier import wait
from tests.kernels import UNWRITTEN, kernel

SETUP = """.shared .align 8 .b64 bar; .shared .align 16 .b32 tile[64]; .reg .b32 %rank, %next, %mine, %theirs, %remote;
    mov.u32 %rank, %cluster_ctarank; mov.u32 %r0, %cluster_nctarank; add.u32 %next, %rank, 1; rem.u32 %next, %next, %r0;
    mov.u32 %mine, tile; mad.lo.u32 %mine, %t, 4, %mine; mapa.shared::cluster.u32 %theirs, %mine, %next;
    mapa.shared::cluster.u32 %remote, bar, %next; mbarrier.init.shared.b64 [bar], 1; setp.eq.u32 %p1, %t, 0;
    mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 64, %t; mad.wide.u32 %d0, %r0, 4, %out;""".replace("\n", " ")
SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
FINISH = f"ld.shared.u32 %r1, [%mine]; st.u32 [%d0], %r1; {SYNC}"
COMPLETE = "mbarrier::complete_tx::bytes"

# Two clusters of three blocks. Each thread's %r0 is its place here.
PLACES = np.arange(384, dtype=np.uint32).reshape(2, 3, 64)
FROM_PREVIOUS_BLOCK = np.roll(PLACES, 1, axis=1)


def run(body, **options):
    out = PLACES.copy()
    kernel(f"{SETUP} {body}")(6, 64, [out], cluster=3, **options)
    return out


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_the_barrier_orders_stores_into_other_blocks(seed):
    out = run(f"{SYNC} st.shared::cluster.u32 [%theirs], %r0; {SYNC} {FINISH}", seed=seed)
    np.testing.assert_array_equal(out, FROM_PREVIOUS_BLOCK)


def test_lanes_may_come_to_the_barrier_on_different_paths():
    out = run(f"""{SYNC} setp.lt.u32 %p0, %t, 7; @%p0 bra low;
        st.shared::cluster.u32 [%theirs], %r0; {SYNC} bra done;
        low: st.shared::cluster.u32 [%theirs], %r0; {SYNC} done: {FINISH}""")
    np.testing.assert_array_equal(out, FROM_PREVIOUS_BLOCK)


def test_the_barrier_does_not_wait_for_threads_that_exit():
    out = run(f"setp.eq.u32 %p0, %rank, 2; setp.ge.or.u32 %p0, %t, 5, %p0; @%p0 exit; {SYNC} st.u32 [%d0], 1000;")
    assert np.argwhere(out[1] == 1000).tolist() == [[rank, thread] for rank in (0, 1) for thread in range(5)]


def test_generic_addresses_map_to_other_blocks_and_back():
    out = run("cvta.shared.u64 %d1, tile; mapa.u64 %d1, %d1, %next; getctarank.u64 %r1, %d1; st.u32 [%d0], %r1;")
    assert out[:, :, 0].tolist() == [[1, 2, 0]] * 2


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize(
    ("send", "change"),
    [
        (f"st.async.shared::cluster.{COMPLETE}.u32 [%theirs], %r0, [%remote];", lambda sent: sent),
        (f"red.async.relaxed.cluster.shared::cluster.{COMPLETE}.add.u32 [%theirs], %r0, [%remote];", lambda x: x + 5),
    ],
)
def test_asynchronous_stores_land_at_the_wait(send, change, waits):
    out = run(f"""st.shared.u32 [%mine], 5; {SYNC} @%p1 mbarrier.arrive.expect_tx.shared.b64 _, [bar], 256;
        {send} {SYNC} {wait() * waits} {FINISH}""")
    np.testing.assert_array_equal(out, change(FROM_PREVIOUS_BLOCK) if waits else 5)


def test_a_multicast_reaches_the_blocks_of_its_mask():
    out = run(f"""{SYNC} setp.eq.and.u32 %p2, %rank, 1, %p1; setp.eq.u32 %p3, %rank, 1; selp.u32 %r1, 0, 256, %p3;
        @%p1 mbarrier.arrive.expect_tx.shared.b64 _, [bar], %r1;
        @%p2 cp.async.bulk.shared::cluster.global.{COMPLETE}.multicast::cluster [tile], [%d0], 256, [bar], 5;
        {wait()} {SYNC} {FINISH}""")
    np.testing.assert_array_equal(out, np.where([[True], [False], [True]], PLACES[:, 1:2], UNWRITTEN))


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("st.shared::cluster.u32 [%theirs], 1;", "out-of-bounds", "rank 0, which has exited"),
        ("barrier.cluster.wait;", "deadlock", "has not arrived"),
        ("barrier.cluster.arrive; barrier.cluster.arrive;", "deadlock", "twice"),
        (f"setp.eq.u32 %p0, %rank, 1; @%p0 bra wait; {SYNC} ret; {wait()}", "deadlock", "for 64 more threads"),
        (f"{SYNC} st.async.shared::cluster.{COMPLETE}.u32 [%theirs], 1, [bar];", "invalid-operand", "its mbarrier is"),
    ],
)
def test_misuse_is_a_fault(body, kind, message):
    with pytest.raises(ptxemu.KernelFault, match=message) as caught:
        run(body, threads=1)
    assert caught.value.kind == kind
