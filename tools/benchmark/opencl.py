"""Runs a workload's OpenCL version."""

from pathlib import Path

import numpy as np
import pyopencl as cl

from tools.benchmark.workloads import ORDINARY, Array, Run

_GROUPS = {"saxpy": (256,), "reduction": (256,), "transpose": (32, 32), "histogram": (256,), "gemm": (16, 16)}


def prepare(platform_name: str, algorithm: str, arrays: list[Array]) -> Run:
    shape = arrays[0].shape
    if algorithm in ORDINARY:
        file, integer, group, items = (
            "ordinary.cl",
            np.int32,
            ORDINARY[algorithm].block,
            ORDINARY[algorithm].threads(shape),
        )
    else:
        file, integer, group = "kernels.cl", np.int64, _GROUPS[algorithm]
        items = (64 * 256,) if algorithm == "histogram" else shape[::-1]
    try:
        platform = next(each for each in cl.get_platforms() if platform_name in each.name)
        queue = cl.CommandQueue(context := cl.Context(platform.get_devices()[:1]))
        kernel = cl.Kernel(cl.Program(context, Path(__file__).with_name(file).read_text()).build(), algorithm)
    except (cl.Error, StopIteration) as error:
        raise ImportError(f"OpenCL has no working platform named {platform_name}. {error}") from None
    buffers = [cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=array) for array in arrays]
    return lambda: kernel(queue, items, group, integer(shape[0]), integer(shape[-1]), *buffers).wait()
