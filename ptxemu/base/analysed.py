"""Keeping what analyses make of an object with that object."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

from ptxemu.base.forks import lazy

_Result = TypeVar("_Result")


class Analysed:
    """A copy or a pickle starts afresh."""

    def derived(self, analysis: Callable[[Self], _Result]) -> _Result:
        """What an analysis makes of it, worked out only once."""
        if analysis not in self._derived:
            self._derived[analysis] = analysis(self)
        result: _Result = self._derived[analysis]
        return result

    @lazy
    def _derived(self) -> dict[Callable[[Any], Any], Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_derived"}
