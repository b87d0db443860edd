"""Folders and files whose names are not ASCII."""

import os

import numpy as np
import pytest

import ptxemu
from ptxemu.launch.cuda import narrow_paths
from tests import extras
from tests.commands import write
from tests.systems import needs_windows

extras.require("cuda")
pytestmark = pytest.mark.usefixtures("scratch")

KERNEL = """#include "beside.h"
#include <apart.h>
__global__ void k(int* out) { int unused; put(out, PAST); }"""


def load(name):
    write(f"{name}/beside.h", "__device__ void put(int* out, int at) {\nout[at] = 1; }")
    write(f"{name} 2/apart.h", "#define PAST 9")
    return ptxemu.load(write(f"{name}/{name}.cu", KERNEL), include=[f"{name} 2"])


def check_places(name):
    module = load(name)
    assert f'{os.path.join(name, name)}.cu(3): warning #177-D: variable "unused"' in module.warnings[0]
    with pytest.raises(ptxemu.KernelFault) as caught:
        module.kernel()(1, 1, [np.zeros(1, np.int32)])
    places = [(each.file, each.line) for each in caught.value.source.chain]
    assert places == [(os.path.join(name, "beside.h"), 2), (os.path.join(name, f"{name}.cu"), 3)]


@pytest.mark.parametrize("name", ["José", "数据"])
def test_headers_are_found_and_places_keep_their_names(name):
    check_places(name)


@needs_windows
def test_on_a_drive_without_short_names_the_code_page_serves(monkeypatch):
    monkeypatch.setattr(narrow_paths, "_short_name", str)
    if not (letter := bytes([0xE9]).decode("mbcs", "ignore")):
        pytest.skip("this system's code page has no letters of one byte beyond ASCII")
    check_places(f"Jos{letter}")
    with pytest.raises(ptxemu.LaunchError, match="cannot read headers in"):
        load("\N{SNOWMAN}")
    assert ptxemu.load(write("\N{SNOWMAN}/alone.cu", "__global__ void k() {}")).kernels == ["k"]
