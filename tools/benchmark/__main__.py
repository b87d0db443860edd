"""Times the example programs on ptxemu, as plain C and on whichever peers are installed. It prints Markdown.

python -m tools.benchmark [NAME...]
"""

import functools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import click

from tools.benchmark import measures
from tools.benchmark.workloads import WORKLOADS

# Each peer's module, and how many times smaller its runs are, to end in reasonable time.
_PEERS = {"PoCL": ("on_pocl", 1), "Triton interpreter": ("on_triton", 16), "Numba simulator": ("on_numba", 1024)}
_ALGORITHMS = {workload.name: workload.algorithm for workload in WORKLOADS}


def _apart(measure: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in (heading, ["---", *["---:"] * (len(heading) - 1)], *rows):
        click.echo(f"| {' | '.join(cells)} |")
    click.echo()


def _times(ratio: float) -> str:
    return f"{ratio:.1f}" if ratio < 100 else f"{float(f'{ratio:.2g}'):,.0f}"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(_ALGORITHMS)))
def main(names: Sequence[str]) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # Their idle threads spin.
    peer_seconds = functools.cache(functools.partial(_apart, measures.peer))
    speeds, growth, skipped = [], [], {}
    for name in names or _ALGORITHMS:
        if isinstance(plain := _apart(measures.peer, "on_c", _ALGORITHMS[name], 1), str):
            raise click.ClickException(f"the C version cannot be built: {plain}")
        small, large = (_apart(measures.emulated, name, scale) for scale in (1, 10))
        speeds.append([f"`{name}`", f"{plain * 1e3:.2f}", f"{small.seconds * 1e3:.1f}", _times(small.seconds / plain)])
        for peer, (module, shrink) in _PEERS.items():
            seconds = skipped.get(peer) or peer_seconds(module, _ALGORITHMS[name], shrink)
            if isinstance(seconds, str):
                skipped[peer] = seconds
            speeds[-1].append("skipped" if isinstance(seconds, str) else _times(seconds / plain))
        slowdowns = large.seconds / small.seconds, _apart(measures.peer, "on_c", _ALGORITHMS[name], 1, 10) / plain
        memory = [f"{each.extra_bytes / 2**20:.0f}" for each in (small, large)]
        growth.append([f"`{name}`", *map(_times, slowdowns), *memory, f"{large.gain_from_cores:.2f}"])
    _table(["Program", "C, ms", "ptxemu, ms", *(f"{each}, times C" for each in ("ptxemu", *_PEERS))], speeds)
    _table(
        [
            "Program",
            "Time for 10 times the work",
            "The same in C",
            "Extra MiB",
            "Extra MiB at 10 times",
            "Gain from all cores",
        ],
        growth,
    )
    _table(["Overhead", "Time"], list(_apart(measures.overheads).items()))
    for peer, reason in skipped.items():
        click.echo(f"{peer} was skipped: {reason}")


if __name__ == "__main__":
    main()
