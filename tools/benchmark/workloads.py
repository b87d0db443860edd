"""The example programs at benchmark sizes, each with its inputs and the answer that NumPy gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ptxemu
from ptxemu.base.resources import shipped_folder

Array = NDArray[Any]
Run = Callable[[], object]

COLUMNS = 2048
DEPTH = 512


@dataclass(frozen=True)
class Workload:
    """Work grows in proportion to the size. The last array is the output, and starts as zeros."""

    name: str
    algorithm: str
    size: int
    arrays: Callable[[int], list[Array]]
    answer: Callable[..., Array]
    launch: Callable[..., Run]

    def kernel(self) -> ptxemu.Kernel:
        return ptxemu.load(shipped_folder("programs") / f"{self.name}.ptx").kernel()


def _small_integers(shape: int | tuple[int, int], dtype: type, below: int = 8) -> Array:
    """Sums of these are exact in any order, so every implementation must agree to the bit."""
    # Repeating a short run needs no temporary array, which would hide the emulator's own peak of memory.
    return np.resize(np.random.default_rng(shape).integers(0, below, 65521).astype(dtype), shape)


def _factors(rows: int) -> list[Array]:
    a, b = _small_integers((rows, DEPTH), np.float16), _small_integers((DEPTH, DEPTH), np.float16)
    return [a, b, np.zeros((rows, DEPTH), np.float32)]


def _hopper_gemm(kernel: ptxemu.Kernel, a: Array, b: Array, c: Array, **options: Any) -> Run:
    maps = [
        ptxemu.TensorMap(a, box=(64, 128), swizzle=128),
        ptxemu.TensorMap(np.ascontiguousarray(b.T), box=(64, 64), swizzle=128),
        ptxemu.TensorMap(c, box=(64, 64)),
    ]
    return lambda: kernel((DEPTH // 64, len(a) // 128), 384, [*maps, DEPTH], shared_mem=106496, **options)


def _product(a: Array, b: Array) -> Array:
    return a.astype(np.float32) @ b.astype(np.float32)


WORKLOADS = [
    Workload(
        "saxpy",
        "saxpy",
        1 << 22,
        lambda n: [_small_integers(n, np.float32), np.zeros(n, np.float32)],
        lambda x: 2 * x,
        lambda kernel, x, y, **options: lambda: kernel(len(x) // 256, 256, [len(x), 2.0, x, y], **options),
    ),
    Workload(
        "reduction",
        "reduction",
        1 << 22,
        lambda n: [_small_integers(n, np.int32), np.zeros(1, np.int32)],
        lambda x: x.sum(keepdims=True),
        lambda kernel, x, total, **options: lambda: kernel(len(x) // 256, 256, [len(x), x, total], **options),
    ),
    Workload(
        "transpose_padded",
        "transpose",
        2048,
        lambda rows: [_small_integers((rows, COLUMNS), np.float32), np.zeros((COLUMNS, rows), np.float32)],
        np.transpose,
        lambda kernel, x, y, **options: (
            lambda: kernel((COLUMNS // 32, len(x) // 32), (32, 32), [*x.shape, x, y], **options)
        ),
    ),
    Workload(
        "histogram",
        "histogram",
        1 << 22,
        lambda n: [_small_integers(n, np.uint8, 256), np.zeros(256, np.uint32)],
        lambda data: np.bincount(data, minlength=256),
        lambda kernel, data, bins, **options: lambda: kernel(64, 256, [len(data), data, bins], **options),
    ),
    Workload(
        "mma_gemm",
        "gemm",
        512,
        _factors,
        _product,
        lambda kernel, a, b, c, **options: (
            lambda: kernel((DEPTH // 32, len(a) // 32), 128, [DEPTH, DEPTH, a, b, c], **options)
        ),
    ),
    Workload("hopper_gemm", "gemm", 512, _factors, _product, _hopper_gemm),
]
