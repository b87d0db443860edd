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
from tools.benchmark.workloads import ORDINARY, WORKLOADS, Workload

_RECORDS = 25_000
_ROUNDS = 5
_TRACES = "trace.txt", "trace.jsonl", "trace.jsonl.gz"


def _seconds(run: Callable[[], object]) -> float:
    started = time.process_time()
    with contextlib.suppress(ptxemu.KernelFault):  # The traced runs end at their step limit.
        run()
    return time.process_time() - started


def _row(workload: Workload, folder: Path) -> list[str]:
    kernel, arrays = workload.kernel(), workload.arrays(workload.size)
    start_debugger: Any = workload.launch(functools.partial(ptxemu.Debugger, kernel), *arrays)

    def one_round() -> list[float]:
        runs = [workload.launch(kernel, *arrays, threads=1), workload.launch(kernel, *arrays, profile=True)]
        runs += [start_debugger().resume]
        runs += [workload.launch(kernel, *arrays, trace=folder / name, max_steps=_RECORDS) for name in _TRACES]
        return list(map(_seconds, runs))

    # The rounds interleave, so that a busy moment does not fall on one column.
    plain, profiled, debugged, *traced = map(min, zip(*(one_round() for _ in range(_ROUNDS)), strict=True))
    ratios, rates = [profiled / plain, debugged / plain], [_RECORDS / seconds for seconds in traced]
    return [f"`{workload.name}`", *(f"{ratio:.1f}" for ratio in ratios), *(f"{round(rate, -3):,.0f}" for rate in rates)]


def main() -> None:
    os.environ["PTXEMU_FUSE"] = "never"
    print("| Program | Profile | `continue` | Text | JSON Lines | Compressed JSON |\n|---|" + "---:|" * 5)
    with tempfile.TemporaryDirectory() as folder:
        for workload in (each for each in WORKLOADS if each.name not in ORDINARY):
            print(f"| {' | '.join(_row(workload, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
