"""A function's body while it is being assembled."""

from collections.abc import Sequence

from ptxemu.assembler.binding import hidden_instruction
from ptxemu.assembler.declarations import Declarations
from ptxemu.assembler.operands import Group, Resolved, resolve
from ptxemu.assembler.symbols import Body, FunctionSymbol, LabelSymbol, Scope
from ptxemu.base.errors import AssemblyError
from ptxemu.base.places import Loc
from ptxemu.base.source import Position
from ptxemu.jit import BOOL
from ptxemu.model.program import Instruction, Register
from ptxemu.syntax import nodes


class BodyDraft:
    """`scope` is that of the innermost open block, and `origin` what the last `.loc` said."""

    def __init__(self, module: Declarations, function: FunctionSymbol) -> None:
        self.module, self.function = module, function
        self.body = Body(local_bytes=0 if function.is_kernel else function.prototype.size)
        self.scope = Scope(module.scope)
        self.origin: Loc | None = None

    def add(self, name: str, operands: Sequence[Resolved], at: Position, *, hidden: bool = True) -> Instruction:
        """Append an instruction that the text does not spell out."""
        instruction = hidden_instruction(name, operands, at, self.origin, in_kernel=self.function.is_kernel)
        instruction.hidden = hidden
        self.body.instructions.append(instruction)
        return instruction

    def place(self, label: LabelSymbol) -> None:
        label.index = len(self.body.instructions)
        self.body.labels.append(label)

    def guard(self, node: nodes.Instruction) -> tuple[Register | None, bool]:
        if node.guard is None:
            return None, False
        term = resolve(node.guard, self.scope)
        if isinstance(term, Group) or not term.register or term.register.type is not BOOL or term.selector:
            raise AssemblyError("a guard must be a predicate register", node.guard.at, hint="`setp` sets one")
        return term.register, term.inverted
