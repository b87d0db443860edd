import ctypes
import os
import signal
import time

import pytest

from tests.host.client import INFERRED, cleared, download, ints, ints_at, kernel, launch, runtime, upload
from tests.host.tools.sanitizing import sanitized

HAZARD = ["async-hazard"]


def touch_under_copy(kind, to_host, count, index, writes, waits=False):
    """The copy has `count` ints from the ninth of the host's buffer."""
    size = 4 * count + 64
    device, stream = upload(*[5] * count), runtime.get("cudaStreamCreate")
    host = ctypes.addressof(own := (ctypes.c_char * size)())
    if kind == "registered":
        runtime.cudaHostRegister(own, size, 0)
    elif kind != "pageable":
        host = cleared(kind, size, 1)
    runtime.cudaMemcpyAsync(*[device, host + 32][:: -1 if to_host else 1], 4 * count, INFERRED, stream)
    if waits:
        runtime.cudaStreamSynchronize(stream)
    if writes:
        ints_at(host, count + 16)[index] = 9
    assert ints_at(host, count + 16)[index] in (0, 5, 9)
    runtime.cudaStreamSynchronize(stream)


@pytest.mark.parametrize("kind", ["cudaHostAlloc", "cudaMallocManaged"])
@pytest.mark.parametrize(
    ("to_host", "writes", "is_bug"),
    [(True, False, True), (True, True, True), (False, True, True), (False, False, False)],
)
def test_the_host_may_only_read_what_a_pending_copy_reads(kind, to_host, writes, is_bug):
    assert sanitized(touch_under_copy, kind, to_host, 4, 8, writes).kinds == HAZARD * is_bug
    assert sanitized(touch_under_copy, kind, to_host, 4, 8, writes, True).kinds == []


@pytest.mark.parametrize("kind", ["cudaHostAlloc", "registered"])
@pytest.mark.parametrize("count", [4, 5000])
def test_the_bytes_next_to_a_copy_are_free(kind, count):
    for index, is_bug in (7, False), (8, True), (8 + count // 2, True), (7 + count, True), (8 + count, False):
        assert sanitized(touch_under_copy, kind, False, count, index, True).kinds == HAZARD * is_bug, index


@pytest.mark.parametrize("to_host", [False, True])
def test_a_copy_is_done_with_pageable_memory_when_its_call_returns(to_host):
    assert sanitized(touch_under_copy, "pageable", to_host, 4, 8, True).kinds == []


def test_a_page_is_still_guarded_after_innocent_accesses():
    def program():
        host = cleared("cudaMallocHost", 256)
        runtime.cudaMemcpyAsync(host, upload(1), 4, INFERRED, 0)
        for index in range(1, 64):
            ints_at(host, 64)[index] = index
        assert sum(ints_at(host, 64)) == 2017

    told = sanitized(program).told
    assert "the host reads memory that `cudaMemcpyAsync` may still be writing" in told
    assert "offset 0 of the 256-byte buffer from `cudaMallocHost`" in told


@pytest.mark.parametrize(
    ("body", "index", "is_bug"),
    [
        ("st.u32 [%p], 1;", 0, True),
        ("st.u32 [%p], 1;", 1, False),
        ("ld.u32 %r0, [%p];", 0, False),
        ("red.add.u32 [%p], 1;", 0, True),
        ("red.sys.add.u32 [%p], 1;", 0, False),
        ("st.u32 [%p], 1; fence.sys; st.volatile.u32 [%p + 4], 1;", 0, False),
    ],
)
def test_the_host_reads_managed_memory_under_a_kernel(body, index, is_bug):
    def program(body, index):
        launch(kernel(body), data := cleared("cudaMallocManaged", 8, 1))
        assert ints_at(data, 2)[index] in (0, 1)

    found = sanitized(program, body, index)
    assert found.kinds == HAZARD * is_bug and (body in found.told) == is_bug


def test_a_kernel_may_wait_for_the_host():
    def program():
        flag = cleared("cudaMallocHost", 4)
        launch(kernel("AGAIN: ld.volatile.u32 %r0, [%p]; setp.eq.u32 %c, %r0, 0; @%c bra AGAIN;"), flag)
        assert runtime.status("cudaStreamQuery", 0) == 600
        ints_at(flag, 1)[0] = 1
        runtime.cudaDeviceSynchronize()

    assert sanitized(program).kinds == []


@pytest.mark.parametrize("in_same_stream", [False, True])
def test_a_host_function_follows_only_its_own_stream(in_same_stream):
    def program(in_same_stream):
        host, device = cleared("cudaMallocHost", 4), upload(3)
        a, b = runtime.get("cudaStreamCreate"), runtime.get("cudaStreamCreate")
        double = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int))(lambda word: word.__setitem__(0, 2 * word[0]))
        runtime.cudaMemcpyAsync(host, device, 4, INFERRED, a)
        runtime.cudaLaunchHostFunc(a if in_same_stream else b, double, host)
        runtime.cudaMemcpyAsync(device, host, 4, INFERRED, a)
        runtime.cudaDeviceSynchronize()
        assert ints_at(host, 1)[0] == 6

    assert set(sanitized(program, in_same_stream).kinds) == set(HAZARD * (not in_same_stream))


def test_copies_that_follow_each_other_are_not_taken_for_the_host():
    def program():
        sources, host = [upload(1), upload(2)], ints(0)
        runtime.cudaHostRegister(host, 4, 0)
        for source in sources:
            runtime.cudaMemcpyAsync(host, source, 4, INFERRED, 0)
        launch(kernel("st.u32 [%p], 3;"), runtime.get("cudaHostGetDevicePointer", host, 0))
        runtime.cudaDeviceSynchronize()
        assert host[0] == 3

    assert sanitized(program).kinds == []


def test_calls_and_system_calls_still_reach_what_is_free():
    def program():
        half = 10000
        host, device = cleared("cudaMallocHost", 2 * half), runtime.get("cudaMalloc", half)
        runtime.cudaMemcpyAsync(device, host, half, INFERRED, 0)
        assert os.readv(os.open("/dev/zero", os.O_RDONLY), [ints_at(host + half, half // 4)]) == half

        launch(kernel("st.u32 [%p], 1;"), record := cleared("cudaMallocManaged", 16, 1))
        runtime.cudaGetDeviceCount(record + 8)
        assert ints_at(record, 4)[2] == 1

    assert sanitized(program).kinds == []


def test_a_crash_is_still_a_crash_and_a_device_pointer_is_named():
    def program(on_device):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        device = upload(1)
        ctypes.string_at(device if on_device else 8, 4)

    assert sanitized(program, False, kinds=["out-of-bounds", "leak"], ends_with=-signal.SIGSEGV).told == ""
    assert "a pointer to device memory" in sanitized(program, True, ends_with=-signal.SIGSEGV).told


def test_a_programs_own_handler_gets_only_its_own_signals():
    def program():
        import signal

        host, seen = cleared("cudaMallocHost", 8), []
        signal.signal(signal.SIGSEGV, lambda *_: seen.append(1))
        runtime.cudaMemcpyAsync(host, upload(1), 4, INFERRED, 0)
        ints_at(host, 2)[1] = 1
        os.kill(os.getpid(), signal.SIGSEGV)
        time.sleep(0.05)
        assert seen == [1]

    assert sanitized(program).kinds == []


def test_whole_pages_of_registered_memory_are_guarded_against_reads_too():
    assert sanitized(touch_under_copy, "registered", True, 5000, 2500, False).kinds == HAZARD
    assert sanitized(touch_under_copy, "registered", True, 5000, 2500, False, True).kinds == []


def test_work_still_reaches_registered_pages_that_are_guarded():
    def program():
        host, first, second = ints(*[0] * 5000), upload(*[1] * 5000), upload(*[2] * 5000)
        runtime.cudaHostRegister(host, 20000, 0)
        for target, source in (host, first), (host, second), (first, host):
            runtime.cudaMemcpyAsync(target, source, 20000, INFERRED, 0)
        runtime.cudaHostUnregister(host)
        assert list(host) == download(first, 5000) == [2] * 5000

    assert sanitized(program).kinds == []


@pytest.mark.parametrize("waits", [False, True])
def test_a_graph_reads_pageable_memory_when_it_runs(waits):
    def program(waits):
        graph, host = runtime.get("cudaGraphCreate", 0), ints(1)
        runtime.get("cudaGraphAddMemcpyNode1D", graph, 0, 0, upload(0), host, 4, INFERRED)
        runtime.cudaGraphLaunch(runtime.get("cudaGraphInstantiate", graph, 0), 0)
        if waits:
            runtime.cudaDeviceSynchronize()
        host[0] = 2
        runtime.cudaDeviceSynchronize()

    assert sanitized(program, waits).kinds == HAZARD * (not waits)


@pytest.mark.parametrize("waits", [False, True])
def test_a_file_is_read_into_a_buffer_that_is_still_being_copied(waits):
    def program(waits):
        host, libc = cleared("cudaMallocHost", 64), ctypes.CDLL(None)
        runtime.cudaMemcpyAsync(runtime.get("cudaMalloc", 64), host, 64, INFERRED, 0)
        if waits:
            runtime.cudaDeviceSynchronize()
        libc.read(os.open("/dev/zero", os.O_RDONLY), ctypes.c_void_p(host), 64)
        runtime.cudaDeviceSynchronize()

    assert sanitized(program, waits).kinds == HAZARD * (not waits)
