"""What it costs to look inside the example programs. It prints Markdown.

python -m tools.benchmark.observers
"""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ptxemu
from tools.benchmark.workloads import WORKLOADS, Workload

_RECORDS = 50_000
_TRACES = "trace.txt", "trace.jsonl", "trace.jsonl.gz"


def _seconds(run: Callable[[], object]) -> float:
    """The least CPU time of four runs, of which the first may compile."""
    times = []
    for _ in range(4):
        started = time.process_time()
        with contextlib.suppress(ptxemu.KernelFault):  # The traced runs end at their step limit.
            run()
        times.append(time.process_time() - started)
    return min(times)


def _row(workload: Workload, folder: Path) -> list[str]:
    kernel, arrays = workload.kernel(), workload.arrays(workload.size)

    def seconds(**options: Any) -> float:
        return _seconds(workload.launch(kernel, *arrays, **options))

    plain = seconds(threads=1)
    start_debugger: Any = workload.launch(functools.partial(ptxemu.Debugger, kernel), *arrays)
    debuggers = [start_debugger() for _ in range(4)]
    ratios = [seconds(profile=True) / plain, _seconds(lambda: debuggers.pop().resume()) / plain]
    rates = [_RECORDS / seconds(trace=folder / name, max_steps=_RECORDS) for name in _TRACES]
    return [f"`{workload.name}`", *(f"{ratio:.1f}" for ratio in ratios), *(f"{round(rate, -3):,.0f}" for rate in rates)]


def main() -> None:
    os.environ["PTXEMU_FUSE"] = "never"
    print("| Program | Profile | `continue` | Text | JSON Lines | Compressed JSON |\n|---|" + "---:|" * 5)
    with tempfile.TemporaryDirectory() as folder:
        for workload in WORKLOADS:
            print(f"| {' | '.join(_row(workload, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
