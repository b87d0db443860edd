"""Plain C: the yardstick."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

from tools.benchmark.workloads import Array, Run


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("plain.c"), f"{folder}/plain.so"
        subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", built], check=True)
        return ctypes.CDLL(built)


def prepare(algorithm: str, arrays: list[Array]) -> Run:
    sizes = map(ctypes.c_long, (len(arrays[0]), arrays[0].shape[-1]))
    return functools.partial(getattr(_library(), algorithm), *sizes, *(array.ctypes for array in arrays))
