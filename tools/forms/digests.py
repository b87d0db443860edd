"""Records what a GPU computes for every form of instruction, or checks ptxemu against that record.

Each PATTERN, such as `cvt.*.f16`, picks forms by name. docs/verification.md describes the method.
"""

import fnmatch
import functools
import hashlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

import ptxemu
from tools.forms.catalogue import every_form
from tools.forms.families import trial_of

FILE = Path(__file__).parents[2] / "tests" / "isa" / "h100_digests.txt"

_SHOWN = 3


@functools.cache
def forms():
    return {form.name: form for form in every_form()}


def recorded():
    return dict(line.split() for line in FILE.read_text().splitlines() if not line.startswith("#"))


def emulated(name):
    return _digest(trial_of(forms()[name]).run(ptxemu.Kernel.__call__))


def _digest(arrays):
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:8]


@functools.cache
def _gpu():
    from ptxemu.harness.gpu import Gpu

    return Gpu()


def _record(name):
    """Its digest on the GPU, and a report if ptxemu's differs. A form that faults in ptxemu might hang a GPU."""
    try:
        here = trial_of(forms()[name]).run(ptxemu.Kernel.__call__)
        trial = trial_of(forms()[name])
        there = trial.run(_gpu().launch)
    except ptxemu.Error as error:
        return None, f"{name}: {error}"
    differences = list(_differences(trial, here, there))
    return _digest(there), "\n  ".join([f"{name}: {trial.instruction}", *differences]) if differences else None


def _differences(trial, here, there):
    def operands(thread):
        return " ".join(f"{int(row[thread]):x}" for row in trial.inputs[:8])

    for row, thread in (wrong := np.argwhere(here[0] != there[0]))[:: len(wrong) // _SHOWN + 1]:
        found, wanted = here[0][row, thread], there[0][row, thread]
        yield f"thread {thread} ({operands(thread)}), result {row}: {found:x}, not {wanted:x}; {len(wrong)} such"
    for place, ours, theirs in zip(("global", "shared or local"), here[1:], there[1:], strict=True):
        before, ours, theirs = (each.view(np.uint64) for each in (trial.initial, ours, theirs))
        for word in (wrong := np.flatnonzero(ours != theirs))[:: len(wrong) // _SHOWN + 1]:
            change = f"{before[word]:x} became {ours[word]:x}, not {theirs[word]:x}"
            yield f"{place} byte {8 * word}: {change}; {len(wrong)} such"


def _each(function, names):
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        yield from zip(names, pool.map(function, names, chunksize=8), strict=True)


@click.command(help=__doc__)
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@click.option("--record", is_flag=True, help="Run them on the GPU too, show any difference, and store its digests.")
def main(patterns, record):
    names = [name for name in forms() if any(fnmatch.fnmatchcase(name, each) for each in patterns or ["*"])]
    if not names:
        raise click.UsageError("no form has such a name")
    digests, failures = recorded(), 0
    for name, outcome in _each(_record if record else emulated, names):
        if record:
            digests[name], report = outcome[0] or digests.get(name), outcome[1]
        else:
            report = None if outcome == digests.get(name) else f"{name}: {outcome}, not {digests.get(name)}"
        if report:
            click.echo(report)
            failures += 1
    if record:
        lines = [f"{name} {digests[name]}\n" for name in forms() if digests.get(name)]
        FILE.write_text(f"# {_gpu()}. By `python -m tools.forms.digests --record`.\n{''.join(lines)}")
    click.echo(f"{len(names) - failures} of {len(names)} forms match")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
