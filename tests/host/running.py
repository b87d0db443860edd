"""Runs the body of a function as a program under `exec`. It can use the names that its file imports from `client`."""

import inspect
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from ptxemu.host.child import run_child
from ptxemu.host.core.listeners import Reporter
from ptxemu.host.core.process import ExecSettings
from ptxemu.host.server import Server
from ptxemu.launch.preparation import Options


class Outcome(NamedTuple):
    status: int
    told: str


_helpers = []


def in_program(helper):
    """Lets the programs of a file use one of its functions or classes."""
    _helpers.append((helper.__module__, inspect.getsource(helper).replace("@in_program\n", "", 1)))
    return helper


def command_for(function, *arguments):
    """The program also has ctypes, os, struct, sys and time, and the constants and `@in_program` things of its file."""
    constants = {name: value for name, value in function.__globals__.items() if name.isupper()}
    lines = [
        f"import ctypes, os, struct, sys, time; sys.path.insert(0, {str(Path(__file__).parent)!r})",
        "from client import *",
        *(f"{name} = {value!r}" for name, value in constants.items() if type(value) in (int, str, bytes)),
        *(source for module, source in _helpers if module == function.__module__),
        textwrap.dedent(inspect.getsource(function)).replace("@under_exec\n", "", 1),
        f"{function.__name__}(*{arguments!r})",
    ]
    return [sys.executable, "-S", "-B", "-c", "\n".join(lines)]


def run(function, *arguments, listeners=(), **options):
    """The server is this process. The program must succeed, but `status` says whether a fault was reported."""
    told = []
    settings = ExecSettings(Reporter(told.append), Options(**options), listeners)
    status = run_child(command_for(function, *arguments), lambda listening: Server(listening, settings))
    assert status == 0, "\n".join(told)
    return Outcome(settings.reporter.status, "\n".join(told))


def under_exec(function):
    """Makes a test of a program that asserts things, and about which ptxemu must have nothing to say."""

    def test():
        assert run(function) == (0, "")

    return test
