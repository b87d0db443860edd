"""Skipping the tests of an extra that is not installed."""

import importlib.metadata
import os
import shutil
import sys

import pytest

_DISTRIBUTIONS = {
    "cuda": ["nvidia-cuda-nvrtc", "nvidia-cuda-cccl"],
    "triton": ["triton", "torch"],
}


def require_host_compiler():
    require("cuda")
    if sys.platform != "linux":
        pytest.skip("nvcc is used only on Linux", allow_module_level=True)
    if not shutil.which("g++"):
        pytest.skip("there is no g++", allow_module_level=True)


def require(extra):
    """Where the extras are meant to be installed, PTXEMU_TEST_EXTRAS turns the skip into a failure."""
    for name in _DISTRIBUTIONS[extra]:
        try:
            importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            reason = f"`{name}` is not installed; see the README on the `{extra}` extra"
            if os.environ.get("PTXEMU_TEST_EXTRAS"):
                pytest.fail(reason, pytrace=False)
            pytest.skip(reason, allow_module_level=True)
