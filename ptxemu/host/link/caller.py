"""A thread of the program that waits for a reply, and meanwhile does as it is told."""

import ctypes
import os

from ptxemu.host.libraries.catalogue import Library
from ptxemu.host.link.channel import SCRATCH_BYTES, Channel
from ptxemu.host.link.client import Client
from ptxemu.host.status import Status, require
from ptxemu.jit import round_up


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
                used += round_up(len(argument) + 1, 16)
            else:
                allocated.append(self.allocate(argument + b"\0"))
                words.append(allocated[-1])
        result = self._channel.call(address, *words)
        for each in allocated:
            self.call("free", each)
        return result

    def call_for_int(self, function: str | int, *arguments: int | bytes) -> int:
        """For one that returns a C `int`, and so leaves anything in the rest of the register."""
        return ctypes.c_int(self.call(function, *arguments)).value

    def symbol(self, name: str, library: Library | str | None = None) -> int:
        """Its address in the program, or 0. A library that is named by its path is loaded if need be."""
        file = library.soname if isinstance(library, Library) else library
        key, symbols = f"{file} {name}" if file else name, self.client.symbols
        if key not in symbols:
            # The loader's lock may be held by a thread whose new library is registering its kernels.
            with self.client.unlocked():
                if file and file not in symbols:
                    symbols[file] = self.call("dlopen", file.encode(errors="surrogateescape"), os.RTLD_NOW)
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
