import pytest

from tests.observers.sanitizer.verdicts import launch, verdict, warns

SYNC = "bar.warp.sync -1;"
START = "st.shared.u32 [%own], 0; bar.sync 0; xor.b32 %r1, %own, 4;"
WRITE, READ = "st.volatile.shared.u32 [%own], %t;", "ld.volatile.shared.u32 %r0, [%r1];"
WMMA_STORE = f"wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%s], {{{', '.join(['%t'] * 8)}}};"
STMATRIX = "mad.lo.u32 %r2, %t, 16, %s; stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r2], {%t, %t, %t, %t};"


@pytest.mark.parametrize("body", [f"{START} {WRITE} ? {READ}", f"{START} {READ} ? {WRITE}"])
def test_lanes_that_exchange_through_volatile_memory(body):
    assert warns("bar.warp.sync", body, "", SYNC, 32)


def test_relaxed_accesses_promise_no_more_than_they_give():
    assert not launch(f"{START} {WRITE} {READ}".replace("volatile", "relaxed.cta"), 32).warnings


def test_a_lane_may_poll_for_another():
    body = f"""{START} setp.eq.u32 %p0, %t, 1; @%p0 bra SET;
        POLL: ld.volatile.shared.u32 %r0, [%s]; setp.eq.u32 %p1, %r0, 0; @%p1 bra POLL; ret;
        SET: st.volatile.shared.u32 [%s], 1;"""
    assert not launch(body, 2).warnings


def test_a_loop_that_only_counts_is_no_poll():
    body = f"{START} mov.u32 %r3, 0; L: {READ} ? {WRITE} ? add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 3; @%p0 bra L;"
    assert warns("lockstep", body, "", SYNC, 32)


@pytest.mark.parametrize("store", [WMMA_STORE, STMATRIX])
@pytest.mark.parametrize("offset", [0, 384])
def test_a_read_after_a_matrix_store(store, offset):
    assert warns("bar.warp.sync", f"{store} ? ld.shared.u32 %r0, [%own+{offset}];", "", SYNC, 32)


def test_another_warp_races_with_a_matrix_store():
    body = f"setp.lt.u32 %p0, %t, 32; @%p0 {WMMA_STORE}\nld.shared.u32 %r0, [%own];"
    assert verdict(body) == ("race", 1, 2)


def test_a_warning_comes_once_for_its_source_line():
    body = f"{START}\n.loc 1 7 1\n{WRITE}\n{READ}\n{SYNC}\n{WRITE}\n.loc 1 {{}} 1\n{READ}"
    counts = [len(launch(body.format(line), 32, before='.file 1 "k.cu"').warnings) for line in (7, 8)]
    assert counts == [1, 2]
