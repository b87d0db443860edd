"""Runs a launch under the exact sanitizer alone, and under the filter, which must come to the same."""

import os
import re
from typing import NamedTuple
from unittest import mock

import numpy as np

import ptxemu
from ptxemu.launch.kernel import executable_of
from ptxemu.model.chips import H100
from ptxemu.observers.filter.runtime.experience import Experience
from ptxemu.runtime.loans import followed_part, lender_of

SCALE = int(os.environ.get("FILTER_EXAMPLES", "1"))
"""Multiplies the number of random examples, for a long search after a change to the filter."""


class Ending(NamedTuple):
    """All that a launch leaves."""

    reports: list[str]
    stdout: str
    contents: list[bytes]
    undefined: list[bytes | None]


class Compared(NamedTuple):
    is_proved: bool
    reports: list[str]


def experience_of(kernel):
    return executable_of(kernel).loaded(H100, fmad=True).program.derived(Experience)


def ending(kernel, grid, block, arguments, *, mode, fuse="never", **options):
    options.setdefault("sanitize", True)
    with mock.patch.dict(os.environ, PTXEMU_FILTER=mode, PTXEMU_FUSE=fuse):
        try:
            result = kernel(grid, block, arguments, **options)
            reports, stdout = result.warnings, result.stdout
        except ptxemu.KernelFault as fault:
            reports, stdout = [str(each) for each in (fault, *fault.others)], fault.stdout
    arrays = [each for each in arguments if isinstance(each, np.ndarray)]
    reports = [re.sub(r"0x[0-9a-f]{10,}", "an address", each) for each in reports]
    return Ending(reports, stdout, [each.tobytes() for each in arrays], list(map(_undefined_in, arrays)))


def compare(kernel, grid, block, make_arguments, *, fuse="never", **options):
    exact = ending(kernel, grid, block, make_arguments(), mode="never", **options)
    before = experience_of(kernel).proofs
    assert ending(kernel, grid, block, make_arguments(), mode="always", fuse=fuse, **options) == exact
    return Compared(experience_of(kernel).proofs > before, exact.reports)


def _undefined_in(array):
    """As the launch has recorded it, with no look at the contents."""
    whole = followed_part(lender_of(array).owner)
    return None if whole is None else whole.unwritten.undefined_bits(np.asarray(whole), 0, 0).tobytes()
