import codecs

import pytest

from ptxemu.base.errors import AssemblyError, LaunchError
from ptxemu.base.limits import MAX_SOURCE_BYTES
from ptxemu.syntax import decode_source, parse, read_source
from tests.syntax.parsing import kernel, module

CLEAN = kernel("ret; // done")

BANNER = """
Fatbin elf code:
================
arch = sm_90
code version = [1,7]
host = linux
compile_size = 64bit

Fatbin ptx code:
================
arch = sm_90
code version = [8,3]
host = linux
compile_size = 64bit
compressed
ptxasOptions =

"""

SAVED = {
    "plain": (CLEAN.encode(), None),
    "CRLF": (CLEAN.replace("\n", "\r\n").encode(), None),
    "CR": (CLEAN.replace("\n", "\r"), "CR alone"),
    "no final newline": (CLEAN.rstrip(), None),
    "Ctrl-Z": (CLEAN + "\x1a", None),
    "mark": (CLEAN.encode("utf-8-sig"), "byte-order mark"),
    "mark in a string": ("\ufeff" + CLEAN, "byte-order mark"),
    "UTF-16 from PowerShell": (codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"), "UTF-16"),
    "UTF-16 big-endian": (codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"), "UTF-16"),
    "UTF-16 unmarked": (CLEAN.encode("utf-16-le"), "UTF-16"),
    "UTF-16 unmarked big-endian": (CLEAN.encode("utf-16-be"), "UTF-16"),
    "UTF-32": (CLEAN.encode("utf-32"), "UTF-32"),
    "NUL": (CLEAN.encode() + b"\0", "NUL"),
    "NUL then newline": (CLEAN + "\0\n", "NUL"),
    "NUL in a comment": (CLEAN.replace("done", "\0"), "NUL"),
    "UTF-8 comment": (CLEAN.replace("done", "\u201cfini\u201d\u00a0\u2028 \u5b8c").encode(), "line 5"),
    "Latin-1 comment": (CLEAN.replace("done", "termin\u00e9\x85 x").encode("latin-1"), "line 5"),
    "GBK comment": (CLEAN.replace("done", "\u5b8c\u6210").encode("gbk"), "line 5"),
    "byte that Windows-1252 lacks": (CLEAN.encode().replace(b"done", b"\x81\x9d"), "line 5"),
    "banner after": (CLEAN + BANNER, "cuobjdump"),
}


@pytest.mark.parametrize(("data", "warning"), SAVED.values(), ids=SAVED)
def test_saved_files_parse_as_the_clean_one(data, warning):
    source = decode_source(data, "k.ptx")
    assert parse(source) == (module(CLEAN), [])
    assert [warning in each and "ptxas" in each for each in source.warnings] == ([True] if warning else [])


def test_utf_16_with_a_terminator_of_one_byte():
    source = decode_source(CLEAN.encode("utf-16") + b"\0", "k.ptx")
    assert source.text == CLEAN and "UTF-16" in source.warnings[0] and "NUL" in source.warnings[1]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("banner", [BANNER, "\nmember libk.a:k.o:\n" + BANNER])
def test_a_banner_keeps_its_lines(banner, line_end):
    source = decode_source((banner + CLEAN).replace("\n", line_end), "k.ptx")
    assert source.text == "\n" * banner.count("\n") + CLEAN


@pytest.mark.parametrize(
    ("data", "cause"), [(b"\x7fELF\x02\x01\x01", "cubin"), (b"\x50\xed\x55\xba\x01\0" + CLEAN.encode(), "fatbin")]
)
def test_binaries_are_named(data, cause):
    with pytest.raises(AssemblyError, match=f"k.bin: error: this is a {cause}") as raised:
        decode_source(data, "k.bin")
    assert "cuobjdump -ptx" in raised.value.hint


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_curly_quotes_are_recognised_in_any_encoding(encoding):
    with pytest.raises(AssemblyError, match="curly quote"):
        parse(decode_source(kernel(".pragma \u201cnounroll\u201d;").encode(encoding), "k.ptx"))


def test_a_path_with_spaces(tmp_path):
    path = tmp_path / "my kernel.ptx"
    path.write_text(CLEAN)
    assert read_source(path) == decode_source(CLEAN, str(path))


@pytest.mark.parametrize("name", ["absent.ptx", ".", "nul\0.ptx"])
def test_an_unreadable_file(tmp_path, name):
    with pytest.raises(LaunchError, match="cannot read"):
        read_source(tmp_path / name)


def test_text_in_place_of_a_path():
    with pytest.raises(LaunchError, match=r"ptxemu\.assemble"):
        read_source(CLEAN)


def test_size_limit(tmp_path):
    path = tmp_path / "huge.ptx"
    with path.open("wb") as file:
        file.truncate(MAX_SOURCE_BYTES + 1)
    with pytest.raises(AssemblyError, match="limit"):
        read_source(path)


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis"])
@pytest.mark.parametrize("padding", ["", " "])
def test_a_short_file_with_a_comment_in_a_legacy_encoding_is_not_taken_for_utf_16(encoding, padding):
    data = f"// {'核函数 向量加法 ' * 5}{padding}\n.version 8.0\n.target sm_90\n".encode(encoding)
    assert decode_source(data, "k.ptx").lines[1:3] == [".version 8.0", ".target sm_90"]
