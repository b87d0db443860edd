import json
import pickle

import numpy as np
import pytest

import ptxemu
from ptxemu import Checks
from tests.commands import PROGRAMS, command
from tests.kernels import kernel
from tests.observers.sanitizer.verdicts import finding, verdict

THREE_BUGS = """st.shared.u32 [%s], %t;
    st.global.u32 [%mine], %r9;
    st.shared.u32 [%s+4], %t;"""
BUGS = PROGRAMS / "bugs"


def test_the_first_fault_is_raised():
    assert (verdict(THREE_BUGS), finding(THREE_BUGS).others) == (("race", 1), ())
    assert verdict(THREE_BUGS, sanitize=False) is None


def test_kinds_and_lines_can_be_left_out():
    assert verdict(THREE_BUGS, sanitize=Checks(kinds=["uninitialized"])) == ("uninitialized", 2)
    assert verdict(THREE_BUGS, sanitize=Checks(kinds=["race"], ignore_lines=[1])) == ("race", 3)


@pytest.mark.parametrize("line", [1, 2])
def test_either_line_silences_a_race(line):
    body = "st.shared.u32 [%own], %t;\nld.shared.u32 %r0, [%s];"
    assert verdict(body, sanitize=Checks(ignore_lines=[line])) is None


def test_keeping_going_lists_each_fault_once():
    fault = finding(THREE_BUGS + "\nbar.sync 0; trap;", sanitize=Checks(keep_going=True))
    fault = pickle.loads(pickle.dumps(fault))
    listed = [(each.kind, each.line) for each in (fault, *fault.others)]
    assert listed == [("race", 1), ("uninitialized", 2), ("race", 3), ("trap", 4)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": ["races"]}, "did you mean `race`"),
        ({"kinds": "race"}, "a list"),
        ({"ignore_lines": [0]}, "line number"),
    ],
)
def test_bad_checks(options, message):
    with pytest.raises(ptxemu.LaunchError, match=message):
        Checks(**options)


def test_a_launch_leaves_nothing_behind_for_the_next():
    launch, out = kernel("mad.wide.u32 %d0, %t, 4, %out; st.global.u32 [%d0], %t;"), np.zeros(32, np.uint32)
    for sanitize in True, False, True:
        assert launch(1, 32, [out], sanitize=sanitize).warnings == []
    assert out.tolist() == list(range(32))


def test_sanitize_takes_nothing_else():
    with pytest.raises(ptxemu.LaunchError, match="a bool or"):
        verdict("", sanitize="race")


def test_the_debugger_stops_at_a_finding():
    launch = kernel("mov.u32 %r0, %t;\nst.global.u32 [%out], %r0;")
    with ptxemu.Debugger(launch, 1, 32, [np.zeros(1, np.uint32)], sanitize=True) as debugger:
        stop = debugger.resume()
        assert (stop.fault.kind, stop.fault.line) == ("race", 2)
        assert debugger.register("%r0").tolist() == list(range(32))


def test_json():
    result = command(f"run {BUGS / 'missing_barrier.ptx'} --no-expect --keep-going --json", status=1)
    [fault] = json.loads(result.stdout)["faults"]
    lines = (BUGS / "missing_barrier.ptx").read_text().split("\n")
    assert {lines[fault[key] - 1].split()[0] for key in ("line", "other_line")} == {"ld.shared.u32", "st.shared.u32"}
    quiet = command(f"run {BUGS / 'missing_barrier.ptx'} --no-expect --check divergence --json")
    assert json.loads(quiet.stdout).items() >= {"kernel": "reverse", "faults": [], "warnings": [], "stdout": ""}.items()


@pytest.mark.parametrize("path", sorted(BUGS.glob("*.ptx")), ids=lambda path: path.name)
def test_each_bug_of_the_gallery_is_found_and_its_mend_works(path):
    assert "as expected" in command(f"run {path}").stderr
    lines = path.read_text().split("\n")
    mended = [line.replace("// mend: ", "") for line in lines if "// the bug" not in line]
    command("run - --no-expect", input="\n".join(mended))
    assert f"`bugs/{path.name}`" in (PROGRAMS / "README.md").read_text()
