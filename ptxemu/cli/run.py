"""`ptxemu run`"""

import sys
from typing import Any

import click

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.cli import findings, launching, observing, terminal
from ptxemu.cli.ending import Ending
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.launch.module import Module, source_of


@launching.launch_command(options.ALL, observing.OPTIONS, [launching.NO_EXPECT])
@click.option("--json", "as_json", is_flag=True, help="Print a launch's faults, warnings and output as JSON.")
def run(as_json: bool, **flags: Any) -> None:
    """Launch a kernel of FILE, or of standard input if FILE is -.

    Comments that begin `// ptxemu:` hold the file's own launches, in these same options. Flags override them.
    With no --print or --save, the buffers that the kernel changed are shown.

    \b
    A VALUE is one of:
      1000  2.5  0xff       a number
      f32:16x16:random      TYPE:SHAPE[:FILL], filled with zeros, ones, arange, identity,
                            random[:LOW..HIGH], a number or a comma list
      x.npy  f16:x.bin      a NumPy file; TYPE:FILE for raw bytes
      null  @x              a null pointer; the buffer of the earlier argument x
      struct:f32:8+8:u32    a struct's fields, where a number is NUMBER:TYPE
      table:a.npy+b.npy     a table of addresses
      tensormap:x.npy+box=64,8+swizzle=128   a TMA descriptor, with the keywords of ptxemu.TensorMap
      texture:a.npy+filter=linear            a texture object, with the keywords of ptxemu.Texture
      surface:u8:64x64x4+channels=4          a surface object
    """
    module, recipes = launching.read_recipes_for(**flags)
    for name in sorted(options.WRITING & options.given(flags).keys()):
        launching.only_recipe(recipes, f"`{options.flag(name)}`")
    if as_json and (flags["print"] or flags["profile"] or flags["trace"] == "-"):
        raise LaunchError("`--json` cannot share standard output with `--print`, `--profile` or `--trace -`")
    passed = True
    for number, recipe in enumerate(launching.announced(recipes)):
        # Each launch starts from the variables' initial values, so that it means the same when run alone.
        module = Module(source_of(module)) if number else module
        launch = launching.set_up(module, recipe.without("print", "profile") if as_json else recipe)
        ending = Ending(launch)
        passed &= ending.conclude(_execute(launch, as_json), show_changes=not as_json)
    if not passed:
        sys.exit(KernelFault.exit_status)


def _execute(launch: WrittenLaunch, as_json: bool) -> KernelFault | None:
    observation, fault = observing.Observation(launch), None
    runner = launch.prepare(observation.observers, **observation.keywords)
    execution = runner.execution
    try:
        with runner, terminal.progress(launch.kernel.name) as on_progress:
            runner.run(on_progress)
    except KernelFault as error:
        fault = error
    finally:
        if not as_json:
            terminal.show_kernel_output(execution.stdout)
    observation.present(execution, fault)
    terminal.tell_warnings(execution.warnings)
    if as_json:
        findings.show(launch, execution, fault)
    return fault
