"""Where in the program a call of the API was made. Each call's stack is kept, and worded only for a report."""

from __future__ import annotations

import bisect
import contextlib
import os
import re
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ptxemu.base.demangling import signature_of
from ptxemu.base.places import SourceLine
from ptxemu.host.core.origin import CallSite
from ptxemu.host.link.caller import Caller
from ptxemu.host.link.client import Client, MemoryRegion

_DEPTH = 24
# What lies between a program's own line and the API: our stand-ins, interpreters, nvcc's stubs, and libraries' headers.
_GO_BETWEEN_FILES = re.compile(r"lib(ptxemu|cuda|cublas|nvrtc|nvJitLink|ffi|c\.|stdc\+\+)|(lib)?python|.*\.cpython-")
_GO_BETWEEN_SYMBOLS = re.compile(
    r"(_Z[ZLNK]*\d+)?(cuda[A-Z\d]|__cuda|(thrust|cub|__gnu_cxx)\d|\w*__device_stub_)|_Z[ZNK]*St|_start$"
)
_GO_BETWEEN_SOURCES = re.compile(r"\.stub\.c$|/(cuda_runtime\.h|crt/|cccl/|thrust/|cub/|include/c\+\+/)")


class ProgramPlace(NamedTuple):
    symbol: str | None = None
    line: SourceLine | None = None

    def __str__(self) -> str:
        """To follow the name of a call."""
        if self.line:
            return f" at {os.path.basename(self.line.file)}:{self.line.line}"
        if not self.symbol:
            return ""
        return " in a lambda" if self.symbol.startswith("_ZZ") else f" in `{signature_of(self.symbol).path}`"


class CallStacks:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._stacks: WeakKeyDictionary[Caller, tuple[int, ...]] = WeakKeyDictionary()
        self._seen: dict[tuple[int, ...], tuple[int, ...]] = {}
        self._code: list[MemoryRegion] = []
        self._backtrace: int | None = None

    def prepare(self, caller: Caller) -> None:
        """The first backtrace loads a library, for which other threads may have to get on."""
        if self._backtrace is None:
            if backtrace := caller.symbol("backtrace"):
                with self._client.unlocked():
                    caller.call(backtrace, caller.scratch, 1)
            self._backtrace = backtrace

    def record(self, site: CallSite) -> None:
        """The call must still be in progress."""
        caller, stack = site.caller, tuple[int, ...]([site.return_address])
        if caller in self._stacks:
            return
        if self._backtrace:
            count = caller.call_for_int(self._backtrace, caller.scratch, _DEPTH)
            stack += self._client.memory.words(caller.scratch, count)[2:]
        if stack not in self._seen and not all(map(self._region_of, stack)):
            self._read_regions()
        self._stacks[caller] = self._seen.setdefault(stack, stack)

    def of(self, site: CallSite) -> tuple[int, ...]:
        return self._stacks.get(site.caller, ())

    def place_of(self, site: CallSite, kernel: str | None = None) -> ProgramPlace:
        """The innermost that is the program's own. nvcc gives a kernel's stub the kernel's own symbol."""
        for address in self.of(site):
            # Debug information may be damaged in any way, and the report must still come.
            with contextlib.suppress(Exception):
                if place := self._own_place(address - 1, kernel):
                    return place
        return ProgramPlace()

    def _own_place(self, address: int, kernel: str | None) -> ProgramPlace | None:
        from ptxemu.host.tools.debug_info import binary_at

        region = self._region_of(address)
        if not region or _GO_BETWEEN_FILES.match(os.path.basename(region.path)):
            return None
        binary, offset = binary_at(region.path, region.inode), address - region.addresses.start + region.offset
        # A static function's debug information has only its plain name.
        stubs = (kernel, signature_of(kernel).path.rpartition("::")[2]) if kernel else ()
        for symbol, line in binary.places_at(offset) if binary else ():
            is_go_between = not symbol or symbol in stubs or _GO_BETWEEN_SYMBOLS.match(symbol)
            if not is_go_between and not (line and _GO_BETWEEN_SOURCES.search(line.file)):
                return ProgramPlace(symbol, line)
        return None

    def _region_of(self, address: int) -> MemoryRegion | None:
        index = bisect.bisect_right(self._code, address, key=lambda each: each.addresses.start)
        return self._code[index - 1] if index and address in self._code[index - 1].addresses else None

    def _read_regions(self) -> None:
        """Now, since the process may be gone by the time of a report."""
        with contextlib.suppress(OSError):
            self._code = [each for each in self._client.regions() if "x" in each.permissions]
