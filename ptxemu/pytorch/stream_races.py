"""Races between streams, or between one and the host, on the memory of a tensor."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from ptxemu.base.byte_runs import ByteMap, ByteRuns
from ptxemu.base.errors import KernelFault
from ptxemu.engine.observer import Observer
from ptxemu.launch.arrays import storage_bounds
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.observers.contacts import Contact, ContactLog
from ptxemu.pytorch import internals, places
from ptxemu.pytorch.operands import name_of, tensors_in, written_by
from ptxemu.pytorch.places import holder_of, is_on_gpu
from ptxemu.pytorch.streams import HOST_CLOCK, CudaStream, current_stream, has_side_streams
from ptxemu.runtime.device import current_device
from ptxemu.runtime.loans import owner_of

_USES_KEPT = 16
_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_COPIES = {"_to_copy", "copy_", "to"}


class ViewBytes(NamedTuple):
    """The bytes of a storage that a view covers."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element: int

    @classmethod
    def of(cls, tensor: Any) -> "ViewBytes":
        return cls(tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.element_size())

    def runs(self) -> ByteRuns:
        starts, length = np.array([self.offset] if math.prod(self.shape) else [], np.int64), 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if stride == length:
                length *= size
            elif stride:
                starts = np.add.outer(np.arange(size) * stride, starts).ravel()
        return ByteRuns.of(starts * self.element, (starts + length) * self.element)


class StorageAccess(NamedTuple):
    storage: Any
    bytes: ViewBytes | ByteRuns
    writes: bool


class _Use(NamedTuple):
    stream: int
    turn: int
    work: str
    bytes: ViewBytes | ByteRuns
    writes: bool


def is_used(storage: Any) -> bool:
    return hasattr(storage, "uses")


def note_work(work: str, touches: list[StorageAccess], stream: CudaStream | None) -> None:
    """Faults if it races with earlier work. With no stream it is the host's, which has ended when it returns."""
    turn, clock = (stream.begin_work(), stream.clock) if stream else (0, HOST_CLOCK)
    for touch in touches:
        uses: list[_Use] = getattr(touch.storage, "uses", [])
        for use in uses:
            if use.turn > clock.get(use.stream, 0) and (use.writes or touch.writes) and _overlap(use, touch):
                raise _race(work, touch, stream, use)
        if stream:
            new = _Use(stream.stream_id, turn, work, touch.bytes, touch.writes)
            touch.storage.uses = [*(use for use in uses[-_USES_KEPT:] if not _replaces(new, use)), new]


def _replaces(new: _Use, old: _Use) -> bool:
    is_alike = isinstance(old.bytes, ViewBytes) and isinstance(new.bytes, ViewBytes) and old.bytes == new.bytes
    return is_alike and new.stream == old.stream and new.writes >= old.writes


def _overlap(use: _Use, touch: StorageAccess) -> bool:
    one, other = (each.runs() if isinstance(each, ViewBytes) else each for each in (use.bytes, touch.bytes))
    if not (len(one.starts) and len(other.starts)):
        return False
    (painted := ByteMap()).paint(one)
    return painted.first_above(0, other) is not None


def _race(work: str, touch: StorageAccess, stream: CudaStream | None, earlier: _Use) -> KernelFault:
    place = _stream_name(stream.stream_id) if stream else "the host"
    message = (
        f"`{work}` on {place} {'writes' if touch.writes else 'reads'} a tensor that `{earlier.work}` "
        f"on {_stream_name(earlier.stream)} may still be {'writing' if earlier.writes else 'reading'}"
    )
    hint = "order them with `stream.wait_stream(other)` or an event" if stream else "first `synchronize()` the stream"
    return KernelFault("race", message, hint=hint)


def _stream_name(number: int) -> str:
    return f"stream {number}" if number else "the default stream"


@contextlib.contextmanager
def noting_launch(name: str, tensors: list[Any]) -> Iterator[list[Observer]]:
    """Gives the observers that the launch needs.

    To watch it costs time, so until there is a second stream it is taken to fill the tensors that nothing has used.
    """
    log = ContactLog(is_dependent=False) if has_side_streams() else None
    yield [log] if log else []
    with internals.without_function_modes():
        given = _touches(tensors, writes=False)
    guessed = [each._replace(writes=hasattr(each.storage, "followed") and not is_used(each.storage)) for each in given]
    note_work(name, list(_touches_in(log)) if log else guessed, current_stream())


def _touches_in(log: ContactLog) -> Iterator[StorageAccess]:
    for (slot, contact), runs in log.touched.items():
        allocation = current_device().slots.find(slot)
        if (
            allocation
            and not contact & Contact.STRONG
            and isinstance(storage := owner_of(allocation), torch.UntypedStorage)
        ):
            shift = allocation.host - storage_bounds(storage)[0] - (slot << SLOT_BITS)
            moved = runs._replace(starts=runs.starts + shift, stops=runs.stops + shift)
            yield StorageAccess(storage, moved, bool(contact & Contact.WRITES))


def note_operator(operator: Any, args: Any, kwargs: dict[str, Any], outputs: list[Any]) -> None:
    """After it has run, and its outputs have their places."""
    name, (touches_inputs, touches_outputs, waits) = name_of(operator), _habits_of(operator)
    inputs = tensors_in(args, kwargs) if touches_inputs else []
    outputs = [*outputs, *written_by(operator, args, kwargs)] if touches_outputs else []
    sides = [is_on_gpu(each) for each in (*inputs, *outputs)]
    is_async = _is_async_copy(name, args, kwargs) if len(set(sides)) > 1 and name in _COPIES else None
    if is_async and name != "copy_" and not sides[-1]:
        places.pin(outputs[0])
    if touches := [*_touches(inputs, writes=False), *_touches(outputs, writes=True)]:
        note_work(name, touches, current_stream() if any(sides) else None)
    if (waits and any(sides)) or is_async is False:
        current_stream().synchronize()


def _is_async_copy(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """A copy into memory that is not pinned waits, whatever it is told."""
    is_asked = kwargs.get("non_blocking") or any(each is True for each in args)
    return bool(is_asked) and (name != "copy_" or is_on_gpu(args[0]) or places.is_pinned(args[0]))


def _touches(tensors: Any, *, writes: bool) -> list[StorageAccess]:
    reached = (each for each in tensors if is_on_gpu(each) or places.is_pinned(each))
    plain = (each for each in reached if each.layout is torch.strided and not each.is_nested)
    return [StorageAccess(holder_of(each), ViewBytes.of(each), writes) for each in plain]


@functools.cache
def _habits_of(operator: Any) -> tuple[bool, bool, bool]:
    """Whether it touches the memory of its inputs, and of its outputs, and whether the host waits for it."""
    name = name_of(operator)
    is_about_shapes = (operator.is_view and name not in _COPIES) or torch.Tag.inplace_view in operator.tags
    touches_outputs = not is_about_shapes and "empty" not in name and not name.startswith(("is_", "_has_", "sym_"))
    touches_inputs = touches_outputs and not name.startswith("new_") and not name.endswith("_like")
    return touches_inputs, touches_outputs, bool(_WAITING_TAGS.intersection(operator.tags)) or "linalg" in name
