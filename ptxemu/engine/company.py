"""Python's threads may run launches at once, whose integer atomics add up in one array.

To take back one's share would take the others' too. So a run with such atomics that may be taken back runs alone.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Company:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.runs: set[object] = set()
        self.lone_thread: int | None = None


_company = _Company()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Company.__init__(_company))


@contextmanager
def with_others() -> Iterator[None]:
    run = object()
    try:
        with _company.changed:
            _company.changed.wait_for(lambda: _company.lone_thread in (None, threading.get_ident()))
            _company.runs.add(run)
        yield
    finally:
        _company.runs.discard(run)


@contextmanager
def alone() -> Iterator[bool]:
    """Whether it can be. It does not wait for others, which may be waiting for it."""
    try:
        with _company.changed:
            if is_alone := not _company.runs and _company.lone_thread is None:
                _company.lone_thread = threading.get_ident()
        yield is_alone
    finally:
        with _company.changed:
            if _company.lone_thread == threading.get_ident():
                _company.lone_thread = None
                _company.changed.notify_all()
