import numpy as np
import pytest

from tests.observers.sanitizer.verdicts import finding, launch, verdict, verdicts


def exchange(partner):
    return f"""st.shared.u32 [%own], %t;
        ?
        xor.b32 %r1, %own, {4 * partner}; ld.shared.u32 %r0, [%r1];"""


@pytest.mark.parametrize(
    ("partner", "bug", "mend"),
    [
        (1, "", "bar.warp.sync -1;"),
        (1, "shfl.sync.bfly.b32 %r2, %t, 1, 31, -1;", "bar.sync 0;"),
        (32, "bar.warp.sync -1;", "bar.sync 0;"),
        (32, "fence.sc.gpu;", "bar.sync 1, 64;"),
        (32, "shr.u32 %r2, %t, 5; bar.sync %r2, 32;", "setp.eq.u32 %p0, %t, 0; bar.red.or.pred %p1, 0, %p0;"),
    ],
)
def test_what_orders_an_exchange(partner, bug, mend):
    assert verdicts(exchange(partner), bug, mend) == (("race", 1, 3), None)


def test_a_warp_sync_orders_only_its_members():
    halves = "and.b32 %r2, %t, 16; shl.b32 %r2, 0xffff, %r2; bar.warp.sync %r2;"
    assert verdict(exchange(16).replace("?", halves)) == ("race", 1, 3)
    assert verdict(exchange(8).replace("?", halves)) is None


def test_a_warp_sync_orders_lanes_on_different_paths():
    body = """setp.eq.u32 %p0, %t, 0; @%p0 bra WRITE; ? ld.shared.u32 %r0, [%s]; ret;
        WRITE: st.shared.u32 [%s], 1; ?"""
    assert verdicts(body, "", "bar.warp.sync -1;", 32) == (("race", 1, 2), None)


def test_a_matrix_load_needs_a_warp_sync_before_it_but_not_after():
    load = "\nmad.lo.u32 %r1, %t, 16, %s; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r1];"
    body = f"st.shared.u32 [%own], %t; ? {load} st.shared.u32 [%own], 0;"
    assert verdicts(body, "", "bar.warp.sync -1;", 32) == (("race", 1, 2), None)


def test_exiting_first_orders_nothing_at_a_counted_barrier():
    body = """setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [%s], 1; setp.lt.u32 %p0, %t, 32; @%p0 ret;
        ? ld.shared.u32 %r0, [%s];"""
    assert verdicts(body, "bar.sync 1, 32;", "bar.sync 1;") == (("race", 1, 2), None)


def test_what_follows_an_arrival_is_not_released():
    body = """setp.ge.u32 %p0, %t, 32; @%p0 bra READ; ? ret;
        READ: bar.sync 1, 64; ld.shared.u32 %r0, [%own+-128];"""
    store, arrive = "st.shared.u32 [%own], %t;", "bar.arrive 1, 64;"
    assert verdicts(body, arrive + store, store + arrive) == (("race", 1, 2), None)


def test_bytes_of_one_word_are_told_apart():
    body = """add.u32 %r1, %s, %t; st.shared.u8 [%r1], %t;
        ?"""
    whole_word = "and.b32 %r1, %r1, -4; ld.shared.u32 %r0, [%r1];"
    assert verdicts(body, whole_word, "ld.shared.u8 %r0, [%r1];") == (("race", 1, 2), None)


def test_a_warp_that_increments_one_word_races_though_it_stores_one_value():
    assert verdict("ld.global.u32 %r0, [%out]; add.u32 %r0, %r0, 1;\nst.global.u32 [%out], %r0;", 32) == ("race", 1, 2)


@pytest.mark.parametrize("threads", [1, 64])
def test_stores_of_one_value_only_warn(threads):
    [warning] = launch("st.global.u32 [%out], 7;", threads, 2).warnings
    assert "warning: this write and the one on line 1 race, but store the same value" in warning
    assert verdict("add.u32 %r0, %t, %b; st.global.u32 [%out], %r0;", threads, 2) == ("race", 1)


def test_a_report_shows_both_accesses():
    body = "mov.u32 %r1, %ctaid.y; setp.eq.u32 %p0, %r1, 1; @%p0 st.global.u32 [%mine+8], %t;"
    body += "\nsetp.eq.u32 %p0, %r1, 2; @%p0 ld.global.u32 %r0, [%out+148];"
    fault = finding(body, 64, (1, 3))
    assert (fault.line, fault.other_line, fault.block) == (2, 1, (0, 2, 0))
    assert "both touch offset 148 of `out`" in fault.notes
    assert "the other write is by block (0, 1, 0), warp 1, lane 3, on line 1" in str(fault)
    assert "release and an acquire" in fault.hint


PUBLISH = """setp.ne.u32 %p0, %b, 0; @%p0 bra READ; st.global.u32 [%mine], %t;
    bar.sync 0; setp.eq.u32 %p0, %t, 0; @!%p0 ret; {release} ret;
    READ: setp.ne.u32 %p0, %t, 0; @%p0 bra WAIT; SPIN: {spin} setp.eq.u32 %p1, %r1, 0; @%p1 bra SPIN; {acquire}
    WAIT: bar.sync 0; ld.global.u32 %r0, [%mine];"""
SET, SPIN = "st.relaxed.gpu.u32 [%out+512], 1;", "ld.relaxed.gpu.u32 %r1, [%out+512];"


@pytest.mark.parametrize(
    ("release", "spin", "acquire", "ordered"),
    [
        (SET, SPIN, "", False),
        (f"fence.acq_rel.gpu; {SET}", SPIN, "", False),
        (SET, SPIN, "fence.acq_rel.gpu;", False),
        (f"{SET} fence.acq_rel.gpu;", SPIN, "fence.acq_rel.gpu;", False),
        (f"fence.acq_rel.cta; {SET}", SPIN, "fence.acq_rel.gpu;", False),
        (f"fence.acq_rel.gpu; {SET}", SPIN, "fence.acq_rel.cta;", False),
        (f"fence.acq_rel.gpu; {SET}", SPIN, "fence.acq_rel.gpu;", True),
        ("membar.gl; st.volatile.u32 [%out+512], 1;", SPIN, "membar.gl;", True),
        (SET.replace("relaxed", "release"), SPIN.replace("relaxed", "acquire"), "", True),
        (SET.replace("relaxed", "release"), SPIN, "fence.acq_rel.gpu;", True),
    ],
)
def test_message_passing_between_blocks(release, spin, acquire, ordered):
    body = PUBLISH.format(release=release, spin=spin, acquire=acquire)
    assert verdict(body, 64, 2) == (None if ordered else ("race", 1, 4))


def test_a_release_covers_only_the_threads_that_its_own_follows():
    body = PUBLISH.format(release=f"fence.acq_rel.gpu; {SET}", spin=SPIN, acquire="fence.acq_rel.gpu;")
    assert verdict(body.replace("bar.sync 0; setp", "setp"), 64, 2) == ("race", 1, 4)


def test_a_scope_must_hold_both_threads():
    body = "red.relaxed.?.global.add.u32 [%out], 1;"
    assert verdicts(body, "cta", "gpu", 64, 2) == (("race", 1), None)
    assert verdicts(body, "cta", "cluster", 64, 2, cluster=2) == (("race", 1), None)
    assert verdict(body.replace("?", "cluster"), 64, 4, cluster=2) == ("race", 1)


def test_an_atomic_races_with_the_store_that_cleared_its_word():
    body = """or.b32 %r1, %t, %b; setp.eq.u32 %p0, %r1, 0; @%p0 st.global.u32 [%out], 0; bar.sync 0;
        red.global.add.u32 [%out], 1;"""
    assert (verdict(body, 64, 2), verdict(body, 64, 1)) == (("race", 1, 2), None)


def test_the_last_ticket_follows_the_others_but_the_last_block_does_not():
    body = """atom.global.add.u32 %r1, [%out], 1; ?
        @%p0 st.global.u32 [%out], 0;"""
    last_thread = "mad.lo.u32 %r2, %b, 64, %t; setp.eq.u32 %p0, %r2, 191;"
    assert verdicts(body, last_thread, "setp.eq.u32 %p0, %r1, 191;", 64, 3) == (("race", 1, 2), None)


def test_a_flag_that_was_seen_may_be_cleared():
    body = f"""setp.eq.u32 %p0, %b, 0; @%p0 {SET} @%p0 ret; ?
        st.global.u32 [%out+512], 0;"""
    assert verdicts(body, "", f"L: {SPIN} setp.eq.u32 %p0, %r1, 0; @%p0 bra L;", 1, 2) == (("race", 1, 2), None)


def test_a_lock_passed_through_hundreds_of_threads():
    # Long enough that the nodes of old views are collected.
    body = """L: atom.acquire.gpu.global.cas.b32 %r1, [%out+512], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra L;
        ld.global.u32 %r0, [%out]; add.u32 %r0, %r0, 1; st.global.u32 [%out], %r0;
        mad.lo.u32 %r2, %b, 64, %t; setp.eq.u32 %p1, %r2, ?; @%p1 st.relaxed.gpu.u32 [%out+512], 0;
        @!%p1 st.release.gpu.u32 [%out+512], 0;"""
    assert verdicts(body, "500", "9999", 64, 8) == (("race", 2), None)


def test_blocks_of_a_cluster_need_its_barrier():
    body = """barrier.cluster.arrive; barrier.cluster.wait; st.shared.u32 [%own], %t; ?
        xor.b32 %r1, %b, 1; mapa.shared::cluster.u32 %r2, %own, %r1; ld.shared::cluster.u32 %r0, [%r2];
        barrier.cluster.arrive; barrier.cluster.wait;"""
    relaxed, whole = (
        "barrier.cluster.arrive.relaxed; barrier.cluster.wait;",
        "barrier.cluster.arrive; barrier.cluster.wait;",
    )
    assert verdicts(body, "bar.sync 0;", whole, 64, 2, cluster=2) == (("race", 1, 2), None)
    assert verdicts(body, relaxed, f"fence.acq_rel.cluster; {relaxed}", 64, 2, cluster=2) == (("race", 1, 2), None)


def test_generic_and_shared_addresses_meet():
    body = "st.shared.u32 [%own], %t; ?\nxor.b32 %r1, %own, 4; cvt.u64.u32 %d0, %r1; cvta.shared.u64 %d0, %d0;"
    assert verdicts(body + "ld.u32 %r0, [%d0];", "", "bar.sync 0;") == (("race", 1, 2), None)


def test_shadows_of_untouched_memory_take_none():
    resource = pytest.importorskip("resource")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert verdict("st.global.u32 [%data+0x3ffffffc], %t;", 2, data=np.zeros(1 << 28, np.uint32)) == ("race", 1)
    assert (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) * resource.getpagesize() < 1 << 28


@pytest.mark.parametrize("bug", ["bar.sync 0;", "membar.gl;", "membar.cta; bar.sync 0;"])
def test_one_thread_may_publish_what_the_others_have_fenced(bug):
    body = """mad.wide.u32 %d0, %b, 256, %mine; st.global.u32 [%d0+256], %t; ?
        setp.ne.u32 %p0, %t, 0; @%p0 exit; atom.global.inc.u32 %r1, [%out], 9; setp.eq.u32 %p0, %r1, 0; @%p0 exit;
        membar.gl; ld.global.u32 %r0, [%out+400];"""
    assert verdicts(body, bug, "membar.gl; bar.sync 0;", 64, 2) == (("race", 1, 3), None)
