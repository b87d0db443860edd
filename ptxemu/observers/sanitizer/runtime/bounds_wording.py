"""The wording of addresses that leave their variable."""

import numpy as np
from numpy.typing import NDArray

from ptxemu import jit
from ptxemu.jit import Host
from ptxemu.model.state import WarpState
from ptxemu.observers.sanitizer.runtime.findings import submit
from ptxemu.observers.sanitizer.runtime.shadows import Shadows
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.faults import in_lane, lanes_in
from ptxemu.runtime.whereabouts import relative_to, spell_variable


@jit.callback
def overrun(
    execution: Execution,
    warp: Host[WarpState],
    lanes: int,
    number: int,
    extent: int,
    offsets: NDArray[np.int32],
    sizes: NDArray[np.uint32],
) -> None:
    variable, lane = execution.attached(Shadows).sites.variables[number], lanes_in(lanes)[0]
    size, name = in_lane(sizes, lane), spell_variable(variable.name)
    place = relative_to(name, extent, in_lane(offsets, lane), size).text
    message = f"{size}-byte {variable.space} access outside {name}, which its address comes from"
    submit(execution, warp, lanes, "out-of-bounds", message, [f"lane {lane} is at {place}"])


@jit.callback
def invalid_spare_row(execution: Execution, warp: Host[WarpState], lanes: int, _: int) -> None:
    message = "for sm_75, every lane of an `ldmatrix` needs a valid address, even if its row is not loaded"
    submit(execution, warp, lanes, "out-of-bounds", message, hint="give these lanes the addresses of lower ones")


@jit.callback
def stray_write(execution: Execution, warp: Host[WarpState], lanes: int, slot: int) -> None:
    """See `inputs.py`."""
    name = execution.memory.allocations[slot].name
    message = f"this write may race with a read of {name}, whose reads were too many to remember"
    notes = ["its address does not come from that array, which was therefore taken to be read-only"]
    hint = "write it through its own parameter, or check a smaller launch"
    submit(execution, warp, lanes, "race", message, notes, hint, is_global=True)
