"""The work that a launch's threads ask for. A parent cannot wait for it, so it all runs once the parent has ended."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxemu.model.state import Shape


class ChildLaunch(NamedTuple):
    kernel: int
    """Its address."""
    grid: Shape
    block: Shape
    shared_bytes: int
    parameters: bytes = b""


class ChildCopy(NamedTuple):
    target: int
    source: int
    size: int


class ChildFill(NamedTuple):
    target: int
    byte: int
    size: int


ChildWork = ChildLaunch | ChildCopy | ChildFill


class QueuedChild(NamedTuple):
    work: ChildWork
    after: Sequence[int]
    """What a stream or an event makes it follow, by place among its siblings."""


@dataclass(eq=False)
class Children:
    """One launch's. To run `work` in its order is to keep that of every stream and event."""

    parameter_bytes: Callable[[int], int | None]
    """Of the kernel at an address, if there is one."""
    can_launch: Callable[[ChildLaunch], bool]
    work: list[QueuedChild] = field(default_factory=list)
    tail: list[ChildWork] = field(default_factory=list)
    """It comes after all that `work` leads to."""
    frontiers: dict[Hashable, Sequence[int]] = field(default_factory=dict)
    """For each stream and event, the places in `work` of what it stands after."""
    buffers: dict[int, ChildLaunch] = field(default_factory=dict)
    """The launches whose parameters are being written, by the address of those."""
    handles: dict[int, str] = field(default_factory=dict)
    """Whether each is a "stream" or an "event". Only the launch that made one can use it."""
    last_errors: dict[tuple[int, ...], int] = field(default_factory=dict)
    """By thread."""
    texts: dict[str, int] = field(default_factory=dict)
    slots: list[int] = field(default_factory=list)
    """Those of the buffers and texts, which end with the launch."""

    def in_order(self) -> list[QueuedChild]:
        queued = list(self.work)
        for number, work in enumerate(self.tail):
            queued.append(QueuedChild(work, [len(queued) - 1] if number else range(len(queued))))
        return queued
