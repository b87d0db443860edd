"""Checks of the options that users pass."""

import operator
import reprlib
from types import UnionType

from ptxemu.base.errors import LaunchError


def check_type(name: str, value: object, expected: type | UnionType, wanted: str, hint: str | None = None) -> None:
    """Refuses a user's argument of the wrong type, which would otherwise fail far from its cause."""
    if not isinstance(value, expected):
        raise LaunchError(f"`{name}` must be {wanted}, not {reprlib.repr(value)}", limit=name, hint=hint)


def whole_number(name: str, value: object, least: int) -> int:
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise LaunchError(f"{name} must be an integer, not {value!r}", limit=name) from None
    if number < least:
        raise LaunchError(f"{name} must be at least {least}, not {number}", limit=name)
    return number
