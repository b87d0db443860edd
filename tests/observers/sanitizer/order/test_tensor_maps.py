import numpy as np
import pytest

import ptxemu
from tests.kernels import kernel

START = """.shared .align 128 .b8 tile[256]; .shared .b64 bar; mbarrier.init.shared.b64 [bar], 1;
    st.shared.v4.u32 [tile], {1, 2, 3, 4}; fence.proxy.async;""".replace("\n", " ")
EDIT = "tensormap.replace.tile.global_address.global.b1024.b64 [%map], %other;"
RELEASE = "fence.proxy.tensormap::generic.release.gpu;"
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [%map], 128;"
LOAD = "mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;"
LOAD += "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%map, {%r1}], [bar];"
STORE = "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%map, {%r1}], [tile];"
WAIT = "W: mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0; @!%p0 bra W;"
READ = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"


def said(body, blocks=1, threads=1):
    """The fault's message, or the warnings."""
    maps, other = [ptxemu.TensorMap(np.zeros(16, np.uint32), box=[4])] * 41, np.ones(16, np.uint32)
    start = f"mov.u32 %r1, 0; setp.eq.u32 %p2, %t, 0; @!%p2 bra GO; {START} GO: bar.sync 0;"
    try:
        result = kernel(start + body, "map other")(blocks, threads, [maps, other], sanitize=True)
    except ptxemu.KernelFault as fault:
        return fault.message
    return "".join(result.warnings)


@pytest.mark.parametrize("edit", [EDIT, "st.global.u64 [%map], %other;"])
@pytest.mark.parametrize("fences", ["", RELEASE, ACQUIRE, ACQUIRE + RELEASE, RELEASE + ACQUIRE.replace("]", "+128]")])
def test_an_edit_needs_both_fences_in_order(edit, fences):
    assert "last edit" in said(ACQUIRE + edit + fences + LOAD + WAIT)
    assert not said(edit + RELEASE + ACQUIRE + LOAD + WAIT)


@pytest.mark.parametrize(("copy", "wait", "end"), [(LOAD, WAIT, ""), (LOAD, READ, WAIT), (STORE, READ, "")])
def test_a_copy_reads_its_map_until_it_is_awaited(copy, wait, end):
    assert "asynchronous read" in said(ACQUIRE + copy + EDIT + wait + end)
    assert not said(ACQUIRE + copy + wait + EDIT + end)


def test_each_block_must_acquire_a_map_in_global_memory():
    assert "older tensor map" in said(
        f"mov.u32 %r2, %ctaid.x; setp.eq.u32 %p1, %r2, 0; @%p1 {ACQUIRE} {LOAD} {WAIT}", 2
    )
    assert not said(ACQUIRE + LOAD + WAIT, 2)


def by_two_warps(first, second):
    """The first has its turn first, and only `bar.sync` orders them."""
    return said(f"@%p2 bra ONE; setp.ne.u32 %p3, %t, 32; @%p3 ret; {second} ret; ONE: {first}", threads=64)


@pytest.mark.parametrize(("before", "first", "second"), [(EDIT, RELEASE, ACQUIRE), (EDIT + RELEASE, ACQUIRE, "")])
def test_the_fences_must_be_ordered_by_more_than_the_schedule(before, first, second):
    sync, flag = "barrier.sync 0;", "[%other + 32]"
    # A relaxed flag makes the second warp go last, and orders nothing.
    tell = f"st.relaxed.cta.u32 {flag}, 7;"
    hear = f"POLL: ld.relaxed.cta.u32 %r3, {flag}; setp.ne.u32 %p3, %r3, 7; @%p3 bra POLL;"
    assert "last edit" in by_two_warps(before + sync + first + tell, sync + hear + second + LOAD + WAIT)
    assert not by_two_warps(before + first + sync, sync + second + LOAD + WAIT)


def test_fences_for_many_other_maps_do_not_count():
    others = "".join(ACQUIRE.replace("]", f"+{128 * each}]") for each in range(1, 41))
    assert "last edit" in said(EDIT + RELEASE + others + LOAD + WAIT)
    assert not said(EDIT + RELEASE + ACQUIRE + others + LOAD + WAIT)
