"""Takes a capture from a launch, at any time after it has started."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.forks import lazy
from ptxemu.base.linked_source import LinkedSource
from ptxemu.base.source import KernelNames, Source
from ptxemu.launch.arguments import Parameter
from ptxemu.launch.capture.folders import CapturedLaunch
from ptxemu.launch.capture.words import LaunchWords
from ptxemu.launch.compilation import Executable
from ptxemu.launch.given import Given
from ptxemu.launch.naming import named_arrays, named_parameters
from ptxemu.model.program import Program
from ptxemu.model.source_map import source_map
from ptxemu.model.spaces import SLOT_BITS, Space
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.outset import Outset, outset_of
from ptxemu.runtime.snapshots import DeviceSnapshot

# The debugger lists this many around a line.
_LINES_OF_CONTEXT = 5


class LaunchRecording:
    """`options` are the launch's keywords."""

    outset: Outset

    def __init__(self, executable: Executable, given: Given, options: Mapping[str, object], execution: Execution):
        self.executable, self.given, self._options, self._execution = executable, given, options, execution
        self._waits: set[bytes] = set()

    def start(self) -> None:
        execution, waits = self._execution, self._waits
        self.outset = outset_of(execution.memory)
        if may_be_released := execution.may_be_released:

            def wait(fingerprint: bytes) -> bool:
                waits.add(fingerprint)
                return may_be_released(fingerprint)

            execution.may_be_released = wait

    def save_all(self) -> None:
        """Copy now what the launch could write, and not bit by bit."""
        for slot, allocation in self.outset.allocations.items():
            self._execution.memory.allow_writes(slot, allocation.size)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return named_arrays(replace(self.given, allocations=self.outset.allocations), self._parameters)

    def captured(self, fault: KernelFault | None = None, *, only_touched: bool = False) -> CapturedLaunch:
        """With `only_touched` it is quick, but of use only for running the very same launch again."""
        # A deadlock waits too, but nothing comes.
        waits_in_vain = 1 if fault and fault.kind == "deadlock" else 0
        if len(self._waits) > waits_in_vain:
            raise LaunchError("it waited for the host or for another kernel, which a capture does not hold")
        executable, configuration = self.executable, self._execution.configuration
        slots = () if only_touched else configuration.slots
        memory = self.outset.snapshot(self.arrays(), slots, follows_pointers=not only_touched)
        _leave_out_initial_values(memory, executable)
        memory.allocations.pop(workspace := configuration.grid_workspace >> SLOT_BITS, None)
        source, names = executable.compilation.source, tuple(each.name for each in self._parameters)
        return CapturedLaunch(
            KernelNames(executable.function.name, executable.name, names),
            source.units if isinstance(source, LinkedSource) else (source,),
            functools.partial(_quoted_lines, self._execution.program),
            LaunchWords(configuration, self._options, self._parameters, self.given.window.tobytes()),
            executable.storage.addresses,
            workspace,
            memory,
        )

    @lazy
    def _parameters(self) -> list[Parameter]:
        return named_parameters(self.executable, self._execution.program.source)


def _leave_out_initial_values(memory: DeviceSnapshot, executable: Executable) -> None:
    """The PTX has those, and a module of C++ is full of variables that never change."""
    storage, uses = executable.storage, defaultdict[int, int](int)
    for saved in memory.allocations.values():
        uses[saved.spot.stretch] += 1
    for address in (each.address for each in memory.arrays.values()):
        uses[memory.allocations[address >> SLOT_BITS].spot.stretch] += 1
    for variable in storage.contents:
        slot = storage.placement.address(variable) >> SLOT_BITS
        if variable.space is Space.GLOBAL and slot in memory.allocations:
            contents, initial = memory.contents_of(slot), storage.initial(variable)
            is_initial = contents[: len(initial)].tobytes() == initial and not contents[len(initial) :].any()
            if is_initial and uses[memory.allocations[slot].spot.stretch] == 1:
                del memory.allocations[slot]


def _quoted_lines(program: Program) -> tuple[Source, ...]:
    """Of the user's files, only the lines around the kernel's own are taken along. The rest are blank."""
    lines, numbers = source_map(program), defaultdict[str, set[int]](set)
    for place in filter(None, map(lines.place_at, range(len(program.instructions)))):
        for each in place.chain:
            numbers[each.file].update(range(each.line - _LINES_OF_CONTEXT, each.line + _LINES_OF_CONTEXT + 1))
    own = {each.written.name for each in program.sources if each.original}
    return tuple(
        Source(
            os.path.abspath(file) if file in own else file,
            "\n".join(text * (number in kept) for number, text in enumerate(lines.lines_of(file), 1)),
        )
        for file, kept in numbers.items()
    )
