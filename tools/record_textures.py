"""On a GPU, `python -m tools.record_textures COUNT > tools/texture_digests.txt` records what it reads from textures."""

import functools
import sys
from contextlib import ExitStack

import numpy as np
from cuda.bindings import driver

from tools import cuda_driver
from tools.cuda_driver import checked
from tools.random_textures import THREADS, digest, generate

_KINDS = {"u": "UNSIGNED_INT", "i": "SIGNED_INT"}
_load = functools.cache(cuda_driver.load)


def run(case):
    results = case.results()
    with ExitStack() as cleanup:
        texture = checked(driver.cuTexObjectCreate(_resource(case, cleanup), _sampler(case), None))
        cleanup.callback(driver.cuTexObjectDestroy, texture)
        cuda_driver.launch(_load(case.text), "read", THREADS, [texture, case.requests, results])
    return results


def _extent(case, texels):
    """Width, height, and depth or layers, with 0 for an axis that is absent."""
    sizes = texels.shape[::-1][case.options["channels"] > 1 :]
    return (sizes[0], 0, sizes[1]) if case.options["layered"] and len(sizes) == 2 else (*sizes, 0, 0)[:3]


def _resource(case, cleanup):
    dtype, layout, resource = case.levels[0].dtype, driver.CUDA_ARRAY3D_DESCRIPTOR(), driver.CUDA_RESOURCE_DESC()
    name = {"f2": "HALF", "f4": "FLOAT"}.get(dtype.str[1:]) or f"{_KINDS[dtype.kind]}{8 * dtype.itemsize}"
    layout.Format = getattr(driver.CUarray_format, f"CU_AD_FORMAT_{name}")
    layout.NumChannels = case.options["channels"]
    layout.Width, layout.Height, layout.Depth = _extent(case, case.levels[0])
    if case.options["layered"]:
        layout.Flags = driver.CUDA_ARRAY3D_LAYERED
    elif case.instruction.startswith("tld4"):
        layout.Flags = driver.CUDA_ARRAY3D_TEXTURE_GATHER

    if len(case.levels) == 1:
        arrays = [checked(driver.cuArray3DCreate(layout))]
        cleanup.callback(driver.cuArrayDestroy, arrays[0])
        resource.resType, resource.res.array.hArray = driver.CUresourcetype.CU_RESOURCE_TYPE_ARRAY, arrays[0]
    else:
        mipmap = checked(driver.cuMipmappedArrayCreate(layout, len(case.levels)))
        cleanup.callback(driver.cuMipmappedArrayDestroy, mipmap)
        arrays = [checked(driver.cuMipmappedArrayGetLevel(mipmap, level)) for level in range(len(case.levels))]
        resource.resType = driver.CUresourcetype.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
        resource.res.mipmap.hMipmappedArray = mipmap

    for array, texels in zip(arrays, case.levels, strict=True):
        width, height, depth = (max(size, 1) for size in _extent(case, texels))
        copy = driver.CUDA_MEMCPY3D()
        copy.srcMemoryType, copy.srcHost = driver.CUmemorytype.CU_MEMORYTYPE_HOST, texels.ctypes.data
        copy.dstMemoryType, copy.dstArray = driver.CUmemorytype.CU_MEMORYTYPE_ARRAY, array
        copy.WidthInBytes = copy.srcPitch = width * case.options["channels"] * dtype.itemsize
        copy.Height = copy.srcHeight = height
        copy.Depth = depth
        checked(driver.cuMemcpy3D(copy))
    return resource


def _sampler(case):
    options, sampler = case.options, driver.CUDA_TEXTURE_DESC()
    integers = case.levels[0].dtype.kind != "f" and options["read"] == "element"
    modes = [*options["address"], "wrap", "wrap"][:3]
    sampler.addressMode = [getattr(driver.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{mode.upper()}") for mode in modes]
    sampler.filterMode = getattr(driver.CUfilter_mode, f"CU_TR_FILTER_MODE_{options['filter'].upper()}")
    sampler.mipmapFilterMode = getattr(driver.CUfilter_mode, f"CU_TR_FILTER_MODE_{options['mip_filter'].upper()}")
    sampler.maxMipmapLevelClamp = len(case.levels) - 1
    sampler.flags = driver.CU_TRSF_READ_AS_INTEGER * integers
    sampler.flags |= driver.CU_TRSF_NORMALIZED_COORDINATES * options["normalized"]
    # The field is of floats, whose bits are taken as they are.
    sampler.borderColor = np.array(options["border"], "u4" if integers else "f4").view("f4").tolist()
    return sampler


if __name__ == "__main__":
    print(f"# {cuda_driver.start()}, ptxas {cuda_driver.ptxas_release()}. Seed and digest, by record_textures.py.")
    for seed in range(int(sys.argv[1])):
        print(seed, digest(run(generate(seed))))
