"""PoCL, an OpenCL compiler for CPUs, on one thread. It checks nothing."""

import os
from pathlib import Path

import numpy as np

from tools.benchmark.workloads import Array, Run

os.environ["POCL_MAX_PTHREAD_COUNT"] = os.environ["POCL_CPU_MAX_CU_COUNT"] = "1"

import pyopencl as cl

_GROUPS = {"saxpy": (256,), "reduction": (256,), "transpose": (32, 32), "histogram": (256,), "gemm": (16, 16)}


def prepare(algorithm: str, arrays: list[Array]) -> Run:
    try:
        platform = next(each for each in cl.get_platforms() if "Portable" in each.name)
        queue = cl.CommandQueue(context := cl.Context(platform.get_devices()[:1]))
        kernel = cl.Kernel(cl.Program(context, Path(__file__).with_name("kernels.cl").read_text()).build(), algorithm)
    except (cl.Error, StopIteration) as error:
        raise ImportError(f"OpenCL has no working PoCL platform. {error}") from None
    buffers = [cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=array) for array in arrays]
    shape = arrays[0].shape
    items = (64 * 256,) if algorithm == "histogram" else shape[::-1]
    return lambda: kernel(queue, items, _GROUPS[algorithm], np.int64(shape[0]), np.int64(shape[-1]), *buffers).wait()
