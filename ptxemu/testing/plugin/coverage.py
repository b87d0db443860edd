"""`pytest --ptx-cov` and `--ptx-lcov`"""

import contextlib
import sys
from typing import Any

import pytest

from ptxemu.base.errors import Error
from ptxemu.base.files import check_writable, replace_file
from ptxemu.testing.coverage import Coverage

_WORKER_KEY = "ptxemu_coverage"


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
