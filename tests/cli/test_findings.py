import json

import pytest

from tests.commands import BARE_SAXPY, command

LAUNCH = "run - --json --block 2 --arg 2 --arg 2 --arg f32:2:ones --arg f32:2"


def record(flags, status, text=BARE_SAXPY):
    line = json.loads(command(f"{LAUNCH} {flags}", status, input=text).stdout)
    assert (line["passed"], line["status"]) == (status == 0, status)
    return line


def test_each_expectation_has_a_verdict():
    assert record("--expect y=2", 0)["expectations"] == [{"name": "y", "passed": True, "message": None}]
    fault, x, y = record("--expect x=1 --expect y=3 --expect-fault trap", 1)["expectations"]
    assert [(each["name"], each["passed"]) for each in (fault, x, y)] == [
        ("fault[trap]", False),
        ("x", True),
        ("y", False),
    ]
    assert "2 of 2 elements differ" in y["message"]


@pytest.mark.parametrize(
    ("flags", "text", "status", "kind"),
    [
        ("", BARE_SAXPY.replace("fma.", "fmaa."), 3, "invalid-ptx"),
        ("--block 2000", BARE_SAXPY, 2, "bad-launch"),
        ("--grid many", BARE_SAXPY, 2, "bad-launch"),
        ("--expect z=1", BARE_SAXPY, 2, "bad-launch"),
    ],
)
def test_an_error_is_one_line_too(flags, text, status, kind):
    assert [each["kind"] for each in record(flags, status, text)["faults"]] == [kind]
