"""`ptxemu compare`"""

from __future__ import annotations

import copy
import difflib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from ptxemu.base.errors import KernelFault
from ptxemu.cli import launching, terminal
from ptxemu.harness.comparison import Tolerance, describe_mismatch
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.pipeline import Pipeline
from ptxemu.harness.recipes.recipe import Recipe
from ptxemu.harness.recipes.relocation import portable_arguments
from ptxemu.launch.kernel import Kernel
from ptxemu.model.chips import CHIPS, H100, chip_named

if TYPE_CHECKING:
    from ptxemu.harness.gpu import Gpu

_LINES_SHOWN = 10


@launching.launch_command(options.FOR_REPLAYS)
@click.option("--rtol", type=click.FloatRange(0), metavar="X", help="Allow this relative difference.")
@click.option("--atol", type=click.FloatRange(0), metavar="X", help="Allow this absolute difference.")
@click.option("--ulps", type=click.IntRange(0), metavar="N", help="Allow this many units in the last place.")
def compare(rtol: float | None, atol: float | None, ulps: int | None, **flags: Any) -> None:
    """Run a launch both here and on a real GPU, and show what differs.

    Launches are given as for `ptxemu run`. Every buffer and variable is compared bit for bit, and so are the printed
    lines, in any order. A launch that faults here is not tried on the GPU, which it might hang.
    """
    pipeline, recipes = launching.read_recipes_for(**flags)
    gpu, tolerance, same = _find_gpu(), Tolerance(rtol, atol, ulps, nan_bits=True), True
    for recipe in launching.announced(recipes):
        if kind := recipe.get("expect_fault"):
            terminal.tell(f"note: not compared, as the launch expects fault[{kind}]")
        else:
            same &= _compare(pipeline, _on_the_same_chip(recipe.without("expect", "profile"), gpu), gpu, tolerance)
    if not same:
        sys.exit(KernelFault.exit_status)


def _find_gpu() -> Gpu:
    from ptxemu.harness.gpu import Gpu

    return Gpu()


def _on_the_same_chip(recipe: Recipe, gpu: Gpu) -> Recipe:
    alike = next((chip for chip in CHIPS.values() if chip.architecture == gpu.architecture), H100)
    chip = chip_named(recipe.get("chip", alike.name))
    if chip.architecture != gpu.architecture:
        terminal.tell(f"note: the {gpu.name} is sm_{gpu.architecture}, but ptxemu computes as the {chip.name} does")
    return replace(recipe, flags={**recipe.flags, "chip": chip.name})


def _compare(pipeline: Pipeline, recipe: Recipe, gpu: Gpu, tolerance: Tolerance) -> bool:
    # Both sides start from what ptxemu computed in earlier launches, so a difference shows in the launch that makes it.
    earlier = copy.deepcopy(pipeline.buffers_for(recipe))
    emulated, real = launching.set_up(pipeline, recipe), WrittenLaunch(pipeline.fresh_module(), recipe, earlier)
    args = portable_arguments(real.capture, real.args) if real.capture else real.args
    result = emulated.kernel(emulated.grid, emulated.block, emulated.args, **emulated.keywords)
    pipeline.record(emulated, None)
    terminal.tell_warnings(result.warnings)
    printed = gpu.launch(Kernel(real.executable), real.grid, real.block, args, **real.keywords)

    on_both = gpu.load(real.executable.compilation, fmad=recipe.get("fmad", True)).variables
    names = list(dict.fromkeys([*real.buffers, *on_both]))
    differences = list(_different_lines(result.stdout, printed))
    for name in names:
        ours, theirs = emulated.buffer(name), real.buffer(name)
        if mismatch := describe_mismatch(ours, theirs, tolerance, before=real.before.get(name)):
            differences.append(f"`{name}` is not what the GPU computed: {mismatch}")
    for difference in differences:
        terminal.tell(f"failed: {difference}")
    if not differences:
        compared = [f"`{name}`" for name in names] + ["the printed lines"] * bool(printed)
        terminal.tell(f"ok: {', '.join(compared) or 'the kernel ended'} as on the {gpu.name}")
    return not differences


def _different_lines(emulated: str, real: str) -> Iterator[str]:
    """Warps print in no promised order."""
    changes = difflib.unified_diff(sorted(real.splitlines()), sorted(emulated.splitlines()), n=0, lineterm="")
    sides = {"-": "only the GPU", "+": "only ptxemu"}
    if lines := [f"{sides[line[0]]}: {line[1:]}" for line in list(changes)[2:] if line[0] in sides]:
        yield "\n  ".join([f"{len(lines)} printed lines differ", *lines[:_LINES_SHOWN]])
