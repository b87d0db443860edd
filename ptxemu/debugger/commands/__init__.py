"""The debugger's commands, in gdb's words. Each `do_` method is one, and its docstring is its help."""
