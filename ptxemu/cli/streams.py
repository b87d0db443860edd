"""Standard streams that may be closed or full. A write that fails is noted, and told of when the command ends."""

import contextlib
import errno
import io
import os
import select
import stat
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from ptxemu.base.errors import LaunchError
from ptxemu.base.files import reason_for
from ptxemu.cli import terminal


class _Outlet(io.FileIO):
    """After a failure it takes everything and writes nothing, so that the command can still write its files."""

    failure: OSError | None = None
    stops_the_command = False

    def write(self, data: Any, /) -> int:
        try:
            while not self.failure:
                if (written := super().write(data)) is not None:
                    return written
                select.select([], [self], [])  # Another program has made the pipe non-blocking.
        except OSError as error:
            # Windows calls a pipe with no reader an invalid argument.
            is_broken = error.errno == errno.EINVAL and stat.S_ISFIFO(os.fstat(self.fileno()).st_mode)
            self.failure = OSError(errno.EPIPE, os.strerror(errno.EPIPE)) if is_broken else error
            if self.stops_the_command:
                sys.exit(LaunchError.exit_status)
        return len(data)


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """For a process of its own. A command that would have succeeded fails if some of its output was lost."""
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115
    sys.stdout, sys.stderr = _guard(sys.stdout), _guard(sys.stderr)
    try:
        yield
    except SystemExit as ending:
        if _tell_losses() and not ending.code:
            sys.exit(LaunchError.exit_status)
        raise


def stop_if_output_is_lost() -> None:
    """For a command that may never end, and has nothing to give but its output, as in `--trace - | head`."""
    if outlet := _outlet_of(sys.stdout):
        outlet.stops_the_command = True


def _guard(stream: TextIO | Any) -> TextIO:
    if stream is None:
        # It was closed. This stand-in refuses every write, and keeps a file of ours from getting its number.
        return io.TextIOWrapper(io.BufferedWriter(_Outlet(os.open(os.devnull, os.O_RDONLY), "w")), "utf-8", "replace")
    if not isinstance(getattr(stream.buffer, "raw", stream.buffer), io.FileIO):
        return stream  # A console of Windows.
    outlet = _Outlet(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(outlet), stream.encoding, "backslashreplace", line_buffering=True)


def _outlet_of(stream: TextIO) -> _Outlet | None:
    raw = getattr(getattr(stream, "buffer", None), "raw", None)
    return raw if isinstance(raw, _Outlet) else None


def _tell_losses() -> bool:
    lost = False
    for name, stream in ("output", sys.stdout), ("error", sys.stderr):
        if outlet := _outlet_of(stream):
            outlet.stops_the_command = False
            stream.flush()
            if outlet.failure:
                lost = True
                terminal.tell(f"error: cannot write to standard {name}: {reason_for(outlet.failure)}")
    return lost
