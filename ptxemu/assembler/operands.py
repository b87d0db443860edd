"""Resolves the names in an operand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ptxemu.assembler.symbols import (
    AlreadyReported,
    FunctionSymbol,
    LabelSymbol,
    Opaque,
    RegisterGroup,
    Scope,
    Symbol,
    VariableSymbol,
)
from ptxemu.base.errors import AssemblyError, UnsupportedError, did_you_mean
from ptxemu.base.source import Position
from ptxemu.isa.special_registers import SPECIAL_REGISTERS, UNSUPPORTED_SPECIAL_REGISTERS
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.program import Register
from ptxemu.syntax import nodes
from ptxemu.syntax.named_constants import constant_hint

_NAMES_COMPARED = 2000
_COMPONENTS = {name: index for names in ("xyzw", "rgba") for index, name in enumerate(names)}
_CUDA_NAMES = {"threadIdx": "%tid", "blockDim": "%ntid", "blockIdx": "%ctaid", "gridDim": "%nctaid"}


@dataclass(slots=True)
class Term:
    """One value: a sum of some of `register * scale`, `base`, the address of `symbol`, and `offset`.

    Or else a literal, a named special register, or, with none of these, the sink `_`.
    """

    at: Position
    register: Register | None = None
    symbol: VariableSymbol | FunctionSymbol | LabelSymbol | None = None
    base: Callable[[Warp], Lanes] | None = None
    offset: int = 0
    scale: int = 1
    literal: nodes.Integer | nodes.Float | None = None
    special: str | None = None
    inverted: bool = False
    negated: bool = False
    selector: str | None = None
    indexed: bool = False

    @property
    def is_sink(self) -> bool:
        return not (self.register or self.symbol or self.base or self.literal or self.special)


class Group(NamedTuple):
    """Operands held together: `shape` is `{}`, `[]`, `()`, `|`, or `b128` for the halves of such a register."""

    at: Position
    shape: str
    items: tuple[Term | Group, ...]

    @property
    def is_sink(self) -> bool:
        return False


Resolved = Term | Group

_SHAPES = {nodes.Braces: "{}", nodes.Brackets: "[]", nodes.Parentheses: "()"}


def resolve(node: nodes.Operand, scope: Scope) -> Resolved:
    match node:
        case nodes.Name():
            return _resolve_name(node, scope)
        case nodes.Integer() | nodes.Float():
            return Term(node.at, literal=node)
        case nodes.Braces() | nodes.Brackets() | nodes.Parentheses():
            return Group(node.at, _SHAPES[type(node)], tuple([resolve(item, scope) for item in node.items]))
        case nodes.Pair():
            return Group(node.at, "|", (resolve(node.first, scope), resolve(node.second, scope)))
        case nodes.Offset():
            term = _single(node.base, scope)
            term.offset += node.offset
            return term
        case nodes.Not() | nodes.Minus():
            term = _single(node.operand, scope)
            term.at, term.inverted, term.negated = node.at, isinstance(node, nodes.Not), isinstance(node, nodes.Minus)
            return term
        case nodes.Indexed():
            return _resolve_element(node, scope)
        case nodes.Apply():
            raise AssemblyError("this is allowed only in an initialiser", node.at)


def whole_group(registers: RegisterGroup, at: Position) -> Group:
    return Group(at, "b128" if registers.is_b128 else "{}", tuple(Term(at, each) for each in registers.elements))


def find_symbol(name: nodes.Name, scope: Scope) -> Symbol:
    symbol = scope.find(name.text)
    if symbol is None:
        raise undeclared(name, scope)
    if isinstance(symbol, Opaque):
        raise UnsupportedError(symbol.feature, name.at) if symbol.feature else AlreadyReported
    return symbol


def undeclared(name: nodes.Name, scope: Scope) -> Exception:
    """A name that is missing is missing wherever it is used, so only its first use is reported."""
    if name.text in scope.reported:
        return AlreadyReported()
    written = name.text + (f".{name.selector}" if name.selector else "")
    guess = written.replace(name.text, _CUDA_NAMES.get(name.text.lstrip("%"), name.text))
    hint = (
        constant_hint(name.text)
        or scope.range_of(name.text)
        or did_you_mean(guess, [*SPECIAL_REGISTERS, *islice(scope.visible_names(), _NAMES_COMPARED)])
    )
    scope.reported.add(name.text)
    return AssemblyError(f"`{name.text}` is not declared", name.at, hint=hint)


def _resolve_name(name: nodes.Name, scope: Scope) -> Resolved:
    at, selector = name.at, name.selector
    symbol = scope.find(name.text)
    if type(symbol) is Register:
        return Term(at, register=symbol, selector=selector)
    if symbol is None and (builtin := _resolve_builtin(name)):
        return builtin
    symbol = find_symbol(name, scope)
    if isinstance(symbol, RegisterGroup):
        group = whole_group(symbol, at)
        if selector is None:
            return group
        if not symbol.is_b128 and _COMPONENTS.get(selector) in range(len(group.items)):
            return group.items[_COMPONENTS[selector]]
    elif selector is None and isinstance(symbol, VariableSymbol | FunctionSymbol):
        return Term(at, symbol=symbol)
    raise AssemblyError(f"`{name.text}` has no element `.{selector}`", at)


def _resolve_builtin(name: nodes.Name) -> Resolved | None:
    at, text = name.at, name.text
    if text == "_":
        return Term(at)
    if text in UNSUPPORTED_SPECIAL_REGISTERS:
        raise UnsupportedError(f"the special register `{text}`", at)
    if f"{text}.x" in SPECIAL_REGISTERS:
        terms = tuple(Term(at, special=f"{text}.{axis}") for axis in "xyzw")
        if name.selector and name.selector not in _COMPONENTS:
            raise AssemblyError(f"`{text}` has no element `.{name.selector}`", at)
        return terms[_COMPONENTS[name.selector]] if name.selector else Group(at, "{}", terms)
    return Term(at, special=text, selector=name.selector) if text in SPECIAL_REGISTERS else None


def _resolve_element(node: nodes.Indexed, scope: Scope) -> Term:
    array, index = _single(node.array, scope), _single(node.index, scope)
    if not isinstance(array.symbol, VariableSymbol):
        raise AssemblyError(f"`{node.array.text}` is not an array", node.at)
    if not index.register and not isinstance(index.literal, nodes.Integer):
        raise AssemblyError("an index is an integer, a register, or their sum", index.at)
    size = array.symbol.element_size
    array.register, array.scale, array.indexed = index.register, size if index.register else 1, True
    array.offset = size * (index.literal.value if isinstance(index.literal, nodes.Integer) else index.offset)
    return array


def _single(node: nodes.Operand, scope: Scope) -> Term:
    resolved = resolve(node, scope)
    if isinstance(resolved, Group) or resolved.is_sink:
        raise AssemblyError("expected a single value", node.at)
    return resolved
