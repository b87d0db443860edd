"""The codes are those that a Hopper GPU gave, under CUDA 13."""

import ctypes
import resource

import pytest

from ptxemu.host.core import shared
from tests.host.client import (
    INFERRED,
    INVALID_VALUE,
    NOT_READY,
    TO_DEVICE,
    TO_HOST,
    cleared,
    download,
    driver,
    ints,
    ints_at,
    kernel,
    launch,
    packed,
    runtime,
    upload,
)
from tests.host.running import run, under_exec
from tests.host.tools.sanitizing import sanitized


@under_exec
def test_device_memory_starts_unwritten_whatever_its_size():
    for size in 64, 300_000, 40 << 20:
        address = runtime.get("cudaMalloc", size)
        assert download(address, 1) == download(address + size - 4, 1) == [0x7FF77FF7]
        runtime.cudaMemset(address, 0, 4)
        assert download(address, 2) == [0, 0x7FF77FF7]
        runtime.cudaFree(address)


def test_untouched_memory_costs_nothing():
    def program():
        last = runtime.get("cudaMalloc", 40 << 30) + (40 << 30) - 4
        launch(kernel("st.u32 [%p], 7;"), last)
        assert download(last - 4, 2) == [0x7FF77FF7, 7]
        assert runtime.status("cudaMalloc", packed("Q", 0), 50 << 30) == 2
        launch(kernel("st.u32 [%p + 4], 7;"), last)
        assert runtime.status("cudaDeviceSynchronize") == 700

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert "reaching 4 bytes past its end" in run(program).told
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 500_000


def test_too_large_an_allocation_is_refused_by_name():
    def program():
        assert runtime.status("cudaMalloc", packed("Q", 0), 70 << 30) == 2

    assert "one allocation of 60 GiB or more" in run(program).told


@under_exec
def test_wrong_frees_and_copies_are_errors_and_change_nothing():
    device, pinned, host = upload(1, 2), runtime.get("cudaMallocHost", 8), ints(3, 4, 5)
    for name, *arguments in [
        ("cudaFree", device + 4),
        ("cudaFree", pinned),
        ("cudaFreeHost", device),
        ("cudaMemcpy", device, host, 12, TO_DEVICE),
        ("cudaMemcpy", device, host, 4, TO_HOST),
        ("cudaMemcpy", device, 4096, 4, TO_DEVICE),
        ("cudaMemcpy", host, host, -1, INFERRED),
        ("cudaMemcpy2D", host, 2, host, 2, 1, 1 << 40, INFERRED),
        ("cudaMemset", host, 0, 4),
        ("cudaMemset", device, 0, -1),
    ]:
        assert runtime.status(name, *arguments) == INVALID_VALUE, (name, arguments)
    assert runtime.status("cudaMemcpy", device, host, 4, 9) == 21
    assert (download(device, 2), list(host)) == ([1, 2], [3, 4, 5])


@under_exec
def test_pinned_and_managed_memory_do_not_start_as_zeros():
    for allocator, size in ("cudaHostAlloc", 7), ("cudaHostAlloc", 3 << 20), ("cudaMallocManaged", 3 << 20):
        assert ctypes.string_at(runtime.get(allocator, size, 1), size) == (b"\xf7\x7f" * size)[:size]


def test_more_managed_memory_than_the_computer_has_is_refused_by_name(monkeypatch):
    def program():
        assert runtime.status("cudaMallocManaged", packed("Q", 0), 1 << 30, 1) == 2

    monkeypatch.setattr(shared, "available_bytes", lambda: 1 << 29)
    assert "1024 MiB of pinned or managed memory on a computer that has 512 MiB" in run(program).told


@pytest.fixture
def few_slots(monkeypatch):
    """Only two allocations get a slot to themselves."""
    monkeypatch.setattr(shared, "_FREE_IN_A_PROGRAM", range(16, 18 + shared._SLOTS_KEPT_FOR_CROWDS))


def test_pinned_and_managed_memory_have_one_address_even_when_slots_run_short(few_slots):
    def program():
        addresses = [runtime.get("cudaMallocManaged", 4, 1) for _ in range(5)] + [runtime.get("cudaMallocHost", 4)]
        assert len({address >> 36 for address in addresses}) == 3
        double = kernel("ld.u32 %r0, [%p]; red.add.u32 [%p], %r0;")
        for index, address in enumerate(addresses):
            ints_at(address, 1)[0] = index
            launch(double, address)
        runtime.cudaDeviceSynchronize()
        assert [ints_at(each, 1)[0] for each in addresses] == [0, 2, 4, 6, 8, 10]
        for address in addresses[:-1]:
            runtime.cudaFree(address)
        assert ints_at(addresses[-1], 1)[0] == 10

    assert run(program) == (0, "")


def test_allocations_that_share_a_slot_keep_their_bounds(few_slots):
    def program(body, is_freed):
        *_, address, _ = [cleared("cudaMallocManaged", 8, 1) for _ in range(5)]
        if is_freed:
            runtime.cudaFree(address)
        launch(kernel(body), address)
        assert runtime.status("cudaDeviceSynchronize") == 700

    told = run(program, "st.u32 [%p + 4], 1;\nst.u32 [%p + 8], 1;", False).told
    assert "global store out of bounds" in told and "st.u32 [%p + 8]" in told and "offset 8 of" in told
    assert "offset -4 of" in run(program, "ld.u32 %r0, [%p + -4];", False).told
    assert "global load out of bounds" in run(program, "ld.u32 %r0, [%p];", True).told
    assert sanitized(program, "st.u32 [%p + 512], 1;", False, keep_going=False).kinds == ["out-of-bounds"]


def test_a_kernel_cannot_write_memory_that_is_registered_as_read_only():
    def program():
        runtime.cudaHostRegister(host := ints(7), 4, 8)
        mapped, copy = runtime.get("cudaHostGetDevicePointer", host, 0), upload(0)
        launch(kernel(f"mov.u64 %q0, {copy}; ld.u32 %r0, [%p]; st.u32 [%q0], %r0;"), mapped)
        assert download(copy, 1) == [7]
        launch(kernel("st.u32 [%p], 1;"), mapped)
        assert (runtime.status("cudaDeviceSynchronize"), host[0]) == (700, 7)

    assert "read-only" in run(program).told


@under_exec
def test_a_kernel_changes_only_what_it_writes_of_registered_memory():
    runtime.cudaHostRegister(host := ints(1, 2, 3), 12, 0)
    assert runtime.status("cudaHostRegister", ctypes.addressof(host) + 4, 4, 0) == 712
    mapped = runtime.get("cudaHostGetDevicePointer", ctypes.addressof(host) + 4, 0)
    launch(kernel("red.add.u32 [%p], 40;"), mapped)
    host[0] = 9
    assert download(mapped, 2) == [42, 3]
    assert list(host) == [9, 42, 3]
    runtime.cudaHostUnregister(host)
    assert runtime.status("cudaHostUnregister", host) == 713


@under_exec
def test_what_the_host_writes_to_registered_memory_reaches_a_kernel_that_waits():
    runtime.cudaHostRegister(flags := ints(0, 0), 8, 0)
    body = "st.volatile.u32 [%p + 4], 1; wait: ld.volatile.u32 %r0, [%p]; setp.eq.u32 %c, %r0, 0; @%c bra wait;"
    launch(kernel(body), runtime.get("cudaHostGetDevicePointer", flags, 0))
    while not flags[1]:
        assert runtime.status("cudaStreamQuery", 0) == NOT_READY
    flags[0] = 5
    runtime.cudaDeviceSynchronize()
    assert list(flags) == [5, 1]


@under_exec
def test_a_pointer_says_what_it_is():
    device, pinned, managed = upload(0, 0), runtime.get("cudaMallocHost", 8), runtime.get("cudaMallocManaged", 8, 1)
    for address, expected in [
        (4096, (0, -2, 0, 4096)),
        (pinned + 1, (1, 0, pinned + 1, pinned + 1)),
        (device + 4, (2, 0, device + 4, 0)),
        (managed, (3, 0, managed, managed)),
    ]:
        runtime.cudaPointerGetAttributes(result := packed("iiQQ", 7, 7, 7, 7), address)
        assert tuple(memoryview(result.raw[:8]).cast("i")) + tuple(memoryview(result.raw[8:24]).cast("Q")) == expected


@under_exec
def test_rectangles_and_boxes_keep_to_their_pitches():
    device, host = upload(*[0] * 12), ints(*range(1, 13))
    runtime.cudaMemcpy2D(device + 4, 12, host, 16, 8, 2, TO_DEVICE)
    driver.cuMemsetD2D32_v2(device + 24, 12, 77, 1, 2)
    assert download(device, 12) == [0, 1, 2, 0, 5, 6, 77, 0, 0, 77, 0, 0]
    assert runtime.status("cudaMemcpy2D", device, 4, host, 16, 8, 2, TO_DEVICE) == 12

    source, target = (0, 4, 1, 0, ctypes.addressof(host), 8, 8, 3), (0, 0, 0, 0, device, 12, 12, 2)
    runtime.cudaMemcpy3D(packed("19Qi4x", *source, *target, 4, 2, 2, INFERRED))
    assert download(device, 12) == [4, 1, 2, 6, 5, 6, 10, 0, 0, 12, 0, 0]


@under_exec
def test_advice_is_remembered_by_the_page():
    managed, on_device = runtime.get("cudaMallocManaged", 8192, 1), 1
    runtime.cudaMemAdvise(managed, 4096, 1, on_device)
    is_read_mostly = [runtime.get("cudaMemRangeGetAttribute", 4, 1, managed, size) for size in (4096, 8192)]
    assert is_read_mostly == [1, 0]
    assert runtime.status("cudaMemPrefetchAsync", upload(0), 4, on_device, 0, 0) == INVALID_VALUE
