"""The measurements. Each is meant to run in a fresh process."""

import importlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import numpy as np

import ptxemu
from ptxemu.base.resources import shipped_folder
from tools.benchmark.workloads import ORDINARY, WORKLOADS, Array, Run, Workload

_BY_NAME = {workload.name: workload for workload in WORKLOADS}
_WARM_UP_SECONDS = 3
_ROUNDS = 5


class Emulated(NamedTuple):
    seconds: float
    extra_bytes: int


def emulated(name: str, ptx: str, scale: int, sanitize: bool = False) -> Emulated:
    """CPU time on one thread once hot code is fused, and peak memory beyond that of the process with its arrays."""
    workload = _BY_NAME[name]
    arrays, kernel = workload.arrays(workload.size * scale), ptxemu.assemble(ptx).kernel()
    arrays[-1].fill(0)
    before = _resident_bytes()
    _warm_up(run := workload.launch(kernel, *arrays, threads=1, sanitize=sanitize))
    extra = _resident_bytes() - before
    return Emulated(_median(workload, run, arrays, _ROUNDS), extra)


def first_launch(name: str, ptx: str) -> float:
    """CPU time from PTX text to results, with the disk cache as it stands, in a process that has run another kernel."""
    workload = _BY_NAME[name]
    arrays = workload.arrays(workload.size)
    ptxemu.evaluate("add.u32 d, a, 1;", a=np.zeros(1, np.uint32))
    return _median(workload, lambda: workload.launch(ptxemu.assemble(ptx).kernel(), *arrays, threads=1)(), arrays, 1)


def wall_seconds(name: str, scale: int, thread_counts: list[int]) -> list[float]:
    """The best of interleaved rounds, for each number of host threads."""
    workload = _BY_NAME[name]
    arrays, kernel = workload.arrays(workload.size * scale), workload.kernel()
    runs = [workload.launch(kernel, *arrays, threads=threads) for threads in thread_counts]
    _warm_up(runs[0])
    rounds = [[_timed(run, arrays, time.perf_counter) for run in runs] for _ in range(_ROUNDS)]
    _median(workload, runs[-1], arrays, 1)
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


def peer(module: str, algorithm: str, shrink: int, scale: int = 1) -> float | str:
    """CPU time, scaled up from a run `shrink` times smaller, or why there is none."""
    workload = next(each for each in WORKLOADS if each.algorithm == algorithm)
    size = max(workload.size * scale // shrink, 32 if algorithm in ORDINARY else 16)
    arrays = [array.astype(np.float32) if array.dtype == np.float16 else array for array in workload.arrays(size)]
    try:
        run = importlib.import_module(f"{__package__}.{module}").prepare(algorithm, arrays)
    except (ImportError, OSError) as error:
        return str(error)
    if shrink == 1:
        run()
    return _median(workload, run, arrays, _ROUNDS if shrink == 1 else 1) * workload.size * scale / size


def overheads() -> dict[str, str]:
    saxpy, x, y = _BY_NAME["saxpy"].kernel(), np.zeros(32, np.float32), np.zeros(32, np.float32)
    launch = statistics.median(_timed(lambda: saxpy(1, 32, [32, 2.0, x, y]), [y]) for _ in range(5000))

    body = "".join(f"mad.lo.u32 %r{line + 1}, %r{line}, %r{line // 2}, {line};\n" for line in range(10_000))
    text = f".version 8.0 .target sm_90 .address_size 64 .entry k() {{ .reg .u32 %r<10001>;\n{body}}}"
    assembly = statistics.median(_timed(lambda: ptxemu.assemble(text), [y]) for _ in range(3))

    def command(*arguments: str, **environment: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment)
        return time.perf_counter() - start

    def cold() -> float:
        with tempfile.TemporaryDirectory() as empty:
            return command(*run, PTXEMU_CACHE_DIR=empty)

    run = "-m", "ptxemu", "run", str(shipped_folder("programs") / "mma_gemm.ptx")
    rounds = [(command("-c", "import numpy, lark, click, llvmlite.binding"), command(*run), cold()) for _ in range(7)]
    imports, warm, empty = map(statistics.median, zip(*rounds, strict=True))
    return {
        "A warm launch of one warp": f"{launch * 1e6:.0f} µs",
        "Assembling 10,000 lines": f"{assembly:.2f} s",
        "Importing numpy, lark, click and llvmlite": f"{imports:.2f} s",
        "`ptxemu run programs/mma_gemm.ptx`": f"{warm:.2f} s ({warm / imports:.2f} times the imports)",
        "The same with an empty cache": f"{empty:.2f} s ({empty / warm:.1f} times that)",
    }


def _warm_up(run: Run) -> None:
    stop = time.process_time() + _WARM_UP_SECONDS
    while time.process_time() < stop:
        run()


def _timed(run: Run, arrays: list[Array], clock=time.process_time) -> float:
    arrays[-1].fill(0)
    start = clock()
    run()
    return clock() - start


def _median(workload: Workload, run: Run, arrays: list[Array], rounds: int) -> float:
    seconds = statistics.median(_timed(run, arrays) for _ in range(rounds))
    np.testing.assert_array_equal(arrays[-1], workload.answer(*arrays[:-1]), err_msg=workload.name)
    return seconds


def _resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
