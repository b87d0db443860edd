import pytest

from tests.observers.sanitizer.order.test_asynchronous import (
    BULK_LOAD,
    BULK_STORE,
    COPY,
    FIRST,
    GROUP,
    PRODUCT,
    SENT,
    TILE,
    WAIT,
    expect,
    init,
    wait,
)
from tests.observers.sanitizer.verdicts import warns

FENCE, WAIT_ALL = "fence.proxy.async;", "cp.async.wait_all;"
MULTIPLY = TILE.partition("bar.sync 0;")[2] + PRODUCT + GROUP + WAIT


@pytest.mark.parametrize("use", [MULTIPLY, f"{FIRST} @%p9 {BULK_STORE} [%out], [%s], 512; {SENT}"])
@pytest.mark.parametrize("bug", [WAIT_ALL, FENCE + WAIT_ALL, WAIT_ALL + "fence.proxy.async.global;"])
def test_cp_async_needs_a_fence_after_its_wait(use, bug):
    assert warns("`cp.async` uses the generic proxy", f"{COPY} ? bar.sync 0; {use}", bug, WAIT_ALL + FENCE, 128)


@pytest.mark.parametrize("mend", [FENCE + "bar.sync 0;", "bar.sync 0; @%p9 " + FENCE])
def test_reads_need_a_fence_before_a_bulk_copy_overwrites_them(mend):
    def fetch(offset):
        return (
            f"{expect(256, offset)} @%p9 {BULK_LOAD} [%s], [%data], 256, [%bar+{offset}]; {wait(offset, f'W{offset}')}"
        )

    body = f"{init(1)} {fetch(0)} ld.shared.u32 %r0, [%own]; ? {fetch(8)}"
    assert warns("before the read", body, "bar.sync 0;", mend)
