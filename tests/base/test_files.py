import os
import stat
from pathlib import Path

import pytest

from ptxemu.base.files import replace_file

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.skipif(os.name != "posix", reason="needs POSIX")]


@pytest.mark.parametrize("old", [None, b"old"])
def test_an_interrupted_write_changes_nothing(old, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    if old:
        Path("x").write_bytes(old)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        replace_file(Path("x"), b"new")
    assert [path.read_bytes() for path in Path().iterdir()] == ([old] if old else [])


def test_a_link_stays_a_link_and_a_mode_stays():
    Path("link").symlink_to("real")
    replace_file(Path("link"), b"first")
    Path("real").chmod(0o640)
    replace_file(Path("link"), b"second")
    assert Path("link").is_symlink()
    assert (Path("real").read_bytes(), stat.S_IMODE(os.stat("real").st_mode)) == (b"second", 0o640)


def test_a_pipe_is_written_in_place():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        replace_file(Path("pipe"), b"data")
        assert reader.read() == b"data"
