"""Tensor copies, which the random kernels do not make."""

import numpy as np
import pytest

import ptxemu
from tests.kernels import kernel_text
from tests.observers.filter.both_ways import compare

_ECHO = """.shared .align 1024 .b8 tile[256]; .shared .b64 bar; setp.eq.u32 %p0, %t, 0; mov.u32 %r1, %ctaid.x;
    cvta.param.u64 %d0, from; cvta.param.u64 %d1, to; mul.lo.u32 %r2, %r1, {row}; mul.lo.u32 %r3, %r1, {out_row};
    @%p0 mbarrier.init.shared.b64 [bar], 1; fence.proxy.async; bar.sync 0;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [bar], 256;
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%d0, {{0, %r2}}], [bar];
    {skip} WAIT: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra WAIT; SKIP: {between}
    mov.u32 %r4, tile; mad.lo.u32 %r4, %t, 4, %r4; ld.shared.u32 %r5, [%r4]; add.u32 %r5, %r5, %t;
    st.shared.u32 [%r4], %r5; {fence} bar.sync 0;
    @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [{to}, {{0, %r3}}], [tile];
    cp.async.bulk.commit_group; {sent} {end}"""
_RIGHT = {
    "row": 4, "out_row": 4, "skip": "", "between": "", "fence": "fence.proxy.async;", "to": "%d1",
    "sent": "cp.async.bulk.wait_group.read 0;", "end": "",
}  # fmt: skip


def _echo(width=16, source=np.zeros, **changes):
    maps = "k(.param .align 64 .b8 from[128], .param .align 64 .b8 to[128], "
    text = kernel_text(_ECHO.format(**_RIGHT | changes), "source out").replace("k(", maps)

    def arguments():
        arrays = [source((10, 16), np.uint32), ptxemu.empty((12, 16), np.uint32)]
        return [*(ptxemu.TensorMap(each[:, :width], box=(16, 4)) for each in arrays), *arrays]

    return compare(ptxemu.assemble(text).kernel(), 3, 64, arguments)


@pytest.mark.parametrize(
    "changes",
    [{}, {"row": 0}, {"row": 1 << 20}, {"width": 8}, {"skip": "@!%p0 bra SKIP;", "between": "bar.sync 0;"}],
    ids=str,
)
def test_a_tile_that_is_loaded_changed_and_stored_is_proved(changes):
    assert _echo(**changes) == (True, [])


@pytest.mark.parametrize(
    "changes",
    [
        {"out_row": 3},
        {"to": "%d0", "out_row": 1},
        {"source": ptxemu.empty},
        {"skip": "@!%p0 bra SKIP;"},
        {"skip": "setp.ge.u32 %p2, %t, 32; @%p2 bra SKIP;"},
        {"fence": ""},
        {"sent": ""},
        {"end": "st.shared.u32 [%r4], 0;"},
        {"end": "ld.global.u32 %r6, [%out]; st.shared.u32 [bar], %r6;"},
        {"end": "@%p0 st.global.u32 [%source + 260], %r1;"},
    ],
)
def test_its_mistakes_are_reported_alike(changes):
    found = _echo(**changes)
    assert found.reports
    assert not found.is_proved


def test_a_store_that_spills_over_its_row_is_left_to_the_exact_sanitizer():
    assert not _echo(width=14).is_proved
