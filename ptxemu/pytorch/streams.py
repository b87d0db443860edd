"""Streams and events. Work is done at once, and they only keep what a GPU would promise of its order."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any, Self
from weakref import WeakSet

from ptxemu.base.errors import UnsupportedError
from ptxemu.pytorch.places import GPU

Clock = dict[int, int]
"""For each stream's number, how many of its pieces of work are known to have ended."""

HOST_CLOCK: Clock = {}
_BEGUN: Clock = {}

_numbers = itertools.count()
_streams: WeakSet[CudaStream] = WeakSet()


def _learn(clock: Clock, other: Clock) -> None:
    clock.update({stream: count for stream, count in other.copy().items() if count > clock.get(stream, 0)})


class CudaStream:
    device, device_index = GPU, GPU.index

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.cuda_stream = self.stream_id = next(_numbers)
        self.priority = priority
        self.clock: Clock = {}
        self._outer: list[CudaStream] = []
        _streams.add(self)

    def begin_work(self) -> int:
        """Its number among this stream's. It follows all that the host has waited for."""
        _learn(self.clock, HOST_CLOCK)
        self.clock[self.stream_id] = _BEGUN[self.stream_id] = count = self.clock.get(self.stream_id, 0) + 1
        return count

    def wait_stream(self, stream: CudaStream) -> None:
        _learn(self.clock, stream.clock)

    def wait_event(self, event: CudaEvent) -> None:
        _learn(self.clock, event.clock)

    def record_event(self, event: CudaEvent | None = None) -> CudaEvent:
        (event := event or CudaEvent()).record(self)
        return event

    def synchronize(self) -> None:
        _learn(HOST_CLOCK, self.clock)

    def query(self) -> bool:
        self.synchronize()
        return True

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> Self:
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        set_stream(self._outer.pop())

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={GPU} cuda_stream={self.cuda_stream:#x}>"


class CudaEvent:
    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> None:
        if interprocess:
            raise UnsupportedError("a `torch.cuda.Event` between processes")
        self.clock: Clock = {}
        self.device: Any = None
        self._is_timed, self._seconds = enable_timing, 0.0

    def record(self, stream: CudaStream | None = None) -> None:
        stream = stream or current_stream()
        stream.begin_work()
        self.clock, self.device, self._seconds = stream.clock.copy(), GPU, time.perf_counter()

    def wait(self, stream: CudaStream | None = None) -> None:
        (stream or current_stream()).wait_event(self)

    def synchronize(self) -> None:
        _learn(HOST_CLOCK, self.clock)

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end_event: CudaEvent) -> float:
        """The host's milliseconds, which say nothing about a GPU's."""
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self.clock and end_event.clock):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if any(count > HOST_CLOCK.get(stream, 0) for each in (self, end_event) for stream, count in each.clock.items()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return 1000 * (end_event._seconds - self._seconds)


DEFAULT_STREAM = CudaStream()


class _Current(threading.local):
    stream = DEFAULT_STREAM
    is_in_backward_pass = False


_CURRENT = _Current()


def current_stream(device: Any = None) -> CudaStream:
    return _CURRENT.stream


def default_stream(device: Any = None) -> CudaStream:
    return DEFAULT_STREAM


def set_stream(stream: CudaStream | None) -> None:
    _CURRENT.stream = stream or _CURRENT.stream


def has_side_streams() -> bool:
    return len(_streams) > 1


def synchronize(device: Any = None) -> None:
    _learn(HOST_CLOCK, _BEGUN)


@contextlib.contextmanager
def backward_pass() -> Iterator[None]:
    """It follows all earlier work, as autograd orders it after the streams of its forward pass."""
    _learn(current_stream().clock, _BEGUN)
    outer, _CURRENT.is_in_backward_pass = _CURRENT.is_in_backward_pass, True
    try:
        yield
    finally:
        _CURRENT.is_in_backward_pass = outer


def is_in_backward_pass() -> bool:
    return _CURRENT.is_in_backward_pass
