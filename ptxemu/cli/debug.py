"""`ptxemu debug`"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from ptxemu.base.errors import LaunchError
from ptxemu.cli import launching, observing, terminal
from ptxemu.cli.ending import Ending, reporting_to
from ptxemu.cli.findings import LaunchSummary
from ptxemu.debugger.console import Console, Quit
from ptxemu.debugger.session import Debugger
from ptxemu.debugger.stop import Stop
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.runtime.execution import Execution

_PROMPT = "(ptxemu) "


@launching.launch_command(options.ALL, observing.OPTIONS, [launching.NO_EXPECT])
def debug(**flags: Any) -> None:
    """Step through a kernel of FILE, forwards and backwards.

    It takes the options of `run`. Commands are gdb's, typed or from a pipe; `help` lists them.
    """
    if flags["file"] == "-":
        raise LaunchError("the debugger reads its commands from standard input, so FILE cannot be `-`")
    pipeline, recipes = launching.read_recipes_for(**flags)
    launch = launching.set_up(pipeline, launching.only_recipe(recipes, "the debugger"))
    if status := _Session(launch).run():
        sys.exit(status)


class _Session:
    def __init__(self, launch: WrittenLaunch) -> None:
        self._ending, self._observation = Ending(launch), observing.Observation(launch)
        keywords = launch.keywords | self._observation.keywords | {"observers": self._observation.observers}
        self._debugger = Debugger(launch.kernel, launch.grid, launch.block, launch.given(), **keywords)
        parameters = {label: parameter for parameter, label in launch.labels.items()}
        self._console = Console(self._debugger, parameters, self._moved)
        self._bytes_printed = self._status = 0
        self._last = self._debugger.stop

    def run(self) -> int:
        """Returns the exit status: that of a fault or a failed expectation, or of a bad command in a script."""
        is_terminal = sys.stdin.isatty()
        with self._debugger, contextlib.suppress(Quit):
            terminal.show("\n".join(self._console.greeting()))
            for line in self._typed() if is_terminal else _piped():
                try:
                    for text in self._console.execute(line):
                        terminal.show(text)
                except LaunchError as error:
                    terminal.tell_error(error)
                    self._status = self._status if is_terminal else error.exit_status
        return self._status

    def _moved(self, stop: Stop, execution: Execution) -> None:
        """Show what the kernel has printed, once however often it is replayed, and how the launch ended if it has."""
        previous, self._last = self._last, stop
        terminal.show_kernel_output(execution.stdout[self._bytes_printed :])
        self._bytes_printed = max(self._bytes_printed, len(execution.stdout))
        if stop.fault and stop.fault is not previous.fault:
            self._debugger.close()
        elif stop.fault and (stop.block, stop.warp) == (previous.block, previous.warp):
            terminal.tell("note: the launch cannot go past its fault; `reverse-step` goes back")
            return
        elif stop.fault or not self._debugger.result or previous.warp is None:
            return
        terminal.tell_warnings(execution.warnings)
        summary = LaunchSummary()
        with reporting_to(summary):
            self._observation.present(execution, stop.fault)
        self._ending.conclude(stop.fault, summary)
        self._status = summary.status or self._status

    def _typed(self) -> Iterator[str]:
        self._enable_editing()
        terminal.show("Type `help` for the commands.")
        while True:
            try:
                yield input(_PROMPT).strip() or self._console.repeat
            except KeyboardInterrupt:
                terminal.show("")
            except EOFError:
                terminal.show("quit")
                return

    def _enable_editing(self) -> None:
        """Importing readline gives `input` its history."""
        try:
            import readline
        except ImportError:
            return

        def complete(prefix: str, index: int) -> str | None:
            words = self._console.completions(readline.get_line_buffer()[: readline.get_begidx()], prefix)
            return words[index] if index < len(words) else None

        readline.set_completer(complete)
        readline.set_completer_delims(" \t/,")
        readline.parse_and_bind("bind ^I rl_complete" if "libedit" in (readline.__doc__ or "") else "tab: complete")


def _piped() -> Iterator[str]:
    """Each command is echoed, so that the output reads as a session."""
    for raw in sys.stdin.buffer:
        if line := raw.decode("utf-8-sig", "replace").strip():
            terminal.show(_PROMPT + line)
            yield line
