"""The private names of another library, which a release of it may move."""

import contextlib
import functools
import pkgutil
from collections.abc import Callable
from typing import Any
from unittest import mock

from ptxemu.base.errors import LaunchError


class Foreign:
    """It lists each name that is asked for, so that a test can look for them all."""

    def __init__(self, library: str, version: str) -> None:
        self._release = f"{library} {version}"
        self.paths: list[str] = []

    def path(self, path: str, *, is_new: bool = False) -> str:
        """Declares a dotted name. One that `is_new` does not exist, but the library looks for it."""
        self.paths.append(path.rpartition(".")[0] if is_new else path)
        return path

    def name(self, path: str) -> Any:
        return self.find(self.path(path))

    def find(self, path: str) -> Any:
        try:
            return pkgutil.resolve_name(path)
        except (AttributeError, ImportError) as error:
            message = f"ptxemu relies on `{path}`, which {self._release} does not have"
            raise LaunchError(message, hint="docs/guides/pytorch.md lists the releases that work") from error

    def replace(self, undo: contextlib.ExitStack, path: str, value: object) -> None:
        owner, _, name = path.rpartition(".")
        if path in self.paths:
            self.find(path)
        replace(undo, self.find(owner), name, value)

    def wrap(self, undo: contextlib.ExitStack, path: str, wrapper: Callable[..., Any]) -> None:
        owner, _, name = path.rpartition(".")
        self.find(path)
        wrap(undo, self.find(owner), name, wrapper)


def replace(undo: contextlib.ExitStack, owner: object, name: str, value: object) -> None:
    undo.enter_context(mock.patch.object(owner, name, value, create=True))


def wrap(undo: contextlib.ExitStack, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper is given the original function, and then the arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    wrapped.original = original  # type: ignore[attr-defined]
    replace(undo, owner, name, wrapped)
