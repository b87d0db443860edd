"""How native code gives up."""

from __future__ import annotations

from ptxemu import jit
from ptxemu.jit import Value, when
from ptxemu.observers.filter.runtime.suspicion import raise_suspicion


def suspect(reason: str) -> None:
    jit.call_python(raise_suspicion, reason)
    jit.abort()


def suspect_if(condition: Value, reason: str) -> None:
    with when(condition, unlikely=True):
        suspect(reason)
