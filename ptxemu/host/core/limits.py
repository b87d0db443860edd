"""The limits that a program can set on a context, by their numbers."""

from ptxemu.base import limits
from ptxemu.host.core.streams import Context
from ptxemu.host.status import Status, require
from ptxemu.jit import round_up
from ptxemu.launch.family import PENDING_BY_DEFAULT

STACK_SIZE, PRINTF_FIFO_SIZE, HEAP_SIZE, _, PENDING_LAUNCHES, L2_FETCH_GRANULARITY, PERSISTING_L2_SIZE = range(7)

_DEFAULTS = {
    STACK_SIZE: limits.GPU_STACK_BYTES,
    PRINTF_FIFO_SIZE: 8_650_752,
    HEAP_SIZE: limits.HEAP_BYTES,
    PENDING_LAUNCHES: PENDING_BY_DEFAULT,
    L2_FETCH_GRANULARITY: 64,
    PERSISTING_L2_SIZE: 9_830_400,
}


def limit_of(context: Context, limit: int) -> int:
    require(0 <= limit <= PERSISTING_L2_SIZE, f"there is no limit {limit}")
    require(limit in _DEFAULTS, f"limit {limit} is for older GPUs", Status.UNSUPPORTED_LIMIT)
    return context.limits.get(limit, _DEFAULTS[limit])


def as_granted(limit: int, value: int) -> int:
    if limit == HEAP_SIZE:
        return max(round_up(value, 64 << 10), 4 << 20)
    return round_up(value, 16) if limit == STACK_SIZE else value
