"""The driver's contexts, pointers and copies. What they expect is what NVIDIA's driver does."""

import ctypes
import struct

from tests.host.client import INVALID_VALUE, driver, ints, new_context, packed
from tests.host.running import run, under_exec

NOT_INITIALIZED, INVALID_DEVICE, INVALID_CONTEXT, NOT_FOUND, CONTEXT_IS_DESTROYED = 3, 101, 201, 500, 709
HOST, DEVICE = 1, 2


@under_exec
def test_the_driver_wants_to_be_initialized_first():
    assert driver.status("cuDeviceGetCount", ints(0)) == NOT_INITIALIZED
    assert driver.get("cuDriverGetVersion", type=ctypes.c_int) >= 13000
    assert driver.status("cuInit", 1) == INVALID_VALUE
    driver.cuInit(0)
    assert driver.get("cuDeviceGetCount", type=ctypes.c_int) == 1
    assert driver.status("cuCtxGetDevice", ints(0)) == INVALID_CONTEXT


@under_exec
def test_a_device_describes_itself():
    driver.cuInit(0)
    driver.cuDeviceGetName(name := ctypes.create_string_buffer(64), 64, 0)
    assert name.value.startswith(b"NVIDIA H100")
    driver.cuDeviceComputeCapability(major := ints(0), minor := ints(7), 0)
    assert (major[0], minor[0]) == (9, 0)
    assert driver.get("cuDeviceTotalMem_v2", 0) >> 30 == 79
    assert driver.status("cuDeviceGetName", name, 64, 1) == INVALID_DEVICE


@under_exec
def test_a_thread_has_a_stack_of_contexts():
    first, second = new_context(), new_context()
    assert driver.get("cuCtxGetCurrent") == second
    driver.cuCtxPushCurrent_v2(first)
    assert [driver.get("cuCtxPopCurrent_v2") for _ in range(3)] == [first, second, first]
    assert driver.status("cuCtxPopCurrent_v2", 0) == INVALID_CONTEXT
    assert driver.status("cuCtxPushCurrent_v2", 0) == INVALID_VALUE
    driver.cuCtxSetCurrent(first)
    stream = driver.get("cuStreamCreate", 0)
    driver.cuCtxPushCurrent_v2(second)
    driver.cuStreamGetCtx(stream, owner := packed("Q", 0))
    assert struct.unpack_from("Q", owner) == (first,)
    assert driver.status("cuCtxEnablePeerAccess", first, 0) == 217
    assert driver.status("cuCtxDisablePeerAccess", first) == 705
    driver.cuCtxDestroy_v2(second)
    assert driver.get("cuCtxGetCurrent") == first


@under_exec
def test_a_context_ends_when_all_have_detached_from_it():
    context = new_context()
    assert driver.get("cuCtxAttach", 0) == context
    driver.cuCtxDetach(context)
    assert driver.get("cuCtxGetCurrent") == context
    driver.cuCtxDetach(context)
    assert driver.get("cuCtxGetCurrent") == 0


@under_exec
def test_the_primary_context_lasts_while_it_is_retained():
    def state():
        driver.cuDevicePrimaryCtxGetState(0, flags := ints(9), is_active := ints(9))
        return flags[0], is_active[0]

    driver.cuInit(0)
    assert state() == (0, 0)
    assert driver.status("cuDevicePrimaryCtxRelease_v2", 0) == INVALID_CONTEXT
    driver.cuDevicePrimaryCtxSetFlags_v2(0, 4)
    context = driver.get("cuDevicePrimaryCtxRetain", 0)
    assert driver.get("cuDevicePrimaryCtxRetain", 0) == context
    assert driver.get("cuCtxGetCurrent") == 0
    driver.cuCtxSetCurrent(context)
    address = driver.get("cuMemAlloc_v2", 4)
    driver.cuDevicePrimaryCtxRelease_v2(0)
    assert state() == (4, 1)
    driver.cuDevicePrimaryCtxRelease_v2(0)
    assert state() == (0, 0)
    assert driver.status("cuMemAlloc_v2", packed("Q", 0), 4) == CONTEXT_IS_DESTROYED
    assert driver.get("cuDevicePrimaryCtxRetain", 0) == context
    assert driver.status("cuMemFree_v2", address) == INVALID_VALUE
    driver.cuDevicePrimaryCtxReset_v2(0)
    assert state() == (0, 0)
    assert driver.status("cuDevicePrimaryCtxRelease_v2", 0) == 0


@under_exec
def test_a_pointer_has_attributes():
    def attributes(address, *numbers):
        """Each is 0xEE... first, to show how many bytes are written."""
        values = (ctypes.c_uint64 * len(numbers))(*[0xEE << 56] * len(numbers))
        places = packed(f"{len(numbers)}Q", *(ctypes.addressof(values) + 8 * index for index in range(len(numbers))))
        driver.cuPointerGetAttributes(len(numbers), ints(*numbers), places, address)
        return list(values)

    context, short = new_context(), 0xEE << 56
    device, pinned = driver.get("cuMemAlloc_v2", 100), driver.get("cuMemAllocHost_v2", 100)
    managed, own = driver.get("cuMemAllocManaged", 100, 1), ctypes.addressof(kept := ints(0))
    assert attributes(device + 8, 1, 2, 3, 4, 11, 12) == [context, short + DEVICE, device + 8, 0, device, 100]
    assert attributes(pinned + 8, 2, 3, 4, 8) == [short + HOST, pinned + 8, pinned + 8, short]
    assert attributes(managed + 8, 2, 3, 4, 8) == [short + DEVICE, managed + 8, managed + 8, short + 1]
    assert attributes(own, 1, 2, 3, 4, 8, 9) == [0, short, 0, own, short, short + (1 << 32) - 2]
    assert attributes(device, 6, 9, 13, 14, 16, 17) == [short, short, short + 1, 0, short + 3, 0]
    assert attributes(device, 10) == [short + 1]
    assert attributes(driver.get("cuMemAllocAsync", 8, 0), 17) == [driver.get("cuDeviceGetDefaultMemPool", 0)]
    assert attributes(device, 7) == attributes(device + 1, 7) != attributes(pinned, 7)
    driver.cuPointerSetAttribute(ints(1), 6, device)
    assert attributes(device, 6) == [short + 1]
    assert driver.status("cuPointerGetAttribute", kept, 2, own) == INVALID_VALUE
    assert driver.status("cuPointerGetAttribute", packed("Q", 0), 4, device) == INVALID_VALUE
    assert driver.status("cuPointerGetAttribute", kept, 99, device) == INVALID_VALUE
    assert driver.get("cuMemGetAddressRange_v2", size := ints(0, 0), device + 99) == device
    assert size[0] == 100
    assert driver.status("cuMemGetAddressRange_v2", 0, size, own) == NOT_FOUND


@under_exec
def test_rectangles_and_boxes_are_copied():
    def side(kind, address, x, y, pitch):
        return struct.pack("2Qi4Q", x, y, kind, address, address, 0, pitch)

    def box_side(kind, address, x, y, z, pitch, height):
        return struct.pack("4Qi6Q", x, y, z, 0, kind, address, address, 0, 0, pitch, height)

    new_context()
    device, result = driver.get("cuMemAlloc_v2", 24), ctypes.create_string_buffer(24)
    letters = ctypes.create_string_buffer(b"abcdefghijklmnopqrstuvwx")
    host = ctypes.addressof(letters)
    driver.cuMemsetD8_v2(device, ord("."), 24)
    driver.cuMemcpy2D_v2(side(HOST, host, 1, 2, 4) + side(DEVICE, device, 3, 1, 6) + struct.pack("2Q", 2, 3))
    driver.cuMemcpyDtoH_v2(result, device, 24)
    assert result.raw == b".........jk....no....rs."
    too_wide = side(HOST, host, 0, 0, 4) + side(DEVICE, device, 0, 0, 6) + struct.pack("2Q", 5, 2)
    assert driver.status("cuMemcpy2D_v2", too_wide) == INVALID_VALUE

    driver.cuMemsetD8_v2(device, ord("."), 24)
    sides = box_side(HOST, host, 1, 1, 0, 4, 3) + box_side(DEVICE, device, 0, 0, 1, 3, 2)
    driver.cuMemcpy3DAsync_v2(sides + struct.pack("3Q", 2, 2, 2), 0)
    driver.cuMemcpyDtoH_v2(result, device, 24)
    assert result.raw == b"......fg.jk.rs.vw......."


def test_a_program_that_needs_the_drivers_private_functions_is_told_why_it_fails():
    def program():
        assert driver.status("cuGetExportTable", packed("Q", 0), bytes(16)) == 801

    assert "has NVIDIA's own runtime inside it" in run(program).told
