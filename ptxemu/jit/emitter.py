"""The text of the LLVM function being built.

IR is written as text rather than through `llvmlite.ir`, which has no `freeze`, breaks on vector constants and is
slow enough to show in start-up time.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(eq=False)
class Label:
    """A basic block."""

    name: str
    lines: list[str] = field(default_factory=list)
    terminator: str = "unreachable"


class Import(Protocol):
    """A symbol that the linker fills in. Unpickling one makes it ready for use in this process."""

    @property
    def name(self) -> str: ...

    @property
    def address(self) -> int: ...


class Emitter:
    """One function's blocks. Code goes to the end of `block`."""

    def __init__(self) -> None:
        self.names_given = 0
        self.blocks: list[Label] = []
        self.declarations: dict[str, str] = {}
        self.imports: dict[Hashable, Import] = {}
        self.prologue = self.label("prologue")
        self.block = self.label("body")
        self.prologue.terminator = f"br label %{self.block.name}"
        self.exit = self.label("exit")
        self.aborted = self.label("aborted")
        self.may_abort = False
        self.results: Any = None  # where `leave` puts what the function returns
        self.assume: Callable[[Any], None] | None = None  # see `assuming`
        self.report_nan: Callable[[Any], None] | None = None  # see `hoping_for_no_nan`
        self.last_if: tuple[Label, Label] | None = None  # the `else` and the end of the last `when`

    def fresh(self, stem: str = "%v") -> str:
        self.names_given += 1
        return f"{stem}{self.names_given}"

    def label(self, stem: str) -> Label:
        self.blocks.append(Label(self.fresh(stem)))
        return self.blocks[-1]

    def statement(self, text: str) -> None:
        self.block.lines.append(text)

    def expression(self, text: str) -> str:
        name = self.fresh()
        self.block.lines.append(f"{name} = {text}")
        return name

    def allocate(self, ir_type: str) -> str:
        """Stack memory. It is reserved in the prologue, so that a loop reuses it and SROA can promote it."""
        name = self.fresh()
        self.prologue.lines.append(f"{name} = alloca {ir_type}, align 64")
        return name

    def end_block(self, terminator: str, then: Label | None = None) -> None:
        """Close the current block. Without `then`, whatever is emitted next is unreachable."""
        self.block.terminator = terminator
        self.block = then or self.label("dead")

    def call(self, name: str, returns: str, arguments: list[tuple[str, str]], attributes: str = "") -> str:
        """Call a named function. Each argument is its type and its value."""
        types = ", ".join(ir_type for ir_type, _ in arguments)
        self.declarations[name] = f"declare {returns} @{name}({types}) {attributes}"
        text = f"call {returns} @{name}({', '.join(map(' '.join, arguments))})"
        if returns != "void":
            return self.expression(text)
        self.statement(text)
        return ""

    def module_text(self, signature: str) -> str:
        lines = [*self.declarations.values()]
        lines.append(f'define {signature} nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" {{')
        for block in self.blocks:
            lines += [f"{block.name}:", *block.lines, block.terminator]
        lines += ["}", "!0 = !{}", '!1 = !{!"branch_weights", i32 1, i32 2000}']
        return "\n".join(lines)


INVARIANT = ", !invariant.load !0"
UNLIKELY = ", !prof !1"


class _Building(threading.local):
    emitter: Emitter


_building = _Building()


def current() -> Emitter:
    return _building.emitter


def size_so_far() -> int:
    """How many values and blocks the function being built has."""
    return current().names_given


@contextlib.contextmanager
def emitting() -> Iterator[Emitter]:
    """Direct all emitted code to a new function."""
    outer = _building.__dict__.copy()
    _building.emitter = Emitter()
    try:
        yield _building.emitter
    finally:
        _building.__dict__.update(outer)
