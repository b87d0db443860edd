"""Traps, sleeps, register counts, and instructions that speak only to tools."""

from ptxemu.isa.declaration import instruction
from ptxemu.jit import U64, minimum, where
from ptxemu.machine.control import register_pool, rendezvous
from ptxemu.machine.lanes import Lanes
from ptxemu.machine.warp import Warp
from ptxemu.model.conduct import Act
from ptxemu.model.program import Flow
from ptxemu.model.spaces import Space
from ptxemu.runtime import faults

_LONGEST_SLEEP_NANOSECONDS = 1_000_000


@instruction("trap", flow=Flow.TRAP)
@instruction("brkpt", flow=Flow.TRAP, sm=11)
def trap(warp: Warp) -> None:
    warp.fault_if(True, faults.trap, warp.form.opcode)


@instruction("nanosleep.u32", "duration", sm=70, ptx=6.2)
def nanosleep(warp: Warp, duration: Lanes) -> None:
    # A clock that nobody has read stands still, so that an endless loop of sleeps is seen to change nothing.
    clock = warp.state.clock
    warp.state.clock = where(clock == 0, 0, clock + minimum(warp.first(duration), _LONGEST_SLEEP_NANOSECONDS).to(U64))
    warp.poll(Space.SHARED)


def _check_registers(count: int) -> str | None:
    return None if count in range(24, 257, 8) else "the count of registers is a multiple of 8 from 24 to 256"


@instruction(
    "setmaxnreg.action.sync.aligned.u32", "#count",
    action="inc dec", sm="90a+", ptx=8.0, check=_check_registers, acts=Act.CONVERGES,
)  # fmt: skip
def setmaxnreg(warp: Warp, action: str, count: int) -> None:
    rendezvous.converge(warp)
    register_pool.reallocate(warp, count, grows=action == "inc")


@instruction("pmevent", "#event", ptx=1.4, check=lambda event: None if 0 <= event < 16 else "events are 0 to 15")
@instruction(
    "pmevent.mask", "#events", sm=20, ptx=3.0, check=lambda events: "a mask has 16 bits" if events >> 16 else None
)
@instruction("griddepcontrol.launch_dependents", sm=90, ptx=7.8, acts=Act.ADMITS_GRID)
@instruction("griddepcontrol.wait", sm=90, ptx=7.8, acts=Act.AWAITS_GRID)
def no_effect() -> None:
    """There is no profiler to signal, and a grid starts only when the one before it has ended."""
