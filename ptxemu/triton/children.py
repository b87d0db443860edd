"""A child process has its parent's GPU. Without one, its tests would skip or fall back to the CPU, and pass."""

import contextlib
import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from ptxemu.observers.sanitizer.options import Checks

_VARIABLE = "PTXEMU_CUDA"
_STARTUP = str(Path(__file__).with_name("startup"))


def pass_on(undo: contextlib.ExitStack, **keywords: Any) -> None:
    """The keywords are those of `enable`."""
    others = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each not in ("", _STARTUP)]
    _set(undo, "PYTHONPATH", os.pathsep.join([_STARTUP, *others]))
    _set(undo, _VARIABLE, json.dumps(keywords, default=_plain))


def inherited() -> dict[str, Any]:
    keywords: dict[str, Any] = json.loads(os.environ.get(_VARIABLE, "{}"))
    if isinstance(checks := keywords.get("sanitize"), dict):
        keywords["sanitize"] = Checks(**checks)
    return keywords


def _set(undo: contextlib.ExitStack, name: str, value: str) -> None:
    if name in os.environ:
        undo.callback(os.environ.__setitem__, name, os.environ[name])
    else:
        undo.callback(os.environ.pop, name, None)
    os.environ[name] = value


def _plain(value: Any) -> Any:
    """What JSON lacks is a `Checks`, or one of NumPy's integers."""
    return dataclasses.asdict(value) if isinstance(value, Checks) else int(value)
