"""Commands that show what registers and memory hold."""

import re

from ptxemu.debugger.commands.group import GDB_LETTERS, CommandGroup, Lines, misuse
from ptxemu.debugger.display import looks_like_bits
from ptxemu.debugger.focus import Held
from ptxemu.debugger.places import integer

_ELEMENTS_SHOWN = 32


class ValueCommands(CommandGroup):
    def do_print(self, name: str, *more: str) -> Lines:
        """print[/TYPE] NAME[[LANE]] ...
        Show a register across its lanes, or an array or variable.
        TYPE is any of PTX's, such as f32, s16 or bf16x2, or gdb's x, d, u or f.
        """
        focus = self.inspector.focus
        for word in filter(None, " ".join((name, *more)).replace(",", " ").split()):
            base, lane = re.findall(r"(.*?)(?:\[(\w+)\])?$", word)[0]
            if base in focus.names():
                yield from self._show_memory(word, most=1 if lane else _ELEMENTS_SHOWN)
                continue
            for held in self._registers(base):
                yield from self.display.register(
                    held, integer(lane) if lane else None, hexadecimal=self.desk.format == "x"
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
        for fragment, values in self.inspector.focus.matrices(which or None, self.desk.format or None):
            yield from self.display.matrix(fragment, values)

    def do_info(self, topic: str) -> Lines:
        """info breakpoints | registers | warps
        List the breakpoints and watches, the registers or the warps.
        """
        if "breakpoints".startswith(topic) or topic.startswith("watch"):
            for number, (description, trigger, _) in self.inspector.points.items():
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

    def _registers(self, name: str) -> list[Held]:
        focus = self.inspector.focus
        if self.desk.format not in GDB_LETTERS:
            return focus.registers(name, self.desk.format or None)
        bits = max(focus.registers(name)[0].values[0].nbytes * 8, 16)
        return focus.registers(name, f"{GDB_LETTERS[self.desk.format]}{bits}")

    def _show_memory(self, where: str, most: int) -> Lines:
        count, type, hexadecimal = self.desk.memory_format()
        address, values = self.inspector.focus.memory(where, type, count, most=most)
        return self.display.memory(address, values, hexadecimal=hexadecimal if type else looks_like_bits(values))
