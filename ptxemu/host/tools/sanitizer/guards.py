"""Shuts pages that both the program and its GPU reach, so that ptxemu hears when the host touches them.

The program then gets a SIGSEGV, whose handler is a call like any other. If the access is innocent, its page is opened
for that one instruction: the processor's trap flag brings a SIGTRAP after it, and that shuts the page again.
"""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
import signal
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptxemu.host.core.buffers import ApiBuffer
from ptxemu.host.core.process import Process
from ptxemu.host.libraries.catalogue import OWN
from ptxemu.host.link.caller import Caller
from ptxemu.jit import round_up
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.runtime.pages import Bytes

PAGE = mmap.PAGESIZE
OPEN, NO_WRITING, SHUT = range(3)

_PROTECTIONS = mmap.PROT_READ | mmap.PROT_WRITE, mmap.PROT_READ, 0
_ACTION = struct.Struct("<Q128xi4xQ")
_SA_SIGINFO, _SA_RESTART = 4, 0x1000_0000
_REGISTERS_AT, _GENERAL_REGISTERS, _RIP, _FLAGS, _ERROR = 40, 16, 16, 17, 19
_TRAP_FLAG, _ERROR_OF_A_WRITE = 0x100, 2
_MOST_CHANGES = 256
# A step takes a thousand times as long as its instruction. So each change to the guards earns a few, and no more.
_STEPS_AT_FIRST, _STEPS_EARNED = 8192, 32


class HostAccess(NamedTuple):
    """The instruction at `pc` was stopped. `address` is 0 if that is not one that the host could have."""

    address: int
    writes: bool
    pc: int
    registers: tuple[int, ...]


class Guardable(NamedTuple):
    """The part of a slot that has pages to itself: where that starts for kernels and for the host, and its size."""

    device_address: int
    host_address: int
    size: int


class PageGuards:
    """`on_access` says whether an access is innocent. `on_crash` hears of a SIGSEGV that is none of our doing."""

    on_access: Callable[[Caller, HostAccess], bool]
    on_crash: Callable[[Caller, HostAccess], None]

    def __init__(self, process: Process) -> None:
        self._memory, self._client = process.memory, process.client
        self._levels: dict[int, Bytes] = {}
        self._registered: dict[int, Guardable] = {}
        self._steps_left = _STEPS_AT_FIRST
        self._stepping: dict[int, list[int]] = {}
        self._programs_actions: dict[int, bytes] = {}
        self._handler = self._sigaction = 0

    @property
    def are_up(self) -> bool:
        return bool(self._levels)

    def prepare(self, caller: Caller) -> None:
        if not self._handler:
            for name in "__errno_location", "raise":  # Looking one up lets other threads in, so it is done now.
                caller.symbol(name)
            self._sigaction, self._handler = caller.symbol("sigaction"), caller.symbol("ptxemuHandleSignal", OWN)
            self._client.memory.behind_guard = self._move_behind_guard

    def part_of(self, slot: int) -> Guardable | None:
        if (pages := self._memory.shared.pages_in(slot)) is not None:
            return Guardable(slot << SLOT_BITS, slot << SLOT_BITS, pages.size)
        return self._registered.get(slot)

    def add_registered(self, buffer: ApiBuffer) -> None:
        """Its whole pages, if they are ordinary ones, and if we can still reach them when they are shut."""
        start, stop = round_up(buffer.address, PAGE), (buffer.address + buffer.size) // PAGE * PAGE
        if start >= stop or not buffer.site:
            return
        with contextlib.suppress(OSError):
            ordinary = (each.addresses for each in self._client.regions() if each.permissions == "rw-p")
            if any(start in addresses and stop - 1 in addresses for addresses in ordinary):
                _protect(buffer.site.caller, start, 1, SHUT)
                can_reach = self._force(start, np.empty(1, np.uint8), writes=False)
                _protect(buffer.site.caller, start, 1, OPEN)
                if can_reach:
                    part = Guardable(buffer.device_address + start - buffer.address, start, stop - start)
                    self._registered[buffer.device_address >> SLOT_BITS] = part

    def remove_registered(self, buffer: ApiBuffer, caller: Caller) -> None:
        if (slot := buffer.device_address >> SLOT_BITS) in self._levels:
            self.set(caller, slot, np.zeros_like(self._levels[slot]))
        self._registered.pop(slot, None)

    def install(self, caller: Caller, number: int = signal.SIGSEGV) -> None:
        """Again and again, since the program may have set a handler of its own meanwhile."""
        old = caller.scratch + 256
        caller.call(self._sigaction, number, _ACTION.pack(self._handler, _SA_SIGINFO | _SA_RESTART, 0), old)
        if _ACTION.unpack(action := self._client.memory.read(old, _ACTION.size))[0] != self._handler:
            self._programs_actions[number] = action

    def set(self, caller: Caller, slot: int, levels: Bytes | None) -> None:
        """`levels` has one for each page of the slot's guardable part. It is None if the slot's memory is gone."""
        before = self._levels.pop(slot, None)
        if levels is None or not (part := self.part_of(slot)):
            return
        before = np.zeros_like(levels) if before is None else before
        if np.count_nonzero(np.diff(levels)) > _MOST_CHANGES:  # Each costs the program a mapping.
            levels[np.flatnonzero(np.diff(levels))[_MOST_CHANGES] :] = OPEN
        if (levels > before).any():
            self.install(caller)
            self._steps_left = min(self._steps_left + _STEPS_EARNED, _STEPS_AT_FIRST)
        changes = np.where(levels != before, levels + 1, 0)
        edges = np.flatnonzero(np.diff(changes, prepend=0, append=0)).tolist()
        for first, stop in itertools.pairwise(edges):
            if changes[first]:
                _protect(caller, part.host_address + first * PAGE, stop - first, levels[first])
        if levels.any():
            self._levels[slot] = levels

    def handle(self, caller: Caller, thread: int, number: int, information: int, context: int) -> None:
        """The last three are the arguments of a signal's handler."""
        code, address = struct.unpack("<8xi4xQ", self._client.memory.read(information, 24))
        if number == signal.SIGTRAP and thread in self._stepping:
            for page in self._stepping.pop(thread):
                _protect(caller, page, 1, self._level_of(page).sum())
            self._set_trap_flag(context, is_set=False)
        elif number == signal.SIGTRAP or code <= 0:  # Some process sent it.
            self._pass_on(caller, number, again=True)
        else:
            registers = self._client.memory.words(context + _REGISTERS_AT, _ERROR + 1)
            writes = bool(registers[_ERROR] & _ERROR_OF_A_WRITE)
            access = HostAccess(address, writes, registers[_RIP], registers[:_GENERAL_REGISTERS])
            if self._part_holding(address) and address != access.pc:
                self._let_through(caller, thread, access, context)
            else:
                self.on_crash(caller, access)
                self._pass_on(caller, number, again=False)

    def _let_through(self, caller: Caller, thread: int, access: HostAccess, context: int) -> None:
        """The page opens for this one instruction if that is innocent, and otherwise for good."""
        page, is_innocent = access.address - access.address % PAGE, self.on_access(caller, access)
        _protect(caller, page, 1, OPEN)
        level = self._level_of(page)
        if level.any() and is_innocent and self._steps_left:
            self._steps_left -= 1
            self.install(caller, signal.SIGTRAP)
            self._stepping.setdefault(thread, []).append(page)
            self._set_trap_flag(context, is_set=True)
        else:
            level[:] = OPEN

    def _set_trap_flag(self, context: int, *, is_set: bool) -> None:
        address = context + _REGISTERS_AT + 8 * _FLAGS
        others = self._client.memory.word(address) & ~_TRAP_FLAG
        self._client.memory.write(address, struct.pack("<Q", others | _TRAP_FLAG if is_set else others))

    def _pass_on(self, caller: Caller, number: int, *, again: bool) -> None:
        """To the program's own handler, if any. An instruction that crashed will do so again by itself."""
        for slot, levels in list(self._levels.items()):
            self.set(caller, slot, np.zeros_like(levels))
        # A forked child has our handler from its parent, and no record of what was there before.
        caller.call(self._sigaction, number, self._programs_actions.get(number, bytes(_ACTION.size)), 0)
        if again:
            caller.call("raise", number)

    def _part_holding(self, address: int) -> Guardable | None:
        parts = filter(None, [self.part_of(address >> SLOT_BITS), *self._registered.values()])
        return next((each for each in parts if 0 <= address - each.host_address < round_up(each.size, PAGE)), None)

    def _level_of(self, address: int) -> Bytes:
        """A view of that one level, or of none if nothing is guarded there."""
        part = self._part_holding(address)
        if not part or (levels := self._levels.get(part.device_address >> SLOT_BITS)) is None:
            return np.zeros(0, np.uint8)
        return levels[(address - part.host_address) // PAGE :][:1]

    def _move_behind_guard(self, address: int, data: Bytes, writes: bool) -> bool:
        pages, offset = self._memory.shared.pages_in(address >> SLOT_BITS), address % (1 << SLOT_BITS)
        if pages is None:
            buffer = self._memory.find(address)
            is_inside = buffer and address + data.size <= buffer.address + buffer.size
            return bool(is_inside and self._registered) and self._force(address, data, writes=writes)
        if (shared := pages[offset : offset + data.size]).size == data.size:
            np.copyto(*((shared, data) if writes else (data, shared)))
        return shared.size == data.size

    def _force(self, address: int, data: Bytes, *, writes: bool) -> bool:
        """As a debugger does, whatever the pages allow."""
        with contextlib.suppress(OSError), open(f"/proc/{self._client.pid}/mem", "r+b", buffering=0) as file:
            move = os.pwritev if writes else os.preadv
            while data.size and (moved := move(file.fileno(), [data.data], address)):
                address, data = address + moved, data[moved:]
        return not data.size


def _protect(caller: Caller, address: int, pages: int, level: int) -> None:
    caller.call("mprotect", address, pages * PAGE, _PROTECTIONS[level])
