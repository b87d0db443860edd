"""A PTX file as tests: one for each launch of its comments that expects something."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ptxemu.base.errors import Error, KernelFault, with_others
from ptxemu.base.source import Source, printable
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.recipe import Recipe, read_recipes
from ptxemu.launch.module import Module, load_source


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

    def run(self) -> Verdict:
        stdout, warnings = "", []
        try:
            launch, fault = WrittenLaunch(Module(self.source), self.recipe), None
            runner = launch.prepare()
            execution = runner.execution
            try:
                with runner:
                    runner.run()
            except KernelFault as raised:
                fault = raised
            stdout, warnings = printable(execution.printed), [*map(printable, launch.notes), *execution.warnings]
            failures = [f"{self.source.written.name}:{self.line}: failed: {each}" for each in launch.failures(fault)]
        except Error as error:
            return Verdict(error.exit_status, "\n\n".join(map(str, with_others(error))), stdout, warnings)
        return Verdict(KernelFault.exit_status if failures else 0, printable("\n".join(failures)), stdout, warnings)


def read_tests(path: Path, flags: Mapping[str, Any]) -> list[PtxTest]:
    """Tests are named by their kernel, if they give it, and their place among the file's launches."""
    source, tests = load_source(path), []
    for number, recipe in enumerate(read_recipes(source.written, path.absolute().parent), 1):
        if recipe.is_test and recipe.at:
            name = printable(f"{recipe.get('kernel', 'launch')}-{number}")
            written = {"sanitize": True, **recipe.written}
            tests.append(PtxTest(name, recipe.at.line, source, replace(recipe, written=written, flags=flags)))
    return tests
