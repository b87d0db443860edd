"""A PTX file as tests: one for each launch of its comments that expects something."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ptxemu.base.errors import Error, KernelFault, LaunchError, with_others
from ptxemu.base.source import Source, printable
from ptxemu.harness.recipes.pipeline import Pipeline
from ptxemu.harness.recipes.recipe import Recipe, read_recipes
from ptxemu.launch.module import Module, compiled
from ptxemu.runtime.device import Device, using
from ptxemu.syntax import read_source

HOW_TO_TEST = "a test is a `// ptxemu:` launch comment with `--expect` or `--expect-fault`"

# `main`, or a test case of GoogleTest, Catch2 or Boost.
_ENTRY_POINT = re.compile(r"\bint\s+main\s*\(|^[ \t]*(\w+_)?TEST(_\w+)?\s*\(", re.MULTILINE)


class Verdict(NamedTuple):
    """`status` is as the command line's, so 0 if the test passed. `report` says why not."""

    status: int
    report: str
    stdout: str
    warnings: list[str]


@dataclass(frozen=True)
class PtxTest:
    name: str
    line: int
    source: Source
    recipe: Recipe
    all_recipes: tuple[Recipe, ...]

    def run(self) -> Verdict:
        stdout, warnings = "", []
        try:
            # Its pipeline is its own, so the test may run alone, in any order and in any process.
            with using(Device()):
                launch = Pipeline(Module(self.source), self.all_recipes).set_up(self.recipe)
            execution, fault = launch.run()
            stdout, warnings = printable(execution.printed), [*map(printable, launch.notes), *execution.warnings]
            failures = [f"{self.source.written.name}:{self.line}: failed: {each}" for each in launch.failures(fault)]
        except Error as error:
            return Verdict(error.exit_status, "\n\n".join(map(str, with_others(error))), stdout, warnings)
        return Verdict(KernelFault.exit_status if failures else 0, printable("\n".join(failures)), stdout, warnings)


def read_tests(path: Path, flags: Mapping[str, Any]) -> list[PtxTest]:
    """Tests are named by their kernel, if they give it, and their place among the file's launches."""
    written, tests = read_source(path), []
    recipes = tuple(
        replace(recipe, written={"sanitize": True, **recipe.written}, flags=flags)
        for recipe in read_recipes(written, path.absolute().parent)
    )
    sources = {options: compiled(written, options) for options in {each.compile_options for each in recipes}}
    for number, recipe in enumerate(recipes, 1):
        if recipe.is_test and recipe.at:
            name = printable(f"{recipe.get('kernel', 'launch')}-{number}")
            tests.append(PtxTest(name, recipe.at.line, sources[recipe.compile_options], recipe, recipes))
    if not tests:
        raise LaunchError(f"`{path}` holds no test", hint=HOW_TO_TEST)
    return tests


def is_host_program(path: Path) -> bool:
    """A `test_*.cu` with an entry point of its own and no launch comment is another runner's, and is not compiled."""
    if path.suffix != ".cu":
        return False
    try:
        source = read_source(path)
        return bool(_ENTRY_POINT.search(source.text)) and not read_recipes(source, path.parent)
    except Error:
        return False
