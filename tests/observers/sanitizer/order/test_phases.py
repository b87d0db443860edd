"""Block 1 does something and arrives at an mbarrier of block 0, which waits and then does something too."""

import pytest

import ptxemu
from tests.observers.sanitizer.order.test_asynchronous import BULK_LOAD, CLUSTER_SYNC, expect, init, wait
from tests.observers.sanitizer.verdicts import outcome

# %r2 and %r4 are the tiles of blocks 0 and 1.
START = f"""{init(1)} st.shared.u32 [%s], 0; fence.proxy.async; {CLUSTER_SYNC} mapa.shared::cluster.u32 %r2, %s, 0;
    mapa.shared::cluster.u32 %r3, %bar, 0; mapa.shared::cluster.u32 %r4, %s, 1; setp.eq.u32 %p0, %b, 0;"""
WRITE_GLOBAL, READ_GLOBAL = "st.global.u32 [%out], 1;", "ld.global.u32 %r0, [%out];"
PUSH, READ_OWN = "st.shared::cluster.u32 [%r2], 1;", "ld.shared.u32 %r0, [%s];"
WRITE_OWN, PULL = "st.shared.u32 [%s], 1;", "ld.shared::cluster.u32 %r0, [%r4];"
RELEASE, ACQUIRE = ".release.cluster", ".acquire.cluster"
NARROW_ARRIVAL, NARROW_WAIT = "the arrival from the other block has only", "the wait for the other block has only"


def handed_over(before, arrival, waiting, after):
    arrive = f"mbarrier.arrive{arrival}.shared::cluster.b64 _, [%r3];"
    awaits = wait().replace("parity", f"parity{waiting}")
    body = f"{START} @%p0 bra TAKE; {before} {arrive} bra END; TAKE: {awaits} {after} END: {CLUSTER_SYNC}"
    return outcome(body, 1, 2, cluster=2)


@pytest.mark.parametrize("arrival", ["", ".release.cta"])
@pytest.mark.parametrize(("before", "after"), [(WRITE_GLOBAL, READ_GLOBAL), (PUSH, READ_OWN)])
def test_a_write_outside_the_block_needs_an_arrival_of_the_clusters_scope(before, after, arrival):
    assert handed_over(before, arrival, ACQUIRE, after) == "race"
    assert handed_over(before, RELEASE, ACQUIRE, after) == ""


def test_a_fence_before_a_relaxed_arrival_needs_that_scope_too():
    found = (
        handed_over(f"{PUSH} fence.acq_rel.{each};", ".relaxed.cluster", ACQUIRE, READ_OWN)
        for each in ("cta", "cluster")
    )
    assert tuple(found) == ("race", "")


@pytest.mark.parametrize(("before", "after"), [(WRITE_OWN, PULL), (READ_GLOBAL, WRITE_GLOBAL)])
def test_reads_and_writes_at_home_only_warn(before, after):
    assert NARROW_ARRIVAL in handed_over(before, "", "", after)


def test_a_narrow_wait_warns_unless_it_may_leave_an_old_line_in_the_cache():
    assert NARROW_WAIT in handed_over(PUSH, RELEASE, "", READ_OWN)
    assert NARROW_WAIT in handed_over(WRITE_GLOBAL, RELEASE, "", READ_GLOBAL)
    assert handed_over(READ_GLOBAL + WRITE_GLOBAL, RELEASE, "", READ_GLOBAL) == "race"
    assert handed_over(READ_GLOBAL + WRITE_GLOBAL, RELEASE, "", "fence.acquire.cluster;" + READ_GLOBAL) == ""


def test_a_stage_may_be_freed_for_a_copy_with_the_default_scopes():
    refill = f"mapa.shared::cluster.u32 %r5, %bar, 1; {BULK_LOAD} [%r4], [%data], 16, [%r5+8];"

    def freed(use):
        body = f"""{START} @%p0 bra TAKE; {use} mbarrier.arrive.shared::cluster.b64 _, [%r3];
            {expect(16, 8)} {wait(8, "FULL")} bra END; TAKE: {wait()} {refill} END: {CLUSTER_SYNC}"""
        return outcome(body, 1, 2, cluster=2)

    assert freed(READ_OWN + "fence.proxy.async;") == freed(WRITE_OWN + "fence.proxy.async;") == ""
    assert NARROW_ARRIVAL in freed(READ_OWN)
    assert freed(WRITE_OWN) == "async-hazard"


def test_too_many_mbarriers_to_tell_apart_are_refused():
    body = f"""mov.u32 %r1, 16; L: add.u32 %r2, %s, %r1; mbarrier.init.shared.b64 [%r2], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [%r2], 16; {BULK_LOAD} [%s], [%data], 16, [%r2];
        W: mbarrier.try_wait.parity.shared.b64 %p0, [%r2], 0; @!%p0 bra W;
        add.u32 %r1, %r1, 8; setp.lt.u32 %p0, %r1, 16 + 8 * ?; @%p0 bra L;"""
    assert outcome(body.replace("?", "192"), 1, 2) == ""
    with pytest.raises(ptxemu.LaunchError, match="at most 192 mbarriers"):
        outcome(body.replace("?", "193"), 1)
