"""`ptxemu test`"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ptxemu.base.errors import Error, LaunchError
from ptxemu.base.files import check_writable, replace_file
from ptxemu.cli import terminal
from ptxemu.harness.recipes import options
from ptxemu.testing.coverage import Coverage
from ptxemu.testing.ptx_files import read_tests

_HOW_TO_TEST = "a test is a `// ptxemu:` launch comment with `--expect` or `--expect-fault`"


@click.command(params=[options.LINK, *options.KEYWORDS, options.SANITIZE])
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[PATH]...")
@click.option("--coverage", "show_coverage", is_flag=True, help="Show which lines of PTX the tests ran.")
@click.option("--lcov", type=click.Path(readable=False, path_type=Path), metavar="FILE", help="Write that as LCOV.")
def test(paths: tuple[Path, ...], show_coverage: bool, lcov: Path | None, **flags: Any) -> None:
    """Run the launches that expect something, under the sanitizer.

    A PATH is a file, or a folder to search for test_*.ptx and test_*.cu; by default it is the current folder.
    """
    if lcov:
        check_writable(lcov)
    coverage = Coverage()
    with coverage.measuring() if show_coverage or lcov else contextlib.nullcontext():
        statuses = [status for path in paths or [Path()] for status in _run_path(path, options.given(flags))]
    if not statuses:
        raise LaunchError("no test_*.ptx file holds a test", hint=_HOW_TO_TEST)
    if show_coverage:
        terminal.show(f"\n{coverage.table()}\n")
    if lcov and coverage.rows():
        replace_file(lcov, coverage.lcov().encode())
    terminal.show(f"{statuses.count(0)} passed, {len(statuses) - statuses.count(0)} failed")
    sys.exit(min(filter(None, statuses), default=0))


def _run_path(path: Path, flags: dict[str, Any]) -> Iterator[int]:
    """The exit status of each test."""
    found = (each for each in path.rglob("test_*") if _may_hold_tests(each) and not _is_hidden(each.relative_to(path)))
    for file in sorted(found) if path.is_dir() else [path]:
        try:
            if not (tests := read_tests(file, flags)) and file is path:
                raise LaunchError(f"`{file}` holds no test", hint=_HOW_TO_TEST)
        except Error as error:
            terminal.show(f"FAILED {file}")
            terminal.tell_error(error)
            yield error.exit_status
            continue
        for each in tests:
            verdict = each.run()
            terminal.show(f"{'FAILED' if verdict.status else 'passed'} {file}::{each.name}")
            terminal.tell_warnings(verdict.warnings)
            if verdict.status:
                terminal.tell(verdict.report + f"\nthe kernel printed:\n{verdict.stdout}" * bool(verdict.stdout))
            yield verdict.status


def _may_hold_tests(path: Path) -> bool:
    """A project's other `test_*.cu` files are host programs, which must not be compiled."""
    if path.suffix == ".cu":
        return path.is_file() and os.access(path, os.R_OK) and b"ptxemu:" in path.read_bytes()
    return path.suffix == ".ptx"


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)
