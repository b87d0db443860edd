"""`ptxemu test`"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ptxemu.base.errors import Error, LaunchError, with_others
from ptxemu.base.files import check_writable, replace_file
from ptxemu.cli import terminal
from ptxemu.cli.findings import LaunchSummary
from ptxemu.harness.recipes import options
from ptxemu.testing.coverage import Coverage
from ptxemu.testing.ptx_files import HOW_TO_TEST, Verdict, is_host_program, read_tests

_SUFFIXES = ".ptx", ".cu"


@click.command(params=[*options.BUILDING, *options.KEYWORDS, options.SANITIZE])
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[PATH]...")
@click.option("--coverage", "show_coverage", is_flag=True, help="Show which lines the tests ran.")
@click.option("--lcov", type=click.Path(readable=False, path_type=Path), metavar="FILE", help="Write coverage as LCOV.")
@click.option("--json", "as_json", is_flag=True, help="Print each test's verdict, faults and output as JSON.")
def test(paths: tuple[Path, ...], show_coverage: bool, lcov: Path | None, as_json: bool, **flags: Any) -> None:
    """Run the launches that expect something, under the sanitizer.

    A PATH is a file, or a folder to search for test_*.ptx and test_*.cu; by default it is the current folder.
    """
    if as_json and show_coverage:
        raise LaunchError("`--json` cannot share standard output with `--coverage`", hint="`--lcov` writes a file")
    show = terminal.tell if as_json else terminal.show
    if lcov:
        check_writable(lcov)
    coverage, statuses = Coverage(), []
    with coverage.measuring() if show_coverage or lcov else contextlib.nullcontext():
        for path in paths or [Path()]:
            for name, verdict in _run_path(path, options.given(flags), show):
                show(f"{'FAILED' if verdict.status else 'passed'} {name}")
                _present(name, verdict, as_json)
                statuses.append(verdict.status)
    if not statuses:
        raise LaunchError("there is no test in any test_*.ptx or test_*.cu file", hint=HOW_TO_TEST)
    if show_coverage:
        terminal.show(f"\n{coverage.table()}\n")
    if lcov and coverage.rows():
        replace_file(lcov, coverage.lcov().encode())
    show(f"{statuses.count(0)} passed, {len(statuses) - statuses.count(0)} failed")
    sys.exit(min(filter(None, statuses), default=0))


def _run_path(path: Path, flags: dict[str, Any], show: Callable[[str], None]) -> Iterator[tuple[str, Verdict]]:
    """The name and the verdict of each test."""
    named = (each for each in path.rglob("test_*") if each.suffix in _SUFFIXES and not each.is_dir())
    found = (each for each in named if not _is_hidden(each.relative_to(path)))
    for file in sorted(found) if path.is_dir() else [path]:
        if file is not path and is_host_program(file):
            show(f"skipped {file}: it is a host program, with no launch comment")
            continue
        try:
            tests = read_tests(file, flags)
        except Error as error:
            yield str(file), Verdict(error.exit_status, "\n\n".join(map(str, with_others(error))), errors=[error])
            continue
        for each in tests:
            yield f"{file}::{each.name}", each.run()


def _present(name: str, verdict: Verdict, as_json: bool) -> None:
    terminal.tell_warnings(verdict.warnings)
    if verdict.status:
        terminal.tell(verdict.report + f"\nthe kernel printed:\n{verdict.stdout}" * bool(verdict.stdout))
    if as_json:
        LaunchSummary(**{each.name: getattr(verdict, each.name) for each in fields(LaunchSummary)}).show(test=name)
    else:
        for each in verdict.profiles or ():
            terminal.show(str(each.profile))


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)
