"""Another process that runs `codegen.py`.

A thread would not do. LLVM cannot be interrupted, and llvmlite lets one call in at a time, so Ctrl-C, a fork, the end
of the program and any other compilation would all have to wait for it.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import llvmlite

from ptxemu.jit import codegen
from ptxemu.jit.codegen import Order


class ChildCompiler:
    """It is killed when nobody can want its results any more, at the latest when Python exits.

    It reads and writes files that have no names, so neither side has to wait for the other. If it cannot start, or
    fails, it just has no results.
    """

    def __init__(self, orders: Sequence[Order]) -> None:
        self._orders, self._owner = orders, os.getpid()
        self.process: subprocess.Popen[bytes] | None = None
        is_embedded = getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python")
        if not orders or is_embedded:
            return
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            self._output = on_failure.enter_context(tempfile.TemporaryFile())
            self.process = _start(orders, self._output)
            self._close = weakref.finalize(self, _close, self.process, self._output, self._owner)
            on_failure.pop_all()

    @property
    def is_inherited(self) -> bool:
        """In a forked process it is the parent's, and must not be asked for results."""
        return self._owner != os.getpid()

    @property
    def is_done(self) -> bool:
        return self.process is None or self.process.poll() is not None

    def objects(self) -> dict[Order, bytes]:
        """It waits for them."""
        if self.process is None or not self._close.alive:
            return {}
        try:
            self.process.wait()
            self._output.seek(0)
            return dict(zip(self._orders, pickle.load(self._output), strict=True))
        except (EOFError, pickle.UnpicklingError):
            return {}
        finally:
            self._close()


def _start(orders: Sequence[Order], output: IO[bytes]) -> subprocess.Popen[bytes]:
    with tempfile.TemporaryFile() as requests:
        pickle.dump([tuple(order) for order in orders], requests)
        requests.seek(0)
        return subprocess.Popen(
            [sys.executable, "-S", "-P", codegen.__file__],
            stdin=requests,
            stdout=output,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": str(Path(llvmlite.__file__).parents[1])},
            # Ctrl-C ends a launch, and the next one may still want the code. So it gets no terminal, and no console.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )


def _close(process: subprocess.Popen[bytes], output: IO[bytes], owner: int) -> None:
    output.close()
    if owner == os.getpid():
        process.kill()
    process.wait()  # In a forked process it returns at once.
