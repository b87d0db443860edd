"""Compiles in another process, while this one goes on.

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
from ptxemu.jit.functions import Compiled, Draft


class BackgroundJob:
    """Its process is killed when nobody can want the results any more, at the latest when Python exits."""

    def __init__(self, drafts: Sequence[Draft]) -> None:
        self._drafts, self._owner = drafts, os.getpid()
        self._child: _Child | None = None
        self._uncached = [draft.order for draft in drafts if not draft.is_cached()]
        if self._uncached:
            with contextlib.suppress(OSError):
                self._child = _Child(self._uncached)
                self._close = weakref.finalize(self, self._child.close, self._owner)

    @property
    def is_inherited(self) -> bool:
        """In a forked process it is the parent's, and will have no results."""
        return self._owner != os.getpid()

    @property
    def is_done(self) -> bool:
        return self._child is None or self._child.process.poll() is not None

    def results(self) -> list[Compiled]:
        """What the other process could not compile, for whatever reason, is compiled here."""
        objects: dict[codegen.Order, bytes] = {}
        if self._child and self._close.alive:
            objects = dict(zip(self._uncached, self._child.objects(), strict=False))
            self._close()
        return [draft.compile(objects.get(draft.order)) for draft in self._drafts]


class _Child:
    """It reads and writes files that have no names, so neither side ever waits for the other."""

    def __init__(self, orders: Sequence[codegen.Order]) -> None:
        if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
            raise OSError("Python is embedded in another program")
        self._output: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with tempfile.TemporaryFile() as requests:
                pickle.dump([tuple(order) for order in orders], requests)
                requests.seek(0)
                self.process = subprocess.Popen(
                    [sys.executable, "-S", "-P", codegen.__file__],
                    stdin=requests,
                    stdout=self._output,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": str(Path(llvmlite.__file__).parents[1])},
                    start_new_session=True,  # Ctrl-C ends a launch, and the next one may still want the code.
                )
        except BaseException:
            self._output.close()
            raise

    def objects(self) -> list[bytes]:
        self.process.wait()
        self._output.seek(0)
        try:
            return list(pickle.load(self._output))
        except (EOFError, pickle.UnpicklingError):
            return []

    def close(self, owner: int) -> None:
        self._output.close()
        if owner == os.getpid():
            self.process.kill()
        self.process.wait()  # In a forked process it returns at once.
