import os
from pathlib import Path

import numpy as np

import ptxemu
from tests.kernels import kernel_text
from tests.systems import needs_fifos, needs_symlinks, needs_windows


def profiled(folder, file):
    body = ".loc 1 2 0\n@!%p0 add.u32 /* ; */ %r0, // \x1b\n\t%t,   1;"
    (folder / "k.ptx").write_text(kernel_text(body, before=f'.file 1 "{file}"'))
    return ptxemu.load(folder / "k.ptx").kernel()(1, 32, [np.zeros(1)], profile=True).profile[2]


def test_an_instruction_is_one_line_without_comments(tmp_path):
    assert profiled(tmp_path, "gone.cu").instruction == "@!%p0 add.u32 %r0, %t, 1"


def test_the_source_line_is_found_beside_the_ptx_and_made_printable(tmp_path):
    assert profiled(tmp_path, "/built/elsewhere/k.cu").source == "k.cu:2"
    (tmp_path / "k.cu").write_text("first\n    i = t + 1; // \x1b[2J\n")
    assert profiled(tmp_path, "/built/elsewhere/k.cu").source == "k.cu:2: i = t + 1; // \\x1b[2J"


@needs_symlinks
@needs_fifos
def test_only_source_code_is_read(tmp_path):
    (tmp_path / "notes.txt").write_text("private\nprivate\n")
    (tmp_path / "link.cu").symlink_to(tmp_path / "notes.txt")
    os.mkfifo(tmp_path / "pipe.cu")
    for name in "notes.txt", "link.cu", "pipe.cu":
        assert profiled(tmp_path, name).source == f"{name}:2"


@needs_windows
def test_no_server_is_asked_for_a_file(tmp_path, monkeypatch):
    asked, resolve = [], Path.resolve
    monkeypatch.setattr(Path, "resolve", lambda path: asked.append(path) or resolve(tmp_path))
    # It has the form of a server's path, but the server `.` is this computer.
    assert profiled(tmp_path, "//./share/k.cu").source == "k.cu:2"
    assert asked == [tmp_path / "k.cu"]
