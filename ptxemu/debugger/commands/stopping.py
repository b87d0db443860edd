"""Commands that set and remove breakpoints and watches."""

from typing import Any

from ptxemu.debugger.commands.group import CommandGroup, Lines, coordinates, misuse
from ptxemu.debugger.places import integer


class StoppingCommands(CommandGroup):
    def do_break(self, where: str = "", *conditions: str) -> Lines:
        """break [LINE | LABEL | FILE:LINE] [block X[,Y[,Z]]] [warp N] [lane N]
        Stop before an instruction.
        A function's name will do, and FILE:LINE is a line of a linked file, or of the CUDA or Python source.
        """
        if len(conditions) % 2 or not set(conditions[::2]) <= {"block", "warp", "lane"}:
            raise misuse(self.do_break)
        pairs = zip(conditions[::2], conditions[1::2], strict=True)
        only: dict[str, Any] = {key: coordinates(text) if key == "block" else integer(text) for key, text in pairs}
        number = self.debugger.break_at(where or self.program.line_at(self.inspector.focus.pc).key, **only)
        yield f"Breakpoint {number} at {self.inspector.points[number].description}"

    def do_watch(self, address: str, *more: str, reads: bool = False) -> Lines:
        """watch[/COUNT TYPE] ADDRESS
        Stop after memory is written.
        A name alone stands for all that it holds. See `help x` for addresses.
        """
        count, type, _ = self.desk.memory_format()
        number = self.debugger.watch("".join((address, *more)), type, count, reads=reads)
        yield f"Watch {number} on {self.inspector.points[number].description}"

    def do_rwatch(self, address: str, *more: str) -> Lines:
        """rwatch[/COUNT TYPE] ADDRESS
        Stop after memory is read.
        """
        return self.do_watch(address, *more, reads=True)

    def do_delete(self, *numbers: str) -> Lines:
        """delete [N ...]
        Remove breakpoints and watches, by default all.
        """
        for number in [integer(each) for each in numbers] or list(self.inspector.points):
            self.debugger.delete(number)
        return ()
