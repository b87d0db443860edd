import numpy as np

from ptxemu.base.byte_runs import ByteMap, ByteRuns


def dense(runs):
    labels = np.zeros(300, np.int64)
    for start, stop, label in zip(*runs, strict=True):
        labels[start:stop] = label
    return labels


def test_a_map_agrees_with_a_label_for_each_byte():
    random, painted, expected = np.random.default_rng(0), ByteMap(), np.zeros(300, np.int64)
    for label in range(1, 500):
        starts = random.integers(0, 280, random.integers(1, 6))
        stops = starts + random.integers(1, 20, len(starts))
        runs, inside = ByteRuns.of(starts, stops, label), dense([starts, stops, stops]) != 0
        assert (dense(runs) == inside * label).all()

        least = label - random.integers(1, 8)
        above = np.flatnonzero(inside & (expected > max(least, 0)))
        assert painted.first_above(max(least, 0), runs) == (
            (above[0], expected[above[0]], label) if above.size else None
        )
        painted.paint(runs)
        expected[inside] = label
        assert (dense(painted.runs) == expected).all()
