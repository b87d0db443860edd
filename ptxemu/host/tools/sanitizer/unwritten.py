"""Device memory starts uninitialised, and what is uninitialised must not reach the host.

Kernels' own sanitizer follows the undefined bits of each buffer. Here copies and fills do the same. A copy to the host
is excused for padding, and for the unused end of a buffer that a kernel evidently meant to fill only in part.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ptxemu.base.byte_runs import ByteRuns
from ptxemu.base.errors import KernelFault
from ptxemu.host.core.buffers import ApiBuffer, Area, MemoryKind
from ptxemu.host.core.launches import KernelLaunch
from ptxemu.host.core.mappings import repeated_pages
from ptxemu.host.core.memory import AddressSpace
from ptxemu.host.core.streams import Operation, Work
from ptxemu.host.core.transfers import Copying
from ptxemu.host.tools.sanitizer.findings import HostFindings
from ptxemu.host.tools.sanitizer.padding import is_padding
from ptxemu.model.spaces import SLOT_BITS
from ptxemu.observers.contacts import Contact, ContactLog
from ptxemu.runtime.pages import Bytes, host_address
from ptxemu.runtime.unwritten import FollowedBytes, Unwritten

_PITCHED_ALLOCATORS = "cudaMallocPitch", "cudaMalloc3D", "cuMemAllocPitch"
_LARGEST_COUNTER = 8


@dataclass
class _Filler:
    """What is known of the kernels that have written a buffer."""

    means_a_part: bool = False
    store_widths: list[int] = field(default_factory=list)


class _Followed(Unwritten):
    """Every write is followed, so the contents need searching for more only after work of some unknown kind."""

    def __init__(self, size: int, rule: UnwrittenRule) -> None:
        super().__init__(size)
        self._bits, self._rule, self._searched_at = repeated_pages(size, b"\xff"), rule, rule.unknown_work_count

    def undefined_bits(self, contents: Bytes, start: int, stop: int) -> Bytes:
        is_stale, self._searched_at = self._searched_at != self._rule.unknown_work_count, self._rule.unknown_work_count
        return super().undefined_bits(contents, 0, contents.size if is_stale else 0)


class UnwrittenRule:
    def __init__(self, memory: AddressSpace, findings: HostFindings) -> None:
        self._memory, self._findings = memory, findings
        self.unknown_work_count = 0

    def allocated(self, buffer: ApiBuffer) -> None:
        if (whole := self._whole_of(buffer)) is not None:
            whole.unwritten = _Followed(whole.size, self)

    def ran(self, operation: Operation) -> None:
        work = operation.work
        if isinstance(work, Copying):
            self._copy(operation, work.target, work.source)
        elif type(work) is not Work and not isinstance(work, KernelLaunch):
            self.unknown_work_count += not work.writes
            for area in work.writes:
                if (bits := self._bits_of(area)) is not None:
                    bits[...] = 0

    def starting(self, operation: Operation) -> None:
        """A library's routine computes with all that it reads."""
        for area in () if isinstance(operation.work, Copying) else operation.work.reads:
            if (bits := self._undefined_in(area)) is not None:
                self._report(operation, area, ByteRuns.of_flags(bits.reshape(-1) != 0), "reads")

    def launched(self, launch: KernelLaunch, log: ContactLog) -> None:
        """A kernel means to fill only a part if it also leaves a count, or was given the size of that part."""
        written = {key: int(runs.sizes.sum()) for key, runs in log.touched.items() if Contact.WRITES in key[1]}
        counters = {key for key, size in written.items() if size <= _LARGEST_COUNTER}
        numbers = np.frombuffer(launch.parameters, np.uint32, len(launch.parameters) // 4).tolist()
        for key, size in written.items():
            if buffer := self._memory.find(key[0] << SLOT_BITS):
                was_told = any(size % width == 0 and size // width in numbers for width in log.store_widths)
                filler = _filler_of(buffer)
                filler.means_a_part |= was_told or bool(counters - {key})
                filler.store_widths = sorted({*filler.store_widths, *log.store_widths})

    def _copy(self, operation: Operation, target: Area, source: Area) -> None:
        from_bits, to_bits = self._undefined_in(source), self._bits_of(target)
        if to_bits is not None:
            to_bits[...] = 0 if from_bits is None else from_bits
            if source.buffer and target.buffer and _Filler in source.buffer.notes:
                target.buffer.notes[_Filler] = source.buffer.notes[_Filler]
        elif from_bits is not None:
            self._check_arrival(operation, source, ByteRuns.of_flags(from_bits.reshape(-1) != 0))

    def _check_arrival(self, operation: Operation, source: Area, gaps: ByteRuns) -> None:
        buffer = source.buffer
        assert buffer
        size, filler = source.rows.size, _filler_of(buffer)
        takes_the_end = source.address + source.span == buffer.address + buffer.size
        if filler.means_a_part and takes_the_end and gaps.starts[0] > 0 and gaps.stops[-1] == size:
            size, gaps = int(gaps.starts[-1]), gaps.only(gaps.stops < size)
        is_pitched = bool(buffer.site and buffer.site.function in _PITCHED_ALLOCATORS) and source.span == size
        if gaps.starts.size and not is_padding(gaps, size, is_pitched=is_pitched, store_widths=filler.store_widths):
            self._report(operation, source, gaps, "copies")

    def _report(self, operation: Operation, source: Area, gaps: ByteRuns, verb: str) -> None:
        findings, site = self._findings, operation.site
        if findings.is_wanted("uninitialized", site):
            z, y, x = map(int, np.unravel_index(gaps.starts[0], source.rows[::-1]))
            first = source.address + z * source.slice_pitch + y * source.pitch + x
            notes = [
                f"{int(gaps.sizes.sum())} of its {source.rows.size} bytes were never written",
                f"the first is at {findings.byte_at(first)}",
            ]
            message = f"{findings.call(site)} {verb} uninitialised device memory"
            hint = "if they are meant to stay unused, leave them out, or `cudaMemset` the buffer first"
            findings.report(KernelFault("uninitialized", message, notes=notes, hint=hint), operation.stream.context)

    def _undefined_in(self, area: Area) -> Bytes | None:
        """Its bits, if any is undefined. Nothing counts as unwritten unless it still holds the pattern."""
        if (bits := self._bits_of(area)) is None or not bits.any():
            return None
        if area.buffer and (whole := self._whole_of(area.buffer)) is not None and whole.unwritten:
            start = self._offset_of(area, whole)
            Unwritten.undefined_bits(whole.unwritten, np.asarray(whole), start, start + area.span)
        return bits if bits.any() else None

    def _bits_of(self, area: Area) -> Bytes | None:
        """A view of its undefined bits, by slice, row and column, if they are followed."""
        if not area.buffer or (whole := self._whole_of(area.buffer)) is None or not whole.unwritten:
            return None
        start, strides = self._offset_of(area, whole), (area.slice_pitch, area.pitch, 1)
        bits = whole.unwritten.undefined_bits(np.asarray(whole), start, start + area.span)
        return np.ndarray(area.rows[::-1], np.uint8, bits.data, start, strides)

    def _whole_of(self, buffer: ApiBuffer) -> FollowedBytes | None:
        allocation = self._memory.device.slots.find(buffer.device_address >> SLOT_BITS)
        return allocation.followed if allocation and buffer.kind is MemoryKind.DEVICE else None

    def _offset_of(self, area: Area, whole: FollowedBytes) -> int:
        assert area.buffer
        return host_address(area.buffer.contents) - host_address(whole) + area.address - area.buffer.address


def _filler_of(buffer: ApiBuffer) -> _Filler:
    filler = buffer.notes.setdefault(_Filler, _Filler())
    assert isinstance(filler, _Filler)
    return filler
