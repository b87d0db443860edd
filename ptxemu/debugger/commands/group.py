"""What the commands have in common."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from ptxemu.base.errors import LaunchError
from ptxemu.base.source import Source
from ptxemu.debugger.display import Display
from ptxemu.debugger.places import integer
from ptxemu.debugger.session import Debugger, inspector_of
from ptxemu.debugger.stop import Stop
from ptxemu.runtime.execution import Execution

GDB_LETTERS = {"x": "b", "u": "u", "d": "s", "f": "f"}
_GDB_SIZES = {"b": 8, "h": 16, "w": 32, "g": 64}

Lines = Iterable[str]


class Desk:
    """What a console remembers. `moved` is called after each move, before the stop is described."""

    def __init__(self, debugger: Debugger, moved: Callable[[Stop, Execution], None]) -> None:
        self.debugger, self.moved = debugger, moved
        self.display = Display(inspector_of(debugger))
        self.listed: Source | str = ""
        """What `list` goes on with at `next_line`: PTX, or the name of a source file."""
        self.next_line: int | None = None
        self.format = ""
        """What follows the slash in the command at hand."""

    def memory_format(self) -> tuple[int | None, str | None, bool]:
        """The count, the type, and whether to use hexadecimal. gdb's two letters may come in either order."""
        count, type = re.findall(r"(\d*)(.*)", self.format)[0]
        kinds, sizes = ([letter for letter in type if letter in each] for each in (GDB_LETTERS, _GDB_SIZES))
        if type and len(kinds) <= 1 and len(sizes) <= 1 and len(kinds + sizes) == len(type):
            type = f"{GDB_LETTERS[kinds[0] if kinds else 'x']}{_GDB_SIZES[sizes[0] if sizes else 'w']}"
        return integer(count) if count else None, type or None, bool(re.fullmatch(r"b\d+", type))


class CommandGroup:
    def __init__(self, desk: Desk) -> None:
        self.desk, self.debugger, self.display = desk, desk.debugger, desk.display
        self.inspector = inspector_of(desk.debugger)
        self.program = self.inspector.execution.program


def help_of(command: Callable[..., Any]) -> list[str]:
    """Its usage, its summary, and then any more."""
    return (inspect.getdoc(command) or "\n\n").split("\n")


def misuse(command: Callable[..., Any]) -> LaunchError:
    return LaunchError(f"usage: {help_of(command)[0]}")


def coordinates(text: str) -> tuple[int, ...]:
    return tuple(map(integer, text.strip("()").split(",")))
