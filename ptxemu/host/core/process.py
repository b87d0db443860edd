"""All that the driver keeps for one process of the program. Each process has a GPU to itself."""

from __future__ import annotations

import contextlib
import os
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ptxemu.base import limits
from ptxemu.base.errors import AssemblyError, Error, KernelFault, UnsupportedError
from ptxemu.host.core.handles import Handle, Handles
from ptxemu.host.core.listeners import Listener, Reporter
from ptxemu.host.core.memory import AddressSpace
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.properties import memory_bytes
from ptxemu.host.core.scheduler import Scheduler
from ptxemu.host.core.streams import Context, Event, Stream
from ptxemu.host.link.caller import Caller
from ptxemu.host.link.client import Client
from ptxemu.host.link.lent import LentThread
from ptxemu.host.status import ApiError, Status
from ptxemu.launch.preparation import Options
from ptxemu.model.chips import chip_named

_Part = TypeVar("_Part")


@dataclass
class ExecSettings:
    """What `ptxemu exec` was asked for."""

    reporter: Reporter
    options: Options = field(default_factory=Options)
    """Those of every launch."""
    listeners: Sequence[Callable[[Process], Listener]] = ()
    """Each makes one for a new process."""
    faults_are_sticky: bool = True


@dataclass(eq=False)
class HostThread:
    id: int
    connections: int = 0
    runs_callbacks: bool = False
    last_error: int = Status.SUCCESS
    capture_mode: int = 0
    contexts: list[Context] = field(default_factory=list)
    """The last is its current one."""
    own_streams: dict[Context, Stream] = field(default_factory=dict)
    notes: dict[object, object] = field(default_factory=dict)


class Process:
    """`heritage` is shared with the processes that it was forked from, and that are forked from it."""

    def __init__(self, client: Client, settings: ExecSettings, heritage: list[Callable[[Process], None]]) -> None:
        self.client, self.settings, self.reporter = client, settings, settings.reporter
        self.chip = chip_named(settings.options.chip)
        self.listeners: list[Listener] = []
        self.handles = Handles()
        self.memory = AddressSpace(client.memory, memory_bytes(self.chip), self.listeners)
        self.here = threading.local()
        """`here.caller` is the thread of the program that this thread of the server answers."""
        self.memory.device.stack_is_settled = True
        self.memory.device.place_managed = lambda name, size: self.memory.place_variable(self.here.caller, name, size)
        self.scheduler = Scheduler(client, self.listeners, self.as_api_error)
        self.has_started_driver = False
        """The driver wants `cuInit` first. The runtime calls that by itself."""
        self.primary_context = Context()
        self.threads: dict[int, HostThread] = {}
        self.lent_thread = LentThread(client)
        self.printed = bytearray()
        """What kernels have printed since the last synchronization."""
        self.on_reset: list[Callable[[Context], None]] = []
        self._parts: dict[Callable[[Process], Any], Any] = {}
        self.listeners += [make(self) for make in settings.listeners]
        self.is_initialized, self._heritage = False, heritage
        for change in list(heritage):
            change(self)

    def also_in_forks(self, change: Callable[[Process], None]) -> None:
        """Make a change now, and again in each process that is forked from this one."""
        change(self)
        self._heritage.append(change)

    def initialize(self) -> None:
        """Its first use of the GPU. CUDA does not survive a fork after that."""
        if self.is_initialized:
            return
        if self.client.test_and_set_mark():
            reason = "a process that was forked after its parent had used the GPU cannot use it, as with CUDA"
            self.reporter.tell_once(
                f"warning: {reason}\n = hint: fork first, or start the child with `exec` or `spawn`"
            )
            raise ApiError(Status.NOT_INITIALIZED, reason)
        self.is_initialized = True
        self.lent_thread.start(self.here.caller)

    def part(self, kind: Callable[[Process], _Part]) -> _Part:
        """Its one `kind(process)`, for what a higher layer keeps for each process."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        part: _Part = self._parts[kind]
        return part

    @property
    def name(self) -> str:
        with contextlib.suppress(OSError):
            return os.path.basename(os.readlink(f"/proc/{self.client.pid}/exe"))
        return "the program"

    @property
    def has_other_threads(self) -> bool:
        """Whether it has more than one of its own."""
        with contextlib.suppress(OSError):
            return len(os.listdir(f"/proc/{self.client.pid}/task")) > 1 + self.lent_thread.is_started
        return False

    def show_printed(self, caller: Caller) -> None:
        """Kernels' output goes through the program's own `stdout`, to keep its place in what that has buffered."""
        if printed := bytes(self.printed):
            self.printed.clear()
            file = self.client.memory.word(caller.symbol("stdout"))
            with self.client.unlocked():
                caller.call("fwrite", printed, 1, len(printed), file)

    def reset(self, context: Context, site: CallSite) -> None:
        """Destroy all that is in a context, once its work is done."""
        self.scheduler.wait(frontier := context.frontier())
        for listener in self.listeners:
            listener.synchronized(site, frontier)
        for callback in self.on_reset:
            callback(context)
        for buffer in self.memory:
            if buffer.context is context:
                self.memory.free(buffer, site)
        for handle in self.handles.every(Handle):
            if isinstance(handle, Stream | Event) and handle.context is context:
                self.handles.remove(handle)
        for thread in self.threads.values():
            thread.own_streams.pop(context, None)
        if context is self.primary_context:
            self._reset_device()
        context.clear()

    def as_api_error(self, error: Exception) -> ApiError:
        """The code for an exception. If it is not one that a GPU's driver would have, the user is told."""
        if isinstance(error, ApiError):
            return error
        if isinstance(error, KernelFault):
            self.reporter.fail(error)
            return ApiError(Status.ILLEGAL_ADDRESS, error.message)
        if isinstance(error, MemoryError):
            return ApiError(Status.OUT_OF_MEMORY, "this computer is out of memory")
        if isinstance(error, AssemblyError | UnsupportedError):
            self.reporter.refuse(error)
            status = Status.INVALID_PTX if isinstance(error, AssemblyError) else Status.NOT_SUPPORTED
            return ApiError(status, error.message)
        if not isinstance(error, Error):
            self.reporter.tell("".join(traceback.format_exception(error)).rstrip())
            error = Error("this is a bug in ptxemu, not in your program")
        self.reporter.fail(error)
        return ApiError(Status.UNKNOWN, error.message)

    def end(self) -> None:
        self.client.memory.is_gone = True
        for channel in list(self.client.channels):
            channel.hang_up()
        with self.client.lock:
            self.lent_thread.end()
            self.scheduler.stop()
            for listener in self.listeners:
                listener.ended()
            self.memory.forget()

    def _reset_device(self) -> None:
        device = self.memory.device
        for slot in list(device.heap.blocks):
            device.heap.remove(slot, "a reset of the device has freed")
        device.heap.capacity, device.stack_bytes = limits.HEAP_BYTES, limits.GPU_STACK_BYTES
