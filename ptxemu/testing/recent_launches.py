"""Remembers the last few launches, so that a failed assertion can give a command which explains its wrong element.

It starts when the assertions are imported. Remembering means copying, so it has an allowance that grows back with
time: launches that would spend more than a twentieth of it are let go, and then the hint asks for a capture.
"""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ptxemu.base import cache, shell
from ptxemu.base.errors import LaunchError
from ptxemu.base.files import as_word
from ptxemu.harness.comparison.closeness import is_number
from ptxemu.launch.capture import folders
from ptxemu.launch.capture.keeping import Capturer
from ptxemu.launch.capture.recording import LaunchRecording
from ptxemu.launch.naming import label_of
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.observers.why.elements import Element, index_at
from ptxemu.runtime.device import current_device
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.loans import lender_of
from ptxemu.runtime.pages import host_address

_PURPOSE = "to see where the first came from"
_LAUNCHES_KEPT = 8
_MOST_BYTES, _BYTES_PER_SECOND, _BYTES_FOR_ANY_LAUNCH = 32 << 20, 50 << 20, 200 << 10
_BYTES_FOR_ANY_ARRAY = 16 << 10
_FOLDERS_KEPT, _BYTES_ON_DISK = 200, 256 << 20


class _Outcome(NamedTuple):
    """An argument as its launch left it. `original` is where it lay, with its shape and strides, but is never read."""

    after: NDArray[Any]
    original: NDArray[Any]


@dataclass
class _Remembered:
    captured: folders.CapturedLaunch
    outcomes: dict[str, _Outcome]
    folder: Path | None = None


class RecentLaunches(Capturer):
    def __init__(self) -> None:
        self._launches: deque[_Remembered] = deque(maxlen=_LAUNCHES_KEPT)
        self._allowance, self._counted_at = float(_MOST_BYTES), time.monotonic()

    def wants(self, execution: Execution) -> bool:
        now, allocations = time.monotonic(), execution.memory.allocations.values()
        cost = _BYTES_FOR_ANY_LAUNCH + sum(each.size + _BYTES_FOR_ANY_ARRAY for each in allocations)
        self._allowance = min(self._allowance + (now - self._counted_at) * _BYTES_PER_SECOND, _MOST_BYTES)
        self._counted_at = now
        if is_affordable := cost <= self._allowance:
            self._allowance -= cost
        return is_affordable

    def started(self, recording: LaunchRecording) -> None:
        recording.save_all()

    def ended(self, recording: LaunchRecording, error: BaseException | None) -> None:
        if error or sum(each.size for each in recording.outset.allocations.values()) > _MOST_BYTES:
            return
        with contextlib.suppress(LaunchError):
            captured = recording.captured(only_touched=True)
            outcomes = {name: _Outcome(array.copy(), _outline_of(array)) for name, array in recording.arrays().items()}
            self._launches.append(_Remembered(captured, outcomes))

    def hint(self, actual: NDArray[Any], flat: int) -> str | None:
        """For an element of an array, if a launch seems to have computed that."""
        found = [(launch, *each) for launch in reversed([*self._launches]) for each in _matches(launch, actual, flat)]
        if found:
            launch, element, _ = max(found, key=lambda each: each[2])
            with contextlib.suppress(LaunchError, OSError):
                launch.folder = launch.folder or _written(launch.captured)
                return f"{_PURPOSE}, run: ptxemu why {as_word(launch.folder)} {shell.quoted(str(element))}"
        if lent := _as_lent(actual, flat):
            return f'{_PURPOSE}, launch with `capture="launch"` and run: ptxemu why launch {shell.quoted(str(lent))}'
        return None


def _outline_of(array: NDArray[Any]) -> NDArray[Any]:
    """It does not keep the array alive."""
    outline = {"data": (host_address(array), True), "shape": array.shape, "strides": array.strides}
    interface = {"version": 3, "typestr": f"|V{array.itemsize}", **outline}
    return np.asarray(type("Outline", (), {"__array_interface__": interface})())


def _matches(launch: _Remembered, actual: NDArray[Any], flat: int) -> Iterator[tuple[Element, tuple[bool, ...]]]:
    """Each with how surely this launch is the one: most surely if it changed that very element.

    The array may be an argument, a view of one, or else a copy, perhaps in another type.
    """
    index, memory = np.unravel_index(flat, actual.shape), launch.captured.memory
    address = host_address(actual) + int(np.dot(index, actual.strides))
    for name, (after, original) in launch.outcomes.items():
        low, high = byte_bounds(original)
        at = index_at(original, address - host_address(original)) if low <= address < high else None
        is_copy = at is None or after[at].tobytes() != actual[index].tobytes()
        if (is_copy and not _has_same_numbers(after, actual)) or not (saved := memory.arrays.get(name)):
            continue
        if at is None or is_copy:
            at = tuple(map(int, np.unravel_index(flat, after.shape)))
        slot, offset = divmod(saved.address, 1 << SLOT_BITS)
        before = np.ndarray(saved.shape, saved.dtype, memory.contents_of(slot).data, offset, saved.strides)
        changes = before[at].tobytes() != after[at].tobytes(), before.tobytes() != after.tobytes()
        yield Element(name, at), (not is_copy, *changes)


def _has_same_numbers(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if first.size != second.size or not is_number(first.dtype) or not is_number(second.dtype):
        return False
    with np.errstate(all="ignore"):
        return np.array_equal(first.astype(float).ravel(), second.astype(float).ravel(), equal_nan=True)


def _as_lent(actual: NDArray[Any], flat: int) -> Element | None:
    index = tuple(map(int, np.unravel_index(flat, actual.shape)))
    for name, host, size in current_device().loans.lent_by(lender_of(actual).owner):
        if 0 <= (offset := host_address(actual) + int(np.dot(index, actual.strides)) - host) < size:
            is_whole = size == actual.nbytes and actual.flags.c_contiguous
            return Element(label_of(name.partition(" ")[0]), index if is_whole else (offset // actual.itemsize,))
    return None


def _written(captured: folders.CapturedLaunch) -> Path:
    """In the cache, from which the oldest make way."""
    (parent := cache.folder() / "launches").mkdir(mode=0o700, parents=True, exist_ok=True)
    earlier = [each for each in parent.iterdir() if each.name.startswith("failed-")]
    room = _BYTES_ON_DISK
    for number, folder in enumerate(sorted(earlier, key=lambda each: -each.stat().st_mtime), 1):
        if (room := room - sum(file.stat().st_size for file in folder.iterdir())) < 0 or number >= _FOLDERS_KEPT:
            with contextlib.suppress(LaunchError):
                folders.check_vacant(folder)  # One that its user has changed stays.
                shutil.rmtree(folder, ignore_errors=True)
    folders.write(captured, folder := Path(tempfile.mkdtemp(prefix="failed-", dir=parent)))
    return folder
