import ctypes

import pytest

from tests.host.client import (
    INFERRED,
    TO_DEVICE,
    Blas,
    download,
    host,
    ints,
    ints_at,
    kernel,
    launch,
    put,
    runtime,
    upload,
)
from tests.host.running import run
from tests.host.tools.sanitizing import sanitized

UNINITIALIZED = ["uninitialized"]


@pytest.mark.parametrize("size", [16, 1 << 30])
@pytest.mark.parametrize(("cleared", "is_bug"), [(8, False), (7, True)])
def test_a_kernel_uses_what_a_copy_brought_from_another_buffer(size, cleared, is_bug):
    def program(size, cleared):
        source, target = runtime.get("cudaMalloc", size), upload(0, 0, 0, 0)
        runtime.cudaMemset(source, 0, cleared)
        runtime.cudaMemcpy(target, source, 16, INFERRED)
        launch(kernel("ld.u32 %r0, [%p + 4]; st.u32 [%p], %r0;"), target)

    found = sanitized(program, size, cleared)
    assert found.kinds == UNINITIALIZED * is_bug and ("launched by `cudaLaunchKernel`" in found.told) == is_bug


@pytest.mark.parametrize("allocator", ["cudaHostAlloc", "cudaMallocManaged"])
def test_a_kernel_may_use_only_the_shared_memory_that_something_has_written(allocator):
    def program(allocator, last):
        data, copy = runtime.get(allocator, 16, 1), kernel("ld.u32 %r0, [%p]; st.u32 [%p], %r0;")
        ints_at(data, 1)[0] = 0
        runtime.cudaMemset(data + 4, 0, 4)
        launch(kernel("st.u32 [%p + 8], 1; fence.sys;"), data)
        for index in range(last + 1):
            launch(copy, data + 4 * index)

    assert sanitized(program, allocator, 2).kinds == []
    assert sanitized(program, allocator, 3).kinds == UNINITIALIZED


def test_a_kernel_may_wait_for_the_host_to_write_what_it_uses():
    def program():
        words = ints_at(data := runtime.get("cudaMallocHost", 12), 3)
        words[0] = 0
        wait = "AGAIN: ld.acquire.sys.u32 %r0, [%p]; setp.eq.u32 %c, %r0, 0; @%c bra AGAIN;"
        launch(kernel(f"{wait} ld.u32 %r1, [%p + 4]; st.u32 [%p + 8], %r1;"), data)
        words[1], words[0] = 7, 1
        runtime.cudaDeviceSynchronize()
        assert words[2] == 7

    assert sanitized(program).kinds == []


def test_data_that_looks_like_the_pattern_is_data():
    def program():
        data = upload(0x7FF77FF7, 0x7FF77FF7)
        launch(kernel("ld.u32 %r0, [%p + 4]; st.u32 [%p], %r0;"), data)
        download(data, 2)

    assert sanitized(program).kinds == []


def fill_and_download(body, threads, stride, size):
    data = runtime.get("cudaMalloc", size)
    launch(kernel(f"mov.u32 %r0, %tid.x; mad.wide.u32 %q0, %r0, {stride}, %p; {body}"), data, block=threads)
    runtime.cudaMemcpy((ctypes.c_char * size)(), data, size, INFERRED)


@pytest.mark.parametrize(
    ("body", "threads", "stride", "size", "is_bug"),
    [
        ("st.u32 [%q0], 1;", 16, 4, 64, False),
        ("", 16, 4, 64, True),
        ("st.u32 [%q0], 1;", 15, 4, 64, True),
        ("st.u32 [%q0 + 4], 1;", 15, 4, 64, True),
        ("st.u32 [%q0], 1;", 8, 8, 64, True),
        ("st.u8 [%q0], 1; st.u32 [%q0 + 4], 1;", 8, 8, 64, False),
        ("st.u8 [%q0], 1; st.u32 [%q0 + 4], 1;", 7, 8, 64, True),
        ("st.u64 [%q0], 1; st.u32 [%q0 + 8], 1;", 1, 16, 16, False),
        ("st.u8 [%q0], 1; st.u64 [%q0 + 8], 1; st.u8 [%q0 + 16], 1;", 20, 24, 480, False),
        ("st.u32 [%q0], 1; st.u32 [%q0 + 4], 1; st.u32 [%q0 + 8], 1;", 4, 16, 64, False),
    ],
)
def test_a_copy_to_the_host_may_lack_only_padding(body, threads, stride, size, is_bug):
    assert sanitized(fill_and_download, body, threads, stride, size).kinds == UNINITIALIZED * is_bug


@pytest.mark.parametrize(("rows", "is_bug"), [(4, False), (3, True)])
def test_the_padding_of_pitched_rows_may_be_copied(rows, is_bug):
    def program(rows):
        data = runtime.get("cudaMallocPitch", ctypes.byref(pitch := ctypes.c_size_t()), 40, 4)
        runtime.cudaMemset2D(data, pitch.value, 0, 40, rows)
        download(data, pitch.value)

    assert sanitized(program, rows).kinds == UNINITIALIZED * is_bug


@pytest.mark.parametrize(
    ("body", "is_bug"),
    [
        ("atom.add.u32 %r0, [%q1], 1;", False),
        ("mov.u32 %r0, %tid.x;", True),
    ],
)
def test_a_list_that_comes_with_a_count_may_be_copied_whole(body, is_bug):
    def program(body):
        data = runtime.get("cudaMalloc", 256)
        body = f"mov.u64 %q1, count; cvta.global.u64 %q1, %q1; {body} mad.wide.u32 %q0, %r0, 4, %p; st.u32 [%q0], 1;"
        launch(kernel(body, ".global .u32 count;"), data, block=5)
        download(data, 64)

    assert sanitized(program, body).kinds == UNINITIALIZED * is_bug


@pytest.mark.parametrize(("told", "is_bug"), [(40, False), (64, True)])
def test_so_may_a_buffer_whose_kernel_filled_as_much_as_it_was_told_to(told, is_bug):
    def program(told):
        data = runtime.get("cudaMalloc", 256)
        body = f"mov.u32 %r0, %tid.x; mad.wide.u32 %q0, %r0, 4, {data}; st.u32 [%q0], 1;"
        launch(kernel(body), told, block=40)
        download(data, 64)

    assert sanitized(program, told).kinds == UNINITIALIZED * is_bug


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        ("'cudaFree', freed", "invalid-free", "freed already"),
        ("'cudaFree', device + 4", "invalid-free", "middle of a buffer"),
        ("'cudaFree', pinned", "invalid-free", "that takes `cudaFreeHost`"),
        ("'cudaFreeHost', device", "invalid-free", "that takes `cudaFree`"),
        ("'cudaFree', own", "invalid-free", "a host pointer"),
        ("'cudaMemcpy', own, device + 4, 8, INFERRED", "out-of-bounds", "4 bytes past the end"),
        ("'cudaMemcpy', pinned, own, 9, INFERRED", "out-of-bounds", "1 bytes past the end"),
        ("'cudaMemset', device, 0, 9", "out-of-bounds", "offset 0 of the 8-byte buffer"),
        ("'cudaMemset', own, 0, 4", "out-of-bounds", "not memory that the GPU can reach"),
        ("'cudaMemcpy', freed, own, 4, TO_DEVICE", "out-of-bounds", "`cudaFree` has freed it"),
        ("'cudaMemcpy', own, device, 4, TO_DEVICE", "out-of-bounds", "is not device memory"),
        ("'cudaFree', 0", None, ""),
        ("'cudaFree', device", None, ""),
        ("'cudaMemcpy', own, device + 4, 4, INFERRED", None, ""),
    ],
)
def test_a_call_is_given_a_bad_pointer(call, kind, words):
    def program(call, status):
        device, freed, pinned, own = upload(1, 2), upload(3), runtime.get("cudaMallocHost", 8), ints(0, 0, 0)
        runtime.cudaFree(freed)
        names = {"device": device, "freed": freed, "pinned": pinned, "own": own, "TO_DEVICE": TO_DEVICE}
        assert runtime.status(*eval(call, globals(), names)) == status

    found = sanitized(program, call, int(bool(kind)))
    assert found.kinds == [kind] * bool(kind) and words in found.told


def test_a_host_pointer_in_a_kernel_is_called_one_even_without_the_sanitizer():
    def program():
        launch(kernel("st.u32 [%p], 1;"), ctypes.addressof(own := ints(0)))
        assert runtime.status("cudaDeviceSynchronize") == 700 and own[0] == 0

    assert "which is a host pointer" in run(program).told


@pytest.mark.parametrize("allocate", ["cudaMalloc", "cudaMallocManaged", "cudaHostAlloc"])
def test_what_is_never_freed_is_a_leak(allocate):
    def program(allocate, ending):
        addresses = [runtime.get(allocate, size, 1) for size in (100, 200, 300)]
        for address in {"leak": addresses[1:2], "free": addresses, "reset": []}[ending]:
            getattr(runtime, "cudaFreeHost" if "Host" in allocate else "cudaFree")(address)
        if ending == "reset":
            runtime.cudaDeviceReset()

    found = sanitized(program, allocate, "leak", kinds=["leak"])
    assert found.kinds == ["leak"] and "400 bytes" in found.told and f"2 allocations by `{allocate}`" in found.told
    for ending in "free", "reset":
        assert sanitized(program, allocate, ending, kinds=["leak"]).kinds == []


@pytest.mark.parametrize("beta", [0.0, 1.0])
def test_cublas_reads_its_result_only_if_it_adds_to_it(beta):
    def program(beta):
        factor, result = put("f", 3), runtime.get("cudaMalloc", 4)
        Blas().Sgemm_v2(0, 0, 1, 1, 1, host("f", 1), factor, 1, factor, 1, host("f", beta), result, 1)
        download(result, 1)

    found = sanitized(program, beta)
    assert found.kinds == UNINITIALIZED * bool(beta) and ("`cublasSgemm` reads" in found.told) == bool(beta)


@pytest.mark.parametrize(("first", "is_bug"), [("st.u8 [%p], 1;", False), ("st.u32 [%p], 1;", False), ("", True)])
def test_a_later_kernel_may_copy_padding_but_not_a_missing_member(first, is_bug):
    def program(first):
        data = runtime.get("cudaMalloc", 32)
        launch(kernel(f"{first} st.u64 [%p + 8], 2;"), data)
        launch(kernel("ld.v2.u64 {%q0, %q1}, [%p]; st.v2.u64 [%p + 16], {%q0, %q1};"), data)
        runtime.status("cudaMemcpy", ints(0, 0, 0, 0), data + 16, 16, INFERRED)

    assert sanitized(program, first).kinds == UNINITIALIZED * is_bug
