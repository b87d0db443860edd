"""The debugger's commands, in gdb's words. Each `do_` method is one, and its docstring is its help."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.debugger import places
from ptxemu.debugger.display import Display, looks_like_bits
from ptxemu.debugger.focus import Held
from ptxemu.debugger.places import integer
from ptxemu.debugger.session import Debugger, Stop, inspector_of
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import lanes_in, spell_numbers

_ALIASES = {
    "b": "break", "bt": "backtrace", "c": "continue", "d": "delete", "exit": "quit", "f": "frame", "h": "help",
    "i": "info", "l": "list", "n": "next", "nexti": "next", "ni": "next", "p": "print", "q": "quit", "r": "run",
    "rc": "reverse-continue", "rn": "reverse-next", "rs": "reverse-step", "rsi": "reverse-step", "s": "step",
    "si": "step", "stepi": "step", "thread": "warp", "where": "backtrace",
}  # fmt: skip
_TAKE_FORMATS = "print", "x", "watch", "rwatch", "matrix"
_REPEATABLE = "step", "next", "continue", "reverse-step", "reverse-next", "reverse-continue"
_GDB_LETTERS = {"x": "b", "u": "u", "d": "s", "f": "f"}
_GDB_SIZES = {"b": 8, "h": 16, "w": 32, "g": 64}
_LINES_LISTED = 10
_ELEMENTS_SHOWN = 32

Lines = Iterable[str]


class Quit(Exception):
    pass


class Console:
    """`execute` yields a command's output. `moved` is called after each move, before the stop is described.

    `aliases` are other names for the kernel's parameters.
    """

    def __init__(
        self, debugger: Debugger, aliases: Mapping[str, str], moved: Callable[[Stop, Execution], None]
    ) -> None:
        self._debugger, self._inspector, self._moved = debugger, inspector_of(debugger), moved
        self._inspector.aliases |= aliases
        self._program, self._display = self._inspector.execution.program, Display(self._inspector)
        self._commands = {
            name[3:].replace("_", "-"): getattr(self, name) for name in vars(Console) if name.startswith("do_")
        }
        self._listed = self._program.source
        self._next_line: int | None = None
        self._format = ""
        self.repeat = ""
        """What an empty line means on a terminal."""

    def greeting(self) -> Lines:
        return self._display.stop(self._debugger.stop)

    def execute(self, line: str) -> Iterator[str]:
        if not (line := line.strip()) or line.startswith("#"):
            return
        word, format, rest = re.findall(r"([^\s/]*)\s*(?:/(\S*))?\s*(.*)", line, re.DOTALL)[0]
        name = self._command_named(word)
        if format and name not in _TAKE_FORMATS:
            raise LaunchError(f"`{name}` takes no /FORMAT")
        self._format, self.repeat = format, line if name in _REPEATABLE else ""
        if name == "list":
            self.repeat = name  # Without its argument, it goes on from where it ended.
        command, words = self._commands[name], rest.split()
        try:
            inspect.signature(command).bind(*words)
        except TypeError:
            raise LaunchError(f"usage: {_help(command)[0]}") from None
        yield from command(*words)

    def completions(self, before: str, prefix: str) -> list[str]:
        """The words that could follow `before` and begin with `prefix`."""
        known: Iterable[str] = self._commands
        if before.split() and before.split()[0] != "help":
            known = [*places.code_names(self._program), *self._inspector.focus.names(), "block", "warp", "lane"]
            known += [register.name for function in self._program.functions for register in function.registers]
        return sorted({word for word in known if word.startswith(prefix) and word})

    def do_break(self, where: str = "", *conditions: str) -> Lines:
        """break [LINE | LABEL | FILE:LINE] [block X[,Y[,Z]]] [warp N] [lane N]
        Stop before an instruction.
        A function's name will do, and FILE:LINE is a line of a linked file, or of the CUDA or Python source.
        """
        if len(conditions) % 2 or not set(conditions[::2]) <= {"block", "warp", "lane"}:
            raise LaunchError(f"usage: {_help(self.do_break)[0]}")
        pairs = zip(conditions[::2], conditions[1::2], strict=True)
        only: dict[str, Any] = {key: _coordinates(text) if key == "block" else integer(text) for key, text in pairs}
        number = self._debugger.break_at(where or self._program.line_at(self._inspector.focus.pc).key, **only)
        yield f"Breakpoint {number} at {self._inspector.points[number].description}"

    def do_watch(self, address: str, *more: str, reads: bool = False) -> Lines:
        """watch[/COUNT TYPE] ADDRESS
        Stop after memory is written.
        A name alone stands for all that it holds. See `help x` for addresses.
        """
        count, type, _ = self._memory_format()
        number = self._debugger.watch("".join((address, *more)), type, count, reads=reads)
        yield f"Watch {number} on {self._inspector.points[number].description}"

    def do_rwatch(self, address: str, *more: str) -> Lines:
        """rwatch[/COUNT TYPE] ADDRESS
        Stop after memory is read.
        """
        return self.do_watch(address, *more, reads=True)

    def do_delete(self, *numbers: str) -> Lines:
        """delete [N ...]
        Remove breakpoints and watches, by default all.
        """
        for number in [integer(each) for each in numbers] or list(self._inspector.points):
            self._debugger.delete(number)
        return ()

    def do_step(self, count: str = "1") -> Lines:
        """step [N]
        Run an instruction of the selected warp, and show what it wrote.
        Other warps run meanwhile if this one must wait, but their breakpoints are passed over.
        """
        return self._move(self._debugger.step, integer(count), show_results=True)

    def do_next(self, count: str = "1") -> Lines:
        """next [N]
        Like `step`, but run a whole call as one instruction.
        """
        return self._move(self._debugger.next, integer(count), show_results=True)

    def do_finish(self) -> Lines:
        """finish
        Run until this function returns.
        """
        return self._move(self._debugger.finish)

    def do_continue(self) -> Lines:
        """continue
        Run to the next breakpoint, watch or fault, or to the end.
        """
        return self._move(self._debugger.resume)

    def do_run(self) -> Lines:
        """run
        Start the launch again, and continue.
        """
        self._inspector.replay.rewind()
        return self._move(self._debugger.resume)

    def do_reverse_step(self, count: str = "1") -> Lines:
        """reverse-step [N]
        Take back an instruction of the selected warp.
        """
        return self._move(self._debugger.reverse_step, integer(count))

    def do_reverse_next(self, count: str = "1") -> Lines:
        """reverse-next [N]
        Like `reverse-step`, but take back a whole call as one instruction.
        """
        return self._move(self._debugger.reverse_next, integer(count))

    def do_reverse_continue(self) -> Lines:
        """reverse-continue
        Go back to the previous breakpoint or watch, or to the start.
        """
        return self._move(self._debugger.reverse_resume)

    def do_goto(self, step: str) -> Lines:
        """goto STEP
        Go forwards or backwards to a step, as a trace numbers them.
        """
        return self._move(self._debugger.go_to, integer(step))

    def do_print(self, name: str, *more: str) -> Lines:
        """print[/TYPE] NAME[[LANE]] ...
        Show a register across its lanes, or an array or variable.
        TYPE is any of PTX's, such as f32, s16 or bf16x2, or gdb's x, d, u or f.
        """
        focus = self._inspector.focus
        for word in filter(None, " ".join((name, *more)).replace(",", " ").split()):
            base, lane = re.findall(r"(.*?)(?:\[(\w+)\])?$", word)[0]
            if base in focus.names():
                yield from self._show_memory(word, most=1 if lane else _ELEMENTS_SHOWN)
                continue
            for held in self._registers(base):
                yield from self._display.register(
                    held, integer(lane) if lane else None, hexadecimal=self._format == "x"
                )

    def do_x(self, address: str, *more: str) -> Lines:
        """x[/COUNT TYPE] ADDRESS
        Show memory, as in `x/8f32 tile+128` or gdb's `x/4xw %rd1`.
        ADDRESS is a name, a register or a number, then perhaps [INDEX] or +BYTES. A register gives the selected
        lane's address, taken as shared if it is 32 bits wide. shared:, local:, const: or param: may go in front.
        """
        return self._show_memory("".join((address, *more)), most=_ELEMENTS_SHOWN)

    def do_matrix(self, which: str = "") -> Lines:
        """matrix[/TYPE] [a | b | c | d | REGISTER]
        Show fragment registers as the matrix that they hold.
        a, b and c are those of the next product, and d is that of the last. A register stands for its whole fragment.
        """
        for fragment, values in self._inspector.focus.matrices(which or None, self._format or None):
            yield from self._display.matrix(fragment, values)

    def do_list(self, where: str = "") -> Lines:
        """list [LINE | LABEL | FIRST,LAST]
        Show the source, by default around the current line and then onwards.
        """
        first, comma, last = where.partition(",")
        if not self._next_line:
            self._listed = self._program.source_at(self._pc_or_first())
        if comma:
            start, stop = integer(first), integer(last) + 1
        else:
            if where.isdecimal():
                start = integer(where) - _LINES_LISTED // 2
            elif where or not self._next_line:
                pc = places.find_code(self._program, where)[0] if where else self._pc_or_first()
                self._listed = self._program.source_at(pc)
                start = self._program.instructions[pc].at.line - _LINES_LISTED // 2
            else:
                start = self._next_line
            stop = max(start, 1) + _LINES_LISTED
        length = len(self._listed.text.rstrip().split("\n"))
        if not (lines := range(max(start, 1), min(stop, length + 1))):
            raise LaunchError(f"there are no such lines: the file has {length}")
        self._next_line = lines.stop
        return self._display.source(self._listed, lines)

    def do_backtrace(self) -> Lines:
        """backtrace
        Show the calls in progress, and the divergence stack.
        """
        return self._display.backtrace()

    def do_frame(self, level: str = "0") -> Lines:
        """frame [N]
        Look at a caller's registers, numbered as in the backtrace.
        """
        focus = self._inspector.focus
        if integer(level) >= len(focus.calls):
            raise LaunchError(f"there is no frame {level}: the outermost is {len(focus.calls) - 1}")
        focus.level, self._next_line = integer(level), None
        return self._display.location()

    def do_warps(self) -> Lines:
        """warps
        Show who waits where and for what, and the asynchronous work in flight.
        """
        return self._display.warps()

    def do_warp(self, number: str) -> Lines:
        """warp N
        Select another warp of this block.
        """
        return self._move(lambda: self._debugger.select(warp=integer(number)))

    def do_block(self, block: str, *warp: str) -> Lines:
        """block X[,Y[,Z]] [warp N]
        Select a warp of another block, going to its first step if the block is not running now.
        """
        if warp and (len(warp) != 2 or warp[0] != "warp"):
            raise LaunchError(f"usage: {_help(self.do_block)[0]}")
        return self._move(
            lambda: self._debugger.select(block=_coordinates(block), warp=integer(warp[1]) if warp else 0)
        )

    def do_lane(self, number: str) -> Lines:
        """lane N
        Select the lane whose calls, addresses and local memory are shown.
        """
        focus = self._inspector.focus
        if integer(number) not in (alive := lanes_in(focus.warp.state.live)):
            raise LaunchError(f"lane {number} is not running: only {spell_numbers('lane', alive)} are")
        focus.lane, focus.level, self._next_line = integer(number), 0, None
        return self._display.location()

    def do_info(self, topic: str) -> Lines:
        """info breakpoints | registers | warps
        List the breakpoints and watches, the registers or the warps.
        """
        if "breakpoints".startswith(topic) or topic.startswith("watch"):
            for number, (description, trigger, _) in self._inspector.points.items():
                kind = "rwatch" if trigger.on_reads else "watch" if trigger.size else "break"
                yield f"{number:<3} {kind} {description}"
        elif "registers".startswith(topic):
            registers = self._program.function_at(self._inspector.focus.pc).registers
            for name in filter(None, dict.fromkeys(register.name for register in registers)):
                yield from self._display.register(self._registers(name)[0])
        elif "warps".startswith(topic) or "threads".startswith(topic):
            yield from self.do_warps()
        else:
            raise LaunchError(f"usage: {_help(self.do_info)[0]}")

    def do_help(self, command: str = "") -> Lines:
        """help [COMMAND]
        List the commands, or explain one.
        """
        if command:
            name = self._command_named(command)
            usage, *text = _help(self._commands[name])
            aliases = [alias for alias, meant in _ALIASES.items() if meant == name]
            return [usage, *(f"  {line}" for line in text), *[f"  Also: {', '.join(aliases)}"] * bool(aliases)]
        return [f"{name:<17} {_help(method)[1]}" for name, method in self._commands.items()]

    def do_quit(self) -> Lines:
        """quit
        Leave the debugger.
        """
        raise Quit

    def _command_named(self, word: str) -> str:
        word = _ALIASES.get(word, word)
        matches = [word] if word in self._commands else [name for name in self._commands if name.startswith(word)]
        if len(matches) > 1 and word:
            raise LaunchError(f"`{word}` could be {' or '.join(matches)}")
        if len(matches) != 1:
            raise LaunchError(f"there is no command `{word}`", hint=did_you_mean(word, self._commands) or "try `help`")
        return matches[0]

    def _pc_or_first(self) -> int:
        """The one about to run, or the kernel's first if no lane is running."""
        return self._inspector.focus.pc if self._debugger.stop.lanes else 0

    def _move(self, move: Callable[..., Stop], *counts: int, show_results: bool = False) -> Iterator[str]:
        focus, previous = self._inspector.focus, self._debugger.stop
        ran = focus.calls[0] if show_results and counts == (1,) and previous.lanes and not focus.path.waits else None
        stop, self._next_line = move(*counts), None
        self._moved(stop, self._inspector.execution)
        if ran and stop.reason in ("step", "breakpoint") and (stop.block, stop.warp) == (previous.block, previous.warp):
            yield from self._display.results(*ran, sum(1 << lane for lane in previous.lanes))
        yield from self._display.stop(stop, previous)

    def _registers(self, name: str) -> list[Held]:
        focus = self._inspector.focus
        if self._format not in _GDB_LETTERS:
            return focus.registers(name, self._format or None)
        bits = max(focus.registers(name)[0].values[0].nbytes * 8, 16)
        return focus.registers(name, f"{_GDB_LETTERS[self._format]}{bits}")

    def _memory_format(self) -> tuple[int | None, str | None, bool]:
        """The count, the type, and whether to use hexadecimal."""
        count, type = re.findall(r"(\d*)(.*)", self._format)[0]
        if letters := re.fullmatch(r"([xudf]?)([bhwg]?)", type) or re.fullmatch(r"(?=.([xudf]))([bhwg]).", type):
            type = type and f"{_GDB_LETTERS[letters[1] or 'x']}{_GDB_SIZES[letters[2] or 'w']}"
        return integer(count) if count else None, type or None, bool(re.fullmatch(r"b\d+", type))

    def _show_memory(self, where: str, most: int) -> Lines:
        count, type, hexadecimal = self._memory_format()
        address, values = self._inspector.focus.memory(where, type, count, most=most)
        return self._display.memory(address, values, hexadecimal=hexadecimal if type else looks_like_bits(values))


def _help(command: Callable[..., Any]) -> list[str]:
    """Its usage, its summary, and then any more."""
    return (inspect.getdoc(command) or "\n\n").split("\n")


def _coordinates(text: str) -> tuple[int, ...]:
    return tuple(map(integer, text.strip("()").split(",")))
