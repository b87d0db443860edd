import json

import pytest

from tests import extras
from tests.commands import BARE_SAXPY, command, write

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


def test_the_profile_is_by_line_of_ptx():
    assert record("", 0)["profile"] is None
    profile = record("--profile", 0)["profile"]
    loads = [each for each in profile["lines"] if each["text"].startswith("ld.global")]
    assert [(each["file"], each["sectors"], each["source"]) for each in loads] == [("<stdin>", 1, None)] * 2
    assert sum(each["executions"] for each in profile["lines"]) == profile["counters"]["warp_instructions"]


GRADED = """// ptxemu: --block 32 --arg out=f32:1024 --expect out=0
// ptxemu: --block 64 --arg out=f32:1024 --expect-fault trap
__device__ __forceinline__ void put(float* p) { asm volatile("st.global.f32 [%0], 0.0;" :: "l"(p)); }
__global__ void k(float* out) {
    put(out + threadIdx.x * 32);
}
"""


def test_run_and_test_give_the_same_verdicts(scratch):
    extras.require("cuda")
    write("test_k.cu", GRADED)
    write("test_z.ptx", "nonsense")
    *tests, broken = map(json.loads, command("test --json --profile", status=1).stdout.splitlines())
    assert [each.pop("test") for each in tests] == ["test_k.cu::launch-1", "test_k.cu::launch-2"]
    assert (broken["test"], broken["passed"], len(broken["faults"])) == ("test_z.ptx", False, 1)
    good, bad = map(json.loads, command("run test_k.cu --json --profile --sanitize", status=1).stdout.splitlines())
    assert [good, bad] == tests
    worst, (fault,) = good["profile"]["lines"][0], bad["faults"]
    assert (worst["file"], worst["line"], worst["sectors"], worst["ideal_sectors"]) == ("test_k.cu", 3, 32, 4)
    assert worst["source"] == fault["source"]
    assert fault["source"]["calls"] == [
        {"file": "test_k.cu", "line": 5, "column": 5, "function": "k", "text": "    put(out + threadIdx.x * 32);"}
    ]
