"""Checks the shapes of a launch against the kernel and the chip."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ptxemu.base.cores import usable_cores
from ptxemu.base.errors import LaunchError
from ptxemu.base.options import whole_number
from ptxemu.model.chips import Chip
from ptxemu.model.register_budget import Directives
from ptxemu.model.state import Shape

ShapeLike = int | Sequence[int]

LARGEST_GRID = (1 << 31) - 1, 65535, 65535
LARGEST_BLOCK = 1024, 1024, 64
THREADS_PER_BLOCK = 1024
_BLOCKS_PER_CLUSTER = 16


class Shapes(NamedTuple):
    """As the kernel sees them: `grid` counts blocks."""

    grid: Shape
    block: Shape
    cluster: Shape | None


def launch_shapes(
    grid: ShapeLike, block: ShapeLike, cluster: ShapeLike | None, directives: Directives, chip: Chip
) -> Shapes:
    blocks = grid_shape(grid)
    if "blocksareclusters" in directives:
        blocks = grid_shape([*map(operator.mul, blocks, _padded(directives["reqnctapercluster"]))])
    return Shapes(blocks, _block_shape(block, directives), _cluster_shape(cluster, blocks, directives, chip))


def host_threads(threads: int | None) -> int:
    cores = usable_cores()
    return cores if threads is None else min(cores, whole_number("threads", threads, 1))


def grid_shape(grid: ShapeLike) -> Shape:
    return _shape("grid", grid, LARGEST_GRID)


def _block_shape(block: ShapeLike, directives: Directives) -> Shape:
    shape = _shape("block", block, LARGEST_BLOCK)
    if shape == (1, 1, 1) and "reqntid" in directives:
        # The driver takes a block of one thread to mean whatever the kernel requires.
        shape = _shape("block", directives["reqntid"], LARGEST_BLOCK)
    if math.prod(shape) > THREADS_PER_BLOCK:
        raise LaunchError(f"a block has at most {THREADS_PER_BLOCK} threads, not {math.prod(shape)}", limit="block")
    if "reqntid" in directives and shape != (required := _padded(directives["reqntid"])):
        raise LaunchError(f"the kernel's `.reqntid` needs a block of {required}, not {shape}", limit="reqntid")
    if math.prod(shape) > (most := math.prod(directives.get("maxntid", shape))):
        raise LaunchError(f"the kernel's `.maxntid` allows {most} threads, not {math.prod(shape)}", limit="maxntid")
    return shape


def _cluster_shape(cluster: ShapeLike | None, grid: Shape, directives: Directives, chip: Chip) -> Shape | None:
    required = _padded(directives["reqnctapercluster"]) if "reqnctapercluster" in directives else None
    shape = required if cluster is None else _shape("cluster", cluster, (_BLOCKS_PER_CLUSTER,) * 3)
    if shape is None:
        if "explicitcluster" in directives:
            raise LaunchError("the kernel is `.explicitcluster`, so the launch needs a cluster shape", limit="cluster")
        return None
    most = min(_BLOCKS_PER_CLUSTER, *directives.get("maxclusterrank", [_BLOCKS_PER_CLUSTER]))
    if chip.architecture < 90:
        problem = f"the {chip.name} has no clusters"
    elif required and shape != required:
        problem = f"the kernel's `.reqnctapercluster` needs a cluster of {required}, not {shape}"
    elif math.prod(shape) > most:
        problem = f"a cluster of this kernel has at most {most} blocks, not {math.prod(shape)}"
    elif any(map(operator.mod, grid, shape)):
        problem = f"a grid of {grid} is not a whole number of clusters of {shape}"
    else:
        return shape
    raise LaunchError(problem, limit="cluster")


def _shape(name: str, value: ShapeLike, largest: Shape) -> Shape:
    sizes = list(value) if isinstance(value, Sequence) or getattr(value, "ndim", 0) else [value]  # type: ignore[arg-type]
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"{name} must be one to three sizes, not {value!r}", limit=name)
    shape = _padded([whole_number(name, size, 1) for size in sizes])
    if any(map(operator.gt, shape, largest)):
        raise LaunchError(f"{name} can be at most {largest}, not {shape}", limit=name)
    return shape


def _padded(sizes: Sequence[int]) -> Shape:
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z
