"""The stored format, and the folders that must be left alone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ptxemu
from ptxemu.base.source import KernelNames, Source
from ptxemu.launch.module import Module
from tests.commands import command, write
from tests.kernels import kernel, kernel_text
from tests.systems import native

pytestmark = pytest.mark.usefixtures("scratch", "new_device")

SAMPLE = Path(__file__).with_name("format_1")
"""Never write it anew: it stands for the captures that users have kept."""


def capture(folder="cap", value=1):
    kernel("")(1, 1, [np.full(1, value, np.uint32)], capture=folder)


def edited(change):
    shutil.copytree(SAMPLE, "cap")
    described = json.loads(Path("cap/launch.json").read_text())
    change(described)
    Path("cap/launch.json").write_text(json.dumps(described))


def test_format_1_still_opens():
    report = command(f"run {SAMPLE}", status=1).stderr
    assert "fault[uninitialized]" in report and "out[3] = scratch[1];" in report
    command(f"run {SAMPLE} --no-sanitize --expect out=u32:4:11,22,33,0x7ff77ff7")


def test_a_later_format_is_refused():
    edited(lambda described: described.update({"ptxemu-capture": 2, "written-by": "ptxemu 9.0", "kernel": None}))
    report = command("run cap", status=2).stderr
    assert "format 2" in report and "ptxemu 9.0" in report


def first(table):
    return next(iter(table.values()))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda described: described.pop("device"), "lacks 'device'"),
        (lambda described: first(described["allocations"]).update(size=1 << 20), "shorter than it says"),
        (lambda described: first(described["allocations"]).update(offset=-8), "out of range"),
        (lambda described: first(described["allocations"]).update(file="../x.npy"), "outside its folder"),
        (lambda described: first(described["allocations"]).update(type="O"), "no type"),
        (lambda described: first(described["arrays"]).update(shape=[999]), "does not fit"),
        (lambda described: first(described["images"]).update(size=[1 << 20, 1, 1]), "shorter than it says"),
        (lambda described: first(described["images"]).update(size=[1, 1, 1, 1]), "is damaged"),
        (lambda described: first(described["images"]).update(level_count=99), "sizes that none can have"),
        (lambda described: described["module"].update(variables=[]), "not those that were captured"),
    ],
)
def test_a_damaged_manifest_is_refused(change, complaint):
    edited(change)
    assert complaint in command("run cap", status=2).stderr


def test_a_pickle_is_never_loaded():
    capture()
    np.save("cap/out.npy", np.array([{}], object), allow_pickle=True)
    assert "could run code" in command("run cap", status=2).stderr


def test_a_folder_that_a_windows_tool_has_handled_is_the_same():
    shutil.copytree(SAMPLE, "cap")
    for file in Path("cap/launch.json"), Path("cap/k.ptx"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    write("cap/._k.ptx", "\0")
    command("run cap --no-sanitize --expect out=u32:4:11,22,33,0x7ff77ff7")


def test_only_an_unchanged_capture_is_replaced():
    capture(value=1)
    capture(value=2)
    assert np.load("cap/out.npy") == 2
    for name, complaint in ("notes.txt", "no part of a capture"), ("k.ptx", "has been changed"):
        write(f"cap/{name}", "mine")
        with pytest.raises(ptxemu.LaunchError, match=complaint):
            capture(value=3)
        assert Path("cap", name).read_text() == "mine" and np.load("cap/out.npy") == 2
        Path("cap", name).unlink()


def test_a_file_or_nothing_is_no_folder():
    for name in write("file", "mine"), "file/below", "", 5:
        with pytest.raises(ptxemu.LaunchError, match="capture"):
            capture(name)
    assert Path("file").read_text() == "mine"


def test_a_launch_comment_cannot_capture():
    write("k.ptx", "// ptxemu: --block 1 --capture cap\n" + kernel_text("", ""))
    assert "writes a file" in command("run k.ptx", status=2).stderr


def test_names_stay_text():
    names = "../up", "a b\n// ptxemu: --seed 1", "X", "x", "x.npy"
    source = Source("k", kernel_text("", "a b c d e"), entries=(KernelNames("k", "../../k'; rm", names),))
    Module(source).kernel()(1, 1, [np.full(1, number) for number in range(5)], capture="deep/cap")
    assert [each.name for each in Path("deep").iterdir()] == ["cap"] and len([*Path("deep/cap").iterdir()]) == 7
    command("run deep/cap --expect _up=0 --expect X=2 --expect x=3 --expect x_npy=4")


def test_a_folder_of_several_launches_lists_them():
    capture("kept/a-1"), capture("kept/b-1")
    assert native("kept/b-1/k.ptx") in command("run kept", status=2).stderr
    assert "no captured launch" in command("run .", status=2).stderr


def test_no_file_has_the_name_of_a_device_of_windows():
    arrays = [np.zeros(1, np.uint32) for _ in range(3)]
    kernel("", "aux Con auxiliary")(1, 1, arrays, capture="cap")
    assert sorted(each.name for each in Path("cap").glob("*.npy")) == ["Con_.npy", "aux_.npy", "auxiliary.npy"]
    command("run cap")
