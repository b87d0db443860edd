"""Commands that show where the launch is, or choose a lane or a call."""

import re

from ptxemu.base.errors import LaunchError
from ptxemu.base.source import Source
from ptxemu.debugger.code_places import PTX_FILE, find_code, source_file_named
from ptxemu.debugger.commands.group import CommandGroup, Lines
from ptxemu.debugger.places import integer
from ptxemu.debugger.variables.debug_info import SourceFrame

_LINES_LISTED = 10


class WhereaboutsCommands(CommandGroup):
    def do_list(self, *words: str) -> Lines:
        """list [[FILE:]LINE | [FILE:]FIRST,LAST | FUNCTION | LABEL | ptx]
        Show the text, by default around the current line and then onwards.
        With -G that is the source, and `ptx` stands for the PTX, also as a FILE.
        """
        listed, start, stop = self._lines_meant(" ".join(words))
        stop = max(start, 1) + _LINES_LISTED if stop is None else stop
        text = listed.lines if isinstance(listed, Source) else self.inspector.info.source_map.lines_of(listed)
        if not text:
            raise LaunchError(f"the text of {listed} is not at hand", hint="put it beside the PTX, or try `list ptx`")
        length = len("\n".join(text).rstrip().split("\n"))
        if not (lines := range(max(start, 1), min(stop, length + 1))):
            raise LaunchError(f"there are no such lines: the file has {length}")
        self.desk.listed, self.desk.next_line = listed, lines.stop
        if isinstance(listed, Source):
            return self.display.source(listed, lines)
        return self.display.source_lines(listed, text, lines)

    def do_backtrace(self) -> Lines:
        """backtrace
        Show the calls in progress, and the divergence stack.
        """
        return self.display.backtrace()

    def do_frame(self, level: str = "0") -> Lines:
        """frame [N]
        Look at a caller's variables and registers, numbered as in the backtrace.
        """
        return self._select(frame=integer(level))

    def do_up(self, count: str = "1") -> Lines:
        """up [N]
        Look at the caller of this frame.
        """
        return self._select(frame=self.inspector.focus.level + integer(count))

    def do_down(self, count: str = "1") -> Lines:
        """down [N]
        Look at what this frame has called.
        """
        if integer(count) > self.inspector.focus.level:
            raise LaunchError("there is no frame so far down: the innermost is 0")
        return self._select(frame=self.inspector.focus.level - integer(count))

    def do_lane(self, number: str) -> Lines:
        """lane N
        Select the lane whose calls, variables, addresses and local memory are shown.
        """
        return self._select(lane=integer(number))

    def do_warps(self) -> Lines:
        """warps
        Show who waits where and for what, and the asynchronous work in flight.
        """
        return self.display.warps()

    def _lines_meant(self, where: str) -> tuple[Source | str, int, int | None]:
        """The file, the first line, and the one after the last if that is given."""
        desk, above = self.desk, _LINES_LISTED // 2
        if span := re.fullmatch(r"(?:(.+):)?(\d+)(?:,(.*))?", where, re.ASCII):
            name, first, last = span.groups()
            file = self._file_named(name) if name else desk.listed if desk.next_line else self._here()[0]
            return (file, integer(first) - above, None) if last is None else (file, integer(first), integer(last) + 1)
        if not where and desk.next_line:
            return desk.listed, desk.next_line, None
        file, line = self._here(as_ptx=bool(where)) if where in ("", PTX_FILE) else self._start_of(where)
        return file, line - above, None

    def _select(self, **choice: int) -> Lines:
        self.debugger.select(**choice)
        self.desk.next_line = None
        return self.display.location()

    def _here(self, *, as_ptx: bool = False) -> tuple[Source | str, int]:
        """What is about to run, or the kernel's start if no lane is running."""
        info = self.inspector.info
        frame = self.inspector.focus.source_frame if self.debugger.stop.lanes else info.frames_at(0)[0]
        return self._text_of(frame, as_source=info.has_variables and not as_ptx)

    def _start_of(self, name: str) -> tuple[Source | str, int]:
        found = find_code(self.inspector, name)
        return self._text_of(found.frames[0], as_source=found.is_source)

    def _text_of(self, frame: SourceFrame, *, as_source: bool) -> tuple[Source | str, int]:
        if as_source and frame.place:
            return frame.place.file, frame.place.line
        return self.program.source_at(frame.pc), self.program.instructions[frame.pc].at.line

    def _file_named(self, name: str) -> Source | str:
        sources = [self.program.source] if name == PTX_FILE else self.program.sources_named(name)
        if not (found := sources[0] if sources else source_file_named(self.inspector, name)):
            raise LaunchError(f"the kernel has no code from a file `{name}`")
        return found
