"""The first contents of `.global` and `.const` variables."""

from collections.abc import Iterator

from ptxemu.assembler.literals import literal_bits
from ptxemu.assembler.operands import find_symbol
from ptxemu.assembler.symbols import FunctionSymbol, Relocation, Scope, VariableSymbol
from ptxemu.assembler.targets import Target
from ptxemu.base.errors import AssemblyError
from ptxemu.isa.declaration import Since
from ptxemu.isa.types import PtxType
from ptxemu.model.spaces import Space
from ptxemu.syntax import nodes
from ptxemu.syntax.named_constants import constant_hint


def complete_size(variable: VariableSymbol, initializer: nodes.Operand | None) -> None:
    """`x[] = {1, 2}` has two elements."""
    if variable.is_unsized and isinstance(initializer, nodes.Braces):
        if not initializer.items:
            raise AssemblyError(f"`{variable.name}` needs a size or some values", initializer.at)
        variable.dimensions, variable.is_unsized = (len(initializer.items), *variable.dimensions[1:]), False


def initialize(variable: VariableSymbol, initializer: nodes.Operand, scope: Scope, target: Target) -> None:
    """The rest of the variable is zeros. Unlike C, ptxas does not pad a short inner list."""
    if variable.type.name == "f16":
        raise AssemblyError("an `.f16` cannot have an initial value", initializer.at, hint="give its bits to a `.b16`")
    shape = (*variable.dimensions, variable.vector) if variable.vector > 1 else variable.dimensions
    size = variable.type.size
    initial, relocations = bytearray(), []
    for leaf in _leaves(initializer, shape, variable.vector):
        value = _element(leaf, variable.type, scope)
        if isinstance(value, Relocation):
            if value.size < size or size == 1:
                target.require(Since(ptx=7.1), "a mask on an address", leaf.at)
            if value.generic:
                target.require(Since(ptx=3.1), "`generic`", leaf.at)
            relocations.append(value._replace(offset=len(initial)))
            value = 0
        initial += (value & ((1 << (8 * size)) - 1)).to_bytes(size, "little")
    variable.initial, variable.relocations = bytes(initial), tuple(relocations)


def _leaves(node: nodes.Operand, shape: tuple[int, ...], vector: int) -> Iterator[nodes.Operand]:
    if isinstance(node, nodes.Braces) != bool(shape):
        raise AssemblyError("expected a list in braces" if shape else "expected one value, not a list", node.at)
    if not isinstance(node, nodes.Braces):
        yield node
        return
    is_short_vector = vector > 1 and len(shape) == 1 and len(node.items) < vector
    if len(node.items) > shape[0] or is_short_vector:
        raise AssemblyError(f"{len(node.items)} values are given for {shape[0]} elements", node.at)
    for item in node.items:
        yield from _leaves(item, shape[1:], vector)


def _element(node: nodes.Operand, type: PtxType, scope: Scope) -> int | Relocation:
    match node:
        case nodes.Integer() | nodes.Float():
            return literal_bits(node, type)
        case nodes.Apply(function=nodes.Integer(value=mask)):
            shift = (mask & ((1 << 64) - 1)).bit_length() - 8
            if shift < 0 or shift % 8 or ((mask >> shift) & 0xFF) != 0xFF or mask & ((1 << shift) - 1):
                raise AssemblyError("a mask must select one whole byte", node.at)
            whole = _address(node.argument, scope)
            if isinstance(whole, Relocation) and type.name not in ("u8", "u32", "u64"):
                raise AssemblyError(f"a byte of an address needs a `.u8`, not a `.{type}`", node.at)
            return whole._replace(size=1, shift=shift) if isinstance(whole, Relocation) else (whole >> shift) & 0xFF
    if type.is_float or type.bits < 32:
        hint = constant_hint(node.text) if isinstance(node, nodes.Name) else None
        raise AssemblyError(f"an address does not fit in a `.{type}`", node.at, hint=hint)
    if type.kind != "u":
        raise AssemblyError(f"an address needs a `.u{type.bits}`, not a `.{type}`", node.at)
    address = _address(node, scope)
    return address._replace(size=type.size) if isinstance(address, Relocation) else address


def _address(node: nodes.Operand, scope: Scope, addend: int = 0, *, generic: bool = False) -> int | Relocation:
    match node:
        case nodes.Integer():
            return node.value + addend
        case nodes.Offset():
            return _address(node.base, scope, addend + node.offset, generic=generic)
        case nodes.Apply(function=nodes.Name(text="generic")) if not generic:
            return _address(node.argument, scope, addend, generic=True)
        case nodes.Name():
            symbol = find_symbol(node, scope)
            if isinstance(symbol, FunctionSymbol):
                if addend or generic:
                    raise AssemblyError(f"the address of the function `{symbol.name}` must stand alone", node.at)
                symbol.address_taken = True
                return Relocation(0, 8, symbol, addend, 0, generic=False)
            if isinstance(symbol, VariableSymbol) and symbol.space in (Space.GLOBAL, Space.CONST):
                return Relocation(0, 8, symbol, addend, 0, generic)
    raise AssemblyError("expected a constant, a function, or the address of a `.global` or `.const` variable", node.at)
