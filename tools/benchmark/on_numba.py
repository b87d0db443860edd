"""Numba's CUDA simulator, which runs each GPU thread as a Python thread."""

import os

import numpy as np

from tools.benchmark.workloads import Array, Run

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

from numba import cuda


@cuda.jit
def saxpy(x, y):
    i = cuda.grid(1)
    y[i] += 2 * x[i]


@cuda.jit
def reduction(x, total):
    partial, me = cuda.shared.array(256, np.int32), cuda.threadIdx.x
    partial[me] = x[cuda.grid(1)]
    for stride in (128, 64, 32, 16, 8, 4, 2, 1):
        cuda.syncthreads()
        if me < stride:
            partial[me] += partial[me + stride]
    if me == 0:
        cuda.atomic.add(total, 0, partial[0])


@cuda.jit
def transpose(source, target):
    tile, x, y = cuda.shared.array((16, 17), np.float32), cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * 16, cuda.blockIdx.y * 16
    tile[y, x] = source[top + y, left + x]
    cuda.syncthreads()
    target[left + y, top + x] = tile[x, y]


@cuda.jit
def histogram(data, bins):
    for i in range(cuda.grid(1), len(data), cuda.gridsize(1)):
        cuda.atomic.add(bins, int(data[i]), 1)


@cuda.jit
def gemm(a, b, c):
    column, row = cuda.grid(2)
    c[row, column] = sum(a[row, k] * b[k, column] for k in range(len(b)))


def prepare(algorithm: str, arrays: list[Array]) -> Run:
    block = (16, 16) if arrays[0].ndim == 2 else (256,)
    grid = (1,) if algorithm == "histogram" else tuple(np.floor_divide(arrays[0].shape[::-1], block).tolist())
    return lambda: globals()[algorithm][grid, block](*arrays)
