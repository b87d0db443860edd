"""What holds whether or not the extras are installed."""

import importlib.metadata
import sys
import tomllib
import typing
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import ptxemu
from ptxemu.base import extras
from tests.commands import PROGRAMS, command, start_python

EXTRAS = {"cuda", "dask", "hypothesis", "nvidia", "pycxxfilt", "pytest", "torch", "triton"}


def test_importing_and_running_load_no_extra():
    script = f"""
import sys, ptxemu
assert not [name for name in sys.modules if name.startswith(("ptxemu.launch.cuda", "ptxemu.triton"))]
ptxemu.load({str(PROGRAMS / "saxpy.ptx")!r}).kernel()(1, 32, [0, 1.0, None, None])
ptxemu.triton.enable
print(*sys.modules)
"""
    output, _ = (process := start_python("-c", script)).communicate()
    assert process.returncode == 0, output
    assert "ptxemu.triton" in output.split()
    assert not EXTRAS & set(output.split())


def pretend_system(monkeypatch, name):
    monkeypatch.setattr(extras, "sys", SimpleNamespace(platform=name))


@pytest.mark.parametrize("extra", typing.get_args(extras.Extra))
@pytest.mark.parametrize("system", ["linux", "darwin", "win32"])
def test_pip_is_advised_only_where_it_would_install_something(monkeypatch, extra, system):
    pretend_system(monkeypatch, system)
    project = tomllib.loads((PROGRAMS.parent / "pyproject.toml").read_text())["project"]
    markers = [Requirement(each).marker for each in project["optional-dependencies"][extra]]
    installs = any(marker is None or marker.evaluate({"sys_platform": system}) for marker in markers)
    assert ("pip install" in extras.how_to_install(extra)) == installs


@pytest.mark.parametrize(
    ("system", "advice"), [("linux", 'pip install ".[cuda]"'), ("darwin", "no compiler for macOS")]
)
def test_cuda_says_what_to_install(monkeypatch, system, advice):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    pretend_system(monkeypatch, system)
    monkeypatch.setattr(importlib.metadata, "distribution", absent)
    assert advice in command(f"run {PROGRAMS / 'wmma_gemm.cu'}", status=2).stderr


@pytest.mark.parametrize("triton", [None, SimpleNamespace(__version__="3.2.0")])
def test_triton_says_what_to_install(monkeypatch, triton):
    pretend_system(monkeypatch, "linux")
    monkeypatch.setitem(sys.modules, "triton", triton)
    with pytest.raises(ptxemu.LaunchError, match=r'pip install "\.\[triton\]"'):
        ptxemu.triton.enable()


def test_triton_refuses_a_chip_whose_code_cannot_run():
    with pytest.raises(ptxemu.LaunchError, match="cannot run on the v100"):
        ptxemu.triton.enable(chip="v100")
