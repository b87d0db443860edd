"""The codes and figures are those that a Hopper GPU gave, under CUDA 13."""

import ctypes
import struct

import pytest

from tests.host.client import (
    HEADER,
    INVALID_VALUE,
    Dim3,
    Library,
    arguments,
    download,
    driver,
    kernel,
    launch,
    packed,
    runtime,
    upload,
    words,
)
from tests.host.running import run, under_exec


@pytest.mark.parametrize(
    ("body", "code", "kind"),
    [
        ("trap;", 719, "trap"),
        ("st.u32 [%p + 1], 1;", 716, "misaligned"),
        ("st.u32 [%p + 64], 1;", 700, "out-of-bounds"),
        ("st.u32 [%p + 65], 1;", 716, "misaligned"),
        ("alloca.u32 %r0, 4096; st.local.u32 [%r0], 1;", 700, "stack-overflow"),
    ],
)
def test_a_fault_is_sticky_until_the_device_is_reset(body, code, kind):
    def program(body, code):
        assert launch(kernel(body), address := upload(0, 0)) == 0
        assert runtime.status("cudaDeviceSynchronize") == code
        assert [runtime.status("cudaGetLastError") for _ in "12"] == [code, 0]
        assert runtime.status("cudaFree", address) == code
        assert runtime.get("cudaGetDeviceCount") == 1
        runtime.cudaDeviceReset()
        assert runtime.status("cudaFree", address) == INVALID_VALUE
        assert download(upload(4), 1) == [4]

    status, told = run(program, body, code)
    assert status == 1 and f"fault[{kind}]" in told


def test_a_launch_that_is_refused_is_told_of_and_harms_nothing():
    def program():
        function = kernel("")
        assert launch(function, block=1025) == launch(function, grid=0) == INVALID_VALUE
        assert launch(function, shared=49153) == INVALID_VALUE
        shapes = Dim3(0, 1, 1), Dim3(1, 1, 1)
        assert Library("libcudart.so.12").status("cudaLaunchKernel", function, *shapes, arguments(0), 0, 0) == 9
        assert launch(12345) == 400
        runtime.cudaFuncSetAttribute(function, 8, 49153)
        assert launch(function, shared=49153) == 0
        runtime.cudaFuncSetAttribute(function, 8, 100)
        assert launch(function, shared=49153) == INVALID_VALUE
        assert runtime.status("cudaFuncSetAttribute", function, 8, 232449) == INVALID_VALUE
        runtime.cudaDeviceSynchronize()

    status, told = run(program)
    assert status == 0 and "warning: `k` was not launched: it asks for 49153 bytes" in told


def test_a_cluster_of_more_than_eight_blocks_needs_opting_in():
    def program():
        function, result = kernel("mov.u32 %r0, %cluster_nctarank; st.u32 [%p], %r0;"), upload(0)

        def in_clusters(grid, size):
            attribute = packed("i4x3I52x", 4, size, 1, 1)
            config = packed("6I3QI4x", grid, 1, 1, 1, 1, 1, 0, 0, ctypes.addressof(attribute), 1)
            return runtime.status("cudaLaunchKernelExC", config, function, arguments(result))

        assert (in_clusters(3, 2), in_clusters(16, 16), in_clusters(8, 4)) == (912, 912, 0)
        assert download(result, 1) == [4]
        runtime.cudaFuncSetAttribute(function, 14, 1)
        assert (in_clusters(16, 16), download(result, 1)) == (0, [16])

    assert run(program).status == 0


def test_occupancy_says_how_large_a_cooperative_launch_can_be():
    def program():
        function = kernel("")
        for threads, shared, blocks in (32, 0, 32), (96, 0, 21), (32, 10000, 20), (256, 48000, 4), (32, 60000, 0):
            assert runtime.get("cudaOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, shared) == blocks
        for grid, status in (264, 0), (265, 720):
            shapes = Dim3(grid, 1, 1), Dim3(1024, 1, 1)
            assert runtime.status("cudaLaunchCooperativeKernel", function, *shapes, arguments(0), 0, 0) == status

    assert run(program).status == 0


@under_exec
def test_a_kernel_s_attributes_come_from_its_text():
    function = kernel("st.shared.u32 [tile], 1;", ".shared .align 4 .b8 tile[1024];", ".maxntid 64")
    runtime.cudaFuncGetAttributes(result := packed("144x"), function)
    shared, _, _, threads, _, ptx, binary, _, dynamic = struct.unpack_from("3Q6i", result)
    assert (shared, threads, ptx, binary, dynamic) == (1024, 64, 90, 90, 48128)


@under_exec
def test_configurations_are_popped_in_the_reverse_order():
    def pop():
        parts = Dim3(), Dim3(), ctypes.c_size_t(), ctypes.c_size_t()
        status = runtime.status("__cudaPopCallConfiguration", *map(ctypes.byref, parts))
        return status or struct.unpack("6I2Q", b"".join(map(bytes, parts)))

    for base in 0, 10:
        runtime.status("__cudaPushCallConfiguration", Dim3(base, 2, 3), Dim3(4, 5, 6), 7, base + 8)
    assert [pop(), pop(), pop()] == [(10, 2, 3, 4, 5, 6, 7, 18), (0, 2, 3, 4, 5, 6, 7, 8), 52]


@under_exec
def test_the_driver_takes_parameters_as_one_buffer():
    function, result = kernel("red.add.u32 [%p], 1;"), upload(0)
    buffer, size = packed("Q", result), packed("Q", 8)
    extra = packed("5Q", 1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 0)
    driver.cuLaunchKernel(function, 2, 1, 3, 1, 5, 1, 0, 0, 0, extra)
    assert download(result, 1) == [30]


@pytest.mark.parametrize(("chip", "major", "multiprocessors"), [("h100", 9, 132), ("a100", 8, 108), ("v100", 7, 80)])
def test_properties_follow_the_chip_and_the_runtime_s_layout(chip, major, multiprocessors):
    def program(major, multiprocessors):
        for version, size, major_at, count_at in (13, 1008, 360, 384), (12, 1032, 360, 388):
            Library(f"libcudart.so.{version}").cudaGetDeviceProperties(result := packed("1040s", b"?" * 1040), 0)
            found = [struct.unpack_from("i", result, at)[0] for at in (major_at, count_at)]
            assert (found, result.raw.index(b"????")) == ([major, multiprocessors], size)
        assert runtime.get("cudaDeviceGetAttribute", 16, 0) == multiprocessors

    assert run(program, major, multiprocessors, chip=chip) == (0, "")


@under_exec
def test_the_heap_is_as_large_as_its_limit():
    declaration = ".extern .func (.param .b64 r) malloc(.param .b64 n);"
    body = """{ .param .b64 n; .param .b64 r; st.param.b64 [n], 10000000; call (r), malloc, (n);
        ld.param.b64 %q0, [r]; }
        setp.ne.u64 %c, %q0, 0; selp.u32 %r0, 1, 0, %c; st.u32 [%p], %r0;"""
    launch(kernel(body, declaration), succeeded := upload(7))
    assert download(succeeded, 1) == [0]

    # On an H200 it is fixed from its first use, even against being set to what it is.
    assert runtime.status("cudaDeviceSetLimit", 2, runtime.get("cudaDeviceGetLimit", 2)) == INVALID_VALUE
    runtime.cudaDeviceReset()
    runtime.cudaDeviceSetLimit(2, 10_000_001)
    assert runtime.get("cudaDeviceGetLimit", 2) == 10_027_008
    launch(kernel(body, declaration), succeeded := upload(7))
    assert download(succeeded, 1) == [1]


def test_a_program_that_ignores_an_unsupported_kernel_does_not_pass():
    def program(body):
        runtime.cudaSetDevice(0)
        text, module, function = f"{HEADER}.entry k {{ .reg .b64 %d; .reg .b32 %r; {body} }}", words(0), words(0)
        driver.status("cuModuleLoadData", module, text)
        driver.status("cuModuleGetFunction", function, module[0], "k")
        driver.status("cuLaunchKernel", function[0], *[1] * 6, 0, 0, 0, 0)

    status, told = run(program, "txq.filter_mode.b32 %r, [%d];")
    assert status == 4 and "txq.filter_mode" in told
    status, told = run(program, "mull.b32 %r, %r;")  # A GPU refuses this too, and the program knows.
    assert status == 0 and "mull" in told
