import numpy as np
import pytest

from tests.kernels import fault_of, kernel, per_thread

SPIN = "spin:\nld.volatile.u32 %r0, [%out]; setp.eq.u32 %p0, %r0, 0;\n@%p0 bra spin;"


def test_warps_at_different_barriers():
    fault = fault_of(per_thread, "setp.lt.u32 %p0, %t, 32;\n@%p0 bar.sync 1;\n@!%p0 bar.sync 2;", 96)
    assert fault.kind == "deadlock"
    assert "line 2: block (0, 0, 0), warp 0, lanes 0-31 wait at barrier 1, where 32 of 96 threads are" in fault.notes
    assert "line 3: block (0, 0, 0), warps 1-2, lanes 0-31 wait at barrier 2, where 64 of 96 threads are" in fault.notes


def test_a_shuffle_that_waits_for_lanes_at_a_barrier():
    body = "setp.lt.u32 %p0, %t, 8; @%p0 bra low;\nbarrier.sync 0; exit;\nlow: shfl.sync.idx.b32 %r0, %t, 0, 31, -1;"
    fault = fault_of(per_thread, body)
    assert (fault.kind, fault.line) == ("deadlock", 3)
    assert "lanes 0-7 wait for lanes 8-31" in str(fault)


@pytest.mark.parametrize("options", [{}, {"seed": 1}])
@pytest.mark.parametrize("blocks", [1, 3])
def test_a_flag_that_nobody_sets(blocks, options):
    fault = fault_of(kernel(SPIN), blocks, 64, [np.zeros(1, np.uint32)], **options)
    assert (fault.kind, fault.line, fault.block) == ("deadlock", 2, (0, 0, 0))


@pytest.mark.parametrize("loop", ["", "nanosleep.u32 100;", "xor.b32 %r0, %r0, %t; st.u32 [%out], %r0;", "bar.sync 0;"])
def test_a_loop_that_comes_back_to_the_same_state(loop):
    assert fault_of(kernel(f"again: {loop} bra again;"), 4, 64, [np.zeros(1, np.uint32)]).kind == "deadlock"


def test_a_loop_that_counts_in_global_memory_is_not_a_deadlock():
    """Its registers are the same at every backward branch."""
    count = np.zeros(1, np.uint32)
    kernel("""again: ld.global.u32 %r0, [%out]; add.u32 %r0, %r0, 1; st.global.u32 [%out], %r0;
        setp.lt.u32 %p0, %r0, 200000; mov.u32 %r0, 0; @%p0 bra again;""")(1, 1, [count])
    assert count[0] == 200000


def test_a_wait_for_the_clock_ends():
    body = "mov.u64 %d0, %globaltimer; wait: mov.u64 %d1, %globaltimer; sub.u64 %d1, %d1, %d0;"
    assert per_thread(f"{body} setp.lt.u64 %p0, %d1, 10000000; @%p0 bra wait; mov.u32 %r0, 1;", 1) == [1]


def test_blocks_cannot_wait_for_more_than_the_chip_holds():
    body = """red.add.u32 [%out], 1; mov.u32 %r1, %nctaid.x;
        spin: ld.volatile.u32 %r0, [%out]; setp.lt.u32 %p0, %r0, %r1; @%p0 bra spin;"""
    launch, options = kernel(body, target="sm_70"), {"shared_mem": 90_000, "chip": "v100"}
    launch(80, 1, [np.zeros(1, np.uint32)], **options)
    fault = fault_of(launch, 81, 1, [np.zeros(1, np.uint32)], **options)
    assert fault.kind == "deadlock" and "more blocks than the chip holds" in fault.hint
