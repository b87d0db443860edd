"""`pytest --ptx-cuda`: a GPU for the whole run, and a summary of what it did."""

import contextlib
from typing import Any

import pytest

import ptxemu.triton
from ptxemu.base.errors import Error
from ptxemu.launch.kernel import Result

_WORKER_KEY = "ptxemu_launches"


class CudaPlugin:
    """Under pytest-xdist each worker counts, and the controller adds them up."""

    def __init__(self, config: pytest.Config) -> None:
        options = config.known_args_namespace
        self._config, self._chip = config, options.ptx_chip or "h100"
        self._launches = 0
        self._warnings: dict[str, str] = {}
        config.add_cleanup((undo := contextlib.ExitStack()).close)
        try:
            emulation = ptxemu.triton.enable(
                cuda=True, chip=self._chip, sanitize=not options.ptx_no_sanitize, autotune=options.ptx_autotune or "all"
            )
        except Error as error:
            raise pytest.UsageError(f"--ptx-cuda: {error}") from None
        self._emulation = undo.enter_context(emulation)
        from ptxemu.triton.driver import listeners

        listeners.append(self._note)
        undo.callback(listeners.remove, self._note)

    def _note(self, result: Result | None) -> None:
        self._add(1, result.warnings if result else [])

    def _add(self, launches: int, warnings: list[str]) -> None:
        """A warning's first line has its place and its cause. The rest differs from launch to launch."""
        self._launches += launches
        for warning in warnings:
            self._warnings.setdefault(warning.partition("\n")[0], str(warning))

    def pytest_runtest_logfinish(self) -> None:
        """Work that one test leaves on a stream must not be a race of the next."""
        from ptxemu.pytorch import streams

        streams.synchronize()
        self._emulation.results.clear()

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_WORKER_KEY] = self._launches, list(self._warnings.values())

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._add(*getattr(node, "workeroutput", {}).get(_WORKER_KEY, (0, [])))

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        terminalreporter.section("ptxemu")
        for _, warning in sorted(self._warnings.items()):
            terminalreporter.line(warning + "\n")
        launches = f"{self._launches} launch{'es' * (self._launches != 1)}"
        warnings = f", with {len(self._warnings)} warning{'s' * (len(self._warnings) > 1)}" * bool(self._warnings)
        total = f"ptxemu made {launches} on an emulated {self._chip}{warnings}"
        terminalreporter.line(total, yellow=not self._launches)
