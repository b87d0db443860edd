"""Tells padding, which nobody means to write, from data that is missing. It goes only by the shape of the gaps."""

import numpy as np

from ptxemu.base.byte_runs import ByteRuns

_MOST_GAPS_IN_A_RECORD = 8
_LARGEST_LONE_RECORD, _WIDEST_ALIGNMENT = 256, 16


def is_padding(gaps: ByteRuns, size: int, *, is_pitched: bool, store_widths: list[int]) -> bool:
    """`gaps` are the unwritten runs among `size` bytes."""
    if gaps.starts[0] == 0:  # Neither a struct nor a row starts with padding.
        return False
    missing = int(gaps.sizes.sum())
    if _repeat(gaps, size) and (is_pitched or 2 * missing < size):
        return True
    # Members of different sizes leave gaps that are narrower than the widest of them.
    is_mixed = len(store_widths) > 1 and gaps.sizes.max() < min(store_widths[-1], _WIDEST_ALIGNMENT)
    return bool(is_mixed and (size <= _LARGEST_LONE_RECORD or _repeat(gaps, size)))


def _repeat(gaps: ByteRuns, size: int) -> bool:
    """Whether the bytes are several records or rows, all with the same gaps. The last may lack its final one."""
    for count in range(1, min(_MOST_GAPS_IN_A_RECORD + 1, len(gaps.starts))):
        period = int(gaps.starts[count] - gaps.starts[0])
        is_regular = all((each[count:] - each[:-count] == period).all() for each in (gaps.starts, gaps.stops))
        if is_regular and gaps.stops[count - 1] <= period and np.all(gaps.starts[-count:] + period >= size):
            return True
    return False
