"""A PTX file as tests: one for each launch of its comments that expects something."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptxemu.base.errors import Error, KernelFault, LaunchError, with_others
from ptxemu.base.source import Source, printable
from ptxemu.harness.recipes.pipeline import Pipeline
from ptxemu.harness.recipes.recipe import Recipe, read_recipes
from ptxemu.launch.module import Module, compiled
from ptxemu.runtime.device import Device, using
from ptxemu.syntax import read_source

if TYPE_CHECKING:
    from ptxemu.observers.profile.table import KernelProfile

HOW_TO_TEST = "a test is a `// ptxemu:` launch comment with `--expect` or `--expect-fault`"

# `main`, or a test case of GoogleTest, Catch2 or Boost.
_ENTRY_POINT = re.compile(r"\bint\s+main\s*\(|^[ \t]*(\w+_)?TEST(_\w+)?\s*\(", re.MULTILINE)


@dataclass
class Verdict:
    """`status` is as the command line's, so 0 if the test passed. `report` says why not.

    `expectations` has None for one that is met, and else the reason why not. `errors` include an expected fault.
    """

    status: int = 0
    report: str = ""
    stdout: str = ""
    warnings: list[str] = field(default_factory=list)
    kernel: str | None = None
    errors: list[Error] = field(default_factory=list)
    expectations: dict[str, str | None] = field(default_factory=dict)
    profiles: list[KernelProfile] | None = None


@dataclass(frozen=True)
class PtxTest:
    name: str
    line: int
    source: Source
    recipe: Recipe
    all_recipes: tuple[Recipe, ...]

    def run(self) -> Verdict:
        verdict = Verdict(kernel=self.recipe.get("kernel"))
        try:
            # Its pipeline is its own, so the test may run alone, in any order and in any process.
            with using(Device()):
                launch = Pipeline(Module(self.source), self.all_recipes).set_up(self.recipe)
            verdict.kernel = launch.kernel.name
            execution, fault = launch.run()
            verdict.stdout, verdict.profiles = execution.printed, launch.profiles(execution)
            verdict.warnings = [*map(printable, launch.notes), *execution.warnings]
            verdict.expectations, verdict.errors = launch.verdicts(fault), [fault] if fault else []
        except Error as error:
            verdict.status, verdict.errors = error.exit_status, [error]
            verdict.report = "\n\n".join(map(str, with_others(error)))
        if failures := list(filter(None, verdict.expectations.values())):
            place, verdict.status = f"{self.source.written.name}:{self.line}", KernelFault.exit_status
            verdict.report = printable("\n".join(f"{place}: failed: {each}" for each in failures))
        return verdict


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
