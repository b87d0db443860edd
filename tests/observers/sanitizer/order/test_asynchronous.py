import numpy as np
import pytest

import ptxemu
from tests.kernels import fault_of, kernel_text
from tests.observers.sanitizer.verdicts import finding, launch, outcome, verdict, verdicts, warns

COPY = "mad.wide.u32 %d0, %t, 4, %data; cp.async.ca.shared.global [%own], [%d0], 4;"
COMMIT = "cp.async.commit_group;"
FIRST = "setp.eq.u32 %p9, %t, 0;"
BULK_LOAD = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
BULK_STORE = "cp.async.bulk.global.shared::cta.bulk_group"
SENT = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"


def hazard(*lines):
    return ("async-hazard", *lines), None


def init(count):
    inits = "".join(f"@%p9 mbarrier.init.shared.b64 [%bar+{offset}], {count};" for offset in (0, 8))
    return f"{FIRST} {inits} bar.sync 0;"


def wait(offset=0, label="W"):
    return f"{label}: mbarrier.try_wait.parity.shared.b64 %p8, [%bar+{offset}], 0; @!%p8 bra {label};"


def expect(size, offset=0):
    return f"@%p9 mbarrier.arrive.expect_tx.shared.b64 _, [%bar+{offset}], {size};"


@pytest.mark.parametrize("use", ["ld.shared.u32 %r0, [%own];", "st.shared.u32 [%own], 0;", "st.global.u32 [%d0], 0;"])
def test_a_copy_owns_both_its_ends(use):
    assert verdicts(f"{COPY} {COMMIT} ?\n{use}", "bar.sync 0;", "cp.async.wait_group 0;") == hazard(1, 2)


def test_a_wait_covers_only_older_committed_groups():
    body = f"{COPY} ? cp.async.wait_group 1;\nld.shared.u32 %r0, [%own];"
    assert verdicts(body, COMMIT, COMMIT * 2) == hazard(1, 2)
    assert verdict(f"{COPY} cp.async.wait_group 0;\nld.shared.u32 %r0, [%own];") == ("async-hazard", 1, 2)


def test_a_wait_covers_only_the_lanes_own_copies():
    body = f"{COPY} ?\nxor.b32 %r1, %own, 4; ld.shared.u32 %r0, [%r1];"
    sync, wait_all = "bar.warp.sync -1;", "cp.async.wait_all;"
    assert verdicts(body, sync + wait_all, wait_all + sync) == hazard(1, 2)


def test_a_copy_may_not_overtake_a_read():
    body = f"st.shared.u32 [%own], 0; bar.sync 0; xor.b32 %r1, %own, 128; ld.shared.u32 %r0, [%r1]; ?\n{COPY}"
    assert verdicts(body, "", "bar.sync 0;") == hazard(1, 2)


def test_copies_of_the_same_bytes_only_warn():
    body = "cp.async.ca.shared.global [%s], [?], 4;"
    assert launch(body.replace("?", "%data")).warnings
    assert (
        verdict("shr.u32 %r1, %t, 5; mad.wide.u32 %d0, %r1, 4, %data;" + body.replace("?", "%d0"))[0] == "async-hazard"
    )


def test_copies_can_arrive_at_an_mbarrier():
    body = f"{init(64)} {COPY} ? {wait()}\nxor.b32 %r1, %own, 128; ld.shared.u32 %r0, [%r1];"
    plain, after_copies = "mbarrier.arrive.shared.b64 _, [%bar];", "cp.async.mbarrier.arrive.noinc.shared.b64 [%bar];"
    assert verdicts(body, plain, after_copies) == hazard(1, 2)


def test_an_mbarrier_orders_only_the_lanes_that_arrive():
    body = f"{init(1)} st.shared.u32 [%own], %t; ? @%p9 mbarrier.arrive.shared.b64 _, [%bar]; {wait()}"
    assert verdicts(body + "\nld.shared.u32 %r0, [%s+4];", "", "bar.warp.sync -1;") == (("race", 1, 2), None)


def test_an_mbarrier_must_be_seen_to_be_initialised():
    body = f"{FIRST} @%p9 mbarrier.init.shared.b64 [%bar], 64; ?\nmbarrier.arrive.shared.b64 _, [%bar];"
    assert verdicts(body, "", "bar.sync 0;") == (("race", 1, 2), None)


def test_a_phase_covers_only_the_bytes_that_it_expects():
    body = f"""{init(1)} {expect("?")} @%p9 {BULK_LOAD} [%s], [%data], 128, [%bar];
        @%p9 {BULK_LOAD} [%s+128], [%data], 128, [%bar]; {wait()}
        ld.shared.u32 %r0, [%own];"""
    assert verdicts(body, "128", "256") == hazard(2, 3)


def test_one_mbarrier_says_nothing_of_another():
    body = f"""{init(1)} {expect(256)} {expect(256, 8)} @%p9 {BULK_LOAD} [%s], [%data], 256, [%bar];
        @%p9 {BULK_LOAD} [%s+256], [%data], 256, [%bar+8]; {wait("?")}
        ld.shared.u32 %r0, [%own];"""
    assert verdicts(body, "8", "0") == hazard(1, 3)


@pytest.mark.parametrize(
    ("bug", "mend"),
    [
        ("bar.sync 0;", "fence.proxy.async; bar.sync 0;"),
        ("fence.proxy.async;", "bar.sync 0; @%p9 fence.proxy.async;"),
        ("@%p9 fence.proxy.async; bar.sync 0;", "fence.proxy.async.shared::cta; bar.sync 0;"),
        ("fence.proxy.async.global; bar.sync 0;", "fence.proxy.async; bar.sync 1, 64;"),
    ],
)
def test_a_proxy_fence_may_be_anywhere_on_the_way(bug, mend):
    body = f"{FIRST} st.shared.u32 [%own], %t; ?\n@%p9 {BULK_STORE} [%out], [%s], 256; {SENT}"
    assert verdicts(body, bug, mend) == hazard(1, 2)


def test_a_wait_for_reads_frees_only_the_source():
    start = f"st.shared.v4.u32 [%s], {{1, 2, 3, 4}}; fence.proxy.async; {BULK_STORE} [%out], [%s], 16;"
    start += "cp.async.bulk.commit_group; ?\n"
    read, whole = "cp.async.bulk.wait_group.read 0;", "cp.async.bulk.wait_group 0;"
    assert verdicts(start + "st.shared.u32 [%s], 0;", "", read, 1) == hazard(1, 2)
    assert verdicts(start + "ld.global.u32 %r0, [%out];", read, whole, 1) == hazard(1, 2)


def test_a_thread_must_not_exit_before_its_store_has_read():
    body = f"st.shared.v4.u32 [%s], {{1, 2, 3, 4}}; fence.proxy.async; {BULK_STORE} [%out], [%s], 16; ?\nret;"
    assert verdicts(body, SENT.replace("0", "1"), SENT, 1) == hazard(1, 2)


def test_a_bulk_store_of_undefined_bytes():
    body = f"st.shared.v4.u32 [%s], {{1, 2, 3, 4}}; fence.proxy.async; {BULK_STORE} [%out], [%s], ?; {SENT}"
    assert verdicts(body, "32", "16", 1) == (("uninitialized", 1), None)


def test_a_bulk_reduction_of_undefined_bytes_into_shared_memory():
    reduce = "cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.add.u32"
    body = f"""{init(1)} st.shared.v4.u32 [%s], {{0, 0, 0, 0}}; st.shared.v2.u32 [%s+16], {{1, 2}}; fence.proxy.async;
        {expect(16)} {reduce} [%s], [%s+16], 16, [%bar]; {wait()} ld.shared.u32 %r0, [%s+?];
        st.global.u32 [%out], %r0;"""
    assert verdicts(body, "8", "4", 1) == (("uninitialized", 2, 3), None)


def test_a_report_names_the_byte_that_a_long_copy_shares():
    body = f"{init(1)} st.shared.u32 [%s+712], 1; {expect(1024)} {BULK_LOAD} [%s], [%data], 1024, [%bar];"
    assert "both touch offset 712 of `tile`" in finding(body, 1).notes


def test_tensor_stores_of_two_blocks_to_one_box():
    body = """.shared .align 128 .b8 tile[128]; cvta.param.u64 %d0, map;
        mov.u32 %r1, %ctaid.x; mul.lo.u32 %r0, %r1, {value}; mov.u32 %r2, tile;
        mad.lo.u32 %r3, %t, 4, %r2; st.shared.u32 [%r3], %r0; fence.proxy.async; bar.sync 0; mul.lo.u32 %r1, %r1, {row};
        setp.eq.u32 %p0, %t, 0; @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d0, {{0, %r1}}], [%r2];"""

    def run(**holes):
        tensor = ptxemu.TensorMap(np.zeros((4, 16), np.uint32), box=(16, 2))
        text = kernel_text(body.format(**holes) + SENT, "").replace("k()", "k(.param .align 64 .b8 map[128])")
        return ptxemu.assemble(text).kernel()(2, 32, [tensor], sanitize=True)

    assert not run(value=1, row=2).warnings
    assert "the same value" in run(value=0, row=1).warnings[0]
    assert "offset 64 of" in str(fault_of(run, value=1, row=1))


TILE = "st.shared.u32 [%own], %t; fence.proxy.async; bar.sync 0; shr.u32 %r1, %s, 4; cvt.u64.u32 %d0, %r1;"
TILE += "or.b64 %d0, %d0, 0x1000080000; wgmma.fence.sync.aligned;"
PRODUCT = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, {%t, %t, %t, %t}, %d0, 0, 1, 1, 0;"
GROUP, WAIT = "wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"


@pytest.mark.parametrize("use", ["neg.f32 %f9, %f3;", "mov.f32 %f0, 0.0;", "st.shared.u32 [%own], 0;"])
def test_a_wgmma_owns_its_accumulators_and_its_tile(use):
    body = f"{TILE} {PRODUCT} {GROUP} ?\n{use}"
    assert verdicts(body, WAIT.replace("0", "1"), WAIT, 128) == hazard(1, 2)


def test_a_wgmma_owns_what_is_moved_from_its_accumulators():
    body = f"{TILE} {PRODUCT} {GROUP} mov.b32 {{%h0, %h1}}, %f0; mov.b16 %h2, %h1; ?\nst.global.b16 [%mine], %h2;"
    assert verdicts(body, "", WAIT, 128) == hazard(1, 2)
    assert verdict(body.replace("?", "mov.b16 %h2, 0;") + WAIT, 128) is None


def test_a_sum_may_be_moved_back_but_not_into_another_product():
    other = PRODUCT.replace("%f", "%f1")
    body = f"{TILE} {PRODUCT} {other} {GROUP} mov.b32 {{%h0, %h1}}, %f0;\nmov.b32 ?, {{%h0, %h1}}; {WAIT}"
    assert verdicts(body, "%f10", "%f0", 128) == hazard(1, 2)


def test_a_wgmma_needs_a_proxy_fence():
    assert verdict(f"{TILE.replace('fence.proxy.async;', '')}\n{PRODUCT} {GROUP} {WAIT}", 128) == ("async-hazard", 1, 2)


def test_a_wgmma_reads_its_accumulators_only_with_scale_d():
    body = f"{TILE} {PRODUCT.replace('%d0, 0', '%d0, ?')} {PRODUCT.replace('%d0, 0', '%d0, 1')} {GROUP} {WAIT}"
    assert verdicts(body + "\nst.global.f32 [%mine], %f0;", "1", "0", 128) == (("uninitialized", 1, 2), None)


def test_a_wgmma_of_an_unwritten_tile():
    body = f"{TILE} add.u64 %d0, %d0, ?; {PRODUCT} {GROUP} {WAIT}\nst.global.f32 [%mine], %f0;"
    assert verdicts(body, "64", "0", 128) == (("uninitialized", 1, 2), None)


FENCE = "wgmma.fence.sync.aligned;"


def test_the_first_wgmma_needs_a_fence():
    assert verdicts(f"{TILE.replace(FENCE, '?')}\n{PRODUCT} {GROUP} {WAIT}", "", FENCE, 128) == hazard(2)


def test_a_register_that_was_used_after_the_wait_needs_another_fence():
    body = f"{TILE} {PRODUCT} {GROUP} {WAIT}\n?\n{PRODUCT} {GROUP} {WAIT}"
    scale = "mul.f32 %f1, %f1, 2.0;"
    assert verdicts(body, scale, scale + FENCE, 128) == hazard(2, 3)
    assert verdicts(body, "mov.f32 %f9, %f1; mov.f32 %f1, %f9;", FENCE + scale, 128) == (None, None)


def test_a_write_after_the_fence_warns():
    body = f"{TILE} add.u32 %t, %t, 1; ? {PRODUCT} {GROUP} {WAIT}"
    assert warns("the last write to its registers", body, "", FENCE, 128)


def test_the_registers_of_a_may_be_read_in_flight_but_not_written():
    body = f"{TILE} {PRODUCT} {GROUP}\n? {WAIT} mov.u32 %t, 0;"
    assert verdicts(body, "add.u32 %t, %t, 1;", "add.u32 %r5, %t, 1;", 128) == hazard(1, 2)


def with_tensor(body, width=16):
    """The kind of fault, if any. %d0 points to a map of `out`, whose box is 16 words."""
    start = ".shared .align 128 .b8 tile[64]; .shared .b64 bar; .reg .b32 %bar; mov.u32 %bar, bar; mov.u32 %r2, tile;"
    text = kernel_text(f"{start} cvta.param.u64 %d0, map; {init(1).replace('+8', '+0')} {body}")
    kernel = ptxemu.assemble(text.replace("k(", "k(.param .align 64 .b8 map[128], ")).kernel()
    out = np.zeros((1, 16), np.uint32)
    try:
        kernel(1, 16, [ptxemu.TensorMap(out[:, :width], box=(16, 1)), out], sanitize=True)
    except ptxemu.KernelFault as fault:
        return fault.kind
    return None


def test_a_tensor_load_owns_its_source_until_its_phase():
    load = BULK_LOAD.replace("bulk", "bulk.tensor.2d")
    body = f"{expect(64)} @%p9 {load} [%r2], [%d0, {{0, 0}}], [%bar]; ? @%p9 st.global.u32 [%out], 1;"
    assert [with_tensor(body.replace("?", each)) for each in ("", wait())] == ["async-hazard", None]


def test_a_tensor_store_of_one_undefined_element():
    body = f"""setp.lt.u32 %p0, %t, 15; mad.lo.u32 %r3, %t, 4, %r2; @%p0 st.shared.u32 [%r3], 1; fence.proxy.async;
        bar.sync 0; @%p9 {BULK_STORE.replace("bulk", "bulk.tensor.2d", 1)} [%d0, {{0, 0}}], [%r2]; {SENT}"""
    assert [with_tensor(body, width) for width in (16, 15)] == ["uninitialized", None]


CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"


@pytest.mark.parametrize("visit", ["ld.shared::cluster.u32 %r0, [%r2];", "red.shared::cluster.add.u32 [%r2], 1;"])
def test_a_block_must_outlive_accesses_to_its_shared_memory(visit):
    body = f"""st.shared.u32 [%own], 1; {CLUSTER_SYNC} setp.eq.u32 %p0, %b, {{}}; xor.b32 %r1, %b, 1;
        mapa.shared::cluster.u32 %r2, %own, %r1; @%p0 {visit}
        ?"""
    relaxed = CLUSTER_SYNC.replace("arrive", "arrive.relaxed")
    found = {verdicts(body.format(reader), "", relaxed, 32, 2, cluster=2) for reader in (0, 1)}
    assert found == {(("race", 2), None), (("out-of-bounds", 2), None)}


def test_a_block_may_stay_until_it_sees_a_flag():
    body = f"""st.shared.u32 [%s], 0; {CLUSTER_SYNC} xor.b32 %r1, %b, 1; mapa.shared::cluster.u32 %r2, %s, %r1;
        st.relaxed.cluster.shared::cluster.u32 [%r2], 1;
        L: ld.relaxed.cluster.shared.u32 %r0, [%s]; setp.eq.u32 %p0, %r0, 0; @%p0 bra L;"""
    assert verdict(body, 1, 2, cluster=2) is None


@pytest.mark.parametrize(
    ("block", "access", "expected"),
    [
        (1, "ld.shared.u32 %r0, [%s];", "has since come to the cluster's barrier"),
        (1, "st.shared.u32 [%s], 1; fence.proxy.async;", "has since come to the cluster's barrier"),
        (1, "st.shared.u32 [%s], 1;", "async-hazard"),
        (2, "st.shared::cluster.u32 [%r2], 1; fence.proxy.async;", "async-hazard"),
    ],
)
def test_a_relaxed_barrier_excuses_only_what_a_block_did_to_its_own_memory(block, access, expected):
    """Block 0 copies to block 1."""
    body = f"""{init(1)} st.shared.u32 [%s], 0; fence.proxy.async; {CLUSTER_SYNC} mapa.shared::cluster.u32 %r2, %s, 1;
        mapa.shared::cluster.u32 %r3, %bar, 1; setp.eq.u32 %p0, %b, {block}; @!%p0 bra MEET; {access}
        MEET: {CLUSTER_SYNC.replace("arrive", "arrive.relaxed")} setp.eq.u32 %p0, %b, 0;
        @%p0 {BULK_LOAD} [%r2], [%data], 16, [%r3];
        setp.ne.u32 %p0, %b, 1; @%p0 bra END; {expect(16)} {wait()} END: {CLUSTER_SYNC}"""
    assert expected in outcome(body, 1, 3, cluster=3)
