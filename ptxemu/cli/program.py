"""`ptxemu run app.cu [-- ARGS]`, for a file that is a whole program."""

import os
from pathlib import Path
from typing import Any

import click

from ptxemu.base.errors import AssemblyError, LaunchError, located
from ptxemu.base.files import identity
from ptxemu.cli import exec as executing
from ptxemu.cli import terminal
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.recipe import Recipe, read_recipes
from ptxemu.host.system import check_system
from ptxemu.launch.cuda.job import CompileJob
from ptxemu.model.chips import H100, chip_named
from ptxemu.syntax import read_source

_OF_EXEC = [each for each in executing.exec.params if each.name not in ("program", "lists")]


@click.command(params=[*options.BUILDING, *_OF_EXEC])
@click.argument("file")
@click.argument("arguments", nargs=-1)
@click.pass_context
def program(context: click.Context, /, file: str, arguments: tuple[str, ...], **flags: Any) -> None:
    check_system()
    from ptxemu.host.whole_program import built

    recipe = Recipe(flags=options.given(flags))
    architecture = chip_named(recipe.get("chip", H100.name)).architecture
    if ptx := [each for each in recipe.links if each.suffix.lower() == ".ptx"]:
        raise LaunchError(f"a whole program is linked from CUDA C++, and `{ptx[0]}` is PTX")
    sources = [read_source(each) for each in (file, *map(str, recipe.links))]
    _check_outputs(flags, [each.name for each in sources])
    jobs = [
        CompileJob(
            each.text, Path(os.path.abspath(each.name)), recipe.compile_options, architecture, (), bool(sources[1:])
        )
        for each in sources
    ]
    try:
        path, warnings = context.with_resource(built(jobs))
    except AssemblyError as error:
        raise located(error, sources[0]) from None
    if warnings:
        terminal.tell(warnings)
    executing.run_program([str(path), *arguments], {each.name: flags[each.name] for each in _OF_EXEC if each.name})


def _check_outputs(flags: dict[str, Any], sources: list[str]) -> None:
    for name in sorted(options.WRITING & options.given(flags).keys()):
        if identity(flags[name]) in map(identity, sources):
            raise LaunchError(f"cannot write the {name} to `{flags[name]}`: it is the program's own file")


def as_program(run: click.Context, words: list[str], files: list[str]) -> click.Context | None:
    """The words of `ptxemu run`, parsed for `program`. None if a launch is given. `files` are those with a `main`."""
    try:
        context = program.make_context(run.info_name, list(words), run.parent, help_option_names=[])
    except click.UsageError:
        return None
    if (file := context.params["file"]) not in files:
        return None
    if "--" in words[words.index(file) :]:
        return context
    if extra := context.params["arguments"]:
        raise LaunchError(f"`{extra[0]}` is no option", hint="a program's own arguments go after `--`")
    # To `exec`, `--kernel` only chooses what a tool looks at.
    given = options.given(context.params).keys()
    names_a_kernel = "kernel" in given and not given & {"profile", "trace", "report"}
    return None if names_a_kernel or read_recipes(read_source(file), Path(file).parent) else context
