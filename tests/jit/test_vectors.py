import functools
import operator

import pytest

from ptxemu import jit
from ptxemu.jit import BOOL, F32, S8, S32, S64, U8, U16, U32, U64
from tests.jit.native import INTEGERS, agrees

FOLDS = {"add": operator.add, "and": operator.and_, "or": operator.or_, "xor": operator.xor, "min": min, "max": max}


@pytest.mark.parametrize(
    ("type", "count", "parts"), [(U8, 1, 3), (U16, 4, 1), (F32, 4, 2), (S64, 3, 5), (U32, 2, 7)], ids=str
)
def test_joining(type, count, parts):
    def function(*values):
        return {
            "concatenate": jit.concatenate(values),
            "interleave": jit.interleave(values),
            "iota": jit.iota(parts, type),
        }

    def reference(*values):
        columns = zip(*values, strict=True)
        return {
            "concatenate": [each for part in values for each in part],
            "interleave": [each for column in columns for each in column],
            "iota": range(parts),
        }

    agrees(function, reference, *[(type, count)] * parts, examples=10)


@pytest.mark.parametrize("count", [1, 2, 8, 32, 64])
def test_flags(count):
    def function(flags):
        mask = jit.to_bitmask(flags)
        return {
            "mask": mask.to(U64),
            "back": jit.from_bitmask(mask),
            "any": jit.any_of(flags),
            "all": jit.all_of(~flags),
        }

    def reference(flags):
        mask = sum(flag << index for index, flag in enumerate(flags))
        return {"mask": [mask], "back": flags, "any": [any(flags)], "all": [not any(flags)]}

    agrees(function, reference, (BOOL, count))


@pytest.mark.parametrize("type", INTEGERS, ids=str)
def test_reduce(type):
    cases = [(name, count) for name in FOLDS for count in (1, 3, 32)]
    agrees(
        lambda a: {f"{name} {count}": jit.reduce(name, a[:count]) for name, count in cases},
        lambda a: {f"{name} {count}": [functools.reduce(FOLDS[name], a[:count])] for name, count in cases},
        (type, 32),
        examples=10,
    )


@pytest.mark.parametrize(("type", "index"), [(U32, U32), (F32, S8), (U8, S32), (U64, U64), (BOOL, U32)], ids=str)
def test_permute_wraps_its_indices(type, index):
    cases = [(size, count) for size in (1, 4, 8, 16, 32, 64) for count in (1, 32)] + [(32, 4), (32, 8), (16, 16)]
    agrees(
        lambda a, at: {
            f"{count} of {size}": jit.permute(a[:size], at[:count]).broadcast(count) for size, count in cases
        },
        lambda a, at: {f"{count} of {size}": [a[each % size] for each in at[:count]] for size, count in cases},
        (type, 64),
        (index, 32),
        examples=10,
    )


@pytest.mark.parametrize("type", [U8, U32, S32, S64], ids=str)
def test_look_up(type):
    table = [type.highest - each for each in range(200)]
    cases = [(size, count) for size in (1, 5, 17, 64, 100, 200) for count in (1, 32)]
    agrees(
        lambda at: {f"{count} of {size}": jit.look_up(table[:size], at[:count] % size, type) for size, count in cases},
        lambda at: {f"{count} of {size}": [table[each % size] for each in at[:count]] for size, count in cases},
        (U32, 32),
        examples=10,
    )
