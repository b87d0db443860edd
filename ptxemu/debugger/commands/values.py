"""Commands that show what registers and memory hold, and where that came from."""

import re
from typing import Any

import numpy as np

from ptxemu.base.errors import LaunchError
from ptxemu.base.limits import MAX_SHOWN_ELEMENTS
from ptxemu.debugger import contents
from ptxemu.debugger.commands.group import GDB_LETTERS, CommandGroup, Lines, misuse
from ptxemu.debugger.expressions.evaluation import Evaluation, parse_all
from ptxemu.debugger.expressions.showing import Presenter
from ptxemu.debugger.focus import Held, element_dtype
from ptxemu.debugger.places import integer
from ptxemu.debugger.tensor_memory import is_tensor_address

_ELEMENTS_SHOWN = 32
_NAME_AND_INDEX = re.compile(r"(?P<name>%?[A-Za-z_$][\w$.]*)(?:\[(?P<index>\d\w*)\])?")
_THREAD_REGISTER = re.compile(r"n?(tid|ctaid)\.[xyz]|laneid")


class ValueCommands(CommandGroup):
    def do_print(self, expression: str, *more: str) -> Lines:
        """print[/TYPE] EXPRESSION, ...
        Show a C expression or a register, across the lanes.
        With -G it may use the variables of the source, as in `print tile[t / 8][0] + pair.low`. `p[0]@8` is 8 elements.
        TYPE is any of PTX's, such as f32, s16 or bf16x2, or gdb's x, d, u or f. `%r3[5]` is lane 5 of a register.
        """
        text = " ".join((expression, *more))
        matches = [_NAME_AND_INDEX.fullmatch(each) for each in text.replace(",", " ").split()]
        named = [each for each in matches if each and self._is_of_ptx(each["name"])]
        return self._print_named(named) if named and len(named) == len(matches) else self._print_expressions(text)

    def do_x(self, address: str, *more: str) -> Lines:
        """x[/COUNT TYPE] ADDRESS
        Show memory, as in `x/8f32 tile+128` or gdb's `x/4xw %rd1`.
        ADDRESS is a name, a register or a number, then perhaps [INDEX] or +BYTES. A register gives the selected
        lane's address, taken as shared if it is 32 bits wide. shared:, local:, const: or param: may go in front.
        A C expression will do too, if it is a pointer or is in memory.
        tensor:%r1+COLUMNS or tensor:[LANE,COLUMN] is tensor memory, along that lane.
        """
        return self._show_memory(" ".join((address, *more)), most=_ELEMENTS_SHOWN)

    def do_matrix(self, which: str = "") -> Lines:
        """matrix[/TYPE] [a | b | c | d | REGISTER]
        Show fragment registers as the matrix that they hold.
        a, b and c are those of the next product, and d is that of the last. A register stands for its whole fragment.
        Those of a `tcgen05.mma` are read from memory, for the one that the warp is at or else its block's last.
        """
        for matrix in self.inspector.focus.matrices(which or None, self.desk.format or None):
            yield from contents.of_matrix(matrix, self.program)

    def do_why(self, value: str, *more: str) -> Lines:
        """why VALUE
        Show where a value came from, down to the launch's inputs.
        VALUE is an element such as out[95,0], a register such as %f3[5], a variable or an address.
        """
        try:
            return self.debugger.why(" ".join((value, *more))).split("\n")
        except KeyboardInterrupt:
            return ["Interrupted."]

    def do_info(self, topic: str) -> Lines:
        """info locals | args | breakpoints | registers | warps
        List the variables, the parameters, the breakpoints and watches, the registers or the warps.
        """
        if "locals".startswith(topic) or "args".startswith(topic):
            yield from self._variables(of_parameters="args".startswith(topic))
        elif "breakpoints".startswith(topic) or topic.startswith("watch"):
            for number, (description, trigger, *_) in self.inspector.points.items():
                kind = "rwatch" if trigger.on_reads else "watch" if trigger.size else "break"
                yield f"{number:<3} {kind} {description}"
        elif "registers".startswith(topic):
            registers = self.program.function_at(self.inspector.focus.pc).registers
            for name in filter(None, dict.fromkeys(register.name for register in registers)):
                yield from contents.of_register(self._registers(name)[0])
        elif "warps".startswith(topic) or "threads".startswith(topic):
            yield from self.display.warps()
        else:
            raise misuse(self.do_info)

    def _print_named(self, named: list[re.Match[str]]) -> Lines:
        """Registers, where an index is a lane, and memory whose C++ type is not known."""
        for match in named:
            name, index = match.group("name", "index")
            if name in self.inspector.focus.vantage.places:
                yield from self._show_memory(match[0], most=1 if index else _ELEMENTS_SHOWN)
                continue
            for held in self._registers(name):
                lane = integer(index) if index else None
                yield from contents.of_register(held, lane, hexadecimal=self.desk.format == "x")

    def _print_expressions(self, text: str) -> Lines:
        vantage, presenter = self.inspector.focus.vantage, self._presenter()
        for each in parse_all(vantage, text):
            yield from presenter.in_full(each.text, Evaluation(vantage, each).value())

    def _variables(self, *, of_parameters: bool) -> Lines:
        focus, presenter = self.inspector.focus, self._presenter()
        variables = [each for each in focus.variables().values() if each.is_parameter == of_parameters]
        yield f"In lane {focus.lane}:" if variables else f"There are no {'parameters' if of_parameters else 'locals'}."
        yield from (presenter.in_brief(each.name, focus.vantage.value_of(each)) for each in variables)

    def _is_of_ptx(self, name: str) -> bool:
        """A register, or memory whose C++ type is not known."""
        focus = self.inspector.focus
        if name.startswith("%") or focus.vantage.variable(name.partition(".")[0]):
            return name.startswith("%")
        return name in focus.vantage.places or focus.has_register(name) or bool(_THREAD_REGISTER.fullmatch(name))

    def _presenter(self) -> Presenter:
        focus, format = self.inspector.focus, self.desk.format

        def view(size: int) -> np.dtype[Any]:
            return element_dtype(f"{GDB_LETTERS[format]}{8 * size}" if format in GDB_LETTERS else format)

        is_bits = format == "x" or bool(re.fullmatch(r"b\d+", format))
        return Presenter(focus.vantage, focus.lane, view if format else None, hexadecimal=is_bits)

    def _registers(self, name: str) -> list[Held]:
        focus = self.inspector.focus
        if self.desk.format not in GDB_LETTERS:
            return focus.registers(name, self.desk.format or None)
        bits = max(focus.registers(name)[0].values[0].nbytes * 8, 16)
        return focus.registers(name, f"{GDB_LETTERS[self.desk.format]}{bits}")

    def _show_memory(self, where: str, most: int) -> Lines:
        count, type, hexadecimal = self.desk.memory_format()
        if count and count > MAX_SHOWN_ELEMENTS:
            raise LaunchError(f"{count} elements are too many to show: the limit is {MAX_SHOWN_ELEMENTS}")
        address, values = self.inspector.focus.memory(where, type, count, most=most)
        show = contents.of_cells if is_tensor_address(where) else contents.of_memory
        return show(address, values, hexadecimal=hexadecimal if type else contents.looks_like_bits(values))
