from pathlib import Path

import pytest

from tools.programs import record

LINES = Path(record.__file__).with_name("h100.txt").read_text().splitlines()
RECORDED = dict(line.split() for line in LINES if not line.startswith("#"))


@pytest.mark.parametrize("name", RECORDED)
def test_each_program_gives_the_bits_of_an_h100(name):
    assert record.digest(name) == RECORDED[name]
