import pytest

from tests.observers.sanitizer.order.test_asynchronous import CLUSTER_SYNC, init, wait
from tests.observers.sanitizer.verdicts import finding, launch, verdicts

PEER = "xor.b32 %r1, %b, 1; mapa.shared::cluster.u32 %r2, %own, %r1; mapa.shared::cluster.u32 %r3, %bar, %r1;"
ARRIVE = "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r3];"


@pytest.mark.parametrize("bug", ["", "bar.sync 0;"])
def test_a_peer_must_be_known_to_have_started(bug):
    body = f"{PEER} ? st.shared::cluster.u32 [%r2], 1; {CLUSTER_SYNC}"
    relaxed = CLUSTER_SYNC.replace("arrive", "arrive.relaxed")
    assert verdicts(body, bug, relaxed, 32, 2, cluster=2) == (("race", 1), None)
    assert "may not have started" in finding(body.replace("?", bug), 32, 4, cluster=2).message


def test_to_arrive_at_the_clusters_barrier_is_not_enough():
    body = f"{PEER} barrier.cluster.arrive; setp.eq.u32 %p0, %b, 1; @%p0 st.shared::cluster.u32 [%r2], 1;"
    assert "may not have started" in finding(body + "barrier.cluster.wait;" + CLUSTER_SYNC, 32, 2, cluster=2).message


def test_a_flag_from_the_peer_shows_that_it_has_started():
    body = f"""{PEER} mad.wide.u32 %d0, %b, 4, %out; mad.wide.u32 %d1, %r1, 4, %out; st.release.gpu.u32 [%d0], 1;
        L: ld.acquire.gpu.u32 %r0, [%d1]; setp.eq.u32 %p0, %r0, 0; @%p0 bra L; st.shared::cluster.u32 [%r2], 1;"""
    assert finding(body + CLUSTER_SYNC, 1, 2, cluster=2) is None


@pytest.mark.parametrize("sender", [0, 1])
def test_a_last_remote_arrival_is_for_the_sanitizer_alone(sender):
    """One block arrives after the other has exited, and the other just before."""
    body = f"{init(1)} {CLUSTER_SYNC} {PEER} setp.eq.u32 %p0, %b, {sender}; @%p0 {ARRIVE} @%p0 ret; ?"
    assert verdicts(body, "", wait(), 1, 2, cluster=2) == (("race", 1), None)
    launch(body.replace("?", ""), 1, 2, cluster=2, sanitize=False)
