import numpy as np
import pytest

import ptxemu
from tests.isa.test_mbarrier import wait
from tests.kernels import UNWRITTEN, kernel

SETUP = ".shared .align 8 .b64 bar; .shared .align 16 .b32 tile[64]; mbarrier.init.shared.b64 [bar], 1;"
LOAD = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = "cp.async.bulk.global.shared::cta.bulk_group"


def run(body, out):
    out = np.array(out, np.uint32)
    kernel(f"{SETUP} {body}")(1, 1, [out])
    return out.tolist()


@pytest.mark.parametrize(
    ("promised", "waits", "seen"), [(32, True, [1, 5]), (32, False, [UNWRITTEN] * 2), (16, True, [1, UNWRITTEN])]
)
def test_only_what_is_waited_for_has_landed(promised, waits, seen):
    body = f"""mbarrier.arrive.expect_tx.shared.b64 _, [bar], {promised};
        {LOAD} [tile], [%out], 16, [bar]; {LOAD} [tile + 16], [%out + 16], 16, [bar]; {wait() * waits}
        ld.shared.u32 %r1, [tile]; ld.shared.u32 %r2, [tile + 16]; st.v2.u32 [%out + 32], {{%r1, %r2}};"""
    assert run(body, range(1, 11))[8:] == seen


@pytest.mark.parametrize(
    ("waiting", "stored", "read_back"),
    [("", 9, 0), ("wait_group 1", 9, 0), ("wait_group.read 0", 7, 0), ("wait_group 0", 7, 7)],
)
def test_a_store_reads_and_writes_as_late_as_it_may(waiting, stored, read_back):
    body = f"""st.shared.u32 [tile], 7; {STORE} [%out], [tile], 16; cp.async.bulk.commit_group;
        {f"cp.async.bulk.{waiting};" * bool(waiting)}
        st.shared.u32 [tile], 9; ld.u32 %r1, [%out]; st.u32 [%out + 16], %r1;"""
    assert run(body, [0] * 5) == [stored, *[UNWRITTEN] * 3, read_back]


def test_groups_belong_to_their_thread():
    out = np.zeros((2, 4), np.uint32)
    kernel(f"""{SETUP} st.shared.u32 [tile], 7; mad.wide.u32 %d0, %t, 16, %out; {STORE} [%d0], [tile], 16;
        cp.async.bulk.commit_group; setp.eq.u32 %p0, %t, 1; @%p0 cp.async.bulk.wait_group 0; st.shared.u32 [tile], 9;
    """)(1, 2, [out])
    assert out[:, 0].tolist() == [9, 7]


@pytest.mark.parametrize("size", [16, 16384])
def test_more_stores_than_the_queue_and_the_staging_area_hold(size):
    out = np.zeros((1500 if size == 16 else 40, size // 4), np.uint32)
    kernel(f""".shared .align 16 .b8 tile[16384]; mov.u32 %r1, 0;
        loop: add.u32 %r1, %r1, 1; st.shared.u32 [tile + {size - 4}], %r1; {STORE} [%out], [tile], {size};
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;
        add.u64 %out, %out, {size}; setp.lt.u32 %p0, %r1, {len(out)}; @%p0 bra loop;
    """)(1, 1, [out])
    assert out[:, -1].tolist() == list(range(1, len(out) + 1))


def test_a_store_that_nobody_waits_for_lands_when_the_block_spins_on_it():
    body = f"""st.shared.u32 [tile], 7; {STORE} [%out], [tile], 16;
        spin: ld.volatile.global.u32 %r1, [%out]; setp.eq.u32 %p0, %r1, 0; @%p0 bra spin; st.u32 [%out + 16], %r1;"""
    assert run(body, [0] * 5) == [7, *[UNWRITTEN] * 3, 7]


@pytest.mark.parametrize(
    ("modifiers", "dtype", "scale", "reference"),
    [
        ("add.u64", np.uint64, 1e15, np.add),
        ("min.s32", np.int32, 1e6, np.minimum),
        ("inc.u32", np.uint32, 3, lambda old, new: np.where(old >= new, 0, old + 1)),
        ("xor.b32", np.uint32, 1e6, np.bitwise_xor),
        ("add.noftz.f16", np.float16, 100, np.add),
        ("max.f16", np.float16, 100, np.maximum),
        ("add.f32", np.float32, 1e-38, np.add),
        ("add.f64", np.float64, 1, np.add),
    ],
)
def test_reductions(modifiers, dtype, scale, reference):
    values = np.random.default_rng(1).normal(size=(2, 256 // np.dtype(dtype).itemsize)) * scale
    out, new = (abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)
    expected = reference(out, new)
    body = f"""{SETUP} mbarrier.arrive.expect_tx.shared.b64 _, [bar], 256; {LOAD} [tile], [%new], 256, [bar]; {wait()}
        cp.reduce.async.bulk.global.shared::cta.bulk_group.{modifiers} [%out], [tile], 256;"""
    kernel(body, "out new")(1, 1, [out, new])
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        (f"{LOAD} [tile], [%out], 48, [bar];", "out-of-bounds"),
        (f"{LOAD} [tile + 256], [%out], 32, [bar];", "out-of-bounds"),
        (f"mov.u32 %r1, -16; {STORE} [%out], [tile], %r1;", "out-of-bounds"),
        (f"mov.u32 %r1, 24; {STORE} [%out], [tile], %r1;", "invalid-operand"),
        (f"{STORE} [%out + 8], [tile], 16;", "misaligned"),
        (f"{LOAD}.multicast::cluster [tile], [%out], 16, [bar], 3;", "invalid-operand"),
    ],
)
def test_a_bad_copy_faults_where_it_is_issued(statement, kind):
    with pytest.raises(ptxemu.KernelFault) as caught:
        run(f"\n{statement}", [0] * 8)
    assert (caught.value.kind, caught.value.line) == (kind, 2)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("cp.async.bulk.shared::cta.global.bulk_group [%r1], [%d1], 16;", "reports to an mbarrier"),
        ("cp.async.bulk.global.shared::cta.mbarrier::complete_tx::bytes [%d1], [%r1], 16, [%r2];", "cannot report"),
        (f"{STORE} [%d1], [%r1], 8;", "multiple of 16"),
        ("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f16 [%d1], [%r1], 16;", "noftz"),
    ],
)
def test_invalid_forms_are_refused(statement, message):
    with pytest.raises(ptxemu.AssemblyError, match=message):
        kernel(statement)
