"""`ptxemu.Stop`"""

from dataclasses import dataclass

from ptxemu.base.errors import KernelFault
from ptxemu.base.places import SourcePlace
from ptxemu.model.state import Shape


@dataclass(frozen=True)
class Stop:
    """Why the launch stopped, after `steps` steps. `lanes` of the selected `warp` are about to run `line` of the PTX.

    `reason` is start, step, breakpoint, watch, exit (of the warp being stepped), interrupt, fault or finished.
    `number` is that of the breakpoint or watch. `file` is None if the line is in the kernel's own file. `source` is
    the place in the CUDA C++ or Python, and `lane` the selected one of `lanes`.
    """

    reason: str
    steps: int
    block: Shape | None = None
    warp: int | None = None
    line: int | None = None
    lanes: tuple[int, ...] = ()
    number: int | None = None
    fault: KernelFault | None = None
    file: str | None = None
    source: SourcePlace | None = None
    lane: int | None = None
