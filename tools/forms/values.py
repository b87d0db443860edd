"""Seeded bits for operands, rich in the values where arithmetic has its corners."""

import hashlib

import numpy as np

_EXPONENT_BITS = {"e4m3": 4, "e5m2": 5, "f16": 5, "bf16": 8, "tf32": 8, "f32": 8, "f64": 11}
_ONE = np.uint64(1)


class Dice:
    """Not NumPy's generators, whose streams may change between its releases."""

    def __init__(self, seed):
        self._seed, self._throws = seed, 0

    def bits(self, count):
        self._throws += 1
        return np.frombuffer(hashlib.shake_128(f"{self._seed} {self._throws}".encode()).digest(8 * count), "<u8")

    def below(self, limit, count):
        return self.bits(count) % np.uint64(limit)

    def pick(self, options, count):
        return np.array([each % (1 << 64) for each in options], np.uint64)[self.below(len(options), count)]

    def mix(self, *sources):
        return np.choose(self.below(len(sources), len(sources[0])).astype(int), sources)


def elements(dice, type, count, *, for_sums=False):
    """`count` values of a PTX type, as unsigned integers. Each element of a packed type counts.

    A long sum of corners is always NaN, so `for_sums` keeps them to the last quarter, and rare even there.
    """
    name = type.element.name
    width = min(max(type.bits // type.count, 8), 64)
    if name in _EXPONENT_BITS:
        bits = _floats(dice, count, width, _EXPONENT_BITS[name], for_sums)
    else:
        bits = dice.bits(count) if type.element.bits < 8 or (for_sums and width == 8) else _integers(dice, count, width)
    return bits.astype(f"u{width // 8}")


def near(dice, values, others):
    """Some of the values become the others, their neighbours or their negations, to cancel and to tie."""
    count, sign = len(values), 1 << 8 * values.itemsize - 1
    close = others + dice.pick([0, 0, 0, 1, -1], count).astype(values.dtype)
    return np.where(dice.below(6, count) == 0, close ^ dice.pick([0, sign], count).astype(values.dtype), values)


def _integers(dice, count, width):
    powers = [0, *(1 << bit for bit in (7, 8, 15, 16, 23, 24, 31, 32, 63) if bit < width)]
    corners = dice.pick([sign * power + step for power in powers for sign in (1, -1) for step in (-1, 0, 1)], count)
    scaled = dice.bits(count) >> dice.below(width, count) + np.uint64(64 - width)
    sparse = (_ONE << dice.below(width, count)) + (_ONE << dice.below(width, count))
    return dice.mix(corners, corners, dice.below(70, count), scaled, -scaled, sparse, dice.bits(count))


def _floats(dice, count, width, exponent_bits, for_sums):
    fraction_bits, top = width - 1 - exponent_bits, (1 << exponent_bits) - 1
    bias, full = top // 2, (1 << fraction_bits) - 1

    def number(exponent, fraction):
        sign = dice.bits(count) << np.uint64(width - 1)
        return sign | (exponent & np.uint64(top)) << np.uint64(fraction_bits) | fraction & np.uint64(full)

    def around(exponent, reach):
        return np.uint64(exponent) + dice.below(2 * reach + 1, count) - np.uint64(reach)

    # A short fraction makes exact results and ties. One more or less lies just beside them.
    short = (dice.bits(count) << dice.below(fraction_bits + 1, count)) + dice.pick([0, 0, 1, -1], count)
    fraction = dice.mix(short, dice.bits(count))
    ordinary = number(around(bias, min(3, bias - 2)), fraction)
    corner_fraction = dice.pick([0, 0, 0, 1, full, full // 2 + 1, full // 2], count)
    corners = number(dice.pick([0, 0, 1, bias - 1, bias, top - 1, top], count), corner_fraction)
    if for_sums:
        tiny, spread = number(dice.below(3, count), fraction), number(around(bias, min(12, bias - 2)), fraction)
        quarter = np.arange(count) * 4 // count
        rare = np.where(dice.below(40, count) == 0, corners, ordinary)
        return np.choose(quarter, [ordinary, spread, dice.mix(tiny, tiny, ordinary), rare])
    # The limits of the integer types and of the narrower floats, and where products leave the range.
    limits = [7, 8, 15, 16, 23, 24, 31, 32, 52, 63, 64, 127, 128, -6, -9, -10, -14, -15, -24, -25, -126, -127, -149]
    limits = [bias + each for each in (*limits, bias // 2, bias // 2 + 1, -bias // 2) if abs(each) <= bias]
    at_limits = number(dice.pick(limits, count), dice.mix(fraction, corner_fraction))
    extreme = number(around(0, 2), fraction)
    return dice.mix(ordinary, ordinary, corners, corners, at_limits, extreme, dice.bits(count))
