"""The Python side of whatever watches a launch."""

from typing import ClassVar

from ptxemu.machine.hooks import Hooks
from ptxemu.runtime.execution import Execution


class Observer:
    """Watches one launch, and never changes its result. Its `hooks` are the code that it adds to the handlers."""

    hooks: ClassVar[type[Hooks]]
    overwrites_a_file: ClassVar[bool] = False

    def start(self, execution: Execution) -> int:
        """Before the first step. Returns the host address of its native state."""
        return 0

    def finish(self, execution: Execution) -> None:
        """After the last step, however the launch ended."""
