import numpy as np
import pytest

from tests.isa.test_mbarrier import wait
from tests.kernels import fault_of, kernel

CANCEL = "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
QUERY = "clusterlaunchcontrol.query_cancel"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
SETUP = """.shared .align 16 .b8 response[16]; .shared .align 8 .b64 bar; .reg .b128 %q;
    mbarrier.init.shared.b64 [bar], 1; fence.mbarrier_init.release.cluster;"""


def count(array):
    return f"""mad.lo.u32 %r4, %r3, 3, %r2; mad.lo.u32 %r4, %r4, 10, %r1;
        mad.wide.u32 %d1, %r4, 4, {array}; red.add.u32 [%d1], 1;"""


STEALS = f"""{SETUP} mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ctaid.y; mov.u32 %r3, %ctaid.z; {count("%started")}
    mov.u32 %r5, 0; mov.u32 %r6, %cluster_ctarank; setp.eq.u32 %p1, %r6, 0;
    work: {count("%done")} mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16; fence.proxy.async; {MEET}
    @%p1 {CANCEL}.multicast::cluster::all.b128 [response], [bar]; {wait("%r5")} xor.b32 %r5, %r5, 1;
    ld.shared.b128 %q, [response]; {QUERY}.is_canceled.pred.b128 %p2, %q; @!%p2 bra end;
    {QUERY}.get_first_ctaid.v4.b32.b128 {{%r1, %r2, _, _}}, %q; {QUERY}.get_first_ctaid::z.b32.b128 %r3, %q;
    add.u32 %r1, %r1, %r6; bra work; end: {MEET}"""


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("options", [{}, {"seed": 5}, {"sanitize": True}])
def test_a_cancelled_cluster_never_starts_and_its_work_is_done_once(cluster, options):
    started, done = np.zeros((2, 60), np.uint32)
    steals = kernel(STEALS, "started done", target="sm_100a")
    steals((10, 3, 2), 1, [started, done], cluster=cluster, chip="b200", **options)
    assert done.tolist() == [1] * 60
    assert started.max() == 1
    if "seed" not in options:
        assert np.flatnonzero(started).tolist() == [block for block in range(60) if block // cluster % 8 == 0]


def test_the_block_of_a_request_that_failed_is_unspecified():
    body = f"""{SETUP} mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16; {CANCEL}.b128 [response], [bar]; {wait()}
        ld.shared.b128 %q, [response]; {QUERY}.get_first_ctaid::x.b32.b128 %r1, %q; st.u32 [%out], %r1;"""
    fault = fault_of(kernel(body, target="sm_120a"), 1, 1, [np.zeros(1, np.uint32)], chip="rtx5090", sanitize=True)
    assert "a request that cancelled none" in str(fault)


def test_the_response_must_be_waited_for():
    body = f"""{SETUP} mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16; {CANCEL}.b128 [response], [bar];
        ld.shared.u32 %r1, [response]; st.u32 [%out], %r1; {wait()}"""
    fault = fault_of(kernel(body, target="sm_100a"), 2, 1, [np.zeros(1, np.uint32)], chip="b200", sanitize=True)
    assert fault.kind == "async-hazard"
