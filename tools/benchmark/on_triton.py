"""Triton's interpreter, which runs a block at a time in NumPy and never sees PTX."""

import os

from tools.benchmark.workloads import Array, Run

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl


@triton.jit
def saxpy(x, y, rows: tl.constexpr, columns: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + at, tl.load(y + at) + 2 * tl.load(x + at))


@triton.jit
def reduction(x, total, rows: tl.constexpr, columns: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.load(x + tl.program_id(0) * 1024 + tl.arange(0, 1024))))


@triton.jit
def transpose(source, target, rows: tl.constexpr, columns: tl.constexpr):
    row, column = (
        (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None],
        (tl.program_id(1) * 32 + tl.arange(0, 32))[None, :],
    )
    tl.store(target + column * rows + row, tl.load(source + row * columns + column))


@triton.jit
def histogram(data, bins, rows: tl.constexpr, columns: tl.constexpr):
    values = tl.load(data + tl.program_id(0) * 1024 + tl.arange(0, 1024)).to(tl.int32)
    tl.atomic_add(bins + values, 1)


@triton.jit
def gemm(a, b, c, rows: tl.constexpr, columns: tl.constexpr):
    row, column = (
        (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None],
        (tl.program_id(1) * 32 + tl.arange(0, 32))[None, :],
    )
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, columns, 32):
        k = start + tl.arange(0, 32)
        total += tl.dot(tl.load(a + row * columns + k[None, :]), tl.load(b + k[:, None] * columns + column))
    tl.store(c + row * columns + column, total)


def prepare(algorithm: str, arrays: list[Array]) -> Run:
    shape, tensors = arrays[0].shape, [torch.from_numpy(array) for array in arrays]
    grid = (shape[0] // 32, shape[1] // 32) if len(shape) == 2 else (shape[0] // 1024,)
    return lambda: globals()[algorithm][grid](*tensors, shape[0], shape[-1])
