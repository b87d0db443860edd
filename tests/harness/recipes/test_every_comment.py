"""Launch comments are a promise: a stored file with every syntax keeps its meaning."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import ptxemu
from ptxemu.harness.recipes import options
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.recipe import read_recipes
from ptxemu.launch.module import source_of
from tests.commands import command

# From the raw stream of NumPy's PCG64, seeded with the CRC-32 of each name.
RANDOM = [64, 46, 106, 140], [2, 9, 4, 3], [0xBEC80369, 0x3E73F876]


@pytest.fixture
def launches(scratch):
    shutil.copy(Path(__file__).with_name("every_comment.ptx"), "k.ptx")
    Path("empty.ptx").write_text(".version 8.0\n.target sm_80\n.address_size 64\n")
    np.save("x.npy", np.int16([1, 2]))
    np.save("my x.npy", np.float32([1]))
    Path("raw.bin").write_bytes(b"\1\2")
    return [
        WrittenLaunch(ptxemu.load("k.ptx"), each) for each in read_recipes(source_of(ptxemu.load("k.ptx")), scratch)
    ]


def contents(launch):
    return {name: (array.dtype.name, array.tolist()) for name, array in launch.buffers.items()}


def test_it_has_every_option_and_passes(launches):
    written = {name for launch in launches for name in launch.recipe.written}
    # Those for a compiler are in the tests of CUDA C++.
    assert written == {each.name for each in options.ALL} - options.WRITING - {"define", "include", "debug", "captured"}
    assert command("run k.ptx").stderr.count("ok: ") == 4


def test_options_and_numbers(launches):
    numbers, arrays, sanitized, _, _ = launches
    assert (numbers.grid, numbers.block, numbers.args) == ((2, 1, 1), (1, 1), [1000, -2.5, 255, 5, math.inf])
    assert numbers.keywords == {
        "cluster": (2,), "shared_mem": 16, "chip": "h100", "fmad": True, "threads": 1, "seed": 3, "max_steps": 100,
        "profile": True,
    }  # fmt: skip
    assert contents(numbers) == {"scale": ("uint32", [7]), "table": ("uint8", [1, 2, 3, 4])}
    assert arrays.keywords == {"cooperative": True}
    checks = ptxemu.Checks(kinds=["race", "divergence"], ignore_lines=[1], keep_going=True)
    assert sanitized.keywords == {"sanitize": checks}


def test_fills_and_files(launches):
    _, fills, random, files, _ = launches
    assert contents(fills) == {
        "a": ("float32", [[1, 0], [0, 1]]), "b": ("float16", [0, 1, 2]), "c": ("int8", [1, 1]),
        "d": ("uint32", [0, 0]), "e": ("bfloat16", [1.5, 1.5]),
    }  # fmt: skip
    a, b, c, d, e = random.args
    assert (a.tolist(), b.tolist(), c.view("u4").tolist()) == RANDOM
    assert d is a and e is None
    assert contents(files) == {
        "a": ("int16", [1, 2]), "b": ("float32", [1]), "c": ("uint32", [0x3F800000]), "d": ("uint16", [0x0201]),
        "e": ("uint8", [0, 0]),
    }  # fmt: skip


def test_compounds(launches):
    kinds = tuple, list, ptxemu.TensorMap, ptxemu.Texture, ptxemu.Surface
    assert tuple(map(type, launches[-1].args)) == kinds
    assert contents(launches[-1]) == {
        "s.data": ("float32", [3, 3]), "t.0": ("uint8", [4]), "t.1": ("uint8", [5]), "map": ("float16", [[0] * 64] * 8),
        "image": ("float32", [[6, 6], [6, 6]]), "image.1": ("float32", [[7]]), "canvas": ("uint8", [[[9] * 4]]),
    }  # fmt: skip
