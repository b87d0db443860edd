"""What each rule of the grammar builds.

The parser calls a method as soon as it has matched the rule or alias of that name, so there is never a parse tree.
`parts` holds the rule's tokens, punctuation included, and what its inner rules built; an absent `[option]` is None.
"""

import functools
import re
from dataclasses import replace
from typing import Any, NamedTuple

from ptxemu.errors import AssemblyError
from ptxemu.source import Position
from ptxemu.syntax import constants, nodes
from ptxemu.syntax.constants import Constant
from ptxemu.syntax.lexer import Token

Parts = list[Any]


class Statements(list[Any]):
    """The statements so far of a block or module. On the parser's stack, it marks where the next one begins."""


class _Qualifiers(NamedTuple):
    at: Position
    words: tuple[str, ...]
    align: int | None


class _Alignment(NamedTuple):
    at: Position
    size: int


class _Attribute(NamedTuple):
    at: Position
    words: list[str]


class _Lists:
    def first_item(self, parts: Parts) -> Parts:
        return parts

    def next_item(self, parts: Parts) -> Parts:
        items: Parts = parts[0]
        items.append(parts[2])
        return items

    def names(self, parts: Parts) -> tuple[str, ...]:
        return tuple(name.text for name in parts[::2])

    def numbers(self, parts: Parts) -> tuple[int, ...]:
        return tuple(_whole_number(number) for number in parts[::2])

    def strings(self, parts: Parts) -> tuple[str, ...]:
        return tuple(_unquoted(string) for string in parts[::2])

    def no_statements(self, parts: Parts) -> Statements:
        return Statements()

    def add_statement(self, parts: Parts) -> Statements:
        statements: Statements = parts[0]
        statements.append(parts[1])
        return statements

    def add_variables(self, parts: Parts) -> Statements:
        statements: Statements = parts[0]
        statements.extend(parts[1])
        return statements

    def skip_statement(self, parts: Parts) -> Statements:
        statements: Statements = parts[0]
        return statements


class _Modules:
    def module(self, parts: Parts) -> nodes.Module:
        version, target, address_size, statements = parts
        return nodes.Module(version, target.arguments, target.at, address_size, list(statements))

    def version(self, parts: Parts) -> tuple[int, int]:
        _, number = parts
        match = re.fullmatch(r"(\d{1,4})\.(\d{1,4})", number.text)
        if not match:
            raise AssemblyError(
                "a version has a major and a minor number", number.at, hint="for example `.version 8.0`"
            )
        return int(match[1]), int(match[2])

    def target(self, parts: Parts) -> nodes.Directive:
        keyword, names = parts
        return _directive(keyword, names)

    def address_size(self, parts: Parts) -> int:
        _, number = parts
        if (size := _whole_number(number)) not in (32, 64):
            raise AssemblyError(f"the address size is 32 or 64, not {size}", number.at)
        return size

    def alias(self, parts: Parts) -> nodes.Directive:
        keyword, names, _ = parts
        if len(names) != 2:
            raise AssemblyError("`.alias` takes two names: the new one, then the function it stands for", keyword.at)
        return _directive(keyword, names)

    def file(self, parts: Parts) -> nodes.Directive:
        keyword, index, path, *_, time_and_size = parts
        return _directive(keyword, (_whole_number(index), _unquoted(path), *(time_and_size or ())))


class _Functions:
    def function(self, parts: Parts) -> nodes.Function:
        linkage, keyword, _attribute, function, body = parts
        function.kind = keyword.text[1:]
        function.linkage = linkage.words if linkage else ()
        function.body = body if isinstance(body, nodes.Block) else None
        if function.kind == "entry" and function.results:
            hint = "pass a pointer and store the result through it"
            raise AssemblyError("a kernel cannot return a value", function.results[0].at, hint=hint)
        return function  # type: ignore[no-any-return]

    def signature(self, parts: Parts) -> nodes.Function:
        results, name, parameters, directives = parts
        return nodes.Function(name.at, "func", name.text, (), results or (), parameters or (), directives or (), None)

    def prototype(self, parts: Parts) -> nodes.Function:
        label, _, _, function, _ = parts
        if function.name != "_":
            raise AssemblyError("a `.callprototype` has `_` in place of a function's name", function.at)
        return replace(function, at=label.at, kind="callprototype", name=label.text)  # type: ignore[no-any-return]

    def parameter_list(self, parts: Parts) -> tuple[nodes.Variable, ...]:
        _, parameters, _ = parts
        return tuple(parameters or ())

    def parameter(self, parts: Parts) -> nodes.Variable:
        qualifiers, variable = parts
        return _qualified(qualifiers, variable)

    def function_directives(self, parts: Parts) -> tuple[nodes.Directive, ...]:
        return tuple(parts)

    def tuning(self, parts: Parts) -> nodes.Directive:
        word, numbers = parts
        return _directive(word, numbers or ())

    def pragma(self, parts: Parts) -> nodes.Directive:
        keyword, strings, _ = parts
        return _directive(keyword, strings)

    def block(self, parts: Parts) -> nodes.Block:
        opening, statements, closing = parts
        return nodes.Block(opening.at, list(statements), closing.at)

    def label(self, parts: Parts) -> nodes.Label:
        name, _ = parts
        return nodes.Label(name.at, name.text)

    def target_list(self, parts: Parts) -> nodes.Directive:
        label, _, keyword, names, _ = parts
        return nodes.Directive(label.at, keyword.text[1:], names, label.text)

    def location(self, parts: Parts) -> nodes.Directive:
        keyword, file, line, column = parts[:4]
        return _directive(keyword, (_whole_number(file), _whole_number(line), _whole_number(column)))

    def inlining(self, parts: Parts) -> None:
        for token, expected in (parts[1], "function_name"), (parts[-4], "inlined_at"):
            if token.text != expected:
                raise AssemblyError(f"expected `{expected}` in this `.loc`", token.at)


class _Variables:
    def declaration(self, parts: Parts) -> list[nodes.Variable]:
        qualifiers, variables, _ = parts
        return [_qualified(qualifiers, variable) for variable in variables]

    def qualifiers(self, parts: Parts) -> _Qualifiers:
        words: list[str] = []
        align = None
        for part in parts:
            if isinstance(part, _Alignment):
                align = align if "ptr" in words else part.size
            else:
                words += part.words if isinstance(part, _Attribute) else [part.text[1:]]
        return _Qualifiers(parts[0].at, tuple(words), align)

    def alignment(self, parts: Parts) -> _Alignment:
        keyword, number = parts
        return _Alignment(keyword.at, _whole_number(number))

    def attribute(self, parts: Parts) -> _Attribute:
        return _Attribute(parts[0].at, parts[2::2])

    def attribute_word(self, parts: Parts) -> str:
        word: Token = parts[0]
        return word.text[1:]

    def declarator(self, parts: Parts) -> nodes.Variable:
        name, dimensions, *_, initializer = parts
        return nodes.Variable(name.at, name.text, (), dimensions=dimensions or (), initializer=initializer)

    def register_range(self, parts: Parts) -> nodes.Variable:
        name, _, size, _ = parts
        return nodes.Variable(name.at, name.text, (), range_size=_whole_number(size))

    def dimensions(self, parts: Parts) -> tuple[int | None, ...]:
        return tuple(size and constants.integer_value(size, "an array's size") for size in parts[1::3])

    def byte_mask(self, parts: Parts) -> nodes.Apply:
        mask, _, argument, _ = parts
        return nodes.Apply(mask.at, nodes.Integer(mask.at, _whole_number(mask), unsigned=True), argument)

    def conversion(self, parts: Parts) -> nodes.Apply:
        function, _, argument, _ = parts
        return nodes.Apply(function.at, _name(function), argument)

    def field(self, parts: Parts) -> nodes.Pair:
        name, _, value = parts
        return nodes.Pair(name.at, _name(name), value)

    def number_list(self, parts: Parts) -> nodes.Braces:
        (token,) = parts
        items = [
            constants.literal(match[0], Position(token.line + row, match.start() + (1 if row else token.column)))
            for row, text in enumerate(token.text.split("\n"))
            for match in re.finditer(r"\w+", text)
        ]
        return nodes.Braces(token.at, tuple(items))


class _Instructions:
    def opcode(self, parts: Parts) -> nodes.Instruction:
        (token,) = parts
        opcode, modifiers = _split_at_dots(token.text)
        return nodes.Instruction(Position(token.line, token.column), None, opcode, modifiers, ())

    def spaced_modifier(self, parts: Parts) -> nodes.Instruction:
        instruction: nodes.Instruction = parts[0]
        instruction.modifiers += (parts[1].text[1:],)
        return instruction

    def instruction(self, parts: Parts) -> nodes.Instruction:
        instruction: nodes.Instruction = parts[0]
        if len(parts) == 3:
            instruction.operands = tuple(parts[1])
        return instruction

    def guarded_instruction(self, parts: Parts) -> nodes.Instruction:
        instruction: nodes.Instruction
        _, guard, instruction, operands, _ = parts
        instruction.guard, instruction.operands = guard, tuple(operands or ())
        return instruction

    def name(self, parts: Parts) -> nodes.Name:
        (token,) = parts
        return nodes.Name(Position(token.line, token.column), token.text)

    def selection(self, parts: Parts) -> nodes.Name:
        (token,) = parts
        name, _, selector = token.text.partition(".")
        return nodes.Name(token.at, name, selector)

    def negated(self, parts: Parts) -> nodes.Not:
        sign, name = parts
        return nodes.Not(sign.at, _name(name))

    def minus(self, parts: Parts) -> nodes.Minus:
        sign, register = parts
        return nodes.Minus(sign.at, register)

    def offset(self, parts: Parts) -> nodes.Offset:
        base, _, offset = parts
        return nodes.Offset(base.at, base, constants.integer_value(offset, "an offset"))

    def indexed(self, parts: Parts) -> nodes.Indexed:
        array, _, index, _ = parts
        return nodes.Indexed(array.at, _name(array), index)

    def brackets(self, parts: Parts) -> nodes.Brackets:
        opening, items, _ = parts
        return nodes.Brackets(opening.at, tuple(items))

    def braces(self, parts: Parts) -> nodes.Braces:
        opening, items, _ = parts
        return nodes.Braces(opening.at, tuple(items))

    def parentheses(self, parts: Parts) -> nodes.Parentheses:
        opening, items, _ = parts
        return nodes.Parentheses(opening.at, tuple(items or ()))

    def pair(self, parts: Parts) -> nodes.Pair:
        first, _, second = parts
        return nodes.Pair(first.at, first, second)


class _Expressions:
    def number(self, parts: Parts) -> Constant:
        (token,) = parts
        return constants.literal(token.text, token.at)

    def warp_size(self, parts: Parts) -> Constant:
        return nodes.Integer(parts[0].at, constants.WARP_SIZE)

    def parenthesized(self, parts: Parts) -> Constant:
        constant: Constant = parts[1]
        return constant

    def cast(self, parts: Parts) -> Constant:
        opening, type_, _, operand = parts
        return constants.cast(opening.at, type_, operand)

    def unary(self, parts: Parts) -> Constant:
        symbol, operand = parts
        return constants.unary(symbol, operand)

    def operator_chain(self, parts: Parts) -> Constant:
        return constants.operator_chain(parts[::2], parts[1::2])

    def choice(self, parts: Parts) -> Constant:
        condition, _, if_true, _, if_false = parts
        return constants.choice(condition, if_true, if_false)


class Builder(_Lists, _Modules, _Functions, _Variables, _Instructions, _Expressions):
    """It holds no state, so one serves every parse and every thread."""


@functools.lru_cache(maxsize=1024)
def _split_at_dots(text: str) -> tuple[str, tuple[str, ...]]:
    opcode, *modifiers = text.split(".")
    return opcode, tuple(modifiers)


def _name(token: Token) -> nodes.Name:
    return nodes.Name(token.at, token.text)


def _whole_number(token: Token) -> int:
    return constants.integer_value(constants.literal(token.text, token.at), "this number")


def _unquoted(string: Token) -> str:
    return re.sub(r'\\([\\"])', r"\1", string.text[1:-1])


def _directive(keyword: Token, arguments: tuple[int | str, ...]) -> nodes.Directive:
    return nodes.Directive(keyword.at, keyword.text[1:], arguments)


def _qualified(qualifiers: _Qualifiers, variable: nodes.Variable) -> nodes.Variable:
    variable.qualifiers, variable.align = qualifiers.words, qualifiers.align
    return variable
