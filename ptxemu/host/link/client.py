"""One process of the program, as the server reaches it."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ptxemu.base.errors import LaunchError
from ptxemu.host.libraries.forwarder import BIRTH_OFFSET, IMPORTS, MARK_OFFSET
from ptxemu.host.link.channel import Channel, Disconnected, Greeting
from ptxemu.host.link.memory import ClientMemory
from ptxemu.host.status import ApiError


class MemoryRegion(NamedTuple):
    """A line of `/proc/PID/maps`. Without a file, `path` is empty or such as `[heap]`."""

    addresses: range
    permissions: str
    offset: int
    inode: int
    path: str


class Client:
    """Each call holds `lock`, except while it waits or runs a kernel."""

    def __init__(self, pid: int, greeting: Greeting) -> None:
        self.pid, self.memory, self._greeting = pid, ClientMemory(pid), greeting
        self.lock = threading.Lock()
        self.symbols = dict(zip(IMPORTS, self.memory.words(greeting.imports, len(IMPORTS)), strict=True))
        self.channels: set[Channel] = set()
        self.constants: dict[bytes, int] = {}

    def is_alive(self) -> bool:
        """Whether its pid is still that of the same program."""
        try:
            return self.memory.word(self._greeting.imports + BIRTH_OFFSET) == self._greeting.birth
        except (ApiError, Disconnected):
            return False
        except LaunchError:  # It has shut debuggers out since, and its next call will say so.
            return True

    def test_and_set_mark(self) -> bool:
        """The mark is a word of its memory, so a forked child inherits it."""
        address = self._greeting.imports + MARK_OFFSET
        was_set = bool(self.memory.word(address))
        self.memory.write(address, b"\1")
        return was_set

    def regions(self) -> Iterator[MemoryRegion]:
        """In the order of their addresses."""
        for line in Path(f"/proc/{self.pid}/maps").read_bytes().splitlines():
            span, permissions, offset, _, inode, *path = os.fsdecode(line).split(maxsplit=5)
            addresses = range(*(int(end, 16) for end in span.split("-")))
            yield MemoryRegion(addresses, permissions, int(offset, 16), int(inode), "".join(path))

    def files(self) -> Iterator[MemoryRegion]:
        return (each for each in self.regions() if each.path.startswith("/"))

    @contextlib.contextmanager
    def unlocked(self) -> Iterator[None]:
        """Let the calls of other threads in."""
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()
