"""What each rule of the grammar builds.

The parser calls a method as soon as it has matched the rule or alias of that name, so there is never a parse tree.
`parts` holds the rule's tokens, punctuation included, and what its inner rules built; an absent `[option]` is None.
"""

import functools
import re
from dataclasses import replace
from typing import Any, NamedTuple

from ptxemu.base.errors import AssemblyError
from ptxemu.base.source import Position
from ptxemu.syntax import constants, nodes, plain_lines
from ptxemu.syntax.constants import Constant
from ptxemu.syntax.lexer import Token

Parts = list[Any]


class Statements(list[Any]):
    """The statements so far of a block or module. On the parser's stack, it marks where the next one begins."""


class LabelWithoutColonError(Exception):
    """A lone word and the next line happen to form an instruction, but the word cannot be an opcode."""

    def __init__(self, at: Position) -> None:
        self.at = at


class Heading(NamedTuple):
    """A function short of its body. `at` is where the heading starts, while the function's is its name."""

    at: Position
    function: nodes.FunctionDeclaration


class _Version(NamedTuple):
    at: Position
    numbers: tuple[int, int]


class _Qualifiers(NamedTuple):
    at: Position
    words: tuple[str, ...]
    align: int | None
    written: tuple[nodes.Qualifier, ...]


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
        return tuple(string.text[1:-1] for string in parts[::2])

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
        return nodes.Module(version.numbers, version.at, target.arguments, target.at, address_size, list(statements))

    def version(self, parts: Parts) -> _Version:
        keyword, number = parts
        match = re.fullmatch(r"(\d{1,4})\.(\d{1,4})", number.text)
        if not match:
            raise AssemblyError(
                "a version has a major and a minor number", number.at, hint="for example `.version 8.0`"
            )
        return _Version(keyword.at, (int(match[1]), int(match[2])))

    def targets(self, parts: Parts) -> nodes.Directive:
        *_, keyword, names = parts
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
        return _directive(keyword, (_whole_number(index), path.text[1:-1], *(time_and_size or ())))

    def source_section(self, parts: Parts) -> nodes.Directive:
        return _directive(parts[0], tuple(parts[2:-1]))

    def code_block(self, parts: Parts) -> int:
        """Only the number of its file is kept."""
        return _whole_number(parts[-3])


class _Functions:
    def function(self, parts: Parts) -> nodes.FunctionDeclaration:
        function: nodes.FunctionDeclaration = parts[0].function
        if isinstance(parts[1], nodes.Block):
            function.body = parts[1]
        return function

    def heading(self, parts: Parts) -> Heading:
        linkage, keyword, attribute, function = parts
        function.kind = keyword.text[1:]
        function.linkage = linkage.words if linkage else ()
        function.attributes = tuple(attribute.words) if attribute else ()
        if linkage and linkage.written != linkage.words:
            raise AssemblyError("only its linkage may come before a function", linkage.at)
        if attribute and (function.kind == "entry" or "managed" in attribute.words):
            raise AssemblyError("the only attribute of a function is `.unified`, and a kernel has none", attribute.at)
        if function.kind == "entry" and function.results:
            hint = "pass a pointer and store the result through it"
            raise AssemblyError("a kernel cannot return a value", function.results[0].at, hint=hint)
        return Heading((linkage or keyword).at, function)

    def signature(self, parts: Parts) -> nodes.FunctionDeclaration:
        results, name, parameters, directives = parts
        return nodes.FunctionDeclaration(
            name.at, "func", name.text, (), results or (), parameters or (), directives or (), None
        )

    def prototype(self, parts: Parts) -> nodes.FunctionDeclaration:
        label, _, _, signature, _ = parts
        function: nodes.FunctionDeclaration = signature
        if function.name != "_":
            raise AssemblyError("a `.callprototype` has `_` in place of a function's name", function.at)
        return replace(function, at=label.at, kind="callprototype", name=label.text)

    def parameter_list(self, parts: Parts) -> tuple[nodes.VariableDeclaration, ...]:
        _, parameters, _ = parts
        return tuple(parameters or ())

    def parameter(self, parts: Parts) -> nodes.VariableDeclaration:
        qualifiers, variable = parts
        return _qualified(qualifiers, variable)

    def function_directives(self, parts: Parts) -> tuple[nodes.Directive, ...]:
        return tuple(parts)

    def tuning(self, parts: Parts) -> nodes.Directive:
        return _directive(parts[0], parts[1] if len(parts) == 2 else ())

    def language(self, parts: Parts) -> nodes.Directive:
        languages = (each.text[1:-1] if each.type == "STRING" else _whole_number(each) for each in parts[1::2])
        return _directive(parts[0], tuple(languages))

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
        keyword, file, line, column, *caller = parts
        return _directive(keyword, (*map(_whole_number, (file, line, column)), *(caller[0] if caller else ())))

    def inlining(self, parts: Parts) -> Parts:
        for token, expected in (parts[1], "function_name"), (parts[-4], "inlined_at"):
            if token.text != expected:
                raise AssemblyError(f"expected `{expected}` in this `.loc`", token.at)
        offset = f"+{_whole_number(parts[-6])}" if parts[3] and parts[3].text == "+" else ""
        return [*map(_whole_number, parts[-3:]), parts[2].text + offset]


class _Variables:
    def declaration(self, parts: Parts) -> list[nodes.VariableDeclaration]:
        qualifiers, variables, _ = parts
        for variable in variables:
            if variable.name == "_":
                raise AssemblyError("`_` cannot be declared: it stands for a result that is thrown away", variable.at)
        return [_qualified(qualifiers, variable) for variable in variables]

    def qualifiers(self, parts: Parts) -> _Qualifiers:
        words: list[str] = []
        written: list[nodes.Qualifier] = []
        align, is_about_pointee = None, False
        for part in parts:
            if isinstance(part, _Attribute):
                words += part.words
                written.append(tuple(part.words))
            elif isinstance(part, Token):
                words.append(part.text[1:])
                written.append(part.text[1:])
                is_about_pointee |= part.text == ".ptr"
            else:
                written.append(part.size)
                align = align if is_about_pointee else part.size
        return _Qualifiers(parts[0].at, tuple(words), align, tuple(written))

    def alignment(self, parts: Parts) -> _Alignment:
        keyword, number = parts
        return _Alignment(keyword.at, _whole_number(number))

    def attribute(self, parts: Parts) -> _Attribute:
        return _Attribute(parts[0].at, parts[2::2])

    def attribute_word(self, parts: Parts) -> str:
        word: Token = parts[0]
        if word.text not in (".managed", ".unified"):
            raise AssemblyError(f"an attribute is `.managed` or `.unified`, not {word.quoted}", word.at)
        return word.text[1:]

    def declarator(self, parts: Parts) -> nodes.VariableDeclaration:
        name, dimensions, *_, initializer = parts
        return nodes.VariableDeclaration(name.at, name.text, (), dimensions=dimensions or (), initializer=initializer)

    def register_range(self, parts: Parts) -> nodes.VariableDeclaration:
        name, _, size, _ = parts
        return nodes.VariableDeclaration(name.at, name.text, (), range_size=_whole_number(size))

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

    def spaced_opcode(self, parts: Parts) -> nodes.Instruction:
        return self.opcode([replace(parts[0], text="".join(token.text for token in parts))])

    def instruction(self, parts: Parts) -> nodes.Instruction:
        instruction: nodes.Instruction = parts[0]
        if len(parts) == 3:
            instruction.operands = tuple(parts[1])
            if not instruction.modifiers and parts[2].line > instruction.at.line and is_like_label(instruction.opcode):
                raise LabelWithoutColonError(instruction.at)
        return instruction

    def plain_line(self, parts: Parts) -> nodes.Statement:
        return plain_lines.statement(parts[0])

    def guarded_instruction(self, parts: Parts) -> nodes.Instruction:
        _, guard, operation, operands, _ = parts
        instruction: nodes.Instruction = operation
        instruction.guard, instruction.operands = guard, tuple(operands or ())
        return instruction

    def name(self, parts: Parts) -> nodes.Name:
        (token,) = parts
        return nodes.Name(Position(token.line, token.column), token.text)

    def selection(self, parts: Parts) -> nodes.Name:
        name, *selectors = "".join(token.text for token in parts).split(".")
        if len(selectors) > 1:
            raise AssemblyError("an operand takes one selector at most, as in `%tid.x`", parts[0].at)
        return nodes.Name(parts[0].at, name, selectors[0])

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
        # `.unified` after an address only tells a GPU's compiler where the variable lives.
        opening, items, *_ = parts
        return nodes.Brackets(opening.at, tuple(items))

    def braces(self, parts: Parts) -> nodes.Braces:
        opening, items, _ = parts
        return nodes.Braces(opening.at, tuple(items or ()))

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


def is_like_label(name: str) -> bool:
    """Opcodes are lower-case letters and digits; most labels are not."""
    return not (name.isalnum() and name.islower())


@functools.lru_cache(maxsize=1024)
def _split_at_dots(text: str) -> tuple[str, tuple[str, ...]]:
    opcode, *modifiers = text.split(".")
    return opcode, tuple(modifiers)


def _name(token: Token) -> nodes.Name:
    return nodes.Name(token.at, token.text)


def _whole_number(token: Token) -> int:
    return constants.integer_value(constants.literal(token.text, token.at), "this number")


def _directive(keyword: Token, arguments: tuple[int | str, ...]) -> nodes.Directive:
    return nodes.Directive(keyword.at, keyword.text[1:], arguments)


def _qualified(qualifiers: _Qualifiers, variable: nodes.VariableDeclaration) -> nodes.VariableDeclaration:
    variable.qualifiers, variable.align, variable.written = qualifiers.words, qualifiers.align, qualifiers.written
    return variable
