"""What more host threads gain, at ten times each workload's size. It prints Markdown.

python -m tools.benchmark.cores [NAME...]
"""

import sys

from ptxemu.base.cores import usable_cores
from tools.benchmark import measures
from tools.benchmark.workloads import WORKLOADS


def main(names: list[str]) -> None:
    counts = [count for count in (2, 4, 8, 16, 32, 64) if count <= usable_cores()]
    print("| Program | One thread, ms |" + "".join(f" Gain from {count} |" for count in counts))
    print("| --- |" + " ---: |" * (1 + len(counts)))
    for name in names or [workload.name for workload in WORKLOADS]:
        alone, *together = measures.wall_seconds(name, 10, [1, *counts])
        print(f"| `{name}` | {alone * 1e3:.0f} |" + "".join(f" {alone / each:.1f} |" for each in together), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
