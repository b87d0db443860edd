"""Races between streams, or between one and the host, on the memory of a tensor."""

import contextlib
import functools
import threading
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from ptxemu.base.errors import KernelFault
from ptxemu.engine.observer import Observer
from ptxemu.launch.arrays import storage_bounds
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.observers.contacts import Contact, ContactLog
from ptxemu.pytorch import internals, places, streams
from ptxemu.pytorch.addresses import TAKEN
from ptxemu.pytorch.ledgers import ListedBytes, StorageTouch, StreamUse, ViewBytes, has_ledger, ledger_of
from ptxemu.pytorch.operands import name_of, tensors_in, written_by
from ptxemu.pytorch.places import holder_of, is_on_gpu
from ptxemu.pytorch.streams import HOST_CLOCK, CudaStream, current_stream
from ptxemu.runtime.device import current_device
from ptxemu.runtime.loans import owner_of
from ptxemu.runtime.pages import host_bytes

_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_COPIES = {"_to_copy", "copy_", "to"}
_LOCK = threading.RLock()

_Touches = list[tuple[Any, StorageTouch]]
"""Each with its storage."""


def _note_work(work: str, touches: _Touches, stream: CudaStream | None) -> None:
    """Faults if it races with earlier work. With no stream it is the host's, which has ended when it returns."""
    with _LOCK:
        turn, clock = (stream.begin_work(), stream.clock) if stream else (0, HOST_CLOCK)
        for storage, touch in touches:
            ledger = ledger_of(storage)
            for use in ledger.unfinished(clock):
                if use.touch.conflicts_with(touch):
                    raise _race(work, touch, stream, use)
            if not stream:
                continue
            if touch.writes and (use_before := next((x for x in ledger.taken_over if not x.has_ended(clock)), None)):
                raise _race_for_freed_memory(work, stream, use_before)
            if streams.is_in_backward_pass():
                ledger.awaited.add(stream.stream_id)
            ledger.add(StreamUse(stream.stream_id, turn, work, touch))


def _race(work: str, touch: StorageTouch, stream: CudaStream | None, earlier: StreamUse) -> KernelFault:
    place = _stream_name(stream.stream_id) if stream else "the host"
    message = f"`{work}` on {place} {'writes' if touch.writes else 'reads'} a tensor that {_unfinished(earlier)}"
    hint = "order them with `stream.wait_stream(other)` or an event" if stream else "first `synchronize()` the stream"
    return KernelFault("race", message, hint=hint)


def _race_for_freed_memory(work: str, stream: CudaStream, earlier: StreamUse) -> KernelFault:
    message = (
        f"`{work}` on {_stream_name(stream.stream_id)} writes a new tensor, "
        f"which may have got the memory of a freed one that {_unfinished(earlier)}"
    )
    hint = "first `wait_stream`; or if a tensor is used on another stream than it was made on, call its `record_stream`"
    return KernelFault("race", message, hint=hint)


def _unfinished(use: StreamUse) -> str:
    return f"`{use.work}` on {_stream_name(use.stream)} may still be {'writing' if use.touch.writes else 'reading'}"


def _stream_name(number: int) -> str:
    return f"stream {number}" if number else "the default stream"


def note_read_by_host(work: str, tensor: Any) -> None:
    """For the methods that read memory without an operator."""
    if has_ledger(holder_of(tensor)):
        with internals.without_function_modes():
            _note_work(work, _touches([tensor], writes=False), None)


@contextlib.contextmanager
def noting_launch(name: str, tensors: list[Any], *, makes_pointers: bool) -> Iterator[list[Observer]]:
    """Gives the observers that the launch needs.

    To watch it costs time. So until there is a second stream, it is taken to write all of each tensor that it has
    changed, and to read the others. That will not do if it may reach tensors by their addresses.
    """
    if streams.has_side_streams() or (makes_pointers and TAKEN):
        yield [log := ContactLog(is_dependent=False)]
        touches = list(_touches_in(log))
    else:
        with internals.without_function_modes():
            given = [(*each, _checksum(*each)) for each in _touches(tensors, writes=False)]
        yield []
        touches = [(storage, x._replace(writes=_checksum(storage, x) != before)) for storage, x, before in given]
    _note_work(name, touches, current_stream())


def _checksum(storage: Any, touch: StorageTouch) -> int:
    span = touch.bytes.span()
    return zlib.crc32(host_bytes(storage_bounds(storage)[0] + span.start, len(span)).data) if span else 0


def _touches_in(log: ContactLog) -> Iterator[tuple[Any, StorageTouch]]:
    for (slot, contact), runs in log.touched.items():
        allocation = current_device().slots.find(slot)
        if allocation and isinstance(storage := owner_of(allocation), torch.UntypedStorage):
            shift = allocation.host - storage_bounds(storage)[0] - (slot << SLOT_BITS)
            listed = ListedBytes((runs.starts + shift).tobytes(), (runs.stops + shift).tobytes())
            yield storage, StorageTouch(listed, Contact.WRITES in contact, is_atomic=Contact.STRONG in contact)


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
        _note_work(name, touches, current_stream() if any(sides) else None)
    if (waits and any(sides)) or is_async is False:
        current_stream().synchronize()


def _is_async_copy(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """A copy into memory that is not pinned waits, whatever it is told."""
    is_asked = kwargs.get("non_blocking") or any(each is True for each in args)
    return bool(is_asked) and (name != "copy_" or is_on_gpu(args[0]) or places.is_pinned(args[0]))


def _touches(tensors: Any, *, writes: bool) -> _Touches:
    reached = (each for each in tensors if is_on_gpu(each) or places.is_pinned(each))
    plain = (each for each in reached if each.layout is torch.strided and not each.is_nested)
    return [(holder_of(each), StorageTouch(ViewBytes.of(each), writes)) for each in plain]


@functools.cache
def _habits_of(operator: Any) -> tuple[bool, bool, bool]:
    """Whether it touches the memory of its inputs, and of its outputs, and whether the host waits for it."""
    name = name_of(operator)
    is_about_shapes = (operator.is_view and name not in _COPIES) or torch.Tag.inplace_view in operator.tags
    touches_outputs = not is_about_shapes and "empty" not in name and not name.startswith(("is_", "_has_", "sym_"))
    touches_inputs = touches_outputs and not name.startswith("new_") and not name.endswith("_like")
    return touches_inputs, touches_outputs, bool(_WAITING_TAGS.intersection(operator.tags)) or "linalg" in name
