import ast

import pytest

from tools.readability import spellings_read, trespasses


@pytest.mark.parametrize(
    "code",
    [
        'form.opcode == "ld"',
        "words = warp.form.modifiers",
        'warp.form.name.startswith("wmma")',
        "f\"{1 if form.opcode == 'ld' else 2}\"",
    ],
)
def test_reading_a_spelling_is_found(code):
    assert len(list(spellings_read(ast.parse(code)))) == 1


def test_a_spelling_may_be_printed():
    assert not list(spellings_read(ast.parse('f"{form.opcode} {each.form.name}" + register.name')))


def test_no_folder_named_runtime_emits_code():
    tree = ast.parse("from ptxemu.jit import when")
    assert list(trespasses(("observers", "sanitizer", "runtime"), tree))
    assert not list(trespasses(("observers", "sanitizer", "order"), tree))
