"""One `%%ptx` or `%%cuda` cell. It is to a notebook what `ptxemu run` is to a file."""

from collections.abc import MutableMapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from IPython.display import display

from ptxemu.base import markup, shell
from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.source import printable
from ptxemu.cli import launching, observing
from ptxemu.cli.ending import Ending
from ptxemu.cli.findings import LaunchSummary
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.pipeline import Pipeline
from ptxemu.harness.recipes.recipe import Recipe
from ptxemu.launch.kernel import result_of
from ptxemu.launch.module import rebuilt
from ptxemu.launch.preparation import Options
from ptxemu.notebook.programs import CellFailed, ran_as_program
from ptxemu.syntax import decode_source

_SUFFIXES = {"ptx": ".ptx", "cuda": ".cu"}
_HERE = "-"
_REPORT = options.option(
    "--report", "Show the report here, or write it to FILE.", metavar="[FILE]", is_flag=False, flag_value=_HERE
)
_OPTIONS = [
    *options.ALL,
    *(_REPORT if each.name == "report" else each for each in observing.OPTIONS),
    launching.NO_EXPECT,
    launching.WHICH_LAUNCH,
]
_BUILDING = {each.name for each in options.BUILDING}


class MagicCell:
    """`line` is what follows the magic's name. `variables` are the notebook's."""

    def __init__(self, magic: str, line: str, text: str, variables: MutableMapping[str, Any]) -> None:
        try:
            words = shell.split(line)
        except ValueError:
            raise LaunchError(f"a quote is not closed after `%%{magic}`") from None
        self._name = words.pop(0) if words and words[0].isidentifier() else None
        self._magic, self._words, self._variables = magic, words, variables
        # The magic is the cell's line 1.
        self._source = decode_source(f"\n{text}", (self._name or "cell") + _SUFFIXES[magic])

    def run(self) -> None:
        if self._magic == "cuda" and ran_as_program(self._source, self._words):
            return
        if (flags := self._flags()) is None:
            return
        pipeline, recipes = launching.recipes_in(self._source, Path(), **flags)
        pipeline.outside = {name: each for name, each in self._variables.items() if isinstance(each, np.ndarray)}
        module = rebuilt(pipeline.module, recipes[0].compile_options, recipes[0].links)
        if self._name:
            self._variables[self._name] = module
        if not recipes[0].at and flags.keys() <= _BUILDING:
            display(module)
            return
        for name in sorted(options.WRITING & flags.keys()):
            if flags[name] != _HERE:
                launching.only_recipe(recipes, f"`{options.flag(name)}`")
        for recipe in recipes:
            _launch(pipeline, recipe)

    def _flags(self) -> dict[str, Any] | None:
        """None if it has shown its help."""
        command = click.Command(None, params=list(_OPTIONS), options_metavar="[NAME] [OPTIONS]")
        try:
            return options.given(command.make_context(f"%%{self._magic}", [*self._words]).params)
        except click.exceptions.Exit:
            return None
        except click.UsageError as misuse:
            raise LaunchError(misuse.format_message(), hint=f"see `%%{self._magic} --help`") from None


def _launch(pipeline: Pipeline, recipe: Recipe) -> None:
    keywords: dict[str, Any] = {}
    if recipe.get("report") == _HERE:
        keywords = {name: value for name, value in recipe.flags.items() if name.startswith("report")} | {"report": True}
        recipe = replace(recipe, flags={name: value for name, value in recipe.flags.items() if name not in keywords})
    launch = launching.set_up(pipeline, recipe)
    outcome, observation, fault = _Outcome(launch), observing.Observation(launch), None
    runner = launch.prepare(observation.observers, **observation.keywords, **keywords)
    try:
        with runner:
            runner.run()
    except KernelFault as error:
        fault = error
    pipeline.record(launch, fault)
    observation.present(runner.execution, fault, show_profile=False)
    result = result_of(runner.execution, Options(**launch.keywords | keywords))
    result = replace(result, stdout="") if fault else result  # The fault shows that itself.
    if result.stdout or result.warnings or result.profile is not None:
        display(result)
    outcome.show(fault)


class _Outcome:
    """Gathers what the command line would write at the end of a launch, to show it as one output."""

    def __init__(self, launch: WrittenLaunch) -> None:
        self._launch, self._arrays, self._messages = launch, list[str](), list[str]()
        self._ending = Ending(launch, self._arrays.append, self._messages.append)

    def show(self, fault: KernelFault | None) -> None:
        self._launch.verdicts(fault)  # It raises a fault that was not expected.
        self._ending.conclude(fault, summary := LaunchSummary())
        if fault:
            display(fault)
        headed = (each.split(": ", 1) for each in self._messages)
        html = markup.inline("outcome.html", arrays="\n".join(self._arrays), messages=headed)
        display({"text/html": html, "text/plain": printable("\n".join(self._arrays + self._messages))}, raw=True)
        if summary.status:
            raise CellFailed(f"the launch of `{self._launch.kernel.name}` failed")
