"""`ptxemu why`"""

from typing import Any

import click

from ptxemu.base.errors import LaunchError
from ptxemu.cli import launching, terminal
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.launch.naming import names_for_why
from ptxemu.observers.why import questions
from ptxemu.observers.why.history import LaunchHistory, Rerun

_CHECKS = [each.name for each in options.CHECKS if each.name]


@launching.launch_command(options.FOR_REPLAYS)
@click.argument("value")
@click.option("--at", metavar="WHERE", help="Ask where the debugger's `break WHERE` would stop, and not at the end.")
def why(value: str, at: str | None, **flags: Any) -> None:
    """Show where a value came from, step by step, down to the launch's inputs.

    VALUE is an element, as in 'out[95,0]', at the end of the launch or at its fault. With --at it may also be a lane's
    register, as in '%f3[5]', shared memory, or under -G a variable. Launches are given as for `ptxemu run`.
    """
    pipeline, recipes = launching.read_recipes_for(**flags)
    recipe = launching.only_recipe(recipes, "`why`").without("expect", "profile")
    if at is None and not value.startswith("%"):
        terminal.show(_about_element(launching.set_up(pipeline, recipe.without(*_CHECKS)), value))
    else:
        terminal.show(_in_debugger(launching.set_up(pipeline, recipe), value, at))


def _about_element(launch: WrittenLaunch, value: str) -> str:
    names = names_for_why(launch.executable, given := launch.given(), launch.labels)
    if (name := value.partition("[")[0].strip()) in launch.labels:
        value = value.replace(name, launch.labels[name], 1)
    element = questions.element_named(value, names.arrays)
    runner = launch.prepare(given=given)
    execution, memory = runner.execution, runner.execution.memory
    history = LaunchHistory(
        Rerun(runner.loaded, execution.configuration, memory.device, {**memory.allocations}, execution.children)
    )
    memory.close()
    history.run_to()
    if fault := history.fault:
        terminal.tell(f"note: this is as the launch left it at its fault[{fault.kind}], which `ptxemu run` shows")
    contents = questions.bytes_of(element, names.arrays).copy()
    return questions.about_element(history, names, element, contents, history.instant())


def _in_debugger(launch: WrittenLaunch, value: str, at: str | None) -> str:
    from ptxemu.debugger.console import Console
    from ptxemu.debugger.session import Debugger

    with Debugger(launch.kernel, launch.grid, launch.block, launch.given(), **launch.keywords) as debugger:
        console = Console(debugger, {label: name for name, label in launch.labels.items()}, lambda *_: None)
        if at is not None:
            list(console.execute(f"break {at}"))
        stop = debugger.resume()
        if at is not None and stop.reason != "breakpoint":
            raise stop.fault or LaunchError(f"the launch never comes to {at}")
        if stop.reason == "finished":
            raise LaunchError("no register outlasts the launch", hint="say where to ask, as in `--at '40 warp 1'`")
        return debugger.why(value)
