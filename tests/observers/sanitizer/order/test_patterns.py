"""The rules of the manual's memory model, each with its correct twin."""

import pytest

from tests.observers.sanitizer.verdicts import by_block, finding, outcome

WRITE, READ = "st.global.u32 [%out+256], 7;", "ld.global.u32 %r1, [%out+256];"
RELEASE, ACQUIRE = "st.release.gpu.u32 [%out], 1;", "AWAIT 1: ld.acquire.gpu.u32 %r9, [%out];"
POLL = ACQUIRE.replace("acquire", "relaxed")


def outcomes(parts, bug, mend, threads=1, **options):
    body = by_block(*parts)
    return tuple(outcome(body.replace("?", each), threads, len(parts), **options) for each in (bug, mend))


@pytest.mark.parametrize("offset", [0, 4, 12])
def test_each_element_of_a_vector_store_releases(offset):
    writer = f"{WRITE} ? st.relaxed.gpu.v4.u32 [%out], {{1, 1, 1, 1}};"
    reader = ACQUIRE.replace("%out", f"%out+{offset}") + READ
    assert outcomes([writer, reader], "", "fence.release.gpu;") == ("race", "")


def test_each_element_of_a_vector_load_acquires():
    writer = WRITE + "st.?.gpu.u32 [%out+4], 1;"
    reader = "AWAIT 1: ld.acquire.gpu.v2.u32 {%r2, %r9}, [%out];" + READ
    assert outcomes([writer, reader], "relaxed", "release") == ("race", "")


def test_an_acquire_takes_what_an_earlier_read_of_its_own_location_found():
    reader = f"{POLL} st.relaxed.gpu.u32 [%out], 0; ld.acquire.gpu.u32 %r2, [%out+?]; {READ}"
    assert outcomes([WRITE + RELEASE, reader], "4", "0") == ("race", "")


def test_a_release_goes_on_in_its_threads_later_writes_to_that_location():
    writer = f"{WRITE} st.release.gpu.u32 [%out+?], 5; st.relaxed.gpu.u32 [%out], 2;"
    writer += "AWAIT 3: ld.relaxed.gpu.u32 %r9, [%out]; st.relaxed.gpu.u32 [%out], 1;"
    meddler = "AWAIT 2: ld.relaxed.gpu.u32 %r9, [%out]; st.relaxed.gpu.u32 [%out], 3;"
    assert outcomes([writer, meddler, ACQUIRE + READ], "4", "0") == ("race", "")


def test_a_release_on_many_locations_is_still_followed():
    releases = "".join(f"st.release.gpu.u32 [%out+{4 * each}], 5;" for each in range(40, -1, -1))
    writer = f"{WRITE} ? st.relaxed.gpu.u32 [%out], 1;"
    assert outcomes([writer, ACQUIRE + READ], "", releases) == ("race", "")


def test_releases_on_many_other_locations_do_not_count():
    releases = "".join(f"st.release.gpu.u32 [%out+{4 * each}], 5;" for each in range(1, 41))
    writer = f"{WRITE} {releases} st.?.gpu.u32 [%out], 1;"
    assert outcomes([writer, ACQUIRE + READ], "relaxed", "release") == ("race", "")


def test_only_an_atomic_carries_on_another_lanes_release():
    writer = f"setp.eq.u32 %p0, %t, 0; @%p0 {WRITE} @%p0 st.release.gpu.u32 [%out], 5; @!%p0 ?"
    bug, mend = "st.relaxed.gpu.u32 [%out], 1;", "red.relaxed.gpu.min.u32 [%out], 1;"
    assert outcomes([writer, ACQUIRE + READ], bug, mend, 2) == ("race", "")


def test_a_reduction_begins_no_acquire_pattern():
    reader = f"AWAIT 1: ld.relaxed.gpu.u32 %r9, [%out+4]; ? fence.acquire.gpu; {READ}"
    writer = f"{WRITE} {RELEASE} st.relaxed.gpu.u32 [%out+4], 1;"
    bug, mend = "red.add.u32 [%out], 1;", "atom.add.u32 %r2, [%out], 1; setp.eq.u32 %p0, %r2, 0; @%p0 ret;"
    assert outcomes([writer, reader], bug, mend) == ("race", "")


def test_strong_accesses_must_overlap_completely():
    parts = ["st.relaxed.gpu.?;", "ld.relaxed.gpu.u32 %r1, [%out+4];"]
    assert outcomes(parts, "u64 [%out], 1", "v2.u32 [%out], {1, 0}") == ("race", "")
    assert "different sizes" in finding(by_block(*parts).replace("?", "u64 [%out], 1"), 1, 2).hint


def test_atomics_of_any_sizes_are_atomic():
    assert outcome(by_block("red.add.u64 [%out], 1;", "red.add.u32 [%out+4], 1;"), 1, 2) == ""
    assert "differ only in size" in outcome(by_block("red.add.u32 [%out], 1;", "ld.volatile.u8 %r1, [%out];"), 1, 2)


RELAXED_MEETING = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
MEETING = "barrier.cluster.arrive; barrier.cluster.wait;"
PEER = "mapa.shared::cluster.u32 %r2, %s, 0;"
SHARED_RELEASE = "fence.release.sync_restrict::shared::cta.cluster;"
INIT_FENCE = "fence.mbarrier_init.release.cluster;"


@pytest.mark.parametrize(
    ("write", "read", "bug", "mend"),
    [
        (WRITE, READ, SHARED_RELEASE, "fence.release.cluster;"),
        (WRITE, READ, INIT_FENCE, f"fence.release.cluster; {INIT_FENCE}"),
        ("st.shared.u32 [%s], 1;", f"{PEER} ld.shared::cluster.u32 %r1, [%r2];", INIT_FENCE, SHARED_RELEASE),
        (
            "mbarrier.init.shared.b64 [%s], 1;",
            f"{PEER} mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2];",
            "",
            INIT_FENCE,
        ),
    ],
)
def test_a_restricted_release_covers_only_its_part(write, read, bug, mend):
    parts = [f"{write} ? {RELAXED_MEETING} {MEETING}", f"{RELAXED_MEETING} {read} {MEETING}"]
    assert outcomes(parts, bug, mend, cluster=2) == ("race", "")


def test_a_restricted_acquire_covers_only_shared_memory():
    writer = f"{MEETING} {WRITE} st.shared.u32 [%s], 1; {RELEASE} {MEETING}"
    reader = f"{MEETING} {POLL} fence.acquire.sync_restrict::shared::cluster.cluster; ? {MEETING}"
    assert outcomes([writer, reader], READ, f"{PEER} ld.shared::cluster.u32 %r1, [%r2];", cluster=2) == ("race", "")


@pytest.mark.parametrize("distance", [8, 184, 192, 256, 1000])
def test_an_mbarrier_orders_only_its_own_copies(distance):
    def copy(to, barrier):
        return f"""mbarrier.init.shared.b64 [%s+{barrier}], 1; fence.proxy.async;
            mbarrier.arrive.expect_tx.shared.b64 _, [%s+{barrier}], 16;
            cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s+{to}], [%data], 16, [%s+{barrier}];"""

    body = copy(1024, 0) + copy(1152, distance)
    body += "W: mbarrier.try_wait.parity.shared.b64 %p0, [%s+?], 0; @!%p0 bra W; ld.shared.u32 %r1, [%s+1024];"
    body += f"X: mbarrier.try_wait.parity.shared.b64 %p0, [%s+{distance}], 0; @!%p0 bra X;"
    assert outcomes([body], str(distance), "0") == ("async-hazard", "")


def test_a_discard_is_a_write():
    assert outcomes(["discard.global.L2 [%out+?], 128;", READ], "256", "384") == ("race", "")


def test_what_was_discarded_has_no_value_until_it_is_written():
    body = f"{WRITE} discard.L2 [%out+256], 128; ? {READ} st.global.u32 [%out], %r1;"
    assert outcomes([body], "", WRITE) == ("uninitialized", "")
    assert "memory that was discarded" in str(finding(body.replace("?", ""), 1))


@pytest.mark.parametrize("load", ["ld.global.nc", "ldu.global"])
def test_the_noncoherent_cache_may_miss_the_launchs_own_writes(load):
    write, read = f"setp.eq.u32 %p0, %t, 0; @%p0 {WRITE}", f"{load}.u32 %r1, [%out+256]; st.global.u32 [%mine], %r1;"
    assert outcomes(["?"], f"{write} bar.sync 0; {read}", f"{read} bar.sync 0; {write}", 64) == ("race", "")
    assert "non-coherent" in finding(write + read, 1).message


@pytest.mark.parametrize(
    ("scope", "threads", "blocks", "cluster", "found"),
    [
        ("gpu", 1, 2, 1, ""),
        ("cta", 33, 1, 1, ""),
        ("cta", 1, 2, 2, "race"),
        ("cluster", 1, 2, 2, ""),
        ("cluster", 1, 2, 1, "race"),
    ],
)
def test_sequentially_consistent_fences_are_ordered_within_their_scope(scope, threads, blocks, cluster, found):
    body = """rem.u32 %r0, %t, 32; setp.ne.u32 %p0, %r0, 0; @%p0 ret; shr.u32 %r0, %t, 5; add.u32 %r0, %r0, %b;
        mad.wide.u32 %d0, %r0, 4, %out; xor.b32 %r1, %r0, 1; mad.wide.u32 %d1, %r1, 4, %out;
        st.global.u32 [%d0+64], 5; st.relaxed.gpu.global.u32 [%d0], 1; fence.?;
        ld.relaxed.gpu.global.u32 %r2, [%d1]; setp.ne.u32 %p0, %r2, 0; @%p0 ld.global.u32 %r0, [%d1+64];"""
    both = (
        outcome(body.replace("?", f"{each}.{scope}"), threads, blocks, cluster=cluster) for each in ("acq_rel", "sc")
    )
    assert tuple(both) == ("race", found)
