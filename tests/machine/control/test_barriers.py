import pytest

from tests.kernels import fault_of, per_thread

SLOT = ".shared .u32 s[128]; mov.u32 %r8, s; mad.lo.u32 %r9, %t, 4, %r8;"
SEEDS = pytest.mark.parametrize("seed", [None, 1, 2])


@SEEDS
def test_a_barrier_orders_every_round_of_an_exchange(seed):
    body = f"""{SLOT} mov.u32 %r0, %t; add.u32 %r1, %t, 33; rem.u32 %r1, %r1, 100; mad.lo.u32 %r1, %r1, 4, %r8;
        round: st.shared.u32 [%r9], %r0; bar.sync 0; ld.shared.u32 %r0, [%r1]; bar.sync 0;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 5; @%p0 bra round;"""
    assert per_thread(body, 100, zeroed="%r2", seed=seed) == [(t + 5 * 33) % 100 for t in range(100)]


@SEEDS
def test_named_barriers_pace_a_producer_and_a_consumer(seed):
    body = """.shared .u32 box; setp.ge.u32 %p0, %t, 64; @%p0 bra end; setp.ge.u32 %p0, %t, 32; @%p0 bra produce;
        consume: bar.sync 1, 64; ld.shared.u32 %r1, [box]; mad.lo.u32 %r0, %r0, 10, %r1; bar.arrive 2, 64;
        setp.lt.u32 %p0, %r1, 4; @%p0 bra consume; bra end;
        produce: add.u32 %r1, %r1, 1; st.shared.u32 [box], %r1; bar.arrive 1, 64; bar.sync 2, 64;
        setp.lt.u32 %p0, %r1, 4; @%p0 bra produce;
        end: bar.sync 0;"""
    assert per_thread(body, 96, zeroed="%r0 %r1", seed=seed) == [1234] * 32 + [0] * 64


@SEEDS
def test_reductions_count_only_live_threads(seed):
    body = """setp.ge.u32 %p0, %t, 70; @%p0 exit; setp.lt.u32 %p0, %t, 41;
        bar.red.popc.u32 %r0, 0, %p0; bar.red.and.pred %p1, 0, %p0; bar.red.or.pred %p2, 0, !%p0;
        @%p1 add.u32 %r0, %r0, 100; @%p2 add.u32 %r0, %r0, 1000;"""
    assert per_thread(body, 128, seed=seed) == [1041] * 70 + [0] * 58


def test_lanes_may_come_to_one_barrier_by_different_instructions():
    body = f"""{SLOT} and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra even;
        st.shared.u32 [%r9], %t; barrier.sync 0; bra end;
        even: barrier.sync 0; sub.u32 %r1, 63, %t; mad.lo.u32 %r1, %r1, 4, %r8; ld.shared.u32 %r0, [%r1]; end:"""
    assert per_thread(body, 64)[::2] == list(range(63, 0, -2))


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("mov.u32 %r1, 16; bar.sync %r1;", "invalid-operand", "0 to 15, not 16"),
        ("mov.u32 %r1, 48; bar.sync 0, %r1;", "invalid-operand", "not 48 threads"),
        ("setp.eq.u32 %p0, %t, 0; @%p0 barrier.sync 1; @!%p0 barrier.sync 2;", "divergence", "lane 0 wait"),
    ],
)
def test_mistakes(body, kind, words):
    fault = fault_of(per_thread, body)
    assert fault.kind == kind and words in str(fault)
