"""The launches of `test_*.ptx` and `test_*.cu` files, as pytest's items."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ptxemu.base.errors import Error
from ptxemu.base.source import printable
from ptxemu.testing.plugin.failures import shortened
from ptxemu.testing.ptx_files import PtxTest, read_tests


class PtxFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        flags = {"sanitize": False} if self.config.getoption("ptx_no_sanitize") else {}
        try:
            tests = read_tests(shortened(self.path), flags)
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
