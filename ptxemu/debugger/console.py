"""Reads a line of the debugger's commands, and hands it to one of those in `commands/`."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.debugger.code_places import code_names
from ptxemu.debugger.commands.group import Desk, Lines, help_of, misuse
from ptxemu.debugger.commands.moving import MovingCommands
from ptxemu.debugger.commands.stopping import StoppingCommands
from ptxemu.debugger.commands.values import ValueCommands
from ptxemu.debugger.commands.whereabouts import WhereaboutsCommands
from ptxemu.debugger.session import Debugger, inspector_of
from ptxemu.debugger.stop import Stop
from ptxemu.runtime.execution import Execution

_GROUPS = StoppingCommands, MovingCommands, ValueCommands, WhereaboutsCommands
_ALIASES = {
    "b": "break", "bt": "backtrace", "c": "continue", "d": "delete", "exit": "quit", "f": "frame", "h": "help",
    "i": "info", "l": "list", "n": "next", "ni": "nexti", "p": "print", "q": "quit", "r": "run",
    "rc": "reverse-continue", "rn": "reverse-next", "rs": "reverse-step", "rsi": "reverse-stepi", "s": "step",
    "si": "stepi", "thread": "warp", "where": "backtrace",
}  # fmt: skip
_TAKE_FORMATS = "print", "x", "watch", "rwatch", "matrix"
_REPEATABLE = "step", "stepi", "next", "nexti", "continue", "up", "down"


class Quit(Exception):
    pass


class Console:
    """`execute` yields a command's output. `moved` is called after each move, before the stop is described.

    `aliases` are other names for the kernel's parameters.
    """

    def __init__(
        self, debugger: Debugger, aliases: Mapping[str, str], moved: Callable[[Stop, Execution], None]
    ) -> None:
        self._desk, self._inspector = Desk(debugger, moved), inspector_of(debugger)
        self._inspector.info.aliases |= aliases
        self._program = self._inspector.execution.program
        self._commands: dict[str, Callable[..., Lines]] = {
            name[3:].replace("_", "-"): getattr(owner, name)
            for owner in (*(group(self._desk) for group in _GROUPS), self)
            for name in vars(type(owner))
            if name.startswith("do_")
        }
        self.repeat = ""
        """What an empty line means on a terminal."""

    def greeting(self) -> Lines:
        return self._desk.display.stop(self._desk.debugger.stop)

    def execute(self, line: str) -> Iterator[str]:
        if not (line := line.strip()) or line.startswith("#"):
            return
        word, format, rest = re.findall(r"([^\s/]*)\s*(?:/(\S*))?\s*(.*)", line, re.DOTALL)[0]
        name = self._command_named(word)
        if format and name not in _TAKE_FORMATS:
            raise LaunchError(f"`{name}` takes no /FORMAT")
        self._desk.format, self.repeat = format, line if name.removeprefix("reverse-") in _REPEATABLE else ""
        if name == "list":
            self.repeat = name  # Without its argument, it goes on from where it ended.
        command, words = self._commands[name], rest.split()
        try:
            inspect.signature(command).bind(*words)
        except TypeError:
            raise misuse(command) from None
        yield from command(*words)

    def completions(self, before: str, prefix: str) -> list[str]:
        """The words that could follow `before` and begin with `prefix`."""
        known: Iterable[str] = self._commands
        if before.split() and before.split()[0] != "help":
            known = [*code_names(self._program), *self._inspector.focus.vantage.names(), "block", "warp", "lane"]
            known += [register.name for function in self._program.functions for register in function.registers]
        return sorted({word for word in known if word.startswith(prefix) and word})

    def do_help(self, command: str = "") -> Lines:
        """help [COMMAND]
        List the commands, or explain one.
        """
        if command:
            name = self._command_named(command)
            usage, *text = help_of(self._commands[name])
            aliases = [alias for alias, meant in _ALIASES.items() if meant == name]
            return [usage, *(f"  {line}" for line in text), *[f"  Also: {', '.join(aliases)}"] * bool(aliases)]
        return [f"{name:<17} {help_of(method)[1]}" for name, method in self._commands.items()]

    def do_quit(self) -> Lines:
        """quit
        Leave the debugger.
        """
        raise Quit

    def _command_named(self, word: str) -> str:
        word = _ALIASES.get(word, word)
        matches = [word] if word in self._commands else [name for name in self._commands if name.startswith(word)]
        # `ste` is `step`, although `stepi` begins with it too.
        matches = [name for name in matches if name[:-1] not in matches]
        if len(matches) > 1 and word:
            raise LaunchError(f"`{word}` could be {' or '.join(matches)}")
        if len(matches) != 1:
            raise LaunchError(f"there is no command `{word}`", hint=did_you_mean(word, self._commands) or "try `help`")
        return matches[0]
