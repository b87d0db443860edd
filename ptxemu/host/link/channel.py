"""The socket of one thread of the program. `libraries/forwarder.s` is the other end."""

import contextlib
import os
import select
import socket
import struct
import time
from typing import NamedTuple

REQUEST_HEAD = struct.Struct("<3Q")
"""The function's number, the return address, and the address of some scratch space on the thread's stack."""
SCRATCH_BYTES = 512

# Where a request has the arguments, 8 bytes to each.
INTEGER_REGISTERS = range(24, 72, 8)
FLOAT_REGISTERS = range(72, 136, 8)
STACK_WORDS = range(136, 328, 8)

_GREETING = struct.Struct("<3Q")
_ORDER = struct.Struct("<7Q")
_CREDENTIALS = struct.Struct("iII")
_WORD = (1 << 64) - 1

# Waking from sleep takes longer than most calls. So with a core each, both ends first poll for about that long.
_POLLING_SECONDS, _POLLS_OF_THE_THREAD = 50e-6, 256


class Disconnected(BaseException):
    """The thread or its process has ended. Nothing that handles a call's errors may catch this."""


class Greeting(NamedTuple):
    thread_id: int
    birth: int
    """It differs between two programs that had the same pid."""
    imports: int
    """The address of the addresses of `forwarder.IMPORTS`."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid, self.user, _ = _CREDENTIALS.unpack(credentials)
        self._arrivals = select.poll()
        self._arrivals.register(connection, select.POLLIN)
        self._polls = len(os.sched_getaffinity(0)) > 1

    def greeting(self) -> Greeting:
        return Greeting(*_GREETING.unpack(self._receive(_GREETING.size)))

    def request(self) -> bytes:
        """Wait for the thread's next call."""
        deadline = time.perf_counter() + _POLLING_SECONDS * self._polls
        while time.perf_counter() < deadline and not self._arrivals.poll(0):
            pass
        return self._receive(STACK_WORDS.stop)

    def reply(self, value: int) -> None:
        self._send(_ORDER.pack(0, value & _WORD, _POLLS_OF_THE_THREAD * self._polls, 0, 0, 0, 0))

    def call(self, function: int, *arguments: int) -> int:
        """While it waits for its reply, make the thread call a function. Returns all 64 bits of rax."""
        assert function, "to the thread, that would be a reply"
        self._send(_ORDER.pack(function, *(each & _WORD for each in arguments), *[0] * (6 - len(arguments))))
        return int.from_bytes(self._receive(8), "little")

    def hang_up(self) -> None:
        """Whoever waits on it, at either end, stops waiting."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _send(self, message: bytes) -> None:
        try:
            self._socket.send(message, socket.MSG_NOSIGNAL)
        except OSError:
            raise Disconnected from None

    def _receive(self, size: int) -> bytes:
        try:
            message = self._socket.recv(size + 1)
        except OSError:
            raise Disconnected from None
        if len(message) != size:
            raise Disconnected
        return message
