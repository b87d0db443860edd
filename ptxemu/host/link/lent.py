"""A thread that ptxemu starts in the program, to run callbacks on. It also ends the program if the server dies."""

import contextlib
import threading
from collections.abc import Iterator

from ptxemu.host.libraries.catalogue import OWN
from ptxemu.host.link.caller import Caller
from ptxemu.host.link.channel import Disconnected
from ptxemu.host.link.client import Client
from ptxemu.host.status import Status, require


class LentThread:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._changed = threading.Condition(client.lock)
        self._caller: Caller | None = None
        self._is_busy = self._has_ended = self.is_started = False

    def start(self, caller: Caller) -> None:
        routine = caller.symbol("ptxemuLendThread", OWN)
        if not self.is_started:
            failed = caller.call_for_int("pthread_create", caller.scratch, 0, routine, 0)
            require(not failed, "the program cannot start another thread", Status.OUT_OF_MEMORY)
            self.is_started = True

    def arrive(self, caller: Caller) -> None:
        """The new thread's one call, which lasts as long as the process."""
        self._caller = caller
        self._changed.notify_all()
        self._changed.wait_for(lambda: self._has_ended)
        raise Disconnected

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Caller]:
        self._changed.wait_for(lambda: self._has_ended or (self._caller and not self._is_busy))
        if self._has_ended or not self._caller:
            raise Disconnected
        self._is_busy = True
        try:
            yield self._caller
        finally:
            self._is_busy = False
            self._changed.notify_all()

    def call(self, function: int, *arguments: int) -> int:
        """The program's other threads go on meanwhile."""
        with self.borrowed() as caller, self._client.unlocked():
            return caller.call(function, *arguments)

    def end(self) -> None:
        self._has_ended = True
        self._changed.notify_all()
