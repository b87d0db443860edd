"""Finds compiled code in the disk cache without emitting it, by what it was emitted from.

Emitting is a function of its arguments, of ptxemu's source and of the CPU. So a memo is filed under those three, and
holds whatever came of emitting. A `Compiled` in it is requested as it is read.
"""

import contextlib
import hashlib
import io
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

import llvmlite

from ptxemu.base import cache
from ptxemu.base.edition import edition
from ptxemu.jit import target

_Result = TypeVar("_Result")

_UNPICKLABLE = pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError


def remembered(make: Callable[[], _Result]) -> _Result:
    """What `make` returns, or returned in an earlier process when it had captured the same values."""
    key = describe(make)
    if (result := recall(key)) is None:
        remember(key, result := make())
    found: _Result = result
    return found


def describe(arguments: object) -> str | None:
    """A digest that means the same in every process. There is none if code from outside ptxemu is involved."""
    try:
        _Describer(text := io.BytesIO()).dump(arguments)
    except _UNPICKLABLE:
        return None
    return hashlib.sha256(text.getvalue()).hexdigest()


def recall(key: str | None) -> Any:
    if (recipe := _recipe(key)) and (memo := cache.lookup(recipe)):
        with contextlib.suppress(LookupError):
            return pickle.loads(memo)
    return None


def remember(key: str | None, result: object) -> None:
    if recipe := _recipe(key):
        with contextlib.suppress(*_UNPICKLABLE):
            cache.store(recipe, pickle.dumps(result))


def _recipe(key: str | None) -> str | None:
    if key is None or edition() is None:
        return None
    return f"{key} {edition()} {sys.version} {llvmlite.__version__} {target.triple()} {target.cpu()}"


class _Describer(pickle.Pickler):
    """Writes out values. A function is its place in the source, and the values that it has captured."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # Equal values then read alike, whether or not they are one object.

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, type | FunctionType) or item.__module__ in ("builtins", "functools"):
            return NotImplemented
        if item.__module__.partition(".")[0] != "ptxemu":
            raise pickle.PicklingError(f"{item} may change while ptxemu does not")
        parts: list[object] = [item.__module__, item.__qualname__]
        if isinstance(item, FunctionType):
            code, captured = item.__code__, [cell.cell_contents for cell in item.__closure__ or ()]
            parts += code.co_firstlineno, code.co_linetable, item.__defaults__, item.__kwdefaults__, captured
        elif getattr(sys.modules[item.__module__], item.__qualname__, None) is not item:  # A function has made it.
            parts += item.__bases__, {name: getattr(each, "__func__", each) for name, each in vars(item).items()}
        return tuple, (parts,)
