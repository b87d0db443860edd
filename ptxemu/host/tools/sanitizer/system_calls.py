"""A system call that meets a guarded page brings no signal: it fails. The thread's `errno` shows that afterwards."""

import errno

from ptxemu.base.errors import KernelFault
from ptxemu.host.core.origin import CallSite
from ptxemu.host.core.process import Process
from ptxemu.host.tools.sanitizer.findings import HostFindings


class FailedSystemCalls:
    def __init__(self, process: Process, findings: HostFindings) -> None:
        self._process, self._findings = process, findings
        self._watched: dict[int, int] = {}
        """The address of the `errno` of each thread that has left a call with guards up."""

    def watch(self, site: CallSite) -> None:
        notes = self._process.threads[site.thread_id].notes
        if FailedSystemCalls not in notes:
            notes[FailedSystemCalls] = site.caller.call("__errno_location")
        if isinstance(address := notes[FailedSystemCalls], int) and not self._has_failed(address):
            self._watched[site.thread_id] = address

    def check(self, site: CallSite) -> None:
        """At the thread's next call."""
        address, findings = self._watched.pop(site.thread_id, None), self._findings
        if not address or self._process.threads[site.thread_id].notes.get(FailedSystemCalls) != address:
            return
        if self._has_failed(address):
            findings.stacks.record(site)
            if findings.is_wanted("async-hazard", site):
                message = "a system call is given memory that the GPU may still be using, or that shares its page"
                notes = [f"it failed with `EFAULT`, shortly before {findings.call(site)}"]
                hint = "first wait for the GPU, or give the system call a buffer of its own"
                findings.report(KernelFault("async-hazard", message, notes=notes, hint=hint))

    def _has_failed(self, address: int) -> bool:
        return int.from_bytes(self._process.client.memory.read(address, 4), "little") == errno.EFAULT
