"""Each mistake gets one error, at the place marked ^ (which is not part of the text), in words that name it."""

import pytest

from tests.syntax.parsing import HEADER, all_errors, kernel

IN_A_BODY = [
    ("add.s32 a, b, 4^\nadd.s32 a, b, c;", "expected `;`"),
    ("add.s32 a, b, c^ add.s32 a, b, c;", "expected `;`"),
    ("ret^\nadd.s32 a, b, c;", "expected `;`"),
    ("membar.gl^\nst.global.b32 [a], b;", "expected `;`"),
    ("@p bra L^\nL: ret;", "expected `;`"),
    ("mov.b32 a, b^\n.reg .b32 c;", "expected `;`"),
    ("ret^", "expected `;`"),
    ("DONE^\nret;", "expected `:`"),
    ("loop^\n@p bra loop;", "expected `:`"),
    ("^.L1: ret;", "cannot start with a dot"),
    ("ret;^;", "ends no statement"),
    ("ret; ^all done here", "does not start a comment"),
    ("ret; ^; it's done", "does not start a comment"),
    ("ret; ^# done", "a comment starts with `//`"),
    ("^/* never\nclosed", "never closed"),
    ('.pragma ^"nounroll;', "never closed"),
    (".pragma ^\u201cnounroll\u201d;", "curly quote"),
    ("mov.u32^\u00a0a, 1;", "no-break space"),
    ("mov.u32 a, ^\u22121;", "replace it with `-`"),
    ("ret;^\u200b", "zero width space"),
    ("ret;^\x1b[2J", "U+001B"),
    ("mov.u32 ^\u00e9, 1;", "ASCII"),
    ("mov.u32 a, ^#4;", "without `#`"),
    ("^#define N 4", "cpp -P"),
    ("^reg .b32 r<5>;", "write `.reg`"),
    ("a ^= add b, c;", "no assignment"),
    ("add.s32 a, b^ c;", "expected `,` between `b` and `c`"),
    ("mma {a, b}^\n{c, d};", "expected `,`"),
    ("call f, (a^\nb\n);", "expected `,`"),
    ("add.s32^, a, b;", "no `,` follows the opcode"),
    ("add.s32 a, b^,;", "remove the comma"),
    ("ld.u32 a, [b^;", "expected `]`"),
    ("mov.b64 d, {a, b^;", "expected `}`"),
    ("mov.b64 d, a, b^};", "found `}`"),
    ("ld.u32 a, [^];", "expected an operand"),
    ("ld.u32 a, [b+^c];", "must be a constant"),
    ("ld.u32 a, [b^-4];", "+-4"),
    ("ld.u32 a, [4+^b];", "write `b+4`"),
    ("ld.u32 a, [b^*4];", "only to constants"),
    ("mov.u32 a, 7^%4;", "space after `%`"),
    ("mov.u32 a, ^v.x.y;", "one selector"),
    ("^@p { ret; }", "one instruction"),
    (".reg .b32^;", "expected a name"),
    (".reg .b32 ^_;", "cannot be declared"),
    (".reg .b32 r<^n>;", "expected a number"),
    ("^.maxnreg 4", "heading"),
    ('^.file 1 "k.cu"', "outside any function"),
    ("^.branchtargets A;", "after a label"),
    ("P: .callprototype ^f ();", "`_` in place"),
    (".loc 1 2 3, ^name f, inlined_at 1 2 3", "`function_name`"),
    ("^.visible .entry next() {", "the `{` on line 4 is never closed"),
]

AFTER_THE_HEADER = [
    (".entry k() {\n{ ret;\n}\n^", "the `{` on line 4 is never closed"),
    (".entry k() {\n{ }}\n^ret;\n}", "the `}` on line 5 has already closed `k`"),
    (".entry k() {} ^}", "closes nothing"),
    ("^ret;", "outside any function"),
    (".entry k();\n^{}", "no `;` between"),
    (".entry k()\n^ret; }", "expected `{`"),
    (".entry k(.param .u32 a^,) {}", "remove the comma"),
    (".entry k(.param .u32 a^ .param .u32 b) {}", "expected `,`"),
    (".entry k(.param .u32 a^; .param .u32 b) {}", "separated by `,`"),
    (".entry k(^u32 a) {}", "state space"),
    (".entry (.reg .b32 ^r) k() {}", "cannot return"),
    (".entry ^core.fmt() {}", "contains a dot"),
    ("^.entyr k() {}", "did you mean `.entry`"),
    (".entry k() ^.maxntidd 4 {}", "did you mean `.maxntid`"),
    (".visible ^entry k() {}", "write `.entry`"),
    (".visible ^k() {}", "`.entry` or `.func`"),
    (".global .u32 x^\n.entry k() {}", "expected `;`"),
    (".global .u32 x = ^;", "expected a value"),
    ("^.alias a;", "two names"),
    ("^.section .debug_info { .b8 1", "malformed"),
    (".entry k() {}\n^.version 8.3", "several modules"),
    ("^.target sm_80", "right after `.version`"),
]

WHOLE_FILES = [
    ("^", "empty"),
    ("^// saxpy\n.target sm_90", "must begin with `.version`"),
    ("^.target sm_90\n.version 8.3", "must begin with `.version`"),
    ("^#include <cuda.h>\n__global__ void k() {}", "nvcc -ptx"),
    ("^```ptx\n.version 8.3", "Markdown"),
    ("^version 8.3", "write `.version`"),
    (".version ^8\n.target sm_90", "major and a minor"),
    (".version 8.3\n^.address_size 64", "`.target` must follow"),
    (".version 8.3^;\n.target sm_90", "take no `;`"),
    (".version 8.3\n.target sm_90^;\n.address_size 64", "take no `;`"),
    (".version 8.3\n.target sm_90\n.address_size ^48", "32 or 64"),
]

CASES = [
    *(pytest.param(kernel(text), words, id=ascii(text)) for text, words in IN_A_BODY),
    *(pytest.param(HEADER + text, words, id=ascii(text)) for text, words in AFTER_THE_HEADER),
    *(pytest.param(text, words, id=ascii(text)) for text, words in WHOLE_FILES),
]


@pytest.mark.parametrize(("marked", "words"), CASES)
def test_mistake(marked, words):
    before, after = marked.split("^")
    (error,) = all_errors(before + after)
    lines = before.split("\n")
    assert (error.file, error.line, error.column) == ("k.ptx", len(lines), len(lines[-1]) + 1)
    assert words in f"{error.message} {error.hint}"
