from pathlib import Path

import numpy as np
import pytest

from ptxemu import LaunchError
from ptxemu.base.source import Source
from ptxemu.harness.recipes.recipe import choose_recipes, read_recipes
from tests.commands import BARE_SAXPY, command, write


def recipes(*lines):
    return read_recipes(Source("a.ptx", "\n".join(line and f"  // ptxemu: {line}" for line in lines)), Path())


@pytest.mark.parametrize(
    ("lines", "first_lines"),
    [
        (["--grid 1 \\", "--block 2", "--arg 1", "--arg 2"], [1]),
        (["--grid 1", "", "--expect y=1"], [1]),
        (["--grid 1 --arg 1", "--grid 2", "--arg 2"], [1, 2]),
        (["--arg n=1", "--arg n=2"], [1, 2]),
        (["--block 1", "", "--seed 1", "--block 2"], [1, 3]),
    ],
)
def test_where_launches_begin(lines, first_lines):
    assert [recipe.at.line for recipe in recipes(*lines)] == first_lines


def test_the_kernel_flag_picks_its_launches():
    chosen = choose_recipes(recipes("--kernel a --grid 1", "--kernel b --grid 2,3"), {"kernel": "b"})
    assert [recipe.get("grid") for recipe in chosen] == [(2, 3)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--save y=out.npy", "writes a file"),
        ("--trace=out.txt", "writes a file"),
        ("--report out.html", "writes a file"),
        ("--gird 1", "--grid"),
        ("--grid\xa01", "no-break space"),
        ("\u2013grid 1", "en dash"),
        ("--arg x=\u201cmy x.npy\u201d", "curly quote"),
        ("--grid", "requires an argument"),
        ("--arg 'x", "quote is not closed"),
        ("--help", "No such option"),
    ],
)
def test_a_bad_comment_is_located(line, cause):
    with pytest.raises(LaunchError, match=cause) as raised:
        recipes("--block 1", line)
    assert str(raised.value).startswith("a.ptx:2:3: error")


def test_paths_start_at_the_file_in_comments_and_here_in_flags(scratch):
    comment = "// ptxemu: --block 2 --arg 2 --arg 1 --arg 'x=my x.npy' --arg y=f32:2\n"
    write("sub/k.ptx", (comment + BARE_SAXPY).replace("\n", "\r\n"))
    np.save("sub/my x.npy", np.float32([1, 2]))
    np.save("my x.npy", np.float32([3, 4]))
    command("run sub/k.ptx --expect y=f32:2:1,2")
    command("run sub/k.ptx --arg 'x=my x.npy' --arg a=2 --expect y=f32:2:6,8")
