"""The example programs and some ordinary kernels, each with its inputs and the answer that NumPy gives."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ptxemu
from ptxemu.base.resources import shipped_folder
from ptxemu.launch.module import source_of

Array = NDArray[Any]
Run = Callable[[], object]

COLUMNS = 2048
DEPTH = 512
_ORDINARY_SOURCE = Path(__file__).with_name("ordinary.cl")


@dataclass(frozen=True)
class Workload:
    """Work grows in proportion to the size. The last array is the output, and starts as zeros."""

    name: str
    algorithm: str
    size: int
    arrays: Callable[[int], list[Array]]
    answer: Callable[..., Array]
    launch: Callable[..., Run]

    def ptx(self) -> str:
        if self.name not in ORDINARY:
            return (shipped_folder("programs") / f"{self.name}.ptx").read_text()
        # Each kernel is compiled alone, so that assembling it costs no more than it should.
        prelude, *kernels = re.split(r"(?m)^(?=/\*.*\*/\n(?:KERNEL|FUNCTION))", _ORDINARY_SOURCE.read_text())
        own = next(each for each in kernels if f"KERNEL {self.name}(" in each)
        return source_of(ptxemu.assemble(prelude + own, name=f"{self.name}.cu")).text

    def kernel(self) -> ptxemu.Kernel:
        return ptxemu.assemble(self.ptx()).kernel()


class Grid(NamedTuple):
    """How an ordinary kernel is launched. `threads` takes the shape of its first array."""

    block: tuple[int, ...]
    threads: Callable[[tuple[int, ...]], tuple[int, ...]]


ORDINARY = {
    "blur": Grid((16, 16), lambda shape: shape[::-1]),
    "scan": Grid((256,), lambda shape: shape),
    "sort_rows": Grid((128,), lambda shape: shape[:1]),
    "search": Grid((256,), lambda shape: shape),
    "gcd": Grid((256,), lambda shape: shape),
    "column_sums": Grid((256, 1), lambda shape: (shape[1], shape[0] // 32)),
}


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


def _blackwell_gemm(kernel: ptxemu.Kernel, a: Array, b: Array, c: Array, **options: Any) -> Run:
    maps = [ptxemu.TensorMap(each, box=(64, 128), swizzle=128) for each in (a, np.ascontiguousarray(b.T))]
    arguments = [*maps, c, *c.shape, DEPTH]
    return lambda: kernel((DEPTH // 128, len(a) // 128), 192, arguments, shared_mem=98304, chip="b200", **options)


def _product(a: Array, b: Array) -> Array:
    return a.astype(np.float32) @ b.astype(np.float32)


def _ordinary(name: str, size: int, arrays: Callable[[int], list[Array]], answer: Callable[..., Array]) -> Workload:
    def launch(kernel: ptxemu.Kernel, *arrays: Array, **options: Any) -> Run:
        (block, threads), shape = ORDINARY[name], arrays[0].shape
        grid = tuple(count // each for count, each in zip(threads(shape), block, strict=True))
        return lambda: kernel(grid, block, [shape[0], shape[-1], *arrays], **options)

    return Workload(name, name, size, arrays, answer, launch)


def _in_and_out(shape: int | tuple[int, int], dtype: type, below: int) -> list[Array]:
    return [_small_integers(shape, dtype, below), np.zeros(shape, dtype)]


def _blurred(image: Array) -> Array:
    padded, (rows, columns) = np.pad(image, 1, "edge").astype(np.uint16), image.shape
    return sum(padded[y : y + rows, x : x + columns] for y in range(3) for x in range(3)) // 9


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
    Workload("blackwell_gemm", "gemm", 512, _factors, _product, _blackwell_gemm),
    _ordinary("blur", 1024, lambda rows: _in_and_out((rows, 1024), np.uint8, 256), _blurred),
    _ordinary("scan", 1 << 20, lambda n: _in_and_out(n, np.int32, 8), lambda x: x.reshape(-1, 256).cumsum(1).ravel()),
    _ordinary("sort_rows", 1 << 15, lambda rows: _in_and_out((rows, 16), np.int32, 1000), np.sort),
    _ordinary(
        "search",
        1 << 18,
        lambda n: [
            _small_integers(n, np.int32, 10**6),
            np.sort(_small_integers(5000, np.int32, 10**6)),
            np.zeros(n, np.int32),
        ],
        lambda keys, table: np.searchsorted(table, keys),
    ),
    _ordinary("gcd", 1 << 18, lambda n: _in_and_out(n, np.int32, 10**9), lambda x: np.gcd(x, np.arange(1, len(x) + 1))),
    _ordinary(
        "column_sums",
        2048,
        lambda rows: [_small_integers((rows, COLUMNS), np.float32), np.zeros(COLUMNS, np.float32)],
        lambda x: x.sum(axis=0),
    ),
]
