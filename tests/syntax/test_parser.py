import random
import re

import pytest

from ptxemu.base.limits import MAX_ERRORS, MAX_NESTING
from ptxemu.base.source import Source
from ptxemu.syntax import grammar, nodes
from ptxemu.syntax.lexer import PLAIN_LINE
from ptxemu.syntax.parser import _Parser
from tests.commands import PROGRAMS
from tests.syntax.parsing import HEADER, all_errors, fatal_error, kernel, parse_text, statements

EVERY_SHAPE = (
    HEADER
    + """.file 1 "k.cu", 1, 2
.global .align 4 .b8 table[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, p = 0xFF(generic(table)+4);
.extern .func (.param .b32 r) f(.param .b32 x);
.visible .entry k(.param .u64 .ptr .global .align 8 data) .maxntid 32, 1, 1
{
    .reg .b32 a, %r<4>;
    .loc 1 2 3, function_name s, inlined_at 1 2 3
L:  @!p ld.global.v2.f32 {a, %r1}, [data+-4*(1<<2)];  // a comment
    T: .branchtargets L;
    P: .callprototype _ (.param .b32 _);
    { .pragma "nounroll"; call (a), f, (%tid.x, 1.5); }
    setp.eq.u32 p|q, table[2], 1 ? 0 : ~0;
}
.section .debug_str { .b8 0 }
"""
)


def survivors(body):
    """The names of the statements that are kept, and the lines of the body that are blamed."""
    module, errors = parse_text(kernel(body))
    kept = module.statements[0].body.statements
    names = [getattr(each, "opcode", None) or getattr(each, "name", "block") for each in kept]
    return names, [error.line - 4 for error in errors]


def test_broken_instructions_are_skipped_and_their_neighbours_kept():
    body = "first a;\nop a b;\nsecond;\nop [a;\nop {1.0f, b}, c;\nthird {a, b};"
    assert survivors(body) == (["first", "second", "third"], [2, 4, 5])


@pytest.mark.parametrize(("following", "name"), [("L:", "L"), (".reg .b32 x;", "x"), ("{\n.reg .b32 x; }", "block")])
def test_skipping_stops_before_a_definition_even_without_a_semicolon(following, name):
    assert survivors(f"ld.u32 a, [b c\n{following}") == ([name], [1])


def test_what_lacks_only_its_ending_is_kept():
    assert survivors(".reg .b32 a, b\n.reg .b32 c<2>\nDONE\nret;\nexit") == (
        ["a", "b", "c", "DONE", "ret", "exit"],
        [1, 2, 3, 5],
    )


def test_a_declaration_before_a_stray_token_is_kept():
    assert survivors(".reg .b32 a;;\n.reg .b32 b;\n] c;\nret;") == (["a", "b", "ret"], [1, 3])


def test_a_lost_declaration_ends_the_parse_with_the_earlier_errors_first():
    error = fatal_error(kernel("op a b;\n.reg .b32 a b;\nop a b;"))
    assert [each.line for each in (error, *error.others)] == [5, 6]
    assert ".reg .b32 a b;" in str(error.others[0])


def test_errors_are_counted():
    assert len(all_errors(kernel("op a b;\n" * 1000))) == MAX_ERRORS


def test_nesting_up_to_the_limit():
    inner = MAX_NESTING - 1
    (block,) = statements("{" * inner + "}" * inner)
    assert isinstance(block, nodes.Block)
    assert "nesting" in fatal_error(kernel("{" * MAX_NESTING + "}" * MAX_NESTING)).message


@pytest.mark.parametrize("opener", ["{", "[", "(", "-", "~", "(.s64)", "1?1:", "a[", "1+("])
def test_nesting_past_the_limit(opener):
    assert "nesting" in fatal_error(kernel("op " + opener * 100_000)).message


def test_a_long_expression_is_not_nesting():
    (instruction,) = statements("op " + "-1 + " * 5000 + "0;")
    assert instruction.operands[0].value == -5000


def test_mutated_text_only_ever_gives_located_errors_in_order():
    assert all_errors(EVERY_SHAPE) == []
    chance = random.Random(1)
    pieces = re.findall(r"[\w.%]+|\s+|.", EVERY_SHAPE)
    extras = [*pieces, "/*", '"', "#", "\0", "\u00a0", "0f1", ".section", ".version"]
    refused = 0
    for _ in range(400):
        mutant = pieces[: chance.choice([len(pieces)] * 9 + [chance.randrange(1, len(pieces))])]
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(mutant) + 1)
            mutant[at : at + chance.randint(0, 2)] = chance.choices(extras, k=chance.randint(0, 2))
        text = "".join(mutant)
        lines = [error.line for error in all_errors(text)]
        assert lines == sorted(lines), text
        assert all(1 <= line <= text.count("\n") + 1 for line in lines), text
        refused += bool(lines)
    assert refused > 200


PLAIN = """.version 9.0
.target sm_90
.entry k() {
    .loc 1 20 0
    @!%p1 ld.global.L1::evict_last.v2.u32 { %r1, _ }, [%rd1+-0x10];

\t@%p  mov.u32\t%r1 ,%tid.x; add.s32 a$1, -1, 0f3F800000;
    st.shared.b8 [ name + 3 ], 017U;  // octal
    .loc 1 2 3
    , function_name f, inlined_at 1 20 0
    mov.u32 %r1, WARP_SZ;
    add.f64 %d, -0d3FF0000000000000,
    b;
    bra $L1;
}"""


@pytest.mark.parametrize("text", [PLAIN, *(path.read_text() for path in sorted(PROGRAMS.glob("*.ptx")))], ids=len)
def test_the_short_cut_for_plain_lines_gives_what_the_grammar_does(text):
    source = Source("test.ptx", text)
    assert any(token.type == PLAIN_LINE for token in grammar.load(with_plain_lines=True)[1].tokens(source))
    assert _Parser(source, with_plain_lines=True).parse() == _Parser(source).parse() is not None
