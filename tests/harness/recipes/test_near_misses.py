from pathlib import Path

import pytest

from ptxemu import LaunchError
from ptxemu.base.source import Source
from ptxemu.harness.recipes.recipe import read_recipes


def beside_a_good_one(line):
    return read_recipes(Source("a.ptx", f"// ptxemu: --block 1\n{line}\n"), Path())


@pytest.mark.parametrize(
    "line",
    [
        "// ptxemu --expect y=1",
        "// ptxemu : --expect y=1",
        "// PTXEMU: --expect y=1",
        "// ptxmeu: --expect y=1",
        "// ptx-emu; \u2013expect y=1",
        "/* ptxemu: --expect y=1 */",
        " * ptxemu: --expect y=1",
        "# ptxemu: --expect y=1",
        "ret; // ptxemu: --expect y=1",
        "//         --arg y=f32:4 --expect y=1",
    ],
)
def test_a_near_miss_is_an_error(line):
    with pytest.raises(LaunchError, match=r"a\.ptx:2:\d+: error: this looks like a launch comment"):
        beside_a_good_one(line)


@pytest.mark.parametrize(
    "line",
    [
        "// // ptxemu: --expect y=1",
        "// ptxemu run a.ptx --block 32",
        "// `ptxemu --help` tells of --block",
        "// ptxas --fmad=false",
        "// --seed picks another order",
        "// ptxemu runs this",
        "x = y-block;",
    ],
)
def test_other_comments_are_left_alone(line):
    assert len(beside_a_good_one(line)) == 1
