"""How native code reports a finding. Python hears of each kind only once for each pair of instructions."""

import zlib

from ptxemu import jit
from ptxemu.jit import U64, Value, when
from ptxemu.machine.lanes import Lanes
from ptxemu.observers.sanitizer.runtime import bounds_wording, findings, race_wording, value_wording
from ptxemu.observers.sanitizer.site_records import Bounds
from ptxemu.observers.sanitizer.state import REPORTS_REMEMBERED, Footprint, WarpWatch
from ptxemu.observers.sanitizer.terms import Conflict, Custom
from ptxemu.runtime.execution import Execution


def once(
    watch: WarpWatch, word: jit.Callback[Execution, ..., None], lanes: Value, other: Value, *details: object
) -> None:
    """If there are any `lanes`, call `word(execution, warp, lanes, other, *details)`, which may raise.

    The u32 `other` tells the finding from others at this instruction.
    """
    with when(lanes != 0, unlikely=True):
        key = ((watch.state.pc.to(U64) << 32) | other.to(U64)) ^ ((zlib.crc32(word.name.encode()) | (1 << 31)) << 32)
        table = jit.Array(watch.common.address_of("reported"), U64)
        index = ((key * 0x9E3779B97F4A7C15) >> 32) % REPORTS_REMEMBERED
        with when(table[index] != key):
            table[index] = key
            jit.call_python(word, watch.state, lanes, other, *details)


def end_doubt(watch: WarpWatch) -> None:
    with when(watch.common.in_doubt, unlikely=True):
        jit.call_python(findings.settle)


@jit.routine
def conflict(watch: WarpWatch, kind: Value, lane: Value, earlier: Footprint, earlier_lanes: Value) -> None:
    other = earlier.pc * len(Conflict) + kind
    once(watch, race_wording.conflict, 1 << lane, other, kind, watch.common.touch, earlier, earlier_lanes)


@jit.routine
def customary(watch: WarpWatch, custom: Value, lane: Value, earlier: Footprint, earlier_lanes: Value) -> None:
    other = earlier.pc * len(Custom) + custom
    once(watch, race_wording.customary, 1 << lane, other, custom, watch.common.touch, earlier, earlier_lanes)


@jit.routine
def undefined(watch: WarpWatch, sink: Value, lanes: Value, origin: Value) -> None:
    once(watch, value_wording.undefined, lanes, origin, sink)


def overrun(watch: WarpWatch, lanes: Value, bounds: Bounds, offsets: Lanes, sizes: Lanes) -> None:
    once(watch, bounds_wording.overrun, lanes, bounds.variable, bounds.size, offsets, sizes)
