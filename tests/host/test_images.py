"""Values and codes that are not plain arithmetic are those of an H200."""

import ctypes
import struct

import pytest

from tests.host.client import (
    INFERRED,
    INVALID_VALUE,
    TO_HOST,
    download,
    driver,
    ints,
    kernel,
    launch,
    packed,
    runtime,
    upload,
    words,
)
from tests.host.running import in_program, run, under_exec
from tests.host.tools.sanitizing import sanitized

RESOURCE, SAMPLING = "iQ5i3Q80x", "6i4f3i3f2i"
ARRAY, MIPMAPPED, LINEAR, PITCHED = range(4)
SIGNED, FLOAT, CLAMP, LAYERED = 0, 2, 1, 1
READ = ".reg .b32 %t<4>; ld.u64 %q0, [%p]; {}; st.b32 [%p + 8], %t0;"


@in_program
class Extent(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_size_t * 3),)


@in_program
def texture(resource, *, filter=0, normalized=0, bias=0, lowest=0, highest=0):
    fields = *[CLAMP] * 3, filter, *[0] * 6, normalized, 0, filter, bias, lowest, highest, 0, 0
    return runtime.get("cudaCreateTextureObject", packed(RESOURCE, *resource), packed(SAMPLING, *fields), 0)


@in_program
def read(handle, instruction, layout="i"):
    place = upload(handle, 0, 0)
    assert launch(kernel(READ.format(instruction.replace("OUT", "{%t0, %t1, %t2, %t3}"))), place) == 0
    return struct.unpack(layout, ints(download(place, 3)[2]))[0]


@in_program
def array(kind, *extent, flags=0):
    return runtime.get("cudaMalloc3DArray", ints(32, 0, 0, 0, kind), Extent(extent), flags)


@under_exec
def test_linear_and_pitched_memory_are_read_where_they_lie():
    address = upload(*range(64))
    row = texture((LINEAR, address, 32, 0, 0, 0, SIGNED, 40, 0, 0))
    assert [read(row, f"tex.1d.v4.s32.s32 OUT, [%q0, {{{x}}}]") for x in (9, 10)] == [9, 0]
    rows = texture((PITCHED, address, 32, 0, 0, 0, SIGNED, 3, 4, 64))
    assert read(rows, "tex.2d.v4.s32.f32 OUT, [%q0, {7.0, 2.5}]") == 2 * 16 + 2
    for start, height, pitch in (4, 4, 64), (0, 4, 48), (0, 5, 64):
        resource = packed(RESOURCE, PITCHED, address + start, 32, 0, 0, 0, SIGNED, 3, height, pitch)
        assert runtime.status("cudaCreateTextureObject", words(0), resource, bytes(72), 0) == INVALID_VALUE


@under_exec
def test_a_box_goes_into_a_volume_or_into_layers():
    values = ints(*range(100, 108))
    for flags, instruction in (
        (0, "3d.v4.s32.f32 OUT, [%q0, {2.5, 1.5, 2.5, 0.0}]"),
        (LAYERED, "a2d.v4.s32.s32 OUT, [%q0, {2, 2, 1, 0}]"),
    ):
        volume = array(SIGNED, 4, 2, 3, flags=flags)
        source = 0, 0, 0, 0, ctypes.addressof(values), 8, 2, 2
        runtime.cudaMemcpy3D(words(*source, volume, 1, 0, 1, 0, 0, 0, 0, 2, 2, 2, INFERRED))
        assert read(texture((ARRAY, volume, *[0] * 8)), f"tex.{instruction}") == 107
        too_far = words(*source, volume, 3, 0, 1, 0, 0, 0, 0, 2, 2, 2, INFERRED)
        assert runtime.status("cudaMemcpy3D", too_far) == INVALID_VALUE


@under_exec
def test_a_surface_writes_what_a_copy_and_a_texture_of_one_row_then_read():
    runtime.cudaSetDevice(0)
    row = driver.get("cuArrayCreate_v2", packed("2Q2i", 4, 1, 0xA, 1))
    driver.cuMemcpyHtoA_v2(row, 0, ints(1, 2, 3, 4), 16)
    surface = driver.get("cuSurfObjectCreate", packed(RESOURCE, ARRAY, row, *[0] * 8))
    launch(kernel("mov.u32 %r0, 9; sust.b.2d.b32.trap [%p, {8, 0}], {%r0};"), surface)
    runtime.cudaDestroySurfaceObject(surface)
    runtime.cudaMemcpy2DFromArray(found := ints(0, 0), 8, row, 4, 0, 8, 1, TO_HOST)
    assert list(found) == [2, 9]
    assert read(texture((ARRAY, row, *[0] * 8)), "tex.1d.v4.s32.f32 OUT, [%q0, {2.5}]") == 9


@under_exec
def test_a_mip_level_is_biased_and_clamped():
    mipmap = runtime.get("cudaMallocMipmappedArray", ints(32, 0, 0, 0, FLOAT), Extent((8, 8, 0)), 9, 0)
    for level in range(4):
        side, texels = 8 >> level, packed("64f", *[10 * level] * 64)
        target = runtime.get("cudaGetMipmappedArrayLevel", mipmap, level)
        runtime.cudaMemcpy2DToArray(target, 0, 0, texels, 4 * side, 4 * side, side, INFERRED)
    assert runtime.status("cudaGetMipmappedArrayLevel", words(0), mipmap, 4) == INVALID_VALUE
    for limits, expected in (
        ({}, [0, 0, 0]),
        ({"lowest": 0.75, "highest": 2.25}, [7.5, 10, 22.5]),
        ({"bias": 0.5, "highest": 2.25}, [0, 15, 22.5]),
    ):
        handle = texture((MIPMAPPED, mipmap, *[0] * 8), filter=1, normalized=1, **limits)
        forms = ("", ""), (".level", ", 1.0"), (".level", ", 2.5")
        reads = [f"tex{mode}.2d.v4.f32.f32 OUT, [%q0, {{0.5, 0.5}}]{level}" for mode, level in forms]
        assert [read(handle, each, "f") for each in reads] == expected


@under_exec
def test_misuse_has_the_codes_of_a_gpu():
    assert runtime.status("cudaMallocArray", words(0), ints(32, 32, 32, 0, FLOAT), 4, 4, 0) == 20
    for extent in (0, 4, 0), (200_000, 0, 0), (4, 0, 4), (1 << 15, 2, 2):
        assert runtime.status("cudaMalloc3DArray", words(0), ints(32, 0, 0, 0, 0), Extent(extent), 0) == INVALID_VALUE
    resource = packed(RESOURCE, ARRAY, array(SIGNED, 4, 4, 0), *[0] * 8)
    for filter, normalizes, expected in (1, 0, 26), (0, 1, 27):
        sampling = packed(SAMPLING, 0, 0, 0, filter, normalizes, *[0] * 13)
        assert runtime.status("cudaCreateTextureObject", words(0), resource, sampling, 0) == expected


@pytest.mark.parametrize(
    "body", ["tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%p, {0}];", "sust.b.1d.b32.trap [%p, {0}], {7};"]
)
def test_a_copy_to_an_array_races_with_a_kernel_in_another_stream(body):
    def program(body):
        row = array(SIGNED, 4, 0, 0)
        resource = ARRAY, row, *[0] * 8
        runtime.cudaMemcpyToArray(row, 0, 0, ints(1, 2, 3, 4), 16, INFERRED)
        surface = runtime.get("cudaCreateSurfaceObject", packed(RESOURCE, *resource))
        handle = texture(resource) if body.startswith("tex") else surface
        launch(kernel(body), handle, stream=runtime.get("cudaStreamCreate"))
        runtime.cudaMemcpyToArrayAsync(row, 0, 0, ints(5), 4, INFERRED, runtime.get("cudaStreamCreate"))

    assert sanitized(program, body).kinds == ["race"]


def test_anisotropic_filtering_is_refused():
    def program():
        mipmap = runtime.get("cudaMallocMipmappedArray", ints(32, 0, 0, 0, FLOAT), Extent((8, 8, 0)), 2, 0)
        resource, sampling = packed(RESOURCE, MIPMAPPED, mipmap, *[0] * 8), packed(SAMPLING, *[0] * 11, 4, *[0] * 6)
        assert runtime.status("cudaCreateTextureObject", words(0), resource, sampling, 0) == 801

    assert "anisotropic filtering" in run(program).told


def test_the_handle_of_what_is_gone_faults():
    def program(destroys):
        address = upload(1)
        handle = texture((LINEAR, address, 32, 0, 0, 0, SIGNED, 4, 0, 0))
        runtime.cudaDestroyTextureObject(handle) if destroys else runtime.cudaFree(address)
        launch(kernel("tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%p, {0}];"), handle)
        assert runtime.status("cudaDeviceSynchronize") != 0

    assert "it was that of a texture that `cudaDestroyTextureObject` has destroyed" in run(program, True).told
    assert "it was that of a texture whose memory `cudaFree` has freed" in run(program, False).told


@under_exec
def test_a_tensor_map_is_checked_and_its_address_can_be_replaced():
    old, new, map = upload(*[0] * 16), upload(*range(16)), runtime.get("cudaMallocHost", 128)
    for stride, expected in (24, INVALID_VALUE), (32, 0):
        shape = words(8, 2), words(stride), ints(4, 1), ints(1, 1)
        assert driver.status("cuTensorMapEncodeTiled", map, 3, 2, old, *shape, 0, 0, 0, 0) == expected
    assert driver.status("cuTensorMapReplaceAddress", map, new + 4) == INVALID_VALUE
    driver.cuTensorMapReplaceAddress(map, new)
    body = """st.shared.v4.u32 [box], {-1, -1, -1, -1}; fence.proxy.async;
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%p, {4, 1}], [box];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    launch(kernel(body, ".shared .align 128 .b8 box[16];"), map)
    assert download(new, 16) == [*range(12), -1, -1, -1, -1]


@under_exec
def test_an_im2col_map_keeps_its_corners_and_strides():
    tensor, map = upload(*[0] * 32), runtime.get("cudaMallocHost", 128)
    for lower, expected in (4, INVALID_VALUE), (1, 0):
        shape = words(4, 4, 2), words(16, 64), ints(lower), ints(0), 4, 3, ints(1, 2, 1)
        assert driver.status("cuTensorMapEncodeIm2col", map, 3, 3, tensor, *shape, 0, 0, 0, 0) == expected
    body = """st.shared.u32 [box], 1; st.shared.u32 [box + 16], 2; st.shared.u32 [box + 32], 3;
        fence.proxy.async; cp.async.bulk.tensor.3d.global.shared::cta.im2col_no_offs.bulk_group [%p, {0, 1, 0}], [box];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    launch(kernel(body, ".shared .align 128 .b8 box[48];"), map)
    assert download(tensor, 32)[::4] == [0, 1, 0, 2, 0, 3, 0, 0]
