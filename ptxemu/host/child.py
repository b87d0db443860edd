"""Runs the program as a child, which has our standard streams, our terminal and our signals."""

import contextlib
import ctypes
import os
import resource
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

from ptxemu.base.errors import LaunchError
from ptxemu.base.files import reason_for
from ptxemu.host.libraries.forwarder import SERVER_NAME_BYTES, SERVER_VARIABLE

_PR_SET_PDEATHSIG = 1
_PASSED_ON = "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"
_SECONDS_FOR_A_SIGNAL = 0.1

Serve = Callable[[socket.socket], contextlib.AbstractContextManager[None]]


def run_child(
    command: Sequence[str], serve: Serve, environment: Mapping[str, str] | None = None, output: IO[bytes] | None = None
) -> int:
    """Returns its exit status, or minus the signal that killed it. `serve` is called once it has started."""
    from ptxemu.host.libraries.folder import installed

    # A socket whose name starts with a zero is no file, so nothing is left of it. Both ends check who the other is.
    name = os.urandom(SERVER_NAME_BYTES // 2).hex()
    with installed() as variables, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listening:
        listening.bind(f"\0{name}")
        listening.listen(socket.SOMAXCONN)
        child = _start(command, {**os.environ, **(environment or {}), **variables, SERVER_VARIABLE: name}, output)
        try:
            _allow_many_sockets()
            with _signals_passed_to(child), serve(listening):
                return child.wait()
        finally:
            child.kill()


def die_by(number: int) -> None:
    """End as the child did, so that a shell says the same of it."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError, ValueError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def _start(command: Sequence[str], environment: Mapping[str, str], output: IO[bytes] | None) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl
    try:
        return subprocess.Popen(
            command,
            env=environment,
            stdout=output,
            close_fds=False,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        hint = f"to run the file here, write `./{command[0]}`" if "/" not in command[0] else None
        hint = hint if os.path.exists(command[0]) else None
        raise LaunchError(f"cannot run `{command[0]}`: {reason_for(error)}", hint=hint) from None


def _allow_many_sockets() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextlib.contextmanager
def _signals_passed_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """One sent to the whole group, as Ctrl-C is, has reached it already. A witness in the group dies of those."""
    witness = _witness()

    def pass_on(number: int, frame: object) -> None:
        nonlocal witness
        try:
            witness.wait(_SECONDS_FOR_A_SIGNAL)
        except subprocess.TimeoutExpired:
            child.send_signal(number)
        else:
            witness.communicate()
            witness = _witness()

    numbers = [each for name in _PASSED_ON if signal.getsignal(each := signal.Signals[name]) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        witness.communicate()


def _witness() -> subprocess.Popen[bytes]:
    """It waits for input, and so ends when we do."""
    quiet = subprocess.DEVNULL
    return subprocess.Popen(["/bin/sh", "-c", "ulimit -c 0; read _"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
