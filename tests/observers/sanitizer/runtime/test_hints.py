import pytest

from tests.observers.sanitizer.order.test_asynchronous import (
    BULK_LOAD,
    BULK_STORE,
    COMMIT,
    COPY,
    GROUP,
    PRODUCT,
    TILE,
    WAIT,
    expect,
    init,
    wait,
)
from tests.observers.sanitizer.verdicts import finding

READ_OTHER = "xor.b32 %r1, %own, 128; ld.shared.u32 %r0, [%r1];"
WAIT_0 = "cp.async.wait_group 0;"


@pytest.mark.parametrize(
    ("steps", "hint"),
    [
        ("", "has not been committed"),
        (COMMIT, "must wait for its group"),
        (WAIT_0 + COMMIT, "covers only committed groups"),
        (COMMIT * 2 + "cp.async.wait_group 2;", "at most 1"),
    ],
)
def test_the_step_that_a_copy_lacks(steps, hint):
    assert hint in finding(f"{COPY} {steps} ld.shared.u32 %r0, [%own];").hint


def test_a_barrier_before_the_wait_is_too_early():
    assert (
        "after that wait"
        in finding(f"{COPY} {COMMIT} bar.sync 0; {WAIT_0} xor.b32 %r1, %own, 4; ld.shared.u32 %r0, [%r1];").hint
    )


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
def test_a_stage_that_is_reused_too_early(seed):
    stage = f"{COPY} {COMMIT} {WAIT_0} bar.sync 0; {READ_OTHER}"
    assert "barrier before the copy" in finding(stage * 2, seed=seed).hint


def test_the_step_that_a_bulk_store_lacks():
    body = f"st.shared.v4.u32 [%s], {{1, 2, 3, 4}}; fence.proxy.async; {BULK_STORE} [%out], [%s], 16;"
    body += "cp.async.bulk.wait_group.read 0; cp.async.bulk.commit_group; st.shared.u32 [%s], 0;"
    assert "put `cp.async.bulk.commit_group` before it" in finding(body, 1).hint


@pytest.mark.parametrize(
    ("steps", "hint"),
    [
        (WAIT + GROUP, "covers only committed groups"),
        (GROUP + WAIT.replace("0", "1"), "at most 0"),
        (GROUP, "must wait"),
    ],
)
def test_the_step_that_a_product_lacks(steps, hint):
    assert hint in finding(f"{TILE} {PRODUCT} {steps} neg.f32 %f9, %f0;", 128).hint


@pytest.mark.parametrize("waiter", ["", f"@!%p9 bra ON; {wait(8)} ON:"])
def test_the_mbarrier_that_was_not_awaited(waiter):
    body = f"{init(1)} {expect(256, 8)} @%p9 {BULK_LOAD} [%s], [%data], 256, [%bar+8]; bar.sync 0;"
    body += f"{waiter} setp.eq.u32 %p0, %t, 32; @%p0 ld.shared.u32 %r0, [%own];"
    assert "offset 8 of `bars`" in finding(body).hint


def test_a_read_that_comes_before_its_copy_is_issued():
    body = f"{init(1)} ld.shared.u32 %r0, [%own]; {expect(256)} @%p9 {BULK_LOAD} [%s], [%data], 256, [%bar];"
    assert "wait for the mbarrier at offset 0 of `bars`" in finding(body).hint


@pytest.mark.parametrize(
    ("address", "hint"),
    [
        ("mul.lo.s32 %r1, 50000, 50000; mad.wide.s32 %d0, %r1, 4, %out;", "overflow"),
        ("sub.u32 %r1, %t, 1; mad.wide.u32 %d0, %r1, 4, %out;", "below zero"),
        ("cvt.u64.u32 %d0, %s;", "cvta.shared"),
    ],
)
def test_the_mistake_behind_an_address(address, hint):
    assert hint in finding(address + "ld.u32 %r0, [%d0];", 1, sanitize=False).hint
