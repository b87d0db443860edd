"""The end of a launch on the command line: its buffers shown and saved, and its expectations checked."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.base.files import check_writable, identity
from ptxemu.cli import terminal
from ptxemu.cli.findings import LaunchSummary
from ptxemu.harness.recipes.array_files import check_savable, write_array
from ptxemu.harness.recipes.elements import type_name
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.launch.module import source_of
from ptxemu.model.source_map import source_map

_ABRIDGED_ABOVE = 256
_Outlet = Callable[[str], None]


class Ending:
    """What to show, save and check after a launch. Making it refuses bad names and paths beforehand.

    `show` is given the buffers, and `tell` each message, such as `ok: ...`.
    """

    def __init__(self, launch: WrittenLaunch, show: _Outlet = terminal.show, tell: _Outlet = terminal.tell) -> None:
        self._launch, self._show, self._tell = launch, show, tell
        self._printed = {name: launch.buffer(name) for name in launch.recipe.get("print", ())}
        self._saved = [(Path(file), launch.buffer(name)) for name, file in launch.recipe.get("save", ())]
        _check_outputs(launch)
        for path, buffer in self._saved:
            check_savable(path, buffer)

    def conclude(self, fault: KernelFault | None, summary: LaunchSummary, *, show_changes: bool = True) -> None:
        """`summary` learns how it went."""
        launch, recipe, printed, saved = self._launch, self._launch.recipe, self._printed, self._saved
        try:
            summary.expectations = launch.verdicts(fault)
        except KernelFault as unexpected:
            terminal.tell_error(unexpected)
            summary.fail(unexpected)
            return
        summary.errors += [fault] if fault else []
        if failures := [failure for failure in summary.expectations.values() if failure]:
            summary.status = summary.status or KernelFault.exit_status

        for name, buffer in printed.items():
            self._show(_as_text(name, buffer, threshold=sys.maxsize))
        if show_changes and not (printed or saved or fault):
            self._show_changes()
        for path, buffer in saved:
            with reporting_to(summary):
                write_array(path, buffer)
        for failure in failures:
            self._tell(f"failed: {failure}")
        if failures and "arg" in recipe.flags and "expect" not in recipe.flags and "expect" in recipe.written:
            self._tell("note: that is what the file expects of its own arguments; `--no-expect` ignores it")
        if recipe.is_test and not failures:
            met = [f"fault[{fault.kind}] on {_line_of(fault, launch)}"] if fault else []
            self._tell(f"ok: {', '.join(met + [f'`{name}`' for name in recipe.named('expect')])} as expected")

    def _show_changes(self) -> None:
        buffers, changed = self._launch.buffers, self._launch.changed()
        for name in changed:
            self._show(_as_text(name, buffers[name], threshold=_ABRIDGED_ABOVE))
        if buffers and not changed:
            self._tell("note: the kernel changed no buffer")


@contextlib.contextmanager
def reporting_to(summary: LaunchSummary) -> Iterator[None]:
    """One file that cannot be written must not cost the others."""
    try:
        yield
    except LaunchError as error:
        terminal.tell_error(error)
        summary.fail(error)


def _check_outputs(launch: WrittenLaunch) -> None:
    """No output may replace the kernel or another output. Only `--save` may replace an input, to update it."""
    source, recipe = source_of(launch.module).written.name, launch.recipe
    taken = {identity(source): "the kernel's own file"}
    taken |= {identity(each): "a linked file" for each in recipe.links}
    inputs = set(map(identity, launch.files_read))
    outputs = [(file, f"`{name}`", False) for name, file in recipe.get("save", ())]
    outputs += [(recipe.get(name), f"the {name}", True) for name in ("trace", "report") if name in recipe.flags]
    for file, what, spares_inputs in outputs:
        if file == "-":
            if what != "the trace":
                raise LaunchError(f"cannot write {what} to standard output", hint="name a file")
            continue
        check_writable(Path(file))
        real = identity(file)
        if use := taken.get(real) or (spares_inputs and real in inputs and "an input of the launch"):
            raise LaunchError(f"cannot write {what} to `{file}`: it is {use}")
        # A device, such as /dev/null, can take several.
        if os.path.isfile(file) or not os.path.exists(file):
            taken[real] = f"taken by {what}"


def _as_text(name: str, buffer: NDArray[Any], *, threshold: int) -> str:
    elements = np.array2string(buffer, max_line_width=120, threshold=threshold, formatter={"all": _spelled})
    return f"{name} = {type_name(buffer.dtype)}:{'x'.join(map(str, buffer.shape or [1]))}\n{elements}"


def _spelled(element: Any) -> str:
    """One of no type is its bits."""
    is_untyped = isinstance(element, np.void) and not element.dtype.names
    return f"0x{element.tobytes()[::-1].hex()}" if is_untyped else str(element)


def _line_of(fault: KernelFault, launch: WrittenLaunch) -> str:
    if fault.source and source_map(launch.executable.link(fmad=launch.recipe.get("fmad", True))).leads:
        return str(fault.source)
    return f"line {fault.line}" + f" of {fault.file}" * bool(launch.recipe.links)
