"""The command that asks where a value came from."""

from ptxemu.debugger.commands.group import CommandGroup, Lines


class OriginCommands(CommandGroup):
    def do_why(self, value: str, *rest: str) -> Lines:
        """why VALUE
        Show where a value came from, down to the launch's inputs.
        VALUE is an element such as out[95,0], a register such as %f3[5], a variable or an address.
        """
        try:
            return self.debugger.why(" ".join([value, *rest])).split("\n")
        except KeyboardInterrupt:
            return ["Interrupted."]
