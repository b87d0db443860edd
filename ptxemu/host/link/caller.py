"""A thread of the program that waits for a reply, and meanwhile does as it is told."""

import contextlib
import os
import threading
from collections.abc import Iterator

from ptxemu.base.errors import LaunchError
from ptxemu.host.libraries.catalogue import Library
from ptxemu.host.libraries.forwarder import BIRTH_OFFSET, IMPORTS, MARK_OFFSET
from ptxemu.host.link.channel import SCRATCH_BYTES, Channel, Disconnected, Greeting
from ptxemu.host.link.client import ClientMemory
from ptxemu.host.status import ApiError, Status, require

_RTLD_NOW = 2


class Client:
    """One process of the program. Each call holds `lock`, except while it waits or runs a kernel."""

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

    def files(self) -> Iterator[tuple[range, str]]:
        """Those that it has mapped: their addresses and their paths."""
        with open(f"/proc/{self.pid}/maps", "rb") as maps:
            for addresses, *_, path in (os.fsdecode(line).rstrip("\n").split(maxsplit=5) for line in maps):
                if path.startswith("/"):
                    yield range(*(int(each, 16) for each in addresses.split("-"))), path

    @contextlib.contextmanager
    def unlocked(self) -> Iterator[None]:
        """Let the calls of other threads in."""
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()


class Caller:
    """It is good until its call returns."""

    def __init__(self, client: Client, channel: Channel, scratch: int) -> None:
        self.client, self._channel, self.scratch = client, channel, scratch

    def call(self, function: str | int, *arguments: int | bytes) -> int:
        """Call a function by its name or address. Bytes are passed as a pointer to a copy that ends in a zero.

        If the function could call CUDA, or wait for a thread that does, call it inside `client.unlocked()`.
        """
        address = self.symbol(function) if isinstance(function, str) else function
        require(address, f"the program has no function {function}")
        words, allocated, used = [], [], 0
        for argument in arguments:
            if isinstance(argument, int):
                words.append(argument)
            elif used + len(argument) < SCRATCH_BYTES:
                self.client.memory.write(self.scratch + used, argument + b"\0")
                words.append(self.scratch + used)
                used += len(argument) + 16 - len(argument) % 16
            else:
                allocated.append(self.allocate(argument + b"\0"))
                words.append(allocated[-1])
        result = self._channel.call(address, *words)
        for each in allocated:
            self.call("free", each)
        return result

    def symbol(self, name: str, library: Library | str | None = None) -> int:
        """Its address in the program, or 0. A library that is named by its path is loaded if need be."""
        file = library.soname if isinstance(library, Library) else library
        key, symbols = f"{file} {name}" if file else name, self.client.symbols
        if key not in symbols:
            # The loader's lock may be held by a thread whose new library is registering its kernels.
            with self.client.unlocked():
                if file and file not in symbols:
                    symbols[file] = self.call("dlopen", file.encode(errors="surrogateescape"), _RTLD_NOW)
                is_missing = file and not symbols[file]
                symbols[key] = 0 if is_missing else self.call("dlsym", symbols[file] if file else 0, name.encode())
        return symbols[key]

    def allocate(self, data: bytes) -> int:
        """The address of a copy in the program's heap."""
        address = self.call("malloc", len(data))
        require(address, "the program is out of memory", Status.OUT_OF_MEMORY)
        self.client.memory.write(address, data)
        return address

    def constant(self, text: str | bytes) -> int:
        """The address of a C string that lasts as long as the program."""
        data = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
        if data not in self.client.constants:
            self.client.constants[data] = self.allocate(data + b"\0")
        return self.client.constants[data]
