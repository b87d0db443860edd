"""`pytest --ptx-capture`: a test that fails keeps its last launch that faulted."""

from collections.abc import Generator

import pytest

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.source import printable
from ptxemu.launch.capture.folders import CapturedLaunch
from ptxemu.launch.capture.keeping import Capturer, FaultKeeper, how_to_open
from ptxemu.launch.capture.recording import LaunchRecording
from ptxemu.launch.preparation import standing_capturers


class CapturePlugin(Capturer):
    def __init__(self, config: pytest.Config) -> None:
        try:
            self._keeper = FaultKeeper(config.getoption("ptx_capture"))
        except LaunchError as error:
            raise pytest.UsageError(error.message) from None
        self._faulted: CapturedLaunch | None = None
        standing_capturers.append(self)
        config.add_cleanup(lambda: standing_capturers.remove(self))

    def ended(self, recording: LaunchRecording, error: BaseException | None) -> None:
        if isinstance(error, KernelFault):
            self._faulted = recording.captured(error)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        faulted, self._faulted = self._faulted, None
        if faulted and report.failed:
            try:
                text = how_to_open(self._keeper.keep(faulted))
            except LaunchError as error:
                text = error.message
            report.sections.append(("The launch that faulted", printable(text)))
        return report
