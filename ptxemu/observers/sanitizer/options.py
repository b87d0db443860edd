"""What a user can choose about the sanitizer."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ptxemu.base.errors import LaunchError, did_you_mean

KINDS = ("race", "uninitialized", "async-hazard", "divergence", "out-of-bounds")
PROGRAM_KINDS = (*KINDS, "invalid-free", "leak")
"""Those of a whole program, under `exec`."""
ONLY_WHEN_NAMED = ("nan",)
NAMEABLE_KINDS = (*KINDS, *ONLY_WHEN_NAMED)


@dataclass(frozen=True, kw_only=True)
class Checks:
    """Give it as `sanitize` to choose what is reported.

    Only these `kinds` are, and nothing that involves one of `ignore_lines`. With `keep_going`, the launch runs on,
    and then raises its first fault with the rest in `others`. Faults that need no sanitizer always end a launch.
    """

    kinds: Collection[str] = KINDS
    ignore_lines: Collection[int | str] = ()
    keep_going: bool = False

    def __post_init__(self) -> None:
        for name in "kinds", "ignore_lines":
            if isinstance(value := getattr(self, name), str) or not isinstance(value, Collection):
                raise LaunchError(f"`{name}` must be a list, not {value!r}", parameter=name)
            object.__setattr__(self, name, tuple(value))
        for kind in self.kinds:
            if kind not in NAMEABLE_KINDS:
                hint, notes = did_you_mean(str(kind), NAMEABLE_KINDS), [f"the checks are {', '.join(NAMEABLE_KINDS)}"]
                raise LaunchError(f"there is no check named `{kind}`", parameter="kinds", hint=hint, notes=notes)
        for line in self.ignore_lines:
            if not is_line(line):
                raise LaunchError(f"{line!r} is not a line number", parameter="ignore_lines")


def kinds_meant(named: Collection[str], usual: Collection[str], *, sanitizes: bool) -> tuple[str, ...]:
    """By the flags `--check`. Beside `--sanitize`, those that are no part of it are added, and turn nothing off."""
    is_choice = any(each not in ONLY_WHEN_NAMED for each in named) or (named and not sanitizes)
    return tuple(named) if is_choice else (*usual, *named)


def is_line(given: Any) -> bool:
    """A number, or `FILE:NUMBER` for a line of source code or of a linked file."""
    if isinstance(given, str):
        return bool(re.fullmatch(r".+:[1-9][0-9]{0,19}", given))
    return hasattr(given, "__index__") and bool(given >= 1)


def looks_for_races(sanitize: bool | Checks) -> bool:
    return "race" in sanitize.kinds if isinstance(sanitize, Checks) else bool(sanitize)
