import gzip
import json
import signal

import numpy as np
import pytest

import ptxemu
from ptxemu.observers.trace.drain import Drain
from tests.kernels import UNWRITTEN, kernel

BODY = """.shared .b32 tile[1024];
    setp.lt.u32 %p0, %t, 8;
    @%p0 bra SMALL;
    mul.lo.s32 %r0, %t, -1;
    bra DONE;
    SMALL: cvt.rn.f32.u32 %r1, %t;
    DONE: mov.u32 %r2, tile; add.u32 %r2, %r2, 0;
    and.b32 %r3, %t, 31; mad.lo.u32 %r2, %r3, 128, %r2;
    @!%p0 st.shared.u32 [%r2], %t;
    mad.wide.u32 %d0, %t, 4, %out; st.global.u32 [%d0], %t;"""
KERNEL = kernel(BODY)


OUT = np.zeros(64, np.uint32)


def traced(path, grid=1, block=32, **filters):
    KERNEL(grid, block, [OUT], trace=ptxemu.Trace(path, **filters))
    return list(ptxemu.read_trace(path))


def test_the_json_format(tmp_path):
    traced(tmp_path / "t.jsonl")
    header, *records = map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines())
    assert header.items() >= {"format": "ptxemu-trace", "version": 1, "kernel": "k"}.items()
    assert [record["step"] for record in records] == list(range(1, 15))
    first_on = {record["line"]: record for record in reversed(records)}
    assert first_on[3] == {
        "step": 4, "block": [0, 0, 0], "warp": 0, "line": 3, "instruction": "@%p0 bra SMALL", "mask": 0xFFFFFFFF,
        "taken": 0xFF, "pushes": [{"line": 7, "mask": 0xFFFFFFFF}],
    }  # fmt: skip
    assert first_on[4]["registers"] == {"%r0": [None] * 8 + list(range(-8, -32, -1))}
    assert json.dumps(first_on[6]["registers"]["%r1"][6:9]) == "[6.0, 7.0, null]"
    assert first_on[7]["pops"] == first_on[3]["pushes"]
    assert (first_on[9]["mask"], first_on[9]["active"]) == (0xFFFFFF00, 0xFFFFFFFF)
    addresses = [None] * 8 + [1024 + 128 * lane for lane in range(8, 32)]
    assert first_on[9]["memory"] == [
        {"space": "shared", "use": "store", "bytes": 4, "addresses": addresses, "wavefronts": 24, "ideal_wavefronts": 1}
    ]


def test_the_text_format(capsys):
    KERNEL(1, 32, [np.zeros(32, np.uint32)], trace="-")
    lines = capsys.readouterr().out.splitlines()
    assert lines[2] == "2 b0,0,0 w0 ffffffff L1 mov.u32 %t, %tid.x; %t = 0..31"
    assert lines[4] == "4 b0,0,0 w0 ffffffff L3 @%p0 bra SMALL; taken 000000ff; push L7 ffffffff"
    assert lines[-3].endswith("; active ffffffff; shared store 4B at 0x800..0x1380 by 128 wavefronts 24/1")


@pytest.mark.parametrize("filters", [{}, {"lanes": [range(6, 12), 31]}])
def test_every_format_holds_the_same_records(tmp_path, filters):
    # There are enough records to fill the native buffer several times.
    first, *others = (traced(tmp_path / name, 50, 48, **filters) for name in ("t.jsonl", "t", "t.gz", "t.jsonl.gz"))
    assert len(first) == 50 * (14 + 13) and all(other == first for other in others)
    assert gzip.decompress((tmp_path / "t.jsonl.gz").read_bytes()) == (tmp_path / "t.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ({"blocks": (1, 1)}, lambda record: record["block"] == [1, 1, 0]),
        ({"blocks": [1, (0, 1)]}, lambda record: sum(record["block"]) == 1),
        ({"warps": 1}, lambda record: record["warp"] == 1),
        ({"lines": range(7, 9)}, lambda record: record["line"] in (7, 8)),
        ({"lines": [4, 10]}, lambda record: record["line"] in (4, 10)),
        ({"registers": ["r2", "%p0"]}, lambda record: record.get("registers", {}).keys() & {"%r2", "%p0"}),
        ({"limit": 20}, lambda record: record["step"] <= 20),
    ],
)
def test_a_filter_keeps_records_as_they_are(tmp_path, filters, wanted):
    everything = traced(tmp_path / "all", (2, 2), 64)
    assert traced(tmp_path / "some", (2, 2), 64, **filters) == list(filter(wanted, everything)) != []


def test_a_lane_sees_only_its_own_path_and_values(tmp_path):
    records = traced(tmp_path / "t", lanes=3)
    assert 4 not in [record["line"] for record in records]
    assert records[1]["registers"] == {"%t": [None] * 3 + [3] + [None] * 28}


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"blocks": 2}, r"no block \(2, 0, 0\)"),
        ({"blocks": "x"}, "one to three integers"),
        ({"warps": range(10**12)}, "no warp 1"),
        ({"warps": []}, "is empty"),
        ({"lanes": 32}, "no lane 32"),
        ({"lines": 99}, "no instruction on the lines"),
        ({"lines": "3"}, "must be an integer"),
        ({"registers": "%r22"}, "did you mean `%r2`"),
        ({"limit": 0}, "at least 1"),
    ],
)
def test_a_bad_filter_is_refused_before_anything_is_touched(tmp_path, filters, message):
    (tmp_path / "t").write_text("precious")
    out = np.zeros(32, np.uint32)
    with pytest.raises(ptxemu.LaunchError, match=message):
        KERNEL(1, 32, [out], trace=ptxemu.Trace(tmp_path / "t", **filters))
    assert (tmp_path / "t").read_text() == "precious" and not out.any()


def test_a_bad_destination_is_refused_before_the_launch(tmp_path):
    out = np.zeros(32, np.uint32)
    for destination in tmp_path, tmp_path / "no" / "t", "", "a\0b", True:
        with pytest.raises(ptxemu.LaunchError, match="trace"):
            KERNEL(1, 32, [out], trace=destination)
    assert not out.any()


def test_it_is_complete_up_to_a_fault(tmp_path):
    with pytest.raises(ptxemu.KernelFault) as caught:
        KERNEL(1, 64, [np.zeros(40, np.uint32)], trace=tmp_path / "t.gz")
    *finished, last = ptxemu.read_trace(tmp_path / "t.gz")
    assert (last["unfinished"], last["warp"], last["line"]) == (True, 1, caught.value.line)
    assert [record["step"] for record in finished] == list(range(1, last["step"]))


def test_it_is_complete_up_to_an_interrupt(tmp_path, monkeypatch):
    drain, interrupts = Drain.empty, [signal.SIGINT]

    def interrupt_once(tracer):
        drain(tracer)
        if interrupts:
            signal.raise_signal(interrupts.pop())

    monkeypatch.setattr(Drain, "empty", interrupt_once)
    count = np.zeros(1, np.uint32)
    with pytest.raises(KeyboardInterrupt):
        kernel("L: add.u32 %r0, %r0, 1;\nst.global.u32 [%out], %r0;\nbra L;")(1, 1, [count], trace=tmp_path / "t.gz")
    finished = [record["line"] for record in ptxemu.read_trace(tmp_path / "t.gz") if "unfinished" not in record]
    assert finished.count(2) == count[0] - UNWRITTEN > 0
