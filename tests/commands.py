"""Running `ptxemu` as a user would."""

import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

import ptxemu
from ptxemu.base import shell
from ptxemu.base.resources import shipped_folder
from ptxemu.cli import main

PROGRAMS = shipped_folder("programs")
SAXPY = (PROGRAMS / "saxpy.ptx").read_text()
BARE_SAXPY = "".join(line for line in SAXPY.splitlines(True) if "ptxemu:" not in line)


def command(line, status=0, **options):
    """In this process, which is quick."""
    result = CliRunner().invoke(main, shell.split(line), prog_name="ptxemu", catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def start_python(*arguments, environment=(), **options):
    """In a process of its own, with the ptxemu that is under test."""
    environment = os.environ | {"PYTHONPATH": str(Path(ptxemu.__file__).parents[1])} | dict(environment)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen([sys.executable, *arguments], env=environment, **options)


def write(name, text):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def run_pytest(*arguments):
    # The plugin is named, so that it is the same whether or not ptxemu is installed.
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    child = start_python("-m", "pytest", "-p", "pytest_ptxemu", *arguments, environment=environment)
    return child.communicate()[0]
