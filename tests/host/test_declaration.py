import ctypes

from ptxemu.host.declaration import declared_names, export_of
from ptxemu.host.libraries.catalogue import LIBRARIES
from tests.host.client import (
    INVALID_HANDLE,
    INVALID_VALUE,
    NOT_SUPPORTED,
    download,
    driver,
    kernel,
    launch,
    runtime,
    upload,
    words,
)
from tests.host.running import run, under_exec


def test_every_declared_name_is_exported_and_its_parameters_can_be_read():
    assert set(declared_names()) <= {symbol for library in LIBRARIES for symbol in library.exports}
    functions = {export_of(library, symbol).function for library in LIBRARIES for symbol in library.exports}
    assert sum(len(function.decoders) for function in functions if function) > 300


@under_exec
def test_a_kernel_runs_on_what_was_copied():
    address = upload(20, 7)
    assert launch(kernel("red.add.u32 [%p], 11;"), address, block=2) == 0
    assert download(address, 2) == [42, 7]


def test_what_is_not_implemented_is_refused_by_name_once():
    def program():
        assert runtime.status("cudaGraphicsUnregisterResource", 0) == NOT_SUPPORTED
        assert runtime.status("cudaGraphicsUnregisterResource", 0) == NOT_SUPPORTED
        assert runtime.status("cudaGetLastError") == NOT_SUPPORTED

    assert run(program).told == "unsupported: ptxemu cannot run `cudaGraphicsUnregisterResource`"


@under_exec
def test_a_wild_pointer_or_handle_is_an_error_code():
    read_only = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value
    for pointer in 0, 8, read_only, 1 << 47, -1:
        assert runtime.status("cudaGetDeviceCount", pointer) == INVALID_VALUE
    assert runtime.status("cudaEventQuery", runtime.get("cudaStreamCreate")) == INVALID_HANDLE


@under_exec
def test_a_name_is_resolved_for_the_version_and_the_kind_of_default_stream():
    library = ctypes.CDLL("libcuda.so.1")
    for name, version, flags, symbol in [
        ("cuCtxCreate", 3020, 0, "cuCtxCreate_v2"),
        ("cuCtxCreate", 13000, 0, "cuCtxCreate_v4"),
        ("cuMemcpyHtoD", 12000, 2, "cuMemcpyHtoD_v2_ptds"),
        ("cuLaunchKernel", 12000, 2, "cuLaunchKernel_ptsz"),
        ("cuLaunchKernel", 12000, 1, "cuLaunchKernel"),
        ("cuLaunchKernelEx", 9000, 0, None),
    ]:
        driver.cuGetProcAddress_v2(name, ctypes.byref(found := ctypes.c_void_p()), version, flags, None)
        assert found.value == (symbol and ctypes.cast(library[symbol], ctypes.c_void_p).value), name


@under_exec
def test_the_last_arguments_of_a_call_are_checked_too():
    function, result = kernel(""), words(0)
    for expected, library, *call in [
        (INVALID_VALUE, driver, "cuMemAllocPitch_v2", result, result, 8, 8, 1),
        (0, driver, "cuMemAllocPitch_v2", result, result, 8, 8, 16),
        (INVALID_VALUE, driver, "cuOccupancyMaxPotentialBlockSizeWithFlags", result, result, function, 0, 0, 0, 2),
        (0, driver, "cuOccupancyMaxPotentialBlockSizeWithFlags", result, result, function, 0, 0, 0, 1),
        (101, driver, "cuKernelSetCacheConfig", function, 0, 1),
        (101, runtime, "cudaKernelSetAttributeForDevice", function, 8, 0, 1),
        (0, runtime, "cudaInitDevice", 0, 1, 2),  # An H200 lets a flag that means nothing pass.
        (0, runtime, "cudaInitDevice", 0, 4, 1),
    ]:
        assert library.status(*call) == expected, call
    assert driver.get("cuCtxGetFlags", type=ctypes.c_uint) == 4
