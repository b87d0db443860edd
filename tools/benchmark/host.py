"""What it costs to run a program under `ptxemu exec`. It prints Markdown, and needs nvcc.

python -m tools.benchmark.host
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

_ROUNDS = 5
_EXEC = [sys.executable, "-m", "ptxemu", "exec", "--"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/host"
        source = Path(__file__).with_suffix(".cu")
        subprocess.run(["nvcc", "-arch=sm_90", "-cudart", "shared", source, "-o", program], check=True)
        seconds = []
        for _ in range(1 + _ROUNDS):
            started = time.perf_counter()
            subprocess.run([*_EXEC, program], check=True)
            seconds.append(time.perf_counter() - started)
        print(
            f"| Under `exec` | Best of five |\n|---|---:|\n| A program of one launch | {min(seconds):.2f} s |",
            flush=True,
        )
        subprocess.run([*_EXEC, program, "measure"], check=True)


if __name__ == "__main__":
    main()
