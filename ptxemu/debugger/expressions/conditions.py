"""The `if` of a breakpoint."""

from collections.abc import Sequence
from typing import NamedTuple

from ptxemu.base.errors import LaunchError
from ptxemu.debugger.expressions.evaluation import Evaluation, parse_one
from ptxemu.debugger.expressions.parsing import Expression
from ptxemu.debugger.expressions.vantage import Vantage
from ptxemu.debugger.variables.debug_info import DebugInfo, SourceFrame
from ptxemu.debugger.variables.locations import Gap
from ptxemu.debugger.warps import WarpView
from ptxemu.jit import Host
from ptxemu.model.state import WarpState
from ptxemu.runtime.execution import Execution


class Outcomes(NamedTuple):
    """The lanes in which a condition holds, and those in which it has no value, for this `reason`."""

    true: tuple[int, ...]
    unknown: tuple[int, ...]
    reason: str


class BreakCondition:
    """It is worked out once at each of the breakpoint's `frames` with no warp there, so that a slip is told at once."""

    def __init__(self, text: str, info: DebugInfo, execution: Execution, frames: Sequence[SourceFrame]) -> None:
        self.text, self._info = text, info
        self._at: dict[int, tuple[SourceFrame, Expression]] = {}
        self.latest = Outcomes((), (), "")
        for frame in frames:
            vantage = Vantage(info, execution, frame, lanes=0)
            self._at[frame.pc] = frame, (expression := parse_one(vantage, text))
            Evaluation(vantage, expression).truth()

    def __call__(self, execution: Execution, state: Host[WarpState], lanes: int) -> bool:
        """Whether to stop. A lane where it cannot be told stops too, or else the bug could be run past."""
        frame, expression = self._at[state.pc]
        vantage = Vantage(self._info, execution, frame._replace(address=state.frame), WarpView(execution, state), lanes)
        try:
            _, holds, gaps = Evaluation(vantage, expression).truth()
        except LaunchError as error:  # Some slips show only in the values, as a count that differs by lane does.
            self.latest = Outcomes((), tuple(vantage.lanes), error.message)
            return True
        true = tuple(lane for lane in vantage.lanes if holds[lane] and not gaps[lane])
        unknown = tuple(lane for lane in vantage.lanes if gaps[lane])
        self.latest = Outcomes(true, unknown, str(Gap(gaps[unknown[0]])) if unknown else "")
        return bool(true or unknown)
