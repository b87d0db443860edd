"""Records what a GPU computes for every form of instruction, or checks ptxemu against that record.

Each PATTERN, such as `cvt.*.f16`, picks forms by name. docs/verification.md describes the method.
"""

import fnmatch
import functools
import hashlib
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

import ptxemu
from ptxemu.launch.kernel import executable_of
from ptxemu.model.chips import CHIPS
from tools.forms.catalogue import every_form
from tools.forms.families import trial_of

_FOLDER = Path(__file__).parents[2] / "tests" / "isa"
_CHIPS = "h100", "b200", "rtx5090"
_SHOWN = 3


@functools.cache
def forms(chip="h100"):
    return {form.name: form for form in every_form(CHIPS[chip])}


def _file(chip):
    return _FOLDER / f"{chip}_digests.txt"


def recorded(chip="h100"):
    lines = _file(chip).read_text().splitlines() if _file(chip).exists() else []
    return dict(line.split() for line in lines if not line.startswith("#"))


def emulated(name, chip="h100"):
    return _digest(_emulate(name, chip))


def _emulate(name, chip):
    return trial_of(forms(chip)[name]).run(functools.partial(ptxemu.Kernel.__call__, chip=chip))


def _rehearse(name, chip):
    """Why the form could not be recorded, as far as can be told without the GPU."""

    def assemble(kernel, *_, **__):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "k.ptx").write_text(executable_of(kernel).compilation.source.text)
            command = ["ptxas", f"-arch=sm_{CHIPS[chip].architecture}a", "k.ptx"]
            subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)

    try:
        _emulate(name, chip)
        trial_of(forms(chip)[name]).run(assemble)
    except (ptxemu.Error, subprocess.CalledProcessError) as error:
        return f"{name}: {getattr(error, 'stderr', error)}"
    return None


def _digest(arrays):
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:8]


@functools.cache
def _gpu():
    from ptxemu.harness.gpu import Gpu

    return Gpu()


def _record(name, chip):
    """Its digest on the GPU, and a report if ptxemu's differs. A form that faults in ptxemu might hang a GPU."""
    try:
        here, trial = _emulate(name, chip), trial_of(forms(chip)[name])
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
@click.option("--chip", type=click.Choice(_CHIPS), default="h100", help="Whose forms and digests.")
@click.option("--record", is_flag=True, help="Run them on the GPU too, show any difference, and store its digests.")
@click.option("--rehearse", is_flag=True, help="Only check that their trials run here, and that ptxas takes them.")
@click.option("--one-in", type=click.IntRange(1), default=1, metavar="N", help="Take only every Nth form.")
def main(patterns, chip, record, rehearse, one_in):
    names = [name for name in forms(chip) if any(fnmatch.fnmatchcase(name, each) for each in patterns or ["*"])]
    names = names[::one_in]
    if not names:
        raise click.UsageError("no form has such a name")
    digests, failures = recorded(chip), 0
    if not (digests or record or rehearse):
        raise click.UsageError(f"nothing is recorded for the {chip}: `--record` on such a GPU does that")
    if record and _gpu().architecture != CHIPS[chip].architecture:
        raise click.UsageError(f"the {_gpu().name} is sm_{_gpu().architecture}, and the {chip} is not: see `--chip`")
    task = _record if record else _rehearse if rehearse else emulated
    for name, outcome in _each(functools.partial(task, chip=chip), names):
        if record:
            digests[name], report = outcome[0] or digests.get(name), outcome[1]
        elif rehearse:
            report = outcome
        else:
            report = None if outcome == digests.get(name) else f"{name}: {outcome}, not {digests.get(name)}"
        if report:
            click.echo(report)
            failures += 1
    if record:
        lines = [f"{name} {digests[name]}\n" for name in forms(chip) if digests.get(name)]
        _file(chip).write_text(f"# {_gpu()}. By `python -m tools.forms.digests --record`.\n{''.join(lines)}")
    click.echo(f"{len(names) - failures} of {len(names)} forms {'are ready' if rehearse and not record else 'match'}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
