"""Notes which lanes of each warp have been through each gate. See `runtime/usage.py` for what that tells."""

from ptxemu import jit
from ptxemu.jit import U8, U32, U64, Value, when
from ptxemu.machine import handlers
from ptxemu.machine.hooks import WatchedWarp
from ptxemu.machine.lanes import lane_set
from ptxemu.observers.sanitizer.runtime import suspects
from ptxemu.observers.sanitizer.runtime.usage import SUSPECT_COLUMN, Gate, gate_of
from ptxemu.observers.sanitizer.state import WARP_BITS, WarpWatch, watch_of


def start_warp(watch: WarpWatch, warps_per_block: Value) -> None:
    common = watch.common
    with when(watch.usage != jit.NULL), when(jit.Array(watch.usage, U32)[SUSPECT_COLUMN] != 0):
        jit.call_python(suspects.acquit, watch.usage.view(U64))
    row = (watch.agent >> WARP_BITS).to(U64) * warps_per_block.to(U64) + watch.state.index.to(U64)
    watch.usage = common.usage + row * common.usage_columns.to(U64) * U32.size


def note(warp: WatchedWarp) -> None:
    """A path is at an instruction."""

    def holds(index: int) -> Value:
        return warp.mask & lane_set(
            handlers.fetch(warp, handlers.FrameOperands(warp), warp.form.inputs[index].operands[0])
        )

    match gate_of(warp.form):
        case Gate.TURN:
            passing = [warp.state.active]
        case Gate.EFFECT:
            passing = [warp.state.active, warp.mask]
        case Gate.CHOICE:
            passing = [holds(2), warp.mask & ~holds(2)]
        case Gate.CONJUNCTION:
            passing = [holds(1), holds(0)]
        case None:
            return
    watch = watch_of(warp.state)
    columns = jit.Array(watch.common.sites[warp.step.pc].address_of("columns"), U32)
    for index, lanes in enumerate(passing):
        with when((lanes & ~jit.Array(watch.usage, U32)[columns[index]]) != 0, unlikely=True):
            _widen(watch, columns[index], lanes)


@jit.routine
def _widen(watch: WarpWatch, column: Value, lanes: Value) -> None:
    row = jit.Array(watch.usage, U32)
    row[column] |= lanes
    with when((row[SUSPECT_COLUMN] != 0) & (jit.Array(watch.common.awaited_columns, U8)[column] != 0)):
        jit.call_python(suspects.review, watch.state, watch.usage.view(U64))
