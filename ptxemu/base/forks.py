"""A forked child has only the thread that forked, so any lock that another thread held would stay held for ever."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

_P = ParamSpec("_P")
_Value = TypeVar("_Value")

LOCK = threading.RLock()
"""Hold it while compiling, importing, or changing what threads share. A fork waits for it.

There is only one, since two could be taken in either order.
"""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


def holding_off_forks(function: Callable[_P, _Value]) -> Callable[_P, _Value]:
    @functools.wraps(function)
    def locked(*arguments: _P.args, **keywords: _P.kwargs) -> _Value:
        with LOCK:
            return function(*arguments, **keywords)

    return locked


class lazy(Generic[_Value]):
    """`functools.cached_property`, without the lock that it has in Python 3.11. If threads race, all get one value."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: object = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: _Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
