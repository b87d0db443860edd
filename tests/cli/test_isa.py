from pathlib import Path

from ptxemu.isa.declaration import DECLARATIONS
from tests.commands import command


def test_the_page_holds_every_form_that_can_be_written():
    """The tests of the docs hold the page to what `isa --markdown` writes."""
    lines = set((Path(__file__).parents[2] / "docs/reference/instructions.md").read_text("utf-8").splitlines())
    patterns = {each.pattern for declarations in DECLARATIONS.values() for each in declarations}
    assert {pattern for pattern in patterns if pattern not in lines} == {each for each in patterns if each[0] == "<"}


def test_the_overview_names_opcodes():
    assert {"ldmatrix", "shfl", "%laneid", "vprintf"} <= set(command("isa").stdout.split())


def test_a_word_is_an_opcode_or_a_modifier():
    assert "type: u16 u32 u64 s16 s32 s64" in command("isa sad").stdout
    assert "mad" not in command("isa sad").stdout
    assert "  shfl" in command("isa .bfly").stdout
    assert "not supported" in command("isa f32x2").stdout
    assert "did you mean `ldmatrix`" in command("isa ldmatrx", 2).stderr


def test_forms_show_their_operands():
    assert "operands: d|p:pred?, a, b, c, members\n" in command("isa shfl.sync").stdout
    assert "operands: {d...}, [a]" in command("isa ldmatrix").stdout
