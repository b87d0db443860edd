"""An allocation is freed exactly once, by the call that goes with its kind, and calls stay within its bounds."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from ptxemu.base.errors import KernelFault
from ptxemu.host.core.buffers import ApiBuffer, MemoryKind
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import Process
from ptxemu.host.status import BadRange, InvalidFree
from ptxemu.host.tools.sanitizer.findings import HostFindings
from ptxemu.model.spaces import SLOT_BITS

_FREES_REMEMBERED = 1 << 14
_FREED_BY = {
    MemoryKind.DEVICE: "cudaFree",
    MemoryKind.MANAGED: "cudaFree",
    MemoryKind.PINNED: "cudaFreeHost",
    MemoryKind.REGISTERED: "cudaHostUnregister",
}


class Lifetimes:
    def __init__(self, process: Process, findings: HostFindings) -> None:
        self._memory, self._findings, self._program_name = process.memory, findings, process.name
        self._freed: dict[int, tuple[CallSite, CallSite]] = {}

    def freed(self, buffer: ApiBuffer, site: CallSite) -> None:
        if buffer.site:
            self._freed[buffer.address] = buffer.site, site
        if len(self._freed) > _FREES_REMEMBERED:
            del self._freed[next(iter(self._freed))]

    def invalid_free(self, site: CallSite, error: InvalidFree) -> None:
        findings, address, hint = self._findings, error.address, None
        if not findings.is_wanted("invalid-free", site):
            return
        buffer, notes = self._memory.find(address), self.history_of(address)
        if buffer and buffer.site and buffer.address != address:
            what, notes = "a pointer into the middle of a buffer", [f"it points to {findings.byte_at(address)}"]
        elif buffer and buffer.site and not notes:
            what, hint = f"{buffer.kind.value} memory", f"that takes `{_FREED_BY[buffer.kind]}`"
            notes = [f"it is from {findings.call(buffer.site)}"]
        elif notes:
            what = "memory that has been freed already"
        elif self._memory.device.is_host_address(address):
            what, notes = "a host pointer, to memory that CUDA did not allocate", [f"it is {address:#x}"]
        else:
            what, notes = "a pointer that no call allocated", [f"it points to {findings.byte_at(address)}"]
        findings.report(KernelFault("invalid-free", f"{findings.call(site)} is given {what}", notes=notes, hint=hint))

    def bad_range(self, site: CallSite, error: BadRange) -> None:
        findings, address = self._findings, error.address
        if findings.is_wanted("out-of-bounds", site):
            notes = self.history_of(address)
            if not notes and self._memory.find(address):
                notes = [f"it starts at {findings.byte_at(address)}"]
            message = f"{findings.call(site)} is out of bounds: {error.reason}"
            findings.report(KernelFault("out-of-bounds", message, notes=notes))

    def history_of(self, address: int) -> list[str]:
        """If it points into a buffer that has been freed."""
        sites = self._freed.get(address) or self._freed.get((address >> SLOT_BITS) << SLOT_BITS)
        if not sites or self._memory.find(address):
            return []
        return [f"the buffer is from {self._findings.call(sites[0])}", f"{self._findings.call(sites[1])} has freed it"]

    def leaks(self) -> Iterator[KernelFault]:
        """For when the process has ended: one for each place that allocated something which is still there."""
        findings = self._findings
        by_place: dict[Hashable, list[ApiBuffer]] = defaultdict(list)
        for buffer in self._memory:
            if buffer.site and buffer.kind is not MemoryKind.REGISTERED:
                by_place[buffer.site.function, findings.stacks.of(buffer.site)].append(buffer)
        for buffers in by_place.values():
            if (site := buffers[0].site) and findings.is_wanted("leak", site):
                size, count = sum(each.size for each in buffers), len(buffers)
                message = f"`{self._program_name}` never frees {size} bytes of {buffers[0].kind.value} memory"
                notes = [f"{count} allocation{'s' * (count > 1)} by {findings.call(site)}"]
                hint = f"call `{_FREED_BY[buffers[0].kind]}`, or pass `--no-check leak`"
                yield KernelFault("leak", message, notes=notes, hint=hint)
