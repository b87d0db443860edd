import numpy as np
import pytest

from tests.kernels import fault_of, kernel, per_thread

TICKETS = "atom.global.add.u32 %r0, [next], 1;"


def test_every_thread_of_a_three_dimensional_launch_runs_once():
    out = np.zeros((2, 3, 4, 2, 5, 7), np.uint32)
    places = [(name, axis) for name in ("ctaid", "tid") for axis in "zyx"]
    index = "".join(
        f"mov.u32 %r1, %n{name}.{axis}; mov.u32 %r2, %{name}.{axis}; mad.lo.u32 %r0, %r0, %r1, %r2;"
        for name, axis in places
    )
    kernel(f"mov.u32 %r0, 0; {index} mad.wide.u32 %d0, %r0, 4, %out; red.global.add.u32 [%d0], 1;")(
        (4, 3, 2), (7, 5, 2), [out]
    )
    assert (out == 1).all()


@pytest.mark.parametrize("seed", [None, 3])
def test_each_block_may_wait_for_a_later_one(seed):
    chain = np.array([0] * 12 + [1], np.uint32)
    kernel("""mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 4, %out;
        spin: ld.acquire.gpu.u32 %r1, [%d0+4]; setp.eq.u32 %p0, %r1, 0; @%p0 bra spin;
        add.u32 %r1, %r1, 1; st.release.gpu.u32 [%d0], %r1;""")(12, 40, [chain], seed=seed)
    assert chain.tolist() == list(range(13, 0, -1))


@pytest.mark.parametrize("unlock", ["atom.release.gpu.exch.b32 %r0, [%out], 0", "st.release.gpu.u32 [%out], 0"])
def test_a_block_that_passes_a_lock_around_is_not_interrupted_by_blocks_that_could_only_wait(unlock):
    locking = kernel(f"""spin: atom.acquire.gpu.cas.b32 %r0, [%out], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
        ld.u32 %r1, [%out+4]; add.u32 %r1, %r1, 1; st.u32 [%out+4], %r1; {unlock};""")
    lock_and_count = np.zeros(2, np.uint32)
    locking(32, 32, [lock_and_count], max_steps=32 * 32 * 1000)
    assert lock_and_count.tolist() == [0, 32 * 32]


def test_a_cooperative_launch_has_a_workspace_for_a_grid_barrier():
    out = np.zeros(20, np.uint32)
    kernel("""mov.u32 %r0, %envreg2; mov.u32 %r1, %envreg1; mov.b64 %d0, {%r0, %r1};
        red.release.gpu.add.u32 [%d0+4], 1;
        spin: ld.acquire.gpu.u32 %r2, [%d0+4]; setp.lt.u32 %p0, %r2, 20; @%p0 bra spin;
        mov.u32 %r0, %ctaid.x; mad.wide.u32 %d1, %r0, 4, %out; st.u32 [%d1], %r2;""")(20, 1, [out], cooperative=True)
    assert out.tolist() == [20] * 20


def test_a_seed_picks_an_order_and_repeats_it():
    def tickets(seed):
        return tuple(per_thread(TICKETS, 256, before=".global .u32 next;", seed=seed))

    assert tickets(None) == tuple(range(256))
    assert tickets(1) == tickets(1) != tickets(2)
    assert sorted(tickets(1)) == list(range(256))


def test_blocks_run_in_order_when_the_kernel_can_tell():
    out = np.zeros(3000, np.uint32)
    body = f"{TICKETS} mov.u32 %r1, %ctaid.x; mad.wide.u32 %d0, %r1, 4, %out; st.u32 [%d0], %r0;"
    kernel(body, before=".global .u32 next;")(3000, 1, [out], threads=8)
    assert np.array_equal(out, np.arange(3000))


def test_the_lowest_faulting_block_is_reported_even_if_it_is_the_slowest():
    body = """mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %r0, 2; selp.u32 %r1, 400000, 10000, %p0;
        work: sub.u32 %r1, %r1, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra work;
        setp.ge.u32 %p0, %r0, 2; @%p0 trap;"""
    fault = fault_of(kernel(body, ""), 16, 32, threads=8)
    assert (fault.kind, fault.line, fault.block) == ("trap", 3, (2, 0, 0))


def test_the_step_limit_counts_warp_instructions():
    three_steps = kernel("add.u32 %r0, %t, 1; exit;", "")
    three_steps(2, 64, max_steps=12)
    fault = fault_of(three_steps, 2, 64, max_steps=11)
    assert (fault.kind, fault.block, fault.warp) == ("step-limit", (1, 0, 0), 1)


def test_a_kernel_runs_cleanly_after_a_fault_left_it_halfway():
    body = """setp.lt.u32 %p0, %t, 40; @%p0 bra wait; ld.u32 %r0, [%out];
        wait: barrier.sync 0; st.u32 [%out], %t;"""
    launch, out = kernel(body), np.zeros(1, np.uint32)
    assert fault_of(launch, 1, 64, [None]).kind == "out-of-bounds"
    launch(1, 64, [out])
    assert out[0] in (31, 63)
