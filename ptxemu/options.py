"""Checks of the options that users pass."""

import operator

from ptxemu.errors import LaunchError


def whole_number(name: str, value: object, least: int) -> int:
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise LaunchError(f"{name} must be an integer, not {value!r}", limit=name) from None
    if number < least:
        raise LaunchError(f"{name} must be at least {least}, not {number}", limit=name)
    return number
