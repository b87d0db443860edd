import dataclasses

import pytest

from ptxemu.base.source import Position
from ptxemu.syntax import nodes
from tests.syntax.parsing import FIRST_BODY_LINE, HEADER, module, operand, statements


def shape(node):
    """A node as nested tuples without its positions. A plain name is its text, and an integer its value."""
    match node:
        case nodes.Name(selector=None):
            return node.text
        case nodes.Integer():
            return node.value
        case Position():
            return None
        case tuple() | list():
            return [shape(item) for item in node]
        case _ if dataclasses.is_dataclass(node):
            fields = (shape(getattr(node, field.name)) for field in dataclasses.fields(node) if field.repr)
            return (type(node).__name__, *(field for field in fields if field not in (None, [])))
    return node


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$str$1", "$str$1"),
        ("_", "_"),
        ("%tid.x", ("Name", "%tid", "x")),
        ("%tid .x", ("Name", "%tid", "x")),
        ("! %p", ("Not", "%p")),
        ("-%r.h0", ("Minus", ("Name", "%r", "h0"))),
        ("%r1+1", ("Offset", "%r1", 1)),
        ("[ %rd + -4 ]", ("Brackets", [("Offset", "%rd", -4)])),
        ("[%rd+2*4-12]", ("Brackets", [("Offset", "%rd", -4)])),
        ("[64]", ("Brackets", [64])),
        ("[x].unified", ("Brackets", ["x"])),
        ("[map, {%x, 0}]", ("Brackets", ["map", ("Braces", ["%x", 0])])),
        ("a[%i+1]", ("Indexed", "a", ("Offset", "%i", 1))),
        ("{ %r1 }", ("Braces", ["%r1"])),
        ("{1,2,3,4,5,6,7,8}", ("Braces", [1, 2, 3, 4, 5, 6, 7, 8])),
        ("_|%p", ("Pair", "_", "%p")),
        ("{a, b}|%p", ("Pair", ("Braces", ["a", "b"]), "%p")),
        ("()", ("Parentheses",)),
        ("(a)", ("Parentheses", ["a"])),
        ("(1, a)", ("Parentheses", [1, "a"])),
        ("(1)", 1),
    ],
)
def test_operand(text, expected):
    assert shape(operand(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ret;", [("Instruction", "ret")]),
        ("@ ! p bra add;", [("Instruction", ("Not", "p"), "bra", ["add"])]),
        ("ld.shared::cta .v2/* */.b32 a;", [("Instruction", "ld", ["shared::cta", "v2", "b32"], ["a"])]),
        ("tex.2d .L2::128B a;", [("Instruction", "tex", ["2d", "L2::128B"], ["a"])]),
        ("fence.proxy.alias; fence.proxy .alias;", [("Instruction", "fence", ["proxy", "alias"])] * 2),
        ("call\n(r),\nf;", [("Instruction", "call", [("Parentheses", ["r"]), "f"])]),
        ("add: mov:.reg.b32 ld;", [("Label", "add"), ("Label", "mov"), ("VariableDeclaration", "ld", ["reg", "b32"])]),
        (
            ".reg .b32 a, b_<4>;",
            [("VariableDeclaration", "a", ["reg", "b32"]), ("VariableDeclaration", "b_", ["reg", "b32"], 4)],
        ),
        ("{ L: } {}", [("Block", [("Label", "L")]), ("Block",)]),
        ("T: .branchtargets A, B;", [("Directive", "branchtargets", ["A", "B"], "T")]),
        ("T: .calltargets f;", [("Directive", "calltargets", ["f"], "T")]),
        ('.pragma "nounroll";', [("Directive", "pragma", ["nounroll"])]),
        (".loc 1 2 3 ret;", [("Directive", "loc", [1, 2, 3]), ("Instruction", "ret")]),
        (".loc 1 2 3, function_name s+16, inlined_at 4 5 6", [("Directive", "loc", [1, 2, 3, 4, 5, 6, "s+16"])]),
        (".extern .func f();", [("FunctionDeclaration", "func", "f", ["extern"])]),
        ('@@DWARF .byte 0x2b, "x"\n# 3 "k.ptx"\n#line 4 "k.ptx"', []),
    ],
)
def test_statements(text, expected):
    assert shape(statements(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'.file 1 "C:\k; // }\", 1339013327, 64', ("Directive", "file", [1, "C:\\k; // }\\", 1339013327, 64])),
        (".alias a, b;", ("Directive", "alias", ["a", "b"])),
        (".tex .u64 t;", ("VariableDeclaration", "t", ["tex", "u64"])),
        (".global .attribute(.managed) .s32 g;", ("VariableDeclaration", "g", ["global", "managed", "s32"])),
        (".global .attribute(.unified(1, 2)) .f32 g;", ("VariableDeclaration", "g", ["global", "unified", "f32"])),
        (
            ".const .align 8 .b8 a[][WARP_SZ] = {};",
            ("VariableDeclaration", "a", ["const", "b8"], 8, [None, 32], ("Braces",)),
        ),
        (
            ".extern .func f\n(\n)\n.noreturn\n;",
            ("FunctionDeclaration", "func", "f", ["extern"], [("Directive", "noreturn")]),
        ),
        (".extern .func f()", ("FunctionDeclaration", "func", "f", ["extern"])),
        (
            ".entry k { .param .u32 n; }",
            ("FunctionDeclaration", "entry", "k", ("Block", [("VariableDeclaration", "n", ["param", "u32"])])),
        ),
        (
            '.entry k() .maxntid 8, 4 .pragma "x"; {}',
            (
                "FunctionDeclaration",
                "entry",
                "k",
                [("Directive", "maxntid", [8, 4]), ("Directive", "pragma", ["x"])],
                ("Block",),
            ),
        ),
    ],
)
def test_module_statement(text, expected):
    assert shape(module(HEADER + text).statements) == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{1}, {f, -2}}", ("Braces", [("Braces", [1]), ("Braces", ["f", -2])])),
        ("generic(x)+4", ("Offset", ("Apply", "generic", "x"), 4)),
        ("0XFF00(generic(x)+4)", ("Apply", 0xFF00, ("Offset", ("Apply", "generic", "x"), 4))),
        (
            "{ width = 4, filter_mode = nearest }",
            ("Braces", [("Pair", "width", 4), ("Pair", "filter_mode", "nearest")]),
        ),
    ],
)
def test_initializer(text, expected):
    (variable,) = module(f"{HEADER}.global .u64 x = {text};").statements
    assert shape(variable.initializer) == expected


def test_header():
    parsed = module("// by hand\n.version 99.1 .target sm_80 .target sm_90a, debug")
    assert parsed == nodes.Module((99, 1), Position(2, 1), ("sm_90a", "debug"), Position(2, 29), None, [])
    assert module(HEADER).address_size == 64


def test_results_and_parameters():
    text = ".weak .func (.reg .b32 r) f(.param .align 16 .b8 s[32], .param .u64 .ptr .global .align 1 p) {}"
    (function,) = module(HEADER + text).statements
    assert shape(function.results) == [("VariableDeclaration", "r", ["reg", "b32"])]
    assert shape(function.parameters) == [
        ("VariableDeclaration", "s", ["param", "b8"], 16, [32]),
        ("VariableDeclaration", "p", ["param", "u64", "ptr", "global"]),
    ]


def test_prototype_is_named_by_its_label():
    (prototype,) = statements("P: .callprototype (.param .b32 _) _ (.param .b8 _[12]);")
    assert (prototype.kind, prototype.name, prototype.body) == ("callprototype", "P", None)
    assert [variable.dimensions for variable in prototype.results + prototype.parameters] == [(), (12,)]


def test_debug_sections_are_dropped_and_lines_still_count():
    text = ".section .debug_str // {\n{\nL:\n.b8 125 // }\n.b32 .debug_loc+4 /* } */\n}\n"
    text += ".section .debug_loc { } .tex .u64 t;"
    (variable,) = module(HEADER + text).statements
    assert variable.at == (10, 35)


def test_positions():
    (instruction,) = statements("/* two\n lines */ @p\tadd.s32 a,\n\n  [b+4];")
    line = FIRST_BODY_LINE + 1
    assert [instruction.guard.at, instruction.at] == [(line, 12), (line, 14)]
    assert [item.at for item in instruction.operands] == [(line, 22), (line + 2, 3)]


def test_a_long_list_is_read_as_a_short_one_is():
    """A comment before the closing brace keeps the list from being one token."""
    numbers = "{1, 0x2,\n  03, 4U, 0f3F800000, 1e3,\n7, 8, 9"
    assert statements(f"op {numbers}    }}, a;") == statements(f"op {numbers}/**/}}, a;")
