"""A test that fails with an error of ptxemu's shows its report, in place of a traceback."""

import os
from pathlib import Path
from typing import Any

import pytest

from ptxemu.base.errors import Error, KernelFault
from ptxemu.base.source import printable

_GO_BETWEENS = {"ptxemu", "torch", "triton", "contextlib"}


def _package_of(entry: Any) -> str:
    return str(entry.frame.f_globals.get("__name__")).partition(".")[0]


def reword(report: pytest.TestReport, raised: pytest.ExceptionInfo[BaseException], *, keeps_faults: bool) -> None:
    """Show an error of ptxemu's as its own report, with the user's line that led to it and Hypothesis's notes."""
    if not isinstance(error := raised.value, Error):
        return
    caller = next(each for each in reversed(raised.traceback) if _package_of(each) not in _GO_BETWEENS)
    place = f"from {shortened(Path(caller.path))}:{caller.lineno + 1}, in {caller.name}"
    report.longrepr = "\n".join([str(error), "", place, *getattr(error, "__notes__", ())])
    if isinstance(error, KernelFault) and not keeps_faults and "ptxemu debug" not in report.longrepr:
        report.longrepr += "\n`--ptx-capture FOLDER` keeps this launch for `ptxemu debug`"
    if isinstance(error, KernelFault) and error.stdout:
        report.sections.append(("Printed by the kernel", printable(error.stdout)))


def shortened(path: Path) -> Path:
    return path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path
