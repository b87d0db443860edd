"""Commands that show what registers and memory hold."""

import re
from typing import Any

import numpy as np

from ptxemu.debugger.commands.group import GDB_LETTERS, CommandGroup, Lines, misuse
from ptxemu.debugger.display import looks_like_bits
from ptxemu.debugger.expressions.evaluation import Evaluation, parse_all
from ptxemu.debugger.expressions.showing import Presenter
from ptxemu.debugger.focus import Held, type_named
from ptxemu.debugger.places import integer
from ptxemu.debugger.tensor_memory import is_tensor_address
from ptxemu.isa.dtypes import dtype_of
from ptxemu.observers.registers import element_of

_ELEMENTS_SHOWN = 32


class ValueCommands(CommandGroup):
    def do_print(self, expression: str, *more: str) -> Lines:
        """print[/TYPE] EXPRESSION, ...
        Show a C expression or a register, across the lanes.
        With -G it may use the variables of the source, as in `print tile[t / 8][0] + pair.low`. `p[0]@8` is 8 elements.
        TYPE is any of PTX's, such as f32, s16 or bf16x2, or gdb's x, d, u or f. `%r3[5]` is lane 5 of a register.
        """
        focus, text = self.inspector.focus, " ".join((expression, *more))
        vantage = focus.vantage
        words = [
            re.fullmatch(r"(%?[A-Za-z_$][\w$.]*)(?:\[(\d\w*)\])?", each) for each in text.replace(",", " ").split()
        ]
        if not words or not all(word and self._is_of_ptx(word[1]) for word in words):
            presenter = self._presenter()
            for each in parse_all(vantage, text):
                yield from presenter.in_full(each.text, Evaluation(vantage, each).value())
            return
        for word in filter(None, words):
            if word[1] in vantage.places:
                yield from self._show_memory(word[0], most=1 if word[2] else _ELEMENTS_SHOWN)
                continue
            for held in self._registers(word[1]):
                lane = integer(word[2]) if word[2] else None
                yield from self.display.register(held, lane, hexadecimal=self.desk.format == "x")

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
            yield from self.display.matrix(matrix)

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
                yield from self.display.register(self._registers(name)[0])
        elif "warps".startswith(topic) or "threads".startswith(topic):
            yield from self.display.warps()
        else:
            raise misuse(self.do_info)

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
        return (
            name in focus.names()
            or focus.has_register(name)
            or bool(re.fullmatch(r"n?(tid|ctaid)\.[xyz]|laneid", name))
        )

    def _presenter(self) -> Presenter:
        focus, format = self.inspector.focus, self.desk.format

        def view(size: int) -> np.dtype[Any]:
            return dtype_of(
                element_of(type_named(f"{GDB_LETTERS[format]}{8 * size}" if format in GDB_LETTERS else format))
            )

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
        address, values = self.inspector.focus.memory(where, type, count, most=most)
        show = self.display.cells if is_tensor_address(where) else self.display.memory
        return show(address, values, hexadecimal=hexadecimal if type else looks_like_bits(values))
