"""Commands that show where the launch is, or choose a lane or a call."""

from ptxemu.base.errors import LaunchError
from ptxemu.debugger import places
from ptxemu.debugger.commands.group import CommandGroup, Lines
from ptxemu.debugger.places import integer
from ptxemu.runtime.faults import lanes_in, spell_numbers

_LINES_LISTED = 10


class WhereaboutsCommands(CommandGroup):
    def do_list(self, where: str = "") -> Lines:
        """list [LINE | LABEL | FIRST,LAST]
        Show the source, by default around the current line and then onwards.
        """
        first, comma, last = where.partition(",")
        if not self.desk.next_line:
            self.desk.listed = self.program.source_at(self._pc_or_first())
        if comma:
            start, stop = integer(first), integer(last) + 1
        else:
            if where.isdecimal():
                start = integer(where) - _LINES_LISTED // 2
            elif where or not self.desk.next_line:
                pc = places.find_code(self.program, where)[0] if where else self._pc_or_first()
                self.desk.listed = self.program.source_at(pc)
                start = self.program.instructions[pc].at.line - _LINES_LISTED // 2
            else:
                start = self.desk.next_line
            stop = max(start, 1) + _LINES_LISTED
        length = len(self.desk.listed.text.rstrip().split("\n"))
        if not (lines := range(max(start, 1), min(stop, length + 1))):
            raise LaunchError(f"there are no such lines: the file has {length}")
        self.desk.next_line = lines.stop
        return self.display.source(self.desk.listed, lines)

    def do_backtrace(self) -> Lines:
        """backtrace
        Show the calls in progress, and the divergence stack.
        """
        return self.display.backtrace()

    def do_frame(self, level: str = "0") -> Lines:
        """frame [N]
        Look at a caller's registers, numbered as in the backtrace.
        """
        focus = self.inspector.focus
        if integer(level) >= len(focus.calls):
            raise LaunchError(f"there is no frame {level}: the outermost is {len(focus.calls) - 1}")
        focus.level, self.desk.next_line = integer(level), None
        return self.display.location()

    def do_lane(self, number: str) -> Lines:
        """lane N
        Select the lane whose calls, addresses and local memory are shown.
        """
        focus = self.inspector.focus
        if integer(number) not in (alive := lanes_in(focus.warp.state.live)):
            raise LaunchError(f"lane {number} is not running: only {spell_numbers('lane', alive)} are")
        focus.lane, focus.level, self.desk.next_line = integer(number), 0, None
        return self.display.location()

    def do_warps(self) -> Lines:
        """warps
        Show who waits where and for what, and the asynchronous work in flight.
        """
        return self.display.warps()

    def _pc_or_first(self) -> int:
        """The one about to run, or the kernel's first if no lane is running."""
        return self.inspector.focus.pc if self.debugger.stop.lanes else 0
