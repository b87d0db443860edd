"""Idioms that libraries rely on only warn, and the bugs that look like them are still faults."""

import numpy as np
import pytest

from tests.observers.sanitizer.verdicts import by_block, outcome

FIRST = "setp.eq.u32 %p0, %t, 0;"


def test_a_first_guess_for_a_compare_and_swap():
    body = """ld.global.u32 %r1, [%out];
        L: mov.u32 %r2, %r1; add.u32 %r3, %r2, 1; ? setp.ne.u32 %p0, %r1, %r2; @%p0 bra L;"""
    swap = "atom.global.cas.b32 %r1, [%out], %r2, %r3;"
    assert "a compare-and-swap checks" in outcome(body.replace("?", swap), 64, 2, keeps_loads=False)
    assert outcome(body.replace("?", "atom.global.exch.b32 %r1, [%out], %r3;"), 64, 2, keeps_loads=False) == "race"
    assert outcome(body.replace("?", swap).replace("ld.global", "ld.volatile"), 64, 2) == ""


TICKET = """mad.wide.u32 %d0, %b, 4, %out; {before} st.global.u32 [%d0+256], 7; {fence}
    atom.global.add.u32 %r1, [%out], 1; setp.ne.u32 %p0, %r1, 2; @%p0 ret; {after} ld.global.u32 %r2, [%out+256];"""


def test_the_last_ticket_with_no_fence_after_it():
    def judge(before="", fence="membar.gl;", after=""):
        return outcome(TICKET.format(before=before, fence=fence, after=after), 1, 3)

    assert "add a fence after the atomic" in judge()
    assert judge(after="membar.gl;") == ""
    assert judge(fence="") == judge(fence="membar.cta;") == "race"
    # Now the line may be in the last block's cache.
    assert judge(before="ld.global.u32 %r2, [%d0+256];") == "race"


def test_one_lane_acquires_for_those_that_it_meets():
    writer = f"{FIRST} @%p0 st.global.u32 [%out+256], 7; @%p0 st.release.gpu.u32 [%out], 1;"
    reader = f"{FIRST} @!%p0 bra E; AWAIT 1: ld.acquire.gpu.u32 %r9, [%out]; E: ? ld.global.u32 %r1, [%out+256];"
    body = by_block(writer, reader)
    assert "lanes of a warp meet" in outcome(body.replace("?", "shfl.sync.idx.b32 %r2, %t, 0, 31, -1;"), 32, 2)
    assert [outcome(body.replace("?", each), 32, 2) for each in ("", "bar.warp.sync -1;")] == ["race", ""]


def test_one_lane_releases_for_those_that_it_has_met():
    write, meet = "st.global.u32 [%mine+256], 7;", "match.any.sync.b32 %r2, %b, -1;"
    reader = "AWAIT 1: ld.acquire.gpu.u32 %r9, [%out]; ld.global.u32 %r1, [%mine+256];"
    body = by_block(f"{FIRST} ? @%p0 st.release.gpu.u32 [%out], 1;", reader)
    assert "lanes of a warp meet" in outcome(body.replace("?", write + meet), 32, 2)
    assert outcome(body.replace("?", meet + write), 32, 2) == "race"


def test_input_is_overwritten_after_a_barrier_and_a_relaxed_flag():
    read, flag = "ld.global.u32 %r1, [%mine+256];", f"{FIRST} @%p0 st.relaxed.gpu.u32 [%out], 1;"
    write, wait = "st.global.u32 [%mine+256], 7;", "AWAIT 1: ld.relaxed.gpu.u32 %r9, [%out];"
    assert "passed a barrier and raised a flag" in outcome(by_block(f"{read} bar.sync 0; {flag}", wait + write), 64, 2)
    assert outcome(by_block(f"bar.sync 0; {read} {flag}", wait + write), 64, 2) == "race"
    assert outcome(by_block(f"{read} bar.sync 0; {flag}", write + wait), 64, 2) == "race"
    assert outcome(by_block(f"{write} bar.sync 0; {flag}", wait + read), 64, 2) == "race"


@pytest.mark.parametrize("order", [1, -1])
def test_a_compaction_writes_back_what_its_neighbour_reads(order):
    writer, reader = "? st.global.u32 [%data], VALUE;", "ld.global.nc.u32 %r1, [%data];"

    def judge(flag, value):
        return outcome(by_block(*[writer, reader][::order]).replace("?", flag).replace("VALUE", value), 1, 2)

    flag = "bar.sync 0; st.relaxed.gpu.u32 [%out], 1;"
    assert "stores the value that was there" in judge(flag, "1")
    assert judge(flag, "2") == judge("", "1") == "race"


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_a_thread_may_read_back_what_all_have_stored(seed):
    body = "setp.lt.u32 %p0, %t, ?; @%p0 st.shared.u32 [%s], 7;\nld.shared.u32 %r1, [%s];"
    assert "store the same value" in outcome(body.replace("?", "96"), 96, seed=seed)
    assert outcome(body.replace("?", "64"), 96, seed=seed) == "race"


def test_matrix_stores_of_one_value_only_warn():
    body = "rem.u32 %r1, %t, 8; mad.lo.u32 %r1, %r1, 16, %s; stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r1], {?};"
    assert "store the same value" in outcome("rem.u32 %r0, %t, 32;" + body.replace("?", "%r0"))
    assert outcome(body.replace("?", "%t")) == "race"


def test_all_lanes_store_the_total_of_a_butterfly():
    def judge(distances):
        body = "mad.wide.u32 %d0, %t, 4, %data; ld.global.f32 %f0, [%d0]; mul.f32 %f1, %f0, %f0;"
        for distance in distances:
            step = "fma.rn.f32 %f1, %f0, %f0, %f2;" if distance == 16 else "add.f32 %f1, %f1, %f2;"
            body += f"shfl.sync.bfly.b32 %f2, %f1, {distance}, 31, -1; {step}"
        rows = np.random.default_rng(0).normal(size=(16, 32)).astype(np.float32)
        return [outcome(body + "st.shared.f32 [%s], %f1;", 32, data=row) for row in rows]

    whole = judge([16, 8, 4, 2, 1])
    assert "race" not in whole and any("butterfly" in each for each in whole)
    assert set(judge([16, 8, 4, 2])) == {"race"}
