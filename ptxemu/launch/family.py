"""A launch, and those that its kernels make in turn, at any depth."""

import os
from collections.abc import Iterator

import numpy as np

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.forks import lazy
from ptxemu.launch.compilation import Executable
from ptxemu.launch.fit import check_fit
from ptxemu.launch.given import Given
from ptxemu.launch.preparation import Options, prepare
from ptxemu.launch.shapes import launch_shapes
from ptxemu.model.chips import SHARED_BYTES_WITHOUT_OPT_IN, chip_named
from ptxemu.model.spaces import RESERVED_SHARED_BYTES
from ptxemu.runtime.children import ChildCopy, ChildLaunch, Children, ChildWork, QueuedChild
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import Bytes

PENDING_BY_DEFAULT = 2048
"""How many launches from the device a GPU keeps room for."""


class LaunchFamily:
    """`adopt` each member before it runs. Children run depth first, so each ends before its next sibling starts."""

    def __init__(self, root: Executable, options: Options, most_pending: int = PENDING_BY_DEFAULT) -> None:
        self._root, self._options, self._most_pending = root, options, most_pending
        self._asked_by_latest = 0
        self._latest: Execution | None = None

    def adopt(self, execution: Execution) -> None:
        execution.children = Children(self._parameter_bytes, self._can_launch)
        self._latest, self._asked_by_latest = execution, 0

    def take_children(self) -> list[QueuedChild]:
        """What the member that has just ended asked for."""
        execution, self._latest = self._latest, None
        if not execution or not (children := execution.children):
            return []
        for slot in children.slots:
            execution.memory.device.slots.remove(slot, "memory that the device's runtime lent to an earlier launch")
        return children.in_order()

    def run_descendants(self, root: Execution) -> None:
        """What they print, and their warnings, are added to the root's."""
        try:
            for child in self._descendants():
                if isinstance(child, ChildLaunch):
                    self._launch(child, root)
                else:
                    source = _bytes_at(root, child.source, child.size) if isinstance(child, ChildCopy) else child.byte
                    _bytes_at(root, child.target, child.size)[:] = source
        except KernelFault as fault:
            fault.stdout = root.printed + fault.stdout
            raise

    def _launch(self, child: ChildLaunch, root: Execution) -> None:
        given = Given(root.memory.device, np.frombuffer(bytearray(child.parameters), np.uint8))
        options = self._options._replace(shared_mem=child.shared_bytes, cluster=None, cooperative=False)
        if isinstance(options.capture, str | os.PathLike):
            options = options._replace(capture=None)  # That folder is the root's.
        with prepare(self.kernels[child.kernel], child.grid, child.block, given, options) as runner:
            self.adopt(runner.execution)
            runner.run()
        root.stdout += runner.execution.stdout
        root.warnings += [each for each in runner.execution.warnings if each not in root.warnings]

    def _descendants(self) -> Iterator[ChildWork]:
        """Do each before asking for the next."""
        stack = self.take_children()[::-1]
        while stack:
            yield stack.pop().work
            stack += self.take_children()[::-1]

    @lazy
    def kernels(self) -> dict[int, Executable]:
        """By address."""
        compilation = self._root.compiled_for(chip_named(self._options.chip)).compilation
        return {compilation.placement.address(each.function): each for each in compilation.by_symbol.values()}

    def _parameter_bytes(self, kernel: int) -> int | None:
        return self.kernels[kernel].function.prototype.size if kernel in self.kernels else None

    def _can_launch(self, child: ChildLaunch) -> bool:
        executable, chip = self.kernels[child.kernel], chip_named(self._options.chip)
        program, directives = executable.loaded(chip, fmad=self._options.fmad).program, executable.function.directives
        try:
            shapes = launch_shapes(child.grid, child.block, None, directives, chip)
            target = executable.assembly.target
            check_fit(program, target, directives, chip, shapes, child.shared_bytes, cooperative=False)
        except LaunchError:
            return False
        self._count_pending()
        static_bytes = max(program.static_shared_bytes - RESERVED_SHARED_BYTES, 0)
        return static_bytes + child.shared_bytes <= SHARED_BYTES_WITHOUT_OPT_IN

    def _count_pending(self) -> None:
        """How many of them a GPU has finished by then depends on its timing, so too many is only a warning."""
        self._asked_by_latest += 1
        if self._latest and self._asked_by_latest == self._most_pending + 1:
            self._latest.warnings.append(
                f"a kernel makes more than {self._most_pending} launches, and a GPU refuses those that find so many "
                "still pending. `cudaLimitDevRuntimePendingLaunchCount` allows more"
            )


def _bytes_at(root: Execution, address: int, size: int) -> Bytes:
    if len(contents := root.memory.bytes_from(address)) < size:
        raise freed_too_soon(address)
    return contents[:size]


def freed_too_soon(address: int) -> KernelFault:
    message = f"a copy or fill that a kernel asked for uses {address:#x}, which was freed before its turn came"
    return KernelFault("out-of-bounds", message, hint="free it in a tail launch")
