"""Ctrl-C while the command starts or ends, when there is nothing to lose and nobody to catch an exception."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator

INTERRUPTED = 130
IMPORTED_AT = time.time_ns()
"""This is the first of ptxemu's modules to be imported."""


def is_the_command() -> bool:
    """Python imports the package before it runs `__main__`, so only the arguments can tell."""
    program = sys.argv[0] if getattr(sys, "argv", None) else ""
    if program == "-m" and len(sys.orig_argv) >= len(sys.argv):
        program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return os.path.basename(program) in ("ptxemu", "ptxemu.exe")


def quit_on_interrupt() -> None:
    """A program that handles or ignores the signal itself is left to do so."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with contextlib.suppress(ValueError):  # Only the main thread may.
            signal.signal(signal.SIGINT, _quit)


@contextlib.contextmanager
def interrupts_raised() -> Iterator[None]:
    """Inside the block, Ctrl-C is a `KeyboardInterrupt` again."""
    if signal.getsignal(signal.SIGINT) is not _quit:
        yield
        return
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        yield
    finally:
        signal.signal(signal.SIGINT, _quit)


def _quit(number: int, frame: object) -> None:
    with contextlib.suppress(OSError):
        os.write(2, b"interrupted\n")
    os._exit(INTERRUPTED)
