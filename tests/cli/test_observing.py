from pathlib import Path

import pytest

import ptxemu
from tests.commands import PROGRAMS, SAXPY, command, write


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("k.ptx", SAXPY)


def test_the_filters():
    command(
        "run k.ptx --trace t --trace-block 1 --trace-block 3,0 --trace-warp 0,2-3 --trace-lane 5 --trace-register i"
    )
    found = [record["registers"]["%i"][5] for record in ptxemu.read_trace("t")]
    assert found == [256 * block + 32 * warp + 5 for block in (1, 3) for warp in (0, 2, 3)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trace-warp 1", "`--trace-warp` needs `--trace FILE`"),
        ("--trace t --trace-line 9-3", "rising ranges"),
        ("--trace t --trace-block a", "coordinates"),
        ("--trace t --trace-warp 8", "there is no warp 8"),
        ("--trace no/t", "there is no folder"),
        ("--trace k.ptx", "the kernel's own file"),
        ("--report no/r.html", "there is no folder"),
        ("--report k.ptx", "the kernel's own file"),
        ("--report t --trace t", "it is taken by the trace"),
        ("--report t --report-block 4", "there is no block"),
        ("--report t --report-warp 8", "there is no warp 8"),
    ],
)
def test_bad_flags_are_refused_before_the_launch(flags, message):
    result = command(f"run k.ptx {flags}", 2)
    assert message in result.stderr and not result.stdout
    assert not Path("t").exists() and Path("k.ptx").read_text() == SAXPY


def test_hopper_work_shows_in_the_trace_and_the_profile():
    output = command(f"run {PROGRAMS}/hopper_gemm.ptx --profile --trace t --trace-block 0").stdout
    # Ten blocks each load five pairs of tiles, and store two. Each of eight warps reads its rows of A and all of B.
    assert f"{10 * (5 * (128 + 64) * 64 * 2 + 2 * 64 * 64 * 4):,} bytes copied in bulk" in output
    assert f"{10 * 5 * 8 * (16 + 64) * 64 * 2:,} bytes of shared memory read by wgmma" in output
    records = list(ptxemu.read_trace("t"))
    expecting = next(record for record in records if "expect_tx" in record["instruction"])
    assert expecting["mbarrier"] == {"parity": 0, "pending": 0, "bytes": (128 + 64) * 64 * 2}
    product = next(record for record in records if record["instruction"].startswith("wgmma.mma_async"))
    assert product["in_flight"]["products"] == 1 and "registers" not in product
