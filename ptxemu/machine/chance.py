"""The random numbers of a seeded launch. Each cluster has a sequence of its own."""

from ptxemu.jit import Value, where
from ptxemu.model.state import Cluster

# Knuth's linear congruential generator.
_MULTIPLIER, _INCREMENT = 0x5851F42D4C957F2D, 0x14057B7EF767814F


def draw(cluster: Cluster) -> Value:
    """A u64 with 32 random bits, or without a seed, 0."""
    cluster.random = where(cluster.random != 0, (cluster.random * _MULTIPLIER + _INCREMENT) | 1, 0)
    return cluster.random >> 32


def one_in(cluster: Cluster, count: int) -> Value:
    """Never true without a seed."""
    return ((draw(cluster) * count) >> 32) == count - 1
