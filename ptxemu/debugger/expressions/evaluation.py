"""Works out an expression's tree. Nothing is changed and nothing of the kernel's is run."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ptxemu.base.errors import LaunchError, did_you_mean
from ptxemu.debugger.expressions import operators
from ptxemu.debugger.expressions.parsing import Expression, Node, parse_expressions
from ptxemu.debugger.expressions.values import Addressed, Copied, CValue, Scalars
from ptxemu.debugger.expressions.vantage import Vantage
from ptxemu.debugger.variables.c_types import CArray, CNumber, CPointer, CRecord, CType, array_of, pointer_to
from ptxemu.debugger.variables.locations import Gap

_COMPUTED = {"number", "character", "binary", "conditional", "cast", "sizeof", "call"}
_CONVERSIONS = {"__half2float": "float", "__bfloat162float": "float"}


def parse_all(vantage: Vantage, line: str) -> list[Expression]:
    return parse_expressions(line, vantage.is_type)


def parse_one(vantage: Vantage, line: str) -> Expression:
    first, *others = parse_all(vantage, line)
    if others:
        raise LaunchError(f"`{line}` is several expressions, where one is needed")
    return first


class Evaluation:
    """`macros` has the value of each that has been met, or None for those whose text this is part of."""

    def __init__(
        self, vantage: Vantage, expression: Expression, macros: dict[str, CValue | None] | None = None
    ) -> None:
        self._vantage, self._expression, self._macros = vantage, expression, macros or {}

    def value(self) -> CValue:
        try:
            with np.errstate(all="ignore"):
                return self._value(self._expression.tree)
        except RecursionError:
            raise LaunchError("the expression is nested too deeply") from None

    def truth(self) -> Scalars:
        with np.errstate(all="ignore"):
            return operators.truth(self._as_scalars(self.value(), self._expression.tree))

    def _value(self, node: Node) -> CValue:
        vantage = self._vantage
        parts: Sequence[Any] = node.children
        match node.data:
            case "bracketed":
                return self._value(parts[0])
            case "name":
                return vantage.find(parts[0]) or self._constant(parts[0])
            case "register":
                return vantage.register(f"%{parts[0]}")
            case "member":
                return self._member(parts[0], parts[1])
            case "indexed":
                return self._element(parts[0], self._scalars(parts[1]))
            case "repeated":
                first = self._addressed(parts[0])
                return replace(first, type=array_of(first.type, self._count(parts[1])))
            case "prefixed" if parts[0].children[0] == "*":
                return self._element(parts[1], Scalars.of(0, np.int32))
        return self._computed(node).copied()

    def _computed(self, node: Node) -> Scalars:
        parts: Sequence[Any] = node.children
        match node.data:
            case "number":
                return _literal(parts[0])
            case "character":
                return Scalars.of(ord(parts[0][1]), np.int8)
            case "binary":
                return operators.binary(parts[1], self._scalars(parts[0]), self._scalars(parts[2]))
            case "conditional":
                return operators.chosen(*map(self._scalars, parts))
            case "cast":
                return operators.converted(self._scalars(parts[1]), self._type(parts[0]))
            case "sizeof":
                type = self._type(parts[0]) if parts[0].data.endswith("type") else self._value(parts[0]).type
                return Scalars.of(type.size, np.uint64)
            case "call":
                return self._call(parts[0], parts[1:])
            case "prefixed" if parts[0].children[0] == "&":
                value = self._addressed(parts[1])
                return Scalars(pointer_to(value.type), value.addresses, value.gaps)
        return operators.unary(parts[0].children[0], self._scalars(parts[1]))

    def _scalars(self, node: Node) -> Scalars:
        return self._computed(node) if node.data in _COMPUTED else self._as_scalars(self._value(node), node)

    def _as_scalars(self, value: CValue, node: Node) -> Scalars:
        """An array stands for a pointer to its first element."""
        if isinstance(value.type, CArray) and isinstance(value, Addressed):
            return Scalars(pointer_to(value.type.element), value.addresses, value.gaps)
        if not isinstance(value.type, CNumber | CPointer):
            raise LaunchError(f"{self._quoted(node)} is a `{value.type.name}`, which cannot be computed with")
        return self._vantage.read(value).scalars()

    def _addressed(self, node: Node) -> Addressed:
        if not isinstance(value := self._value(node), Addressed):
            raise LaunchError(f"{self._quoted(node)} is not in memory, so it has no address")
        return value

    def _count(self, node: Node) -> int:
        count = self._scalars(node)
        (first, *others) = {*count.numbers[self._vantage.lanes].tolist()} or {1}
        if others or count.gaps[self._vantage.lanes].any() or not isinstance(first, int) or not 0 < first < (1 << 32):
            raise LaunchError(f"{self._quoted(node)} must be a count that is the same in every lane")
        return first

    def _element(self, node: Node, index: Scalars) -> CValue:
        value = self._value(node)
        if isinstance(value, Copied) and isinstance(value.type, CArray):
            return Copied.missing(value.type.element, Gap(value.gaps.max(initial=Gap.NOT_LIVE)))
        if not isinstance(value.type, CArray | CPointer):
            raise LaunchError(f"{self._quoted(node)} is a `{value.type.name}`, not an array or a pointer")
        pointer = operators.binary("+", self._as_scalars(value, node), index)
        assert isinstance(pointer.type, CPointer)
        if type(pointer.type.target) is CType:
            hint = f"say what it holds, as in `((float*){self._expression.text_of(node)})[0]`"
            raise LaunchError(f"the type of what {self._quoted(node)} holds is not known", hint=hint)
        return Addressed(pointer.type.target, pointer.numbers, pointer.gaps)

    def _member(self, node: Node, name: str) -> CValue:
        """As in gdb, `.` and `->` are the same."""
        value = self._value(node)
        if isinstance(value.type, CPointer):
            value = self._element(node, Scalars.of(0, np.int32))
        fields = value.type.fields() if isinstance(value.type, CRecord) else {}
        if name not in fields:
            hint = did_you_mean(name, fields) or (f"it has {', '.join(fields)}" if fields else None)
            raise LaunchError(f"{self._quoted(node)} is a `{value.type.name}`, which has no `{name}`", hint=hint)
        return self._vantage.member(value, fields[name])

    def _call(self, name: str, arguments: Sequence[Node]) -> Scalars:
        if name in _CONVERSIONS and len(arguments) == 1:
            return operators.converted(self._scalars(arguments[0]), self._type(_CONVERSIONS[name]))
        if name not in operators.FUNCTIONS:
            known = ", ".join([*operators.FUNCTIONS, *_CONVERSIONS])
            raise LaunchError(f"the debugger cannot call `{name}`", hint=f"it has {known}")
        return operators.called(name, list(map(self._scalars, arguments)))

    def _type(self, node: Node | str) -> CType:
        if isinstance(node, str) or node.data == "named_type":
            words = [node] if isinstance(node, str) else list(map(str, node.children))
            if not (found := self._vantage.type_named(words)):
                raise LaunchError(f"there is no type `{' '.join(words)}`")
            return found
        parts: Sequence[Any] = node.children
        type = self._type(parts[0])
        for count in reversed(parts[1:]):
            type = array_of(type, self._count(count))
        return pointer_to(type)

    def _constant(self, name: str) -> CValue:
        """A macro such as `1 + 2` is refused, since what it means depends on the operators around it."""
        text = self._vantage.definition_of(name)
        if not text or self._macros.get(name, True) is None or self._vantage.is_type(name):
            raise self._vantage.unknown(name)
        expression = parse_one(self._vantage, text)
        if expression.tree.data in ("binary", "conditional") and self._expression.text != name:
            raise LaunchError(f"`{name}` is a macro with no brackets around it", hint=f"write `({text})` or `{text}`")
        # Each is worked out once, since a chain of macros that use the next twice would never end.
        value = self._macros.setdefault(name, None) or Evaluation(self._vantage, expression, self._macros).value()
        self._macros[name] = value
        return value

    def _quoted(self, node: Node) -> str:
        return f"`{self._expression.text_of(node)}`"


@functools.lru_cache(256)
def _literal(text: str) -> Scalars:
    text = text.lower()
    if re.fullmatch(r"(\d*\.\d*|\d+(?=e))(e[-+]?\d+)?f?", text):
        return Scalars.of(float(text.rstrip("f")), np.float32 if text.endswith("f") else np.float64)
    if integer := re.fullmatch(r"(0x[\da-f]+|0b[01]+|0[0-7]*|[1-9]\d*)(u?l{0,2}|l{1,2}u)", text):
        digits, suffix = integer.groups()
        number, is_decimal = int(re.sub(r"^0(?=\d)", "0o", digits), 0), not digits.startswith("0")
        kinds = "u" if "u" in suffix else "i" if is_decimal else "iu"
        for dtype in (f"{kind}{size}" for size in ((8,) if "l" in suffix else (4, 8)) for kind in kinds):
            if number <= np.iinfo(dtype).max:
                return Scalars.of(number, dtype)
    raise LaunchError(f"`{text}` is not a number that C++ has")
