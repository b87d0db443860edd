import ctypes

from tests.host.client import INVALID_VALUE, TO_HOST, download, driver, ints, kernel, launch, packed, runtime
from tests.host.running import run, under_exec
from tests.host.tools.sanitizing import sanitized

MIB, ILLEGAL_ADDRESS, OUT_OF_MEMORY = 1 << 20, 700, 2
THRESHOLD, RESERVED, USED, USED_HIGH = 4, 5, 7, 8


@under_exec
def test_memory_lasts_until_its_stream_reaches_the_free():
    stream, result = runtime.get("cudaStreamCreate"), runtime.get("cudaMallocHost", 4)
    address = runtime.get("cudaMallocAsync", 4, stream)
    launch(kernel("st.u32 [%p], 5;"), address, stream=stream)
    runtime.cudaMemcpyAsync(result, address, 4, TO_HOST, stream)
    driver.cuMemFreeAsync(address, stream)
    assert runtime.status("cudaFreeAsync", address, stream) == runtime.status("cudaFree", address) == INVALID_VALUE
    assert download(result, 1) == [5]


def test_a_use_after_the_free_is_a_fault():
    def program(is_kernel):
        address = runtime.get("cudaMallocAsync", 4, 0)
        runtime.cudaFreeAsync(address, 0)
        if is_kernel:
            launch(kernel("st.u32 [%p], 5;"), address)
        else:
            runtime.cudaMemsetAsync(address, 0, 4, 0)
        assert runtime.status("cudaDeviceSynchronize") == ILLEGAL_ADDRESS

    assert "`cudaFreeAsync` has freed" in run(program, True).told
    assert "fault[out-of-bounds]: the work of `cudaMemsetAsync`" in run(program, False).told


@under_exec
def test_a_pool_counts_and_keeps_up_to_its_threshold():
    pool = runtime.get("cudaMemPoolCreate", packed("4i2Q56x", 1, 0, 1, 0, 0, 64 * MIB))

    def read(attribute):
        runtime.cudaMemPoolGetAttribute(pool, attribute, ctypes.byref(value := ctypes.c_size_t()))
        return value.value

    runtime.cudaMemPoolSetAttribute(pool, THRESHOLD, packed("Q", 32 * MIB))
    address = runtime.get("cudaMallocFromPoolAsync", 40 * MIB, pool, 0)
    assert (read(USED), read(RESERVED)) == (40 * MIB, 64 * MIB)
    assert runtime.status("cudaMallocFromPoolAsync", ints(0, 0), 40 * MIB, pool, 0) == OUT_OF_MEMORY
    runtime.cudaFreeAsync(address, 0)
    runtime.cudaDeviceSynchronize()
    assert (read(USED), read(USED_HIGH), read(RESERVED)) == (0, 40 * MIB, 32 * MIB)
    runtime.cudaMemPoolTrimTo(pool, 0)
    assert read(RESERVED) == 0
    runtime.cudaDeviceSetMemPool(0, pool)
    runtime.cudaMemPoolDestroy(pool)
    default = runtime.get("cudaDeviceGetDefaultMemPool", 0)
    assert runtime.get("cudaDeviceGetMemPool", 0) == default
    assert runtime.status("cudaMemPoolDestroy", default) == INVALID_VALUE


@under_exec
def test_frees_that_are_still_queued_make_room():
    for _ in range(8):
        runtime.cudaFreeAsync(runtime.get("cudaMallocAsync", 20 << 30, 0), 0)


def test_a_plain_free_of_a_pools_memory_waits_for_nothing(never_quiet):
    def program(waits):
        stream = runtime.get("cudaStreamCreate")
        launch(kernel("st.u32 [%p], 5;"), address := runtime.get("cudaMallocAsync", 4, stream), stream=stream)
        if waits:
            runtime.cudaStreamSynchronize(stream)
        runtime.cudaFree(address)
        runtime.status("cudaDeviceSynchronize")

    assert "which `cudaFree` has freed" in run(program, False).told
    assert sanitized(program, False).kinds == ["race"]
    assert sanitized(program, True).kinds == []
