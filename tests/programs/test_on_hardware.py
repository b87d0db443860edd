from pathlib import Path

import pytest

from tools import record_programs

LINES = Path(record_programs.__file__).with_name("program_digests.txt").read_text().splitlines()
RECORDED = dict(line.split() for line in LINES if not line.startswith("#"))


@pytest.mark.parametrize("name", RECORDED)
def test_each_program_gives_the_bits_of_an_h100(name):
    assert record_programs.digest(name) == RECORDED[name]
