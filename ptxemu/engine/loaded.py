"""What the engine has built for a program, and keeps for its later launches."""

from collections import deque
from typing import NamedTuple

from ptxemu.engine.fusion.context import Formation
from ptxemu.engine.fusion.fuser import Fuser
from ptxemu.engine.tables import Tables
from ptxemu.jit import Host
from ptxemu.machine.hooks import HookSet
from ptxemu.model.program import Program
from ptxemu.model.state import Launch
from ptxemu.runtime.residents import Floorplan, Resident


class Spares(NamedTuple):
    """Residents that no launch is using, and the record that they all point to."""

    plan: Floorplan
    launch: Host[Launch]
    residents: list[Resident]


class Loaded:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._tables: dict[HookSet, Tables] = {}
        self._fusers: dict[tuple[HookSet, Formation, bool], Fuser] = {}
        self._spares: deque[Spares] = deque(maxlen=1)  # Python's threads may take and keep at once.

    def tables(self, hooks: HookSet) -> Tables:
        if hooks not in self._tables:
            self._tables.setdefault(hooks, Tables(self.program, hooks))
        return self._tables[hooks]

    def fuser(self, hooks: HookSet, formation: Formation, *, at_once: bool) -> Fuser:
        if (key := (hooks, formation, at_once)) not in self._fusers:
            self._fusers.setdefault(key, Fuser(self.program, self.tables(hooks), formation, at_once=at_once))
        return self._fusers[key]

    def take_spares(self, plan: Floorplan, *, interleaves_locals: bool) -> Spares:
        """Setting up a resident costs more than a small launch does, so the last launch's are used again."""
        try:
            spares = self._spares.pop()
        except IndexError:
            spares = None
        if spares and spares.plan == plan and spares.launch.interleaves_locals == interleaves_locals:
            return spares
        return Spares(plan, Launch.ctype(), [])

    def keep_spares(self, spares: Spares) -> None:
        self._spares.append(spares)
