"""Results go to standard output, and messages to standard error."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator

import click

from ptxemu.base.errors import Error, with_others
from ptxemu.base.source import printable

_HEADING = re.compile(r"^(?:\S.*?: )??(error|unsupported|fault\[[\w-]+\]|failed|warning(?:\[[\w-]+\])?|note|ok)(?=: )")
_COLORS = {"warning": "yellow", "note": "cyan", "ok": "green"}
_QUIET_SECONDS = 1.0


def show(text: str) -> None:
    click.echo(printable(text))


def show_kernel_output(output: bytes | bytearray) -> None:
    """A pipe gets the very bytes. A terminal must not obey them."""
    if output:
        click.echo(printable(output.decode(errors="replace")) if sys.stdout.isatty() else bytes(output), nl=False)


def tell(message: str) -> None:
    message = printable(message)
    if (heading := _HEADING.match(message)) and not os.environ.get("NO_COLOR"):
        colored = click.style(heading[1], fg=_COLORS.get(heading[1].partition("[")[0], "red"), bold=True)
        message = message[: heading.start(1)] + colored + message[heading.end(1) :]
    click.echo(message, err=True)


def tell_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell(warning if _HEADING.match(warning) else f"warning: {warning}")


def tell_error(error: Error) -> None:
    first, *others = with_others(error)
    tell(str(first))
    for other in others:
        tell("")
        tell(str(other))


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yields what to call with the work done and the whole. A bar appears only on a terminal, after a second."""
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        bar = None

        def update(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and time.monotonic() - started >= _QUIET_SECONDS:
                from rich.console import Console
                from rich.markup import escape
                from rich.progress import Progress

                bar = Progress(console=Console(stderr=True), transient=True)
                stack.callback(bar.stop)  # before it starts, or Ctrl-C could leave the cursor hidden
                # With one block there is nothing to count, so the bar only pulses.
                bar.add_task(escape(title[:40]), total=total if total > 1 else None)
                bar.start()
            if bar:
                bar.update(bar.task_ids[0], completed=done - 1)

        yield update
