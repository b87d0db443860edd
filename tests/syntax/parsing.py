"""Short ways to parse a fragment."""

import pytest

from ptxemu.base.errors import AssemblyError
from ptxemu.syntax import decode_source, parse

HEADER = ".version 8.3\n.target sm_90\n.address_size 64\n"
FIRST_BODY_LINE = 5


def kernel(body):
    return f"{HEADER}.entry k() {{\n{body}\n}}\n"


def parse_text(text):
    return parse(decode_source(text, "k.ptx"))


def module(text):
    parsed, errors = parse_text(text)
    assert [str(error) for error in errors] == []
    return parsed


def statements(body):
    return module(kernel(body)).statements[0].body.statements


def operand(text):
    (instruction,) = statements(f"op {text};")
    (only,) = instruction.operands
    return only


def all_errors(text):
    """Whether the parser got past them or not."""
    try:
        return parse_text(text)[1]
    except AssemblyError as error:
        return [error, *error.others]


def fatal_error(text):
    with pytest.raises(AssemblyError) as raised:
        parse_text(text)
    return raised.value
