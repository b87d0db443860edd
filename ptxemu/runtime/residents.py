"""Host memory for a resident cluster: its records, registers, and shared and local memory."""

from __future__ import annotations

import ctypes
import hashlib
import math
from dataclasses import dataclass

import numpy as np

from ptxemu.jit import POINTER, U64, Host, divide_up, round_up
from ptxemu.model.program import Program
from ptxemu.model.state import (
    COPY_QUEUE_LENGTH,
    HOST_CACHE_LINE,
    MULTIPLICATION_QUEUE_LENGTH,
    STAGING_BYTES,
    TRANSFER_QUEUE_LENGTH,
    VISIT_COUNTS,
    WARP_SIZE,
    Block,
    Cluster,
    Copy,
    Launch,
    Multiplication,
    Shape,
    Transfer,
    WarpState,
)
from ptxemu.model.tensor_memory import TENSOR_MEMORY_BYTES, WORK_QUEUE_LENGTH, TensorUnit, TensorWork
from ptxemu.runtime.pages import Bytes, host_address, host_bytes, zeroed_pages

_COPY_QUEUE_BYTES = COPY_QUEUE_LENGTH * Copy.SIZE
_TRANSFER_QUEUE_BYTES = TRANSFER_QUEUE_LENGTH * Transfer.SIZE
_MULTIPLICATION_QUEUE_BYTES = MULTIPLICATION_QUEUE_LENGTH * Multiplication.SIZE


@dataclass(frozen=True)
class Floorplan:
    """What decides the size of a resident cluster."""

    block: Shape
    cluster: Shape
    shared_bytes: int
    has_copy_queue: bool
    has_transfer_queue: bool
    has_multiplication_queue: bool
    has_tensor_memory: bool

    @property
    def warps_per_block(self) -> int:
        return divide_up(math.prod(self.block), WARP_SIZE)

    def thread_state_bytes(self, program: Program) -> int:
        """The kernel's own registers and variables, in all threads. Unlike stacks, they are sure to be used."""
        kernel = program.functions[0]
        return math.prod(self.cluster) * self.warps_per_block * (kernel.frame_bytes + WARP_SIZE * kernel.local_bytes)


class Resident:
    """`cluster`, `blocks` and `warps` are the ctypes views of its records."""

    def __init__(self, program: Program, plan: Floorplan, launch: Host[Launch]) -> None:
        block_count = math.prod(plan.cluster)
        warp_count = block_count * plan.warps_per_block
        unit_count = block_count * plan.has_tensor_memory
        # How many of each part there are, and the size of one. Those from "blocks" on make up the fingerprint.
        parts = {
            "cluster": (1, Cluster.SIZE),
            "copies": (warp_count, _COPY_QUEUE_BYTES if plan.has_copy_queue else 0),
            "transfers": (1, _TRANSFER_QUEUE_BYTES if plan.has_transfer_queue else 0),
            "staging": (1, STAGING_BYTES if plan.has_transfer_queue else 0),
            "products": (warp_count, _MULTIPLICATION_QUEUE_BYTES if plan.has_multiplication_queue else 0),
            "tensor work": (unit_count, WORK_QUEUE_LENGTH * TensorWork.SIZE),
            "visits": (1, len(program.instructions) * VISIT_COUNTS * U64.size),
            "pools": (1, len(program.functions) * POINTER.size),
            "blocks": (block_count, Block.SIZE),
            "warps": (warp_count, WarpState.SIZE),
            "frames": (warp_count, program.functions[0].frame_bytes),
            "units": (unit_count, TensorUnit.SIZE),
            "staged cells": (unit_count, TENSOR_MEMORY_BYTES),
            "cells": (unit_count, TENSOR_MEMORY_BYTES),
            "shared": (block_count, whole_lines(plan.shared_bytes)),
            "local": (warp_count, WARP_SIZE * program.local_bytes),
        }
        self._buffer = zeroed_pages(sum(whole_lines(count * size) for count, size in parts.values()))
        at, start = {}, host_address(self._buffer)
        for name, (count, size) in parts.items():
            at[name] = [start + index * size for index in range(count)]
            start += whole_lines(count * size)
        self.address = at["cluster"][0]
        self.size = self._buffer.size
        self._visible_state = self._buffer[at["blocks"][0] - self.address :]
        self.call_frames: list[Bytes] = []
        self.call_frame_bytes = 0

        self.cluster = cluster = Cluster.host(self.address)
        self.blocks = [Block.host(address) for address in at["blocks"]]
        self.warps = [WarpState.host(address) for address in at["warps"]]
        cluster.launch, cluster.frame_pools = ctypes.addressof(launch), at["pools"][0]
        cluster.transfers, cluster.staging = at["transfers"][0], at["staging"][0]
        cluster.visits = at["visits"][0]
        self.visits = host_bytes(cluster.visits, parts["visits"][1]).view(np.int64).reshape(-1, VISIT_COUNTS)
        cluster.blocks, cluster.block_count = at["blocks"][0], block_count
        cluster.warps, cluster.warp_count = at["warps"][0], warp_count
        for rank, block in enumerate(self.blocks):
            block.warps, block.shared, block.rank = at["warps"][rank * plan.warps_per_block], at["shared"][rank], rank
            block.place[:] = np.unravel_index(rank, plan.cluster, order="F")
        for rank, address in enumerate(at["units"]):
            self.blocks[rank].tensor_unit, unit = address, TensorUnit.host(address)
            unit.cells, unit.staged_cells, unit.work = (at[x][rank] for x in ("cells", "staged cells", "tensor work"))
        threads = np.arange(plan.warps_per_block * WARP_SIZE).reshape(-1, WARP_SIZE)
        width, height, _ = plan.block
        tids = [axis.tolist() for axis in (threads % width, threads // width % height, threads // (width * height))]
        for number, warp in enumerate(self.warps):
            rank, warp.index = divmod(number, plan.warps_per_block)
            warp.launch, warp.cluster, warp.block = cluster.launch, self.address, at["blocks"][rank]
            warp.kernel_frame, warp.local, warp.copies = at["frames"][number], at["local"][number], at["copies"][number]
            warp.multiplication_entries = at["products"][number]
            warp.threads = (1 << min(WARP_SIZE, math.prod(plan.block) - warp.index * WARP_SIZE)) - 1
            warp.tid_x[:], warp.tid_y[:], warp.tid_z[:] = (axis[warp.index] for axis in tids)

    @property
    def state_bytes(self) -> int:
        return self._visible_state.size + self.call_frame_bytes

    def fingerprint(self) -> bytes:
        """A digest of all that decides what the cluster does next, global memory apart."""
        digest = hashlib.sha256(self._visible_state.data)
        for frame in self.call_frames:
            digest.update(frame.data)
        return digest.digest()


def whole_lines(size: int) -> int:
    return round_up(size, HOST_CACHE_LINE)
