import os
import stat
from pathlib import Path

import pytest

from ptxemu.base.files import identity, replace_file
from tests.commands import start_python
from tests.systems import needs_fifos, needs_modes, needs_symlinks

pytestmark = pytest.mark.usefixtures("scratch")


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


@needs_symlinks
@needs_modes
def test_a_link_stays_a_link_and_a_mode_stays():
    Path("link").symlink_to("real")
    replace_file(Path("link"), b"first")
    Path("real").chmod(0o640)
    replace_file(Path("link"), b"second")
    assert Path("link").is_symlink()
    assert (Path("real").read_bytes(), stat.S_IMODE(os.stat("real").st_mode)) == (b"second", 0o640)


@needs_fifos
def test_a_pipe_is_written_in_place():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        replace_file(Path("pipe"), b"data")
        assert reader.read() == b"data"


def test_the_null_device_is_not_taken_for_standard_output():
    program = f"import pathlib, ptxemu.base.files as f; f.replace_file(pathlib.Path({os.devnull!r}), b'data')"
    assert start_python("-c", program).communicate()[0] == ""


def test_a_file_is_the_same_by_any_of_its_names():
    Path("k.ptx").write_text("")
    Path("other").write_text("")
    os.link("k.ptx", "linked")
    assert identity("linked") == identity("./k.ptx") != identity("other")
    assert (identity("K.PTX") == identity("k.ptx")) == os.path.exists("K.PTX")
    assert identity("new") == identity(os.path.abspath("new")) != identity("newer")
