"""What `capture=` means: a folder for this launch, or a `FaultKeeper` for those of many that fault."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.files import as_word
from ptxemu.base.options import check_type
from ptxemu.engine.runner import Runner
from ptxemu.launch.capture import folders
from ptxemu.launch.capture.recording import LaunchRecording
from ptxemu.launch.compilation import Executable
from ptxemu.launch.given import Given
from ptxemu.runtime.execution import Execution


class Capturer:
    """It hears of a launch, and may take a capture of it."""

    def wants(self, execution: Execution) -> bool:
        """One that stands for all launches is asked about each."""
        return True

    def started(self, recording: LaunchRecording) -> None:
        """No thread has run yet."""

    def ended(self, recording: LaunchRecording, error: BaseException | None) -> None:
        """`error` is about to be raised, if there is one."""


def attach_capturers(
    runner: Runner, executable: Executable, given: Given, keywords: Mapping[str, Any], others: Sequence[Capturer]
) -> None:
    """The one that the keyword `capture` asks for, and the others."""
    capturers, wanted = [*others], keywords["capture"]
    check_type("capture", wanted, str | os.PathLike | Capturer | None, "the path of a folder")
    if wanted is not None and not given.is_captured:
        capturers.insert(0, wanted if isinstance(wanted, Capturer) else OneFolder(wanted))
    recording = LaunchRecording(executable, given, {**keywords, "capture": None}, runner.execution)
    runner.on_start.append(recording.start)
    for each in capturers:
        runner.on_start.append(functools.partial(each.started, recording))
        runner.on_end.append(functools.partial(each.ended, recording))


class OneFolder(Capturer):
    """It is written as the launch starts, so that one which never ends leaves it too."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = folder_named(folder)
        folders.check_vacant(self.folder)

    def started(self, recording: LaunchRecording) -> None:
        folders.write(captured := recording.captured(), self.folder)
        self._written = {*captured.memory.allocations, *captured.memory.images, *recording.outset.allocations}
        self._written.update(captured.addresses.variables)
        recording.given.is_captured = True

    def ended(self, recording: LaunchRecording, error: BaseException | None) -> None:
        """The launch may have found memory by a pointer that did not look like one."""
        if recording.outset.allocations.keys() - self._written:
            folders.write(recording.captured(), self.folder)


class FaultKeeper(Capturer):
    """Writes each launch that faults to a new folder within its own, and adds to the fault how to open that.

    A fault that a kernel has met before is not kept again.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder, self._start = folder_named(folder), os.getcwd()
        folders.check_usable(self._folder)
        self._lock = threading.Lock()
        self._notes: dict[tuple[object, ...], str] = {}

    def ended(self, recording: LaunchRecording, error: BaseException | None) -> None:
        if not isinstance(error, KernelFault):
            return
        key = recording.executable.compilation.source, recording.executable.name, error.kind, error.file, error.line
        with self._lock:
            if key not in self._notes:
                try:
                    self._notes[key] = how_to_open(self.keep(recording.captured(error)))
                except LaunchError as refusal:
                    error.notes.append(f"this launch is not kept: {refusal.message}")
                    return
            error.notes.append(self._notes[key])

    def keep(self, captured: folders.CapturedLaunch) -> Path:
        """The process may have changed its current folder since it named this one."""
        folder = self._folder if os.getcwd() == self._start else self._start / self._folder
        folders.write(captured, place := folders.new_within(folder, captured.name))
        return place


def folder_named(name: str | os.PathLike[str]) -> Path:
    if not os.fsdecode(name) or name == "-" or "\0" in os.fsdecode(name):
        raise LaunchError(f"a capture needs the name of a folder, not {name!r}", limit="capture")
    return Path(os.fsdecode(name))


def how_to_open(folder: Path) -> str:
    return f"to step through this launch, run: ptxemu debug {as_word(folder)}"
