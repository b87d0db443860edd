"""Runs the body of a function as a program under the sanitizer."""

import re
from typing import NamedTuple

from ptxemu.host.child import run_child
from ptxemu.host.core.listeners import Reporter
from ptxemu.host.server import Server
from ptxemu.host.tools.toolkit import Toolkit
from ptxemu.launch.preparation import Options
from ptxemu.observers.sanitizer.options import PROGRAM_KINDS
from tests.host.running import command_for

ALL_BUT_LEAKS = [each for each in PROGRAM_KINDS if each != "leak"]


class Found(NamedTuple):
    kinds: list[str]
    told: str


def sanitized(function, *arguments, kinds=ALL_BUT_LEAKS, keep_going=True, ignore_lines=(), ends_with=0):
    """It keeps going, so that the program's own checks of its calls hold."""
    told = []
    toolkit = Toolkit(Reporter(told.append), kinds, ignore_lines, keep_going)
    settings = toolkit.settings(Options())
    status = run_child(command_for(function, *arguments), lambda listening: Server(listening, settings))
    toolkit.conclude(status)
    text = "\n".join(told)
    found = re.findall(r"fault\[([\w-]+)\]", text)
    assert (status, toolkit.reporter.status) == (ends_with, int(bool(found))), text
    return Found(found, text)
