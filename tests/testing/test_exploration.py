import pickle

import numpy as np
import pytest
from distributed import Client

import ptxemu
from ptxemu.launch.kernel import executable_of
from ptxemu.testing import ScheduleDependence, explore
from tests.kernels import kernel
from tests.systems import needs_real_clock

# The last warp to run leaves its number.
RACY = "shr.u32 %r1, %t, 5; st.u32 [%out], %r1;"
# It traps unless the first warp comes first.
IMPATIENT = "setp.lt.u32 %p1, %t, 32; @%p1 st.u32 [%out], 1; ld.u32 %r1, [%out]; setp.eq.u32 %p1, %r1, 0; @%p1 trap;"


def dependence(*arguments, **options):
    with pytest.raises(ScheduleDependence) as raised:
        explore(*arguments, **options)
    return raised.value


def test_a_sound_kernel_passes_and_changes_nothing():
    counting = kernel("red.add.u32 [%out], 1; red.global.add.u32 [total], 1;", before=".global .u32 total;")
    explore(counting, 2, 128, [out := np.zeros(1, np.uint32)], seeds=4)
    assert out[0] == ptxemu.Module(executable_of(counting).compilation).variable("total", np.uint32)[0] == 0


def test_the_reported_seed_reproduces_the_change():
    racy, usual, seeded = kernel(RACY), np.zeros(1, np.uint32), np.zeros(1, np.uint32)
    found = dependence(racy, 1, 128, [usual])
    assert f"seed={found.seed} changes `out`" in str(found)
    racy(1, 128, [usual])
    racy(1, 128, [seeded], seed=found.seed)
    assert usual != seeded
    explore(racy, 1, 128, [usual], seeds=[found.seed], atol=3)


def test_variables_are_compared_too():
    racy = kernel("shr.u32 %r1, %t, 5; st.global.u32 [last], %r1;", "", before=".global .u32 last;")
    assert "changes `last`" in str(dependence(racy, 1, 128))


def test_a_fault_under_one_seed():
    assert dependence(kernel(IMPATIENT), 1, 128, [np.zeros(1, np.uint32)]).fault.kind == "trap"


def test_copies_keep_overlaps_strides_and_protection():
    body = "st.u32 [%a+16], 7; ld.u32 %r1, [%b+12]; setp.ne.u32 %p1, %r1, 7; @%p1 trap;"
    array = np.zeros(8, np.uint32)
    explore(kernel(body, "a b"), 1, 1, [array, ptxemu.Pointer(array[1::3])], seeds=1)
    array.flags.writeable = False
    with pytest.raises(ptxemu.KernelFault):
        explore(kernel(RACY), 1, 1, [array], seeds=1)


def test_bad_requests_are_refused():
    with pytest.raises(ptxemu.LaunchError, match="takes 1 argument"):
        explore(kernel(RACY), 1, 1, [])
    with pytest.raises(ptxemu.LaunchError, match="needs `seeds`"):
        explore(kernel(RACY), 1, 1, [None], seeds=0)


@needs_real_clock
def test_kernels_results_and_errors_travel_through_a_dask_cluster():
    impatient, arguments = kernel(IMPATIENT), (1, 128, [np.zeros(1, np.uint32)])
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        found = dependence(impatient, *arguments, executor=client.get_executor())
        assert client.submit(impatient, 1, 32, [bytes(8)], max_steps=1).exception().kind == "step-limit"
        assert client.submit(kernel("ret;", ""), 1, 32, profile=True).result().counters["warp_instructions"] == 2
    assert str(found) == str(dependence(impatient, *arguments))
    assert pickle.loads(pickle.dumps(found)).fault.line == 1
