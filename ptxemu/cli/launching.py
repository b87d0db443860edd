"""What the commands that launch a kernel share: the file and the launch options."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ptxemu.base.errors import LaunchError
from ptxemu.base.files import reason_for
from ptxemu.base.limits import MAX_SOURCE_BYTES
from ptxemu.base.source import Source
from ptxemu.cli import streams, terminal
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.pipeline import Pipeline
from ptxemu.harness.recipes.recipe import Recipe, choose_recipes, read_recipes
from ptxemu.launch.compile_options import is_cuda
from ptxemu.launch.module import Module, compiled, rebuilt, source_of
from ptxemu.syntax import decode_source, read_source

FILE = click.Path(allow_dash=True, readable=False)
WHICH_LAUNCH = options.option("--launch", "Use only the Nth launch of the file's comments.", type=int, metavar="N")
NO_EXPECT = options.option("--no-expect", "Ignore what the file's comments expect.", is_flag=True)


def launch_command(
    *groups: Sequence[click.Option], cls: type[click.Command] = click.Command
) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command that takes FILE, --launch and these groups of `options`. Give them all to `read_recipes_for`."""
    params = [click.Argument(["file"], type=FILE), *(each for group in groups for each in group), WHICH_LAUNCH]
    return click.command(params=params, cls=cls)


def load_linked(file: str, flags: dict[str, Any]) -> list[Module]:
    """The file as these flags of `options.BUILDING` make it, or else as each launch of its comments does."""
    if os.path.isdir(file):
        from ptxemu.harness.recipes.captures import module_in

        return [module_in(file)]
    source, flags = read_file(file), options.given(flags)
    # A PTX file that asks for no linking is not held to account for its comments.
    matter = is_cuda(source.name) or ("link" not in flags and "--link" in source.text)
    recipes = choose_recipes(read_recipes(source, Path(file).parent) if matter else [], flags)
    module = _load(source, recipes)
    modules = [rebuilt(module, *way) for way in dict.fromkeys((each.compile_options, each.links) for each in recipes)]
    for each in modules:
        _tell_warnings(each)
    return modules


def read_file(file: str) -> Source:
    """`-` is standard input."""
    return decode_source(_read_standard_input(), "<stdin>") if file == "-" else read_source(file)


def _load(source: Source, recipes: Sequence[Recipe]) -> Module:
    """As the first launch wants it, since it may not compile in any other way."""
    for recipe in recipes:
        recipe.compile_options.check_use([source.name, *recipe.links])
    return Module(compiled(source, recipes[0].compile_options))


def _tell_warnings(module: Module) -> None:
    source = source_of(module)
    for warning in module.warnings:
        # Those of a compiler or of a linked module name their own place.
        terminal.tell(warning if source.original else f"{source.name}: warning: {warning}")


def _read_standard_input() -> bytes:
    if sys.stdin.isatty():
        terminal.tell("note: reading PTX from the terminal; Ctrl-D ends it")
    try:
        data = sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise LaunchError(f"cannot read standard input: {reason_for(error)}") from None
    return data or b""


def read_recipes_for(file: str, **flags: Any) -> tuple[Pipeline, list[Recipe]]:
    """The file's launches, and those of them that are asked for."""
    if all(flags.get(name) in (None, (), "-") for name in options.WRITING):
        streams.stop_if_output_is_lost()
    if os.path.isdir(file):
        from ptxemu.harness.recipes.captures import file_in

        file = file_in(file)
    return recipes_in(read_file(file), Path(file).parent, **flags)


def recipes_in(
    source: Source, folder: Path, /, launch: int | None = None, no_expect: bool | None = None, **flags: Any
) -> tuple[Pipeline, list[Recipe]]:
    """The paths in its comments start at `folder`."""
    written = read_recipes(source, folder)
    if no_expect:
        # The comments' tolerances still apply to an `--expect` among the flags.
        tolerances = () if flags.get("expect") else options.TOLERANCES
        written = [recipe.without("expect", "expect_fault", *tolerances) for recipe in written]
    recipes = choose_recipes(written, options.given(flags), launch)
    module = _load(source, recipes)
    if not all(recipe.links for recipe in recipes):
        _tell_warnings(module)
    _check_tolerances(recipes)
    chosen = {recipe.at: recipe for recipe in recipes}
    settings = {name: value for name, value in options.given(flags).items() if name in options.SETTINGS}
    return Pipeline(module, [chosen.get(each.at, replace(each, flags=settings)) for each in written]), recipes


def _check_tolerances(recipes: Sequence[Recipe]) -> None:
    """One that applies to nothing would let a launch pass for checked."""
    given = [name for name in options.TOLERANCES if any(recipe.get(name) is not None for recipe in recipes)]
    if given and not any(recipe.get("expect") for recipe in recipes):
        raise LaunchError(f"`{options.flag(given[0])}` needs an `--expect NAME=VALUE` to apply to")


def announced(recipes: Sequence[Recipe]) -> Iterator[Recipe]:
    """Says which launch is next, if there are several."""
    for number, recipe in enumerate(recipes, 1):
        if len(recipes) > 1 and recipe.at:
            terminal.tell(f"launch {number} of {len(recipes)}, from line {recipe.at.line}:")
        yield recipe


def only_recipe(recipes: Sequence[Recipe], needer: str) -> Recipe:
    if len(recipes) > 1:
        message = f"{needer} needs one launch, but the file has {len(recipes)}"
        raise LaunchError(message, hint=f"pick one with `--launch N`, from 1 to {len(recipes)}")
    return recipes[0]


def set_up(pipeline: Pipeline, recipe: Recipe) -> WrittenLaunch:
    launch = pipeline.set_up(recipe)
    if recipe.links:
        _tell_warnings(launch.module)
    for note in launch.notes:
        terminal.tell(f"note: {note}")
    return launch
