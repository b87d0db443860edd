"""A short cut past the grammar, for the lines that compilers write by the thousand: a whole statement is one token.

It gives the nodes that the grammar would. It knows no errors: a file that has any is parsed again without it.
"""

import re

from ptxemu.base.source import Position
from ptxemu.syntax import constants, nodes
from ptxemu.syntax.lexer import Token

_NAME = r"(?!WARP_SZ)(?:[A-Za-z_]|[%$][\w$])[\w$]*+"
_NUMBER = r"-?\d\w*+"
_OPCODE = r"[a-z][a-z\d]*+(?:\.\w++(?:::\w++)*+)*+"
_COMMA = r"[ \t]*+,[ \t]*+"
_OPERAND = rf"""(?:{_NAME}(?:\.\w++)?+|{_NUMBER}
    |\[[ ]?{_NAME}(?:[ ]?\+[ ]?{_NUMBER})?+[ ]?\]
    |\{{[ ]?{_NAME}(?:{_COMMA}{_NAME})*+[ ]?\}})"""

PATTERN = rf"""(?x:(?:@!?{_NAME}[ \t]++)?+{_OPCODE}[ \t]++{_OPERAND}(?:{_COMMA}{_OPERAND})*+;
    |\.loc(?:[ \t]++(?:0|[1-9]\d{{0,8}}+)){{3}}(?=\n\s*+[^\s,/]))"""

# These take apart what has matched `PATTERN`.
_HEAD = re.compile(r"(?:@(!?)(\S+)\s+)?(\S+)")
_PART = re.compile(r"([\w%$]+)(?:\.(\w+))?|[-+\[\]{}]")


def statement(token: Token) -> nodes.Instruction | nodes.Directive:
    text, line, column = token.text, token.line, token.column
    if text[0] == ".":
        return nodes.Directive(token.at, "loc", tuple(map(int, text.split()[1:])))
    head = _HEAD.match(text)
    assert head
    guard: nodes.Name | nodes.Not | None = None
    if head[2]:
        name = nodes.Name(Position(line, column + head.start(2)), head[2])
        guard = nodes.Not(Position(line, column + 1), name) if head[1] else name
    opcode, *modifiers = head[3].split(".")
    at = Position(line, column + head.start(3))
    return nodes.Instruction(at, guard, opcode, tuple(modifiers), _operands(token, head.end()))


def _operands(token: Token, start: int) -> tuple[nodes.Operand, ...]:
    operands: list[nodes.Operand] = []
    line, column, previous, previous_at = token.line, token.column, "", token.at
    opened: tuple[int, Position] = 0, previous_at
    is_offset = False
    for part in _PART.finditer(token.text, start):
        text, at = part[1] or part[0], Position(line, column + part.start())
        if text[0].isdigit():
            number = constants.literal(text, at)
            if previous == "-":
                number = constants.unary(Token("MINUS", "-", *previous_at), number)
            operands.append(_added(operands.pop(), number) if is_offset else number)
        elif part[1]:
            operands.append(nodes.Name(at, text, part[2]))
        elif text in "[{":
            opened = len(operands), at
        elif text in "]}":
            first, opening = opened
            operands[first:] = [(nodes.Brackets if text == "]" else nodes.Braces)(opening, tuple(operands[first:]))]
        is_offset = text == "+" or (is_offset and text == "-")
        previous, previous_at = text, at
    return tuple(operands)


def _added(base: nodes.Operand, number: constants.Constant) -> nodes.Offset:
    assert isinstance(base, nodes.Name)
    return nodes.Offset(base.at, base, constants.integer_value(number, "an offset"))
