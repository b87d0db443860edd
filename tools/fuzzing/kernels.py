"""Runs mutated kernels with their arrays beside guard pages: `python -m tools.fuzzing.kernels [FILE.ptx ...]`.

A mutant may finish or raise a `ptxemu.Error`. A crash, a hang, any other exception, a write outside its arrays, or a
result that depends on being fused or observed is a bug. The mutant that is running is always in `mutant.ptx`.
"""

import os
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import click
import numpy as np

import ptxemu
from ptxemu.harness.recipes import values
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.recipe import read_recipes
from ptxemu.launch.module import source_of
from ptxemu.runtime.device import Device, using
from tools.fuzzing import campaign
from tools.fuzzing.guard_pages import Guards
from tools.fuzzing.mutations import mutated

SEEDS = sorted(campaign.SEED_FOLDER.glob("*.ptx"))
MODES = ("fused", "profile", "trace", "sanitize", "seed")

_MAX_STEPS = 20_000

Launcher = Callable[[str, Callable[[np.ndarray], np.ndarray], dict[str, Any]], object]
"""Launches PTX text with some options, on arrays that it has passed through a function."""


class Outcome(NamedTuple):
    ending: str
    contents: list[bytes]


def launch_as_commented(text: str, place: Callable[[np.ndarray], np.ndarray], options: dict[str, Any]) -> None:
    module, filled = ptxemu.assemble(text), values.filled
    with mock.patch.object(values, "filled", lambda *arguments: place(filled(*arguments))):
        launch = WrittenLaunch(module, read_recipes(source_of(module), Path())[0])
    launch.kernel(launch.grid, launch.block, launch.args, **launch.keywords | options)


def run_once(text: str, mode: str, rng: random.Random, launcher: Launcher = launch_as_commented) -> Outcome:
    guards, arrays = Guards(rng), []

    def place(array: np.ndarray) -> np.ndarray:
        arrays.append(guards.copy(array))
        return arrays[-1]

    # A new device gives the same addresses each time, and a kernel may store them.
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, PTXEMU_FUSE="always"), using(Device()):
        options = {
            "plain": {},
            "fused": {"max_steps": None},  # A launch that counts its steps is never fused.
            "profile": {"profile": True},
            "trace": {"trace": ptxemu.Trace(Path(folder, "trace.jsonl"), limit=2000)},
            "sanitize": {"sanitize": ptxemu.Checks(keep_going=True)},
            "seed": {"seed": rng.getrandbits(16)},
        }[mode]
        ending = campaign.ending_of(launcher, text, place, {"max_steps": _MAX_STEPS, "threads": 1} | options)
    assert guards.are_intact, "the kernel wrote outside its arrays"
    return Outcome(ending, [array.tobytes() for array in arrays])


def try_mutant(text: str, mode: str, rng: random.Random, launcher: Launcher = launch_as_commented) -> str:
    """Run it plainly, then in one of `MODES`. Returns how the plain run ended."""
    plain = run_once(text, "plain", rng, launcher)
    may_be_endless = plain.ending == "step-limit"
    if plain.ending.endswith("Error") or (mode == "fused" and may_be_endless):
        return plain.ending
    other = run_once(text, mode, rng, launcher)
    if mode != "seed" and plain.ending == "finished":
        assert other.contents == plain.contents, f"{mode} changed the result"
        assert mode == "sanitize" or other.ending == plain.ending, f"{mode} ended with {other.ending}"
    return plain.ending


@click.command(help=__doc__)
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@campaign.options
def main(files: tuple[Path, ...], **bounds: Any) -> None:
    texts = [file.read_text() for file in files or SEEDS]

    def make(rng: random.Random) -> str:
        return f"{mutated(rng.choice(texts), rng)}// {rng.choice(MODES)}"

    def check(text: str) -> list[str]:
        return [try_mutant(text, text.rpartition(" ")[2], random.Random(text))]

    campaign.run(make, check, Path("mutant.ptx"), **bounds)


if __name__ == "__main__":
    main()
