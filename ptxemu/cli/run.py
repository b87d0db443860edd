"""`ptxemu run`"""

import os
import sys
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from ptxemu.cli import findings, launching, observing, terminal
from ptxemu.errors import KernelFault, LaunchError
from ptxemu.files import check_writable
from ptxemu.launch.module import Module, source_of
from ptxemu.recipes import options
from ptxemu.recipes.array_files import write_array
from ptxemu.recipes.elements import type_name
from ptxemu.recipes.launch import Launch

_ABRIDGED_ABOVE = 256


@launching.launch_command(options.ALL, observing.OPTIONS)
@click.option("--no-expect", is_flag=True, help="Ignore what the file's comments expect.")
@click.option("--json", "as_json", is_flag=True, help="Print a launch's faults, warnings and output as JSON.")
def run(no_expect: bool, as_json: bool, **flags: Any) -> None:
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
    for number, recipe in enumerate(recipes):
        if len(recipes) > 1 and recipe.at:
            terminal.tell(f"launch {number + 1} of {len(recipes)}, from line {recipe.at.line}:")
        # Each launch starts from the variables' initial values, so that it means the same when run alone.
        module = Module(source_of(module)) if number else module
        recipe = recipe.without("expect", "expect_fault") if no_expect else recipe
        launch = launching.set_up(module, recipe.without("print", "profile") if as_json else recipe)
        ending = Ending(launch)
        passed &= ending.conclude(_execute(launch, as_json), show_changes=not as_json)
    if not passed:
        sys.exit(KernelFault.exit_status)


class Ending:
    """What to show, save and check after a launch. Making it refuses bad names and paths beforehand."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._printed = {name: launch.buffer(name) for name in launch.recipe.get("print", ())}
        self._saved = [(Path(file), launch.buffer(name)) for name, file in launch.recipe.get("save", ())]
        _check_outputs(launch)

    def conclude(self, fault: KernelFault | None, *, show_changes: bool = True) -> bool:
        """Whether it went as expected."""
        launch, recipe, printed, saved = self._launch, self._launch.recipe, self._printed, self._saved
        try:
            failures = launch.failures(fault)
        except KernelFault as unexpected:
            terminal.tell_error(unexpected)
            return False

        for name, buffer in printed.items():
            _show(name, buffer, threshold=sys.maxsize)
        if show_changes and not (printed or saved or fault):
            _show_changes(launch)
        for path, buffer in saved:
            write_array(path, buffer)

        for failure in failures:
            terminal.tell(f"failed: {failure}")
        if failures and "arg" in recipe.flags and "expect" not in recipe.flags and "expect" in recipe.written:
            terminal.tell("note: that is what the file expects of its own arguments; `--no-expect` ignores it")
        if recipe.is_test and not failures:
            met = [f"fault[{fault.kind}] on line {fault.line}"] if fault else []
            terminal.tell(f"ok: {', '.join(met + [f'`{name}`' for name in recipe.named('expect')])} as expected")
        return not failures


def _check_outputs(launch: Launch) -> None:
    """No output may replace the kernel or another output. Only `--save` may replace an input, to update it."""
    source, recipe = source_of(launch.module).written.name, launch.recipe
    taken = {os.path.realpath(source): "the kernel's own file"}
    inputs = set(map(os.path.realpath, launch.files_read))
    outputs = [(file, f"`{name}`", False) for name, file in recipe.get("save", ())]
    outputs += [(recipe.get(name), f"the {name}", True) for name in ("trace", "report") if name in recipe.flags]
    for file, what, spares_inputs in outputs:
        if file == "-":
            if what != "the trace":
                raise LaunchError(f"cannot write {what} to standard output", hint="name a file")
            continue
        check_writable(Path(file))
        real = os.path.realpath(file)
        if use := taken.get(real) or (spares_inputs and real in inputs and "an input of the launch"):
            raise LaunchError(f"cannot write {what} to `{file}`: it is {use}")
        # A device, such as /dev/null, can take several.
        if os.path.isfile(real) or not os.path.exists(real):
            taken[real] = f"taken by {what}"


def _execute(launch: Launch, as_json: bool) -> KernelFault | None:
    observation, fault = observing.Observation(launch), None
    execution = launch.prepare(observation.observers, **observation.keywords)
    try:
        with execution, terminal.progress(launch.kernel.name) as on_progress:
            execution.run(on_progress)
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


def _show_changes(launch: Launch) -> None:
    for name in (changed := launch.changed()):
        _show(name, launch.buffers[name])
    if launch.buffers and not changed:
        terminal.tell("note: the kernel changed no buffer")


def _show(name: str, buffer: NDArray[Any], threshold: int = _ABRIDGED_ABOVE) -> None:
    terminal.show(f"{name} = {type_name(buffer.dtype)}:{'x'.join(map(str, buffer.shape or [1]))}")
    terminal.show(np.array2string(buffer, max_line_width=120, threshold=threshold, formatter={"all": str}))
