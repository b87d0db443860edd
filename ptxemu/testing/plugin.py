"""The parts of the pytest plugin that need ptxemu. `pytest_ptxemu` imports them only when there is work for them."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ptxemu.base.errors import Error, KernelFault
from ptxemu.base.files import check_writable, replace_file
from ptxemu.base.source import printable
from ptxemu.testing.coverage import Coverage
from ptxemu.testing.ptx_files import PtxTest, read_tests

_WORKER_KEY = "ptxemu_coverage"


class PtxFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        flags = {"sanitize": False} if self.config.getoption("ptx_no_sanitize") else {}
        try:
            tests = read_tests(_shortened(self.path), flags)
        except Error as error:
            raise self.CollectError(str(error)) from None
        for test in tests:
            yield PtxItem.from_parent(self, name=test.name, test=test)


class PtxItem(pytest.Item):
    def __init__(self, *, test: PtxTest, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._test = test

    def runtest(self) -> None:
        verdict = self._test.run()
        print(printable(verdict.stdout), end="")
        for warning in verdict.warnings:
            warnings.warn_explicit(warning, UserWarning, str(self.path), self._test.line)
        if verdict.status:
            pytest.fail(verdict.report, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._test.line - 1, f"{self.path.name}::{self.name}"


def _shortened(path: Path) -> Path:
    return path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path


_GO_BETWEENS = {"ptxemu", "torch", "triton", "contextlib"}


def _package_of(entry: Any) -> str:
    return str(entry.frame.f_globals.get("__name__")).partition(".")[0]


def reword(report: pytest.TestReport, raised: pytest.ExceptionInfo[BaseException], *, keeps_faults: bool) -> None:
    """Show an error of ptxemu's as its own report, with the user's line that led to it and Hypothesis's notes."""
    if not isinstance(error := raised.value, Error):
        return
    caller = next(each for each in reversed(raised.traceback) if _package_of(each) not in _GO_BETWEENS)
    place = f"from {_shortened(Path(caller.path))}:{caller.lineno + 1}, in {caller.name}"
    report.longrepr = "\n".join([str(error), "", place, *getattr(error, "__notes__", ())])
    if isinstance(error, KernelFault) and not keeps_faults and "ptxemu debug" not in report.longrepr:
        report.longrepr += "\n`--ptx-capture FOLDER` keeps this launch for `ptxemu debug`"
    if isinstance(error, KernelFault) and error.stdout:
        report.sections.append(("Printed by the kernel", printable(error.stdout)))


class CoveragePlugin:
    """Under pytest-xdist each worker measures, and the controller adds them up."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._coverage = config, Coverage()
        lcov = config.getoption("ptx_lcov")
        self._lcov = config.invocation_params.dir / lcov if lcov else None
        try:
            if self._lcov:
                check_writable(self._lcov)
        except Error as error:
            raise pytest.UsageError(error.message) from None
        stack = contextlib.ExitStack()
        stack.enter_context(self._coverage.measuring())
        config.add_cleanup(stack.close)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_WORKER_KEY] = self._coverage.rows()
        elif self._lcov and self._coverage.rows():
            try:
                replace_file(self._lcov, self._coverage.lcov().encode())
            except Error as error:
                print(f"\n{error}", file=sys.stderr)
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._coverage.merge(getattr(node, "workeroutput", {}).get(_WORKER_KEY, ()))

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:  # From pytest 8.4.
        if self._config.getoption("ptx_cov"):
            terminalreporter.section("PTX coverage")
            terminalreporter.line(self._coverage.table())
