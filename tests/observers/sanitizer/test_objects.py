import numpy as np
import pytest

import ptxemu
from tests.kernels import kernel
from tests.observers.sanitizer.order.test_asynchronous import BULK_LOAD, GROUP, PRODUCT, WAIT
from tests.observers.sanitizer.verdicts import verdict, verdicts, warns

INIT, INVAL = "mbarrier.init.shared.b64 [%s+24], 1;", "mbarrier.inval.shared.b64 [%s+24];"


@pytest.mark.parametrize(
    "use",
    [
        "st.shared.u8 [%s+31], 1;",
        "cvta.shared.u64 %d0, tile; st.v4.u32 [%d0+16], {1, 2, 3, 4};",
        "atom.shared.exch.b32 %r0, [%s+24], 1;",
        "cp.async.cg.shared.global [%s+16], [%data], 16;",
        f"mbarrier.init.shared.b64 [%bar], 1; fence.proxy.async; {BULK_LOAD} [%s], [%data], 256, [%bar];",
    ],
)
def test_an_mbarrier_must_be_invalidated_before_it_is_overwritten(use):
    assert verdicts(f"{INIT} ?\n{use}", "", INVAL, 1) == (("async-hazard", 1, 2), None)


@pytest.mark.parametrize("use", [INIT, "ld.shared.u32 %r0, [%s+24];"])
def test_to_read_or_initialise_a_valid_mbarrier_only_warns(use):
    assert warns("mbarrier.inval", f"{INIT} ? {use}", "", INVAL, 1)


@pytest.mark.parametrize(("end", "about"), [("", "the block exits"), (INVAL, "has yet to report")])
def test_a_copy_must_be_awaited_before_its_mbarrier_or_its_block_ends(end, about):
    body = f"{INIT} mbarrier.arrive.expect_tx.shared.b64 _, [%s+24], 16; {BULK_LOAD} [%s], [%data], 16, [%s+24]; ?"
    assert warns(about, body + end, "", "W: mbarrier.try_wait.parity.shared.b64 %p0, [%s+24], 0; @!%p0 bra W;", 1)


def test_the_bytes_between_mbarriers_are_free():
    assert verdict(f"{INIT} {INIT.replace('24', '8')} st.shared.u64 [%s+16], 0; st.shared.u8 [%s+32], 0;", 1) is None


def test_an_mbarrier_ends_with_its_block():
    assert verdict(f"st.shared.u64 [%s+24], 0; {INIT}", 1, 3) is None


@pytest.mark.parametrize(("swizzle", "mode"), [(0, 0), (32, 3), (64, 2), (128, 1)])
def test_a_wgmma_should_read_with_the_swizzle_that_tma_wrote_with(swizzle, mode):
    load = BULK_LOAD.replace("bulk", "bulk.tensor.2d")
    width = max(swizzle, 32)
    body = f""".shared .align 1024 .b8 tile[2048]; .shared .b64 bar; setp.ne.u32 %p0, %t, 0; mov.u32 %r1, tile;
        @%p0 bra GO; mbarrier.init.shared.b64 [bar], 1; mbarrier.arrive.expect_tx.shared.b64 _, [bar], {16 * width};
        fence.proxy.tensormap::generic.acquire.gpu [%map], 128; {load} [tile], [%map, {{0, 0}}], [bar];
        GO: bar.sync 0; W: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra W;
        shr.u32 %r1, %r1, 4; cvt.u64.u32 %d0, %r1; or.b64 %d0, %d0, %bits; wgmma.fence.sync.aligned;
        {PRODUCT} {GROUP} {WAIT}"""
    tensor = ptxemu.TensorMap(np.zeros((16, 64), np.float16), box=(width // 2, 16), swizzle=swizzle)
    multiply = kernel(body, "map bits")
    for read in range(4):
        found = multiply(1, 128, [[tensor], np.uint64((read << 62) | 0x1000080000)], sanitize=True).warnings
        assert ["but TMA wrote it with" in each for each in found] == [True] * (read != mode)
