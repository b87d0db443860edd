"""A few mutants for each fuzzer, of which some must be taken and some refused."""

import random
from pathlib import Path

import pytest

from tests.extras import require
from tests.systems import needs_whole_programs
from tools.fuzzing import campaign, captures, debugger, linking


def endings(make, check, count):
    return {ending for number in range(count) for ending in check(make(random.Random(number)))}


@needs_whole_programs
def test_images():
    from tools.fuzzing import images

    assert endings(images.make, images.check, 200) >= {"finished", "INVALID_IMAGE", "NO_BINARY_FOR_GPU"}


@needs_whole_programs
def test_calls():
    from tools.fuzzing import calls

    accepted = set()
    assert {*calls.check(1, accepted)} == {"accepted", "refused"}
    assert len(accepted) > 20


def test_linking():
    assert endings(linking.make, linking.check, 20) >= {"finished", "AssemblyError"}


def test_captures():
    seeds = [captures.captured(campaign.SEED_FOLDER / "system_calls.ptx")]
    assert endings(lambda rng: captures.make(rng, seeds), captures.check, 15) >= {"status 0", "status 2"}


@pytest.mark.parametrize("seed", ["calls.ptx", debugger.IN_CUDA])
def test_the_debugger(seed):
    if seed == debugger.IN_CUDA:
        require("cuda")
    assert endings(lambda rng: debugger.make(rng, (seed,)), debugger.check, 2) >= {"finished", "LaunchError"}


@needs_whole_programs
def test_a_campaign_keeps_the_first_mutant_of_each_bug_and_fails(scratch, capsys):
    with pytest.raises(SystemExit) as stop:
        campaign.run(lambda rng: 0, lambda mutant: [1 / mutant], Path("mutant.txt"), first=5, count=3, seconds=60)
    assert stop.value.code == 1 and [each.name for each in Path().iterdir()] == ["mutant-5.txt"]
    assert capsys.readouterr().out.endswith("\n3 bug\n")
