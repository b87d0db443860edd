"""The hooks of ptxemu's pytest plugin.

pytest loads this in every project of an environment, so it lies outside the package and imports it only at need.
"""

import sys
from collections.abc import Generator
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ptxemu")
    group.addoption("--ptx-cov", action="store_true", help="Show which lines of PTX the tests ran.")
    group.addoption("--ptx-lcov", metavar="FILE", help="Write the coverage of PTX as LCOV.")
    group.addoption("--ptx-no-sanitize", action="store_true", help="Run test_*.ptx files and --ptx-cuda unsanitized.")
    group.addoption("--ptx-capture", metavar="FOLDER", help="Keep the launch that faulted in each failed test there.")
    group.addoption("--ptx-cuda", action="store_true", help="Be PyTorch's GPU, and run Triton's kernels.")
    group.addoption("--ptx-chip", metavar="CHIP", help="The GPU that --ptx-cuda is. Default: h100.")
    group.addoption(
        "--ptx-autotune", choices=["all", "first"], help="Which configurations --ptx-cuda runs. Default: all."
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Any later, and a `conftest.py` would have found no GPU and skipped its tests."""
    options = early_config.known_args_namespace
    if options.ptx_cuda:
        from ptxemu.testing.plugin.cuda import CudaPlugin

        early_config.pluginmanager.register(CudaPlugin(early_config))
    elif options.ptx_chip or options.ptx_autotune:
        raise pytest.UsageError("--ptx-chip and --ptx-autotune need --ptx-cuda")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("ptx_cov") or config.getoption("ptx_lcov"):
        from ptxemu.testing.plugin.coverage import CoveragePlugin

        config.pluginmanager.register(CoveragePlugin(config))
    if config.getoption("ptx_capture") is not None:
        from ptxemu.testing.plugin.capture import CapturePlugin

        config.pluginmanager.register(CapturePlugin(config))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix not in (".ptx", ".cu"):
        return None
    if not file_path.name.startswith("test_") and not parent.session.isinitpath(file_path):
        return None
    from ptxemu.testing.plugin.collection import PtxFile
    from ptxemu.testing.ptx_files import is_host_program

    if is_host_program(file_path) and not parent.session.isinitpath(file_path):
        return None
    return PtxFile.from_parent(parent, path=file_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and call.excinfo and "ptxemu" in sys.modules and not item.config.getoption("fulltrace"):
        from ptxemu.testing.plugin.failures import reword

        reword(report, call.excinfo, keeps_faults=item.config.getoption("ptx_capture") is not None)
    return report
