"""Undefined bits in what `printf` takes from shared or local memory. Only its format says which bytes those are."""

import numpy as np

from ptxemu.jit import U32, Host
from ptxemu.model.state import Frame, WarpState
from ptxemu.observers.sanitizer import origins
from ptxemu.observers.sanitizer.runtime import value_wording
from ptxemu.observers.sanitizer.state import SLOT, ClusterWatch, WarpWatch
from ptxemu.observers.sanitizer.terms import Sink
from ptxemu.runtime.execution import Execution
from ptxemu.runtime.pages import Bytes, host_address, host_bytes


def check(execution: Execution, warp: Host[WarpState], lane: int, data: Bytes) -> None:
    start = host_address(data)
    if not 0 <= start - warp.cluster < execution.residents[warp.cluster].size:
        return
    cluster = ClusterWatch.host(WarpWatch.host(warp.observer_state[SLOT]).cluster)

    def shadow(address: int, distance: int, size: int) -> Bytes:
        return host_bytes((address + distance) % (1 << 64), size)

    if len(undefined := np.flatnonzero(shadow(start, cluster.to_undefined, len(data)))):
        word = (start + int(undefined[0])) & -U32.size
        origin = int(shadow(word, cluster.to_origins, U32.size).view(np.uint32)[0])
        origin = origin or origins.at(Frame.host(warp.frame).return_pc - 1, origins.COPIED)
        value_wording.undefined(execution, warp, 1 << lane, origin, Sink.PRINT)
