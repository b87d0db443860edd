"""Times kernels on ptxemu, as plain C and on whichever peers are installed. It prints Markdown.

python -m tools.benchmark [NAME...]
"""

import functools
import multiprocessing
import os
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import click

from tools.benchmark import measures
from tools.benchmark.workloads import ORDINARY, WORKLOADS

# Each peer's module, and how many times smaller its runs are, to end in reasonable time.
_PEERS = {
    "PoCL": ("on_pocl", 1),
    "Oclgrind": ("on_oclgrind", 64),
    "Triton's interpreter": ("on_triton", 16),
    "Numba's simulator": ("on_numba", 1024),
}
_INTERPRETERS = "Triton's interpreter", "Numba's simulator"  # They have no versions of the ordinary kernels.
_WORKLOADS = {workload.name: workload for workload in WORKLOADS}


def _apart(measure: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in (heading, ["---", *["---:"] * (len(heading) - 1)], *rows):
        click.echo(f"| {' | '.join(cells)} |")
    click.echo()


def _times(ratio: float) -> str:
    return f"{ratio:.1f}" if ratio < 100 else f"{float(f'{ratio:.2g}'):,.0f}"


class _Peers:
    def __init__(self) -> None:
        self.skipped: dict[str, str] = {}
        self._seconds = functools.cache(functools.partial(_apart, measures.peer))

    def plain(self, algorithm: str, scale: int = 1) -> float:
        if isinstance(seconds := self._seconds("on_c", algorithm, 1, scale), str):
            raise click.ClickException(f"the C version cannot be built: {seconds}")
        return seconds

    def times_c(self, peer: str, algorithm: str) -> str:
        module, shrink = _PEERS[peer]
        if isinstance(seconds := self.skipped.get(peer) or self._seconds(module, algorithm, shrink), str):
            self.skipped[peer] = seconds
            return "skipped"
        return _times(seconds / self.plain(algorithm))


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(_WORKLOADS)))
def main(names: Sequence[str]) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # Their idle threads spin.
    peers, speeds, interpreted, growth = _Peers(), [], [], []
    for name in names or _WORKLOADS:
        ptx, algorithm, label = _WORKLOADS[name].ptx(), _WORKLOADS[name].algorithm, f"`{name}`"
        plain, warm = peers.plain(algorithm), _apart(measures.emulated, name, ptx, 1)
        first = statistics.median(_apart(measures.first_launch, name, ptx) for _ in range(3))
        sanitized = _apart(measures.emulated, name, ptx, 1, True).seconds
        speeds.append([label, f"{plain * 1e3:.2f}", _times(first / plain), _times(warm.seconds / plain)])
        speeds[-1] += peers.times_c("PoCL", algorithm), _times(sanitized / plain), peers.times_c("Oclgrind", algorithm)
        if name not in ORDINARY:
            interpreted.append([label, *(peers.times_c(peer, algorithm) for peer in _INTERPRETERS)])
            large = _apart(measures.emulated, name, ptx, 10)
            slowdowns = large.seconds / warm.seconds, peers.plain(algorithm, 10) / plain
            growth.append(
                [label, *map(_times, slowdowns), *(f"{each.extra_bytes / 2**20:.0f}" for each in (warm, large))]
            )
    _table(["Program", "C, ms", "First launch", "Warm", "PoCL", "Sanitized", "Oclgrind"], speeds)
    _table(["Program", *_INTERPRETERS], interpreted)
    _table(["Program", "Time for 10 times the work", "The same in C", "Extra MiB", "Extra MiB at 10 times"], growth)
    _table(["Overhead", "Time"], list(_apart(measures.overheads).items()))
    for peer, reason in peers.skipped.items():
        click.echo(f"{peer} was skipped: {reason}")


if __name__ == "__main__":
    main()
