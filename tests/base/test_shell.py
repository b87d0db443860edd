import pytest

from ptxemu.base import shell


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setattr(shell, "_IS_WINDOWS", True)


@pytest.mark.parametrize(
    ("word", "written"),
    [
        (r"C:\work\k.ptx", r"C:\work\k.ptx"),
        ("x=f32:16x16:random", "x=f32:16x16:random"),
        ("--no-fmad", "--no-fmad"),
        ("", '""'),
        ("my k.ptx", '"my k.ptx"'),
        ("out[1,1]", '"out[1,1]"'),
        ("@x", '"@x"'),
        (r"-IC:\a.b", r'"-IC:\a.b"'),
        ("a&b;c'", '"a&b;c\'"'),
        ('$(a)`"\u201d', '"`$(a)``""`\u201d"'),
    ],
)
def test_words_for_windows(on_windows, word, written):
    assert shell.quoted(word) == written


def test_a_command_comes_apart_into_its_words():
    words = ["ptxemu", "a b", r"c\d", "name's", "#", "out[1,1]"]
    assert shell.split(shell.joined(words)) == words


def test_backslashes_may_be_plain():
    assert shell.split(r"-I C:\new 'a b\'", escapes=False) == ["-I", r"C:\new", "a b\\"]
