from xml.etree import ElementTree

import pytest

from tests.commands import command


def test_it_prints_a_b_and_c():
    lines = [" ".join(line.split()) for line in command("layout mma.m16n8k16.f16").stdout.splitlines()]
    assert "9 t4:a1 t5:a1 t6:a1 t7:a1 t4:a3 t5:a3 t6:a3 t7:a3" in lines
    assert "10-11 t1:b1 t5:b1 t9:b1 t13:b1 t17:b1 t21:b1 t25:b1 t29:b1" in lines
    assert "15 t28:c2 t28:c3 t29:c2 t29:c3 t30:c2 t30:c3 t31:c2 t31:c3" in lines


def test_a_wide_table_continues_below():
    text = command("layout wgmma m64n256k16 --operand d").stdout
    assert max(map(len, text.splitlines())) <= 120
    assert len({word for word in text.split() if ":d" in word}) == 64 * 256


def test_a_name_can_single_out_an_operand():
    text = command("layout wmma.load.b.sync.aligned.col.m32n8k16.f16").stdout
    assert "Only the first 2 are read" in text and "t31:b1" in text and "t31:a" not in text


def test_with_no_name_it_lists_them():
    assert "mma.m16n8k256        b1\n" in command("layout").stdout


def test_the_drawing_has_a_box_for_each_cell(scratch):
    command("layout mma.m16n8k16.f16 --svg out.svg")
    page = ElementTree.parse(scratch / "out.svg")
    assert len(page.findall(".//{*}g/{*}rect")) == 128 + 64 + 128
    assert [text.text for text in page.findall(".//{*}text")].count("t31") == 4 + 2 + 4


@pytest.mark.parametrize("written", ["0x8002002000018040", "--descriptor -9222808949462302656"])
def test_a_descriptor(written):
    text = " ".join(command(f"layout {written} wgmma.m64n8k16").stdout.split())
    for field in "start 0x400", "leading offset 16 ", "stride offset 512 ", "base offset 1 ", "swizzle 64 ", "bit 15":
        assert field in text


def test_the_bytes_of_a_descriptor_are_summed_up():
    assert "In all, 2,048 bytes: 0x0-0x7ff.\n" in command("layout 0x1000080000").stdout
    assert "128 bytes: 0x0-0x7f. Some are read for more than one" in command("layout 0").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mma.m16n8k17", "the shapes are"),
        ("mma.m16n8k16 --operand Q", "no operand `Q`"),
        ("mma.m16n8k16 0x40", "takes no descriptor"),
        ("mma.m16n8k16 --transposed", "needs a `--descriptor`"),
        ("mma.m16n8k16 --svg missing/out.svg", "no folder"),
        ("wgmma.m64n8k32.s8 0x40 --transposed", "f16 or bf16"),
        ("0x40 0x80", "one at a time"),
        ("0x40 --operand C", "for A or B"),
        ("0x10000000000000000", "not a 64-bit number"),
        ("--descriptor zzz", "not a 64-bit number"),
    ],
)
def test_bad_input(line, message, scratch):
    assert message in command(f"layout {line}", status=2).stderr


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("tcgen05.ld.16x256b.x1", "9 t4:r2 t4:r3 t5:r2 t5:r3 t6:r2 t6:r3 t7:r2 t7:r3"),
        ("tcgen05.mma.kind::f16 0x04040010", "bits 24-28 M / 16 4"),
        ("tcgen05.mma.kind::f16 m64n16 --operand d", "16-31 32-47:0 32-47:8"),
        ("tcgen05.mma.cta_group::2.kind::f16 m128n16 --operand d", "16-31 16-31:0 80-95:0"),
        ("tcgen05.cp.64x128b.warpx2::02_13", "64-95 rows 0-31"),
    ],
)
def test_tensor_memory(name, row):
    assert row in [" ".join(line.split()) for line in command(f"layout {name}").stdout.splitlines()]


def test_an_illegal_instruction_descriptor_is_taken_apart():
    output = command("layout tcgen05.mma.kind::f16 0x09040010", 2).output
    assert "asks for M = 144" in output and "N / 8" in output
