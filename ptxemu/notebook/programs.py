"""A cell with a `main` is a whole program, which `ptxemu run` builds and runs in a process of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from ptxemu.base.source import Source, printable
from ptxemu.host.system import check_system


class CellFailed(Exception):
    """The cell has shown why."""

    def _render_traceback_(self) -> list[str]:
        return [printable(str(self))]


def ran_as_program(source: Source, words: list[str]) -> bool:
    """As on the command line, a launch that is given comes before a `main`."""
    from ptxemu.launch.cuda.names import has_main

    if not has_main(source.text):
        return False
    from ptxemu.cli.program import as_program
    from ptxemu.cli.run import run

    with tempfile.TemporaryDirectory(prefix="ptxemu-") as folder:
        (path := Path(folder, source.name)).write_text(source.text, "utf-8")
        words = ["--include", os.curdir, str(path), *words]
        if not as_program(click.Context(run), words, [str(path)]):
            return False
        check_system()
        if status := _run(["run", *words], folder + os.sep):
            raise CellFailed(f"the program ended with status {status}")
    return True


def _run(words: list[str], folder: str) -> int:
    """Its output comes line by line, and names the cell's file without the folder."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-m", "ptxemu", *words], **streams) as child:  # type: ignore[call-overload]
        try:
            for line in child.stdout:
                print(printable(line.decode(errors="replace").replace(folder, "")), end="", flush=True)
            return int(child.wait())
        finally:
            child.kill()
