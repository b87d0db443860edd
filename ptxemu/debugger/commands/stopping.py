"""Commands that set and remove breakpoints and watches."""

import re
from typing import Any

from ptxemu.debugger.code_places import PTX_FILE
from ptxemu.debugger.commands.group import CommandGroup, Lines, coordinates, misuse
from ptxemu.debugger.places import integer


class StoppingCommands(CommandGroup):
    def do_break(self, *words: str) -> Lines:
        """break [LINE | FILE:LINE | FUNCTION | LABEL] [block X[,Y[,Z]]] [warp N] [lane N] [if CONDITION]
        Stop before a line, by default this one.
        With -G, LINE is one of the source, and ptx:LINE one of the PTX. CONDITION is a C expression, as for `print`:
        the warp stops if it holds in any lane, and the first such lane is selected.
        """
        text, *condition = re.split(r"(?:^|\s)if\b\s*", " ".join(words), maxsplit=1)
        where, *choices = re.split(r" (?=(?:block|warp|lane)(?: |$))", f" {text}")
        if condition == [""] or any(len(each.split()) != 2 for each in choices):
            raise misuse(self.do_break)
        pairs = map(str.split, choices)
        only: dict[str, Any] = {key: coordinates(value) if key == "block" else integer(value) for key, value in pairs}
        where = where.strip() or self._here()
        number = self.debugger.break_at(where, condition=condition[0] if condition else None, **only)
        yield f"Breakpoint {number} at {self.inspector.points[number].description}"

    def do_watch(self, address: str, *more: str, reads: bool = False) -> Lines:
        """watch[/COUNT TYPE] ADDRESS
        Stop after memory is written.
        A name alone stands for all that it holds. See `help x` for addresses.
        """
        count, type, _ = self.desk.memory_format()
        number = self.debugger.watch(" ".join((address, *more)), type, count, reads=reads)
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

    def _here(self) -> str:
        frame = self.inspector.focus.source_frame
        if frame.scopes and frame.place:
            return f"{frame.place.file}:{frame.place.line}"
        number, file = self.program.line_at(frame.pc)
        return f"{file or PTX_FILE}:{number}"
