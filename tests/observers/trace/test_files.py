"""Version 1 of the format is a promise: stored traces stay readable, and new ones say at least what those do."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest

import ptxemu

SAMPLES = Path(__file__).with_name("version_1")
MANUAL = Path(__file__).parents[3] / "docs/reference/formats.md"
NAMES = ["whole.txt", "whole.jsonl", "lanes.txt.gz", "lanes.jsonl.gz"]


def lines_of(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).splitlines()


def stored(name):
    """From the JSON twin, without ptxemu's reader."""
    return list(map(json.loads, lines_of(SAMPLES / name.replace(".txt", ".jsonl"))))[1:]


def exactly(records):
    """Unlike `==`, this tells 1 from 1.0."""
    return [json.dumps(record, sort_keys=True) for record in records]


@pytest.mark.parametrize("name", [*NAMES, "linked.txt", "linked.jsonl"])
def test_a_stored_trace_is_read_whole(name):
    assert exactly(ptxemu.read_trace(SAMPLES / name)) == exactly(stored(name))


@pytest.mark.parametrize("name", NAMES)
def test_the_same_launch_still_writes_all_of_it(name, tmp_path, new_device):
    trace = ptxemu.Trace(tmp_path / name, lanes=range(6, 10) if name.startswith("lanes") else None)
    with pytest.raises(ptxemu.KernelFault, match="trap"):
        ptxemu.load(SAMPLES / "kernel.ptx").kernel()(1, 32, [np.arange(32, dtype=np.uint32)], trace=trace)
    pairs = zip(ptxemu.read_trace(trace.file), stored(name), strict=True)
    # The `xor` reads lanes of a register that were never written, which the samples have as zeros.
    kept = [({key: new[key] for key in old}, old) for new, old in pairs if not old["instruction"].startswith("xor")]
    assert exactly(new for new, _ in kept) == exactly(old for _, old in kept)


def test_the_samples_have_every_documented_key():
    table = MANUAL.read_text(encoding="utf-8").partition("| Key | Value |")[2].partition("\n\n")[0]
    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    assert {key for record in stored("whole.jsonl") + stored("linked.jsonl") for key in record} == set(documented)
