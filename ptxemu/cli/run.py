"""`ptxemu run`"""

import os
import sys
from typing import Any

import click

from ptxemu.base.errors import Error, KernelFault, LaunchError
from ptxemu.cli import launching, observing, terminal
from ptxemu.cli.ending import Ending, reporting_to
from ptxemu.cli.findings import LaunchSummary
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.pipeline import Pipeline
from ptxemu.harness.recipes.recipe import Recipe
from ptxemu.syntax import read_source


class _LaunchOrProgram(click.Command):
    """A whole program takes the options of `exec`, so which it is must be known before they are parsed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and (files := [word for word in args if _is_a_program(word)]):
            from ptxemu.cli.program import as_program

            if program := as_program(ctx, args, files):
                with program:
                    program.command.invoke(program)
        return super().parse_args(ctx, args)


def _is_a_program(word: str) -> bool:
    if not word.lower().endswith(".cu") or not os.path.isfile(word):
        return False
    from ptxemu.launch.cuda.names import has_main

    try:
        return has_main(read_source(word).text)
    except Error:
        return False


@launching.launch_command(options.ALL, observing.OPTIONS, [launching.NO_EXPECT], cls=_LaunchOrProgram)
@click.option("--json", "as_json", is_flag=True, help="Print each launch's verdict, faults and output as JSON.")
def run(as_json: bool, **flags: Any) -> None:
    """Launch a kernel of FILE, or of standard input if FILE is -.

    Comments that begin `// ptxemu:` hold the file's own launches, in these same options. Flags override them.
    With no --print or --save, the buffers that the kernel changed are shown.

    A .cu file with a `main` and no launch is built and run, with the options of `exec`. Its arguments follow `--`.

    \b
    A VALUE is one of:
      1000  2.5  0xff       a number
      f32:16x16:random      TYPE:SHAPE[:FILL], filled with zeros, ones, arange, identity, empty,
                            random[:LOW..HIGH], a number or a comma list
      x.npy  x.npz:name     a NumPy file
      f32:x.csv  f16:x.bin  TYPE:FILE, for a .csv, .tsv or .txt of numbers, or for raw bytes;
                            TYPE:text:FILE and TYPE:raw:FILE say which it is
      null  @x              a null pointer; the buffer x of an earlier argument or launch
      bytes:0100ffff        a parameter's very bytes, in hexadecimal
      struct:f32:8+8:u32    a struct's fields, where a number is NUMBER:TYPE
      table:a.npy+b.npy     a table of addresses
      tensormap:x.npy+box=64,8+swizzle=128   a TMA descriptor, with the keywords of ptxemu.TensorMap
      texture:a.npy+filter=linear            a texture object, with the keywords of ptxemu.Texture
      surface:u8:64x64x4+channels=4          a surface object
    """
    pipeline, recipes = launching.read_recipes_for(**flags)
    for name in sorted(options.WRITING & options.given(flags).keys()):
        launching.only_recipe(recipes, f"`{options.flag(name)}`")
    if as_json and (flags["print"] or flags["trace"] == "-"):
        raise LaunchError("`--json` cannot share standard output with `--print` or `--trace -`")
    statuses = []
    for recipe in launching.announced(recipes):
        summary = LaunchSummary(recipe.get("kernel"))
        try:
            _launch(pipeline, recipe.without("print") if as_json else recipe, summary, as_json)
        except Error as error:
            terminal.tell_error(error)
            summary.fail(error)
        if as_json:
            summary.show()
        if summary.status > KernelFault.exit_status:
            sys.exit(summary.status)
        statuses.append(summary.status)
    sys.exit(max(statuses))


def _launch(pipeline: Pipeline, recipe: Recipe, summary: LaunchSummary, as_json: bool) -> None:
    launch = launching.set_up(pipeline, recipe)
    summary.kernel, ending = launch.kernel.name, Ending(launch)
    observation, fault = observing.Observation(launch), None
    runner = launch.prepare(observation.observers, **observation.keywords)
    execution = runner.execution
    try:
        with runner, terminal.progress(launch.kernel.name) as on_progress:
            runner.run(on_progress)
    except KernelFault as error:
        fault = error
    finally:
        if as_json:
            summary.stdout, summary.warnings = execution.printed, execution.warnings
        else:
            terminal.show_kernel_output(execution.stdout)
    pipeline.record(launch, fault)
    summary.profiles = launch.profiles(execution)
    with reporting_to(summary):
        observation.present(execution, fault, show_profile=not as_json)
    terminal.tell_warnings(execution.warnings)
    ending.conclude(fault, summary, show_changes=not as_json)
