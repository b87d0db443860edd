"""The ways in which a filtered run ends early."""

from __future__ import annotations

from typing import NoReturn

from ptxemu import jit
from ptxemu.runtime.execution import Execution


class Suspicion(Exception):
    """The filter cannot prove the launch clean. No user sees this."""


class WrongGuess(Suspicion):
    """It took a shortcut that this kernel does not allow. It knows better now, and may try again."""


class Contention(WrongGuess):
    """Host threads came to the same stamps at once, and one may have missed what another did. One thread would not."""


@jit.callback
def raise_suspicion(execution: Execution, reason: str) -> NoReturn:
    give_up(execution, Suspicion(reason))


def give_up(execution: Execution, suspicion: Suspicion) -> NoReturn:
    execution.launch.cluster_limit = 0  # The other host threads stop too.
    raise suspicion
